/* corf secret */
#include "common/secret.h"
#include "common/base.h"
#include "tools/commands.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct settings {
    bool token;
} settings;

static const option options[] = {
    {"token", OPTION_FLAG, offsetof(settings, token),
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
    errno = ENOSPC; /* what a short write means */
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
    secret found;
    char token[SECRET_TOKEN_SIZE];
    TRY(secret_read(path, &found));
    secret_token(&found, SECRET_FOR_HTTP, token);
    puts(token);
    return CORF_OK;
}

int secret_command(int argc, char **argv)
{
    settings settings = {0};
    int files, exit_status;
    if (!options_parse(&secret_program, argc, argv, &settings, &files, &exit_status))
        return exit_status;
    if (files != 1 || strcmp(argv[1], "-") == 0)
        return options_complain(&secret_program, "name one file");
    corf_status status = settings.token ? print_token(argv[1]) : make_secret(argv[1]);
    return status == CORF_OK ? EXIT_SUCCESS : command_failed(&secret_program, error_text());
}
