#include "tools/io/bytes/output.h"

#include "common/base/clock.h"
#include "tools/io/bytes/gzip.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static void name_temporary(const io_task *task, output *self)
{
    snprintf(self->temporary, sizeof self->temporary, "%s/.corf-%x-%" PRIx64, task->spool_folder,
             (unsigned)gettid(), (uint64_t)clock_now());
}

static corf_status open_beside(io_task *task, output *self, const struct stat *older)
{
    if (strlen(task->path) >= sizeof self->path)
        return fail(CORF_IO, "cannot create: %s", strerror(ENAMETOOLONG));
    if (realpath(task->path, self->path) == NULL)
        snprintf(self->path, sizeof self->path, "%s", task->path);
    if (older != NULL && access(self->path, W_OK) != 0)
        return file_fail(&self->target, "replace");
    task_spool_beside(task, self->path);

    /* A file with no name leaves nothing behind even after SIGKILL. Naming it needs /proc. */
    int fd = -1;
    if (access("/proc/self/fd", X_OK) == 0)
        fd = open(task->spool_folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    if (fd < 0) {
        name_temporary(task, self);
        fd = open(self->temporary, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
    }
    if (fd < 0) {
        self->temporary[0] = '\0';
        return file_fail(&self->target, "create");
    }
    if (older != NULL)
        fchmod(fd, older->st_mode & ACCESSPERMS);
    self->target = (file){.fd = fd, .write_behind = true};
    return CORF_OK;
}

static corf_status open_target(io_task *task, output *self)
{
    struct stat older;
    if (strcmp(task->path, "-") == 0 || strcmp(task->path, "/dev/stdout") == 0)
        self->target = (file){.fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)};
    else if (stat(task->path, &older) != 0)
        return open_beside(task, self, NULL);
    else if (S_ISREG(older.st_mode))
        return open_beside(task, self, &older);
    else
        self->target = (file){.fd = open(task->path, O_WRONLY | O_CLOEXEC)};
    return self->target.fd < 0 ? file_fail(&self->target, "open") : CORF_OK;
}

corf_status output_open(io_task *task, bool gzip, bool seeks, output *self, file **content)
{
    ASSERT(task->direction == IO_SAVING);
    *self = (output){.target = FILE_CLOSED, .staged = FILE_CLOSED, .gzip = gzip};
    TRY(open_target(task, self));
    bool staging = gzip || (seeks && self->path[0] == '\0');
    *content = staging ? &self->staged : &self->target;
    return staging ? file_spool(task, &self->staged) : CORF_OK;
}

static corf_status publish(const io_task *task, output *self)
{
    ASSERT(self->target.buffered == 0); /* Otherwise the sync would miss the end. */
    if (fsync(self->target.fd) != 0)
        return file_fail(&self->target, "write");
    if (self->temporary[0] == '\0') {
        char nameless[32];
        snprintf(nameless, sizeof nameless, "/proc/self/fd/%d", self->target.fd);
        name_temporary(task, self);
        if (linkat(AT_FDCWD, nameless, AT_FDCWD, self->temporary, AT_SYMLINK_FOLLOW) != 0)
            return file_fail(&self->target, "create");
    }
    if (rename(self->temporary, self->path) != 0)
        return file_fail(&self->target, "create");
    self->temporary[0] = '\0';

    /* The file is in place, so a folder that cannot be synced is no reason to report failure. */
    int folder = open(task->spool_folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0) {
        fsync(folder);
        close(folder);
    }
    return CORF_OK;
}

corf_status output_commit(const io_task *task, output *self)
{
    if (self->staged.fd >= 0)
        TRY((self->gzip ? gzip_pack : file_copy)(task, &self->staged, &self->target));
    TRY(file_flush(&self->target));
    return self->path[0] == '\0' ? CORF_OK : publish(task, self);
}

void output_close(output *self)
{
    if (self->temporary[0] != '\0')
        unlink(self->temporary);
    file_close(&self->staged);
    file_close(&self->target);
}
