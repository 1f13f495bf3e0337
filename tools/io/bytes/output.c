#include "tools/io/output.h"

#include "common/clock.h"
#include "tools/io/gzip.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static void name_temporary(const task *job, output *self)
{
    snprintf(self->temporary, sizeof self->temporary, "%s/.corf-%x-%" PRIx64, job->spool_folder,
             (unsigned)gettid(), (uint64_t)clock_now());
}

static corf_status open_beside(task *job, output *self, const struct stat *older)
{
    if (strlen(job->path) >= sizeof self->path)
        return fail(CORF_IO, "cannot create: %s", strerror(ENAMETOOLONG));
    if (realpath(job->path, self->path) == NULL)
        snprintf(self->path, sizeof self->path, "%s", job->path);
    if (older != NULL && access(self->path, W_OK) != 0)
        return file_fail(&self->target, "replace");
    char copy[PATH_MAX];
    memcpy(copy, self->path, sizeof copy);
    snprintf(job->spool_folder, sizeof job->spool_folder, "%s", dirname(copy));

    /* A file with no name leaves nothing behind even after SIGKILL. Naming it needs /proc. */
    if (access("/proc/self/fd", X_OK) == 0)
        self->target.fd = open(job->spool_folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    if (self->target.fd < 0) {
        name_temporary(job, self);
        self->target.fd = open(self->temporary, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
    }
    if (self->target.fd < 0) {
        self->temporary[0] = '\0';
        return file_fail(&self->target, "create");
    }
    if (older != NULL)
        fchmod(self->target.fd, older->st_mode & ACCESSPERMS);
    self->target.write_behind = true;
    return CORF_OK;
}

static corf_status open_target(task *job, output *self)
{
    struct stat older;
    if (strcmp(job->path, "-") == 0 || strcmp(job->path, "/dev/stdout") == 0)
        self->target.fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
    else if (stat(job->path, &older) != 0)
        return open_beside(job, self, NULL);
    else if (S_ISREG(older.st_mode))
        return open_beside(job, self, &older);
    else
        self->target.fd = open(job->path, O_WRONLY | O_CLOEXEC);
    return self->target.fd < 0 ? file_fail(&self->target, "open") : CORF_OK;
}

corf_status output_open(task *job, bool gzip, bool seeks, output *self, file **content)
{
    *self = (output){.target = FILE_CLOSED, .staged = FILE_CLOSED, .gzip = gzip};
    TRY(open_target(job, self));
    bool staging = gzip || (seeks && self->path[0] == '\0');
    *content = staging ? &self->staged : &self->target;
    return staging ? file_spool(job, &self->staged) : CORF_OK;
}

static corf_status publish(const task *job, output *self)
{
    if (fsync(self->target.fd) != 0)
        return file_fail(&self->target, "write");
    if (self->temporary[0] == '\0') {
        char nameless[32];
        snprintf(nameless, sizeof nameless, "/proc/self/fd/%d", self->target.fd);
        name_temporary(job, self);
        if (linkat(AT_FDCWD, nameless, AT_FDCWD, self->temporary, AT_SYMLINK_FOLLOW) != 0)
            return file_fail(&self->target, "create");
    }
    if (rename(self->temporary, self->path) != 0)
        return file_fail(&self->target, "create");
    self->temporary[0] = '\0';

    /* The file is in place, so a folder that cannot be synced is no reason to report failure. */
    int folder = open(job->spool_folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0) {
        fsync(folder);
        close(folder);
    }
    return CORF_OK;
}

corf_status output_commit(const task *job, output *self)
{
    if (self->staged.fd >= 0)
        TRY((self->gzip ? gzip_pack : file_copy)(job, &self->staged, &self->target));
    TRY(file_flush(&self->target));
    return self->path[0] == '\0' ? CORF_OK : publish(job, self);
}

void output_close(output *self)
{
    if (self->temporary[0] != '\0')
        unlink(self->temporary);
    file_close(&self->staged);
    file_close(&self->target);
}
