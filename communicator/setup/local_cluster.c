#include "communicator/setup/local_cluster.h"

#include "common/base/base.h"
#include "common/base/locate.h"

#include <dlfcn.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* This is longer than "corf local" takes to kill daemons that do not answer. */
#define STOP_TIMEOUT (30 * SECOND)

enum { BAD_USAGE = 2, LOOK_EVERY_MILLISECONDS = 20 };

struct local_cluster {
    pid_t owner, child;
    int ending;  /* The child's status from waitpid(), or 0. */
    int channel; /* Its stdin and stdout. It writes its address, and ends when its input does. */
    int errors;  /* Its stderr, which is a file in memory. */
    bool saves;  /* It has a checkpoint folder. */
    char address[256];
};

static corf_status fail_to_start(int error)
{
    return fail(CORF_UNAVAILABLE, "%s", strerror(error));
}

/* This does not use fork(), which would run the host's handlers and copy its page tables. */
static corf_status spawn(local_cluster *cluster, char *path, const corf_options *options,
                         int channel)
{
    char owner[32];
    snprintf(owner, sizeof owner, "--owner=%d", (int)cluster->owner);
    char *arguments[13] = {path, "local", owner};
    char **next = arguments + 3;
    if (options->no_encrypt)
        *next++ = "--no-encrypt";
    const char *const valued[][2] = {{"--secret-file", options->secret_file},
                                     {"--checkpoint-dir", options->checkpoint_dir},
                                     {"--run-name", options->run_name},
                                     {"--memory", options->memory}};
    for (size_t i = 0; i < COUNT_OF(valued); i++) {
        if (!valued[i][1])
            continue;
        *next++ = (char *)valued[i][0];
        *next++ = (char *)valued[i][1];
    }

    sigset_t none, every;
    sigemptyset(&none);
    sigfillset(&every);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &every);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    const int standard[] = {channel, channel, cluster->errors};
    int error = 0;
    for (int i = 0; i <= STDERR_FILENO && !error; i++)
        error = posix_spawn_file_actions_adddup2(&actions, standard[i], i);
    if (!error)
        error = posix_spawn(&cluster->child, path, &actions, &attributes, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return error ? fail_within(fail_to_start(error), "%s", path) : CORF_OK;
}

/* The end of the channel would not show this, since a fork on another thread may have copied the
 * child's side. The child is never signalled, because the host program may have reaped it, and its
 * number may be another process's by now. */
static bool has_ended(local_cluster *cluster)
{
    if (cluster->child && waitpid(cluster->child, &cluster->ending, WNOHANG) != 0)
        cluster->child = 0;
    return !cluster->child;
}

static corf_status quote_first_line(int errors)
{
    char text[ERROR_TEXT_SIZE / 2] = "";
    if (pread(errors, text, sizeof text - 1, 0) <= 0)
        return fail(CORF_UNAVAILABLE, "\"corf local\" ended without a word");
    return fail(CORF_UNAVAILABLE, "%.*s", (int)strcspn(text, "\n"), text);
}

static corf_status await_address(local_cluster *cluster, nanoseconds timeout)
{
    nanoseconds deadline = clock_now() + timeout;
    size_t length = 0;
    while (!strchr(cluster->address, '\n')) {
        if (clock_now() > deadline)
            return fail(CORF_TIMEOUT, "it was not ready after %g s", to_seconds(timeout));
        poll(&(struct pollfd){cluster->channel, POLLIN, 0}, 1, LOOK_EVERY_MILLISECONDS);
        ssize_t length_read = recv(cluster->channel, cluster->address + length,
                                   sizeof cluster->address - 1 - length, MSG_DONTWAIT);
        if (length_read > 0)
            length += (size_t)length_read;
        else if (length_read == 0 || has_ended(cluster))
            return quote_first_line(cluster->errors);
    }
    cluster->address[strcspn(cluster->address, "\n")] = '\0';
    return CORF_OK;
}

static corf_status launch(local_cluster *cluster, const corf_options *options, nanoseconds timeout)
{
    static const char in_this_library = 0;
    Dl_info library = {0};
    dladdr(&in_this_library, &library);
    char path[PATH_MAX];
    TRY(locate_program("corf", library.dli_fname, path));

    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return fail_to_start(errno);
    cluster->channel = ends[0];
    /* The library prints nothing, so the daemons do not get the host's stderr. */
    cluster->errors = memfd_create("corf-local", MFD_CLOEXEC);
    corf_status status =
        cluster->errors < 0 ? fail_to_start(errno) : spawn(cluster, path, options, ends[1]);
    close(ends[1]);
    TRY(status);
    return await_address(cluster, timeout);
}

static void wind_down(local_cluster *cluster)
{
    if (cluster->owner == getpid() && cluster->channel >= 0) {
        shutdown(cluster->channel, SHUT_WR); /* Unlike close(), it acts for forks' copies too. */
        nanoseconds deadline = cluster->saves ? NEVER : clock_now() + STOP_TIMEOUT;
        while (!has_ended(cluster) && clock_now() < deadline)
            poll(NULL, 0, 1);
        close(cluster->channel);
    }
}

static void release(local_cluster *cluster)
{
    if (cluster->owner == getpid() && cluster->errors >= 0)
        close(cluster->errors);
    free(cluster);
}

corf_status local_cluster_start(local_cluster **result, const corf_options *options,
                                nanoseconds timeout)
{
    *result = NULL;
    local_cluster *cluster = malloc(sizeof *cluster);
    if (!cluster)
        return fail_no_memory();
    *cluster = (local_cluster){
        .owner = getpid(), .channel = -1, .errors = -1, .saves = options->checkpoint_dir != NULL};
    corf_status status = launch(cluster, options, timeout);
    if (status != CORF_OK) {
        wind_down(cluster);
        if (WIFEXITED(cluster->ending) && WEXITSTATUS(cluster->ending) == BAD_USAGE)
            status = CORF_INVALID;
        release(cluster);
        return fail_within(status, "cannot start a local cluster");
    }
    *result = cluster;
    return CORF_OK;
}

const char *local_cluster_address(const local_cluster *cluster)
{
    return cluster->address;
}

/* Its last two lines are the reason, and the checkpoint that stands. */
static corf_status quote_last_lines(int errors)
{
    char text[ERROR_TEXT_SIZE / 2] = "";
    struct stat file;
    off_t size = fstat(errors, &file) == 0 ? file.st_size : 0;
    ssize_t length_read =
        pread(errors, text, sizeof text - 1, MAX(size - (off_t)sizeof text + 1, 0));
    const char *from = text;
    int breaks = 0;
    for (ssize_t at = length_read - 1; at >= 0 && from == text; at--) {
        if (text[at] != '\n')
            continue;
        text[at] = at == length_read - 1 ? '\0' : ' ';
        from = ++breaks > 2 ? text + at + 1 : text;
    }
    return fail(CORF_IO, "the local cluster has not saved its tables in its folder: %s", from);
}

corf_status local_cluster_stop(local_cluster *cluster)
{
    if (!cluster)
        return CORF_OK;
    wind_down(cluster);
    bool has_failed = cluster->saves && cluster->owner == getpid() && cluster->ending != 0;
    corf_status status = has_failed ? quote_last_lines(cluster->errors) : CORF_OK;
    release(cluster);
    return status;
}
