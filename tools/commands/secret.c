/* `corf secret` makes a job's secret, or prints the HTTP token that follows from one. */
#include "common/auth/secret.h"
#include "tools/cli/command.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

typedef struct secret_settings {
    bool token;
} secret_settings;

static const option options[] = {
    {"token", OPTION_FLAG, offsetof(secret_settings, token),
     .help = "Make nothing, and print the token with which the secret in FILE opens the "
             "coordinator's --http pages."},
};

static const program secret_program = {
    .name = "corf secret",
    .usage = "[OPTION]... FILE",
    .about = "Writes a new secret to FILE, which only you can read. It never replaces a file. Give "
             "every process of a job a copy, with --secret-file or in $CORF_SECRET_FILE.",
    .options = options,
    .count = COUNT_OF(options),
};

static bool write_random_line(int file)
{
    secret random;
    char line[SECRET_TOKEN_SIZE];
    if (getentropy(random.digest, sizeof random.digest) != 0)
        return false;
    secret_token(&random, "a new secret", line);
    line[sizeof line - 1] = '\n';
    errno = ENOSPC; /* A short write sets no errno, and means this. */
    return write(file, line, sizeof line) == sizeof line && fsync(file) == 0;
}

static corf_status make_secret(const char *path)
{
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0 && errno == EEXIST)
        return fail(CORF_CONFLICT, "'%s' exists, and a job may depend on it; remove it first",
                    path);
    if (file < 0)
        return fail(CORF_IO, "cannot create '%s': %s", path, strerror(errno));
    corf_status status = write_random_line(file)
                             ? CORF_OK
                             : fail(CORF_IO, "cannot write '%s': %s", path, strerror(errno));
    close(file);
    if (status != CORF_OK)
        unlink(path);
    return status;
}

static corf_status print_token(const char *path)
{
    secret key;
    char token[SECRET_TOKEN_SIZE];
    TRY(secret_read(path, &key));
    secret_token(&key, SECRET_FOR_HTTP, token);
    puts(token);
    return CORF_OK;
}

static int secret_main(int argc, char **argv)
{
    secret_settings settings = {0};
    int files;
    command_parse(&secret_program, argc, argv, &settings, &files);
    if (files != 1 || strcmp(argv[1], "-") == 0)
        return options_complain(&secret_program, "name one file");
    corf_status status = settings.token ? print_token(argv[1]) : make_secret(argv[1]);
    return command_exit(&secret_program, status);
}

const command secret_command = {"secret", secret_main,
                                "Make a secret, with which a job can span machines"};
