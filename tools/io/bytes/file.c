#include "tools/io/bytes/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { WRITE_BEHIND_BYTES = 8 * MIB };

corf_status file_fail(const file *self, const char *verb)
{
    if (self->spool_folder != NULL)
        return fail(CORF_IO, "cannot %s a temporary file in %s: %s", verb, self->spool_folder,
                    strerror(errno));
    return fail(CORF_IO, "cannot %s: %s", verb, strerror(errno));
}

corf_status file_spool(const io_task *task, file *spool)
{
    *spool = (file){.spool_folder = task->spool_folder};
    char name[PATH_MAX + 32];
    snprintf(name, sizeof name, "%s/.corf-XXXXXX", task->spool_folder);
    spool->fd = mkostemp(name, O_CLOEXEC);
    if (spool->fd < 0)
        return file_fail(spool, "create");
    unlink(name);
    return CORF_OK;
}

corf_status file_share(file *from, file *handle)
{
    TRY(file_flush(from));
    *handle = (file){.size = from->size, .spool_folder = from->spool_folder};
    handle->fd = fcntl(from->fd, F_DUPFD_CLOEXEC, 0);
    return handle->fd < 0 ? file_fail(from, "open") : CORF_OK;
}

void file_close(file *self)
{
    if (self->fd >= 0)
        close(self->fd);
    free(self->buffer);
    *self = FILE_CLOSED;
}

static corf_status write_all(file *self, const char *bytes, size_t size)
{
    while (size > 0) {
        ssize_t written = write(self->fd, bytes, size);
        if (written >= 0) {
            bytes += written;
            size -= (size_t)written;
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = self->fd, .events = POLLOUT}, 1, -1);
        } else if (errno != EINTR) {
            return file_fail(self, "write");
        }
    }
    if (self->write_behind && self->size - self->written_behind >= WRITE_BEHIND_BYTES) {
        sync_file_range(self->fd, (off_t)self->written_behind, 0, SYNC_FILE_RANGE_WRITE);
        self->written_behind = self->size;
    }
    return CORF_OK;
}

corf_status file_flush(file *self)
{
    size_t size = self->buffered;
    self->buffered = 0;
    return write_all(self, self->buffer, size);
}

corf_status file_append(file *self, const void *bytes, size_t size)
{
    if (size == 0)
        return CORF_OK;
    bool direct = size >= FILE_BUFFER_BYTES / 4;
    if (direct || self->buffered + size > FILE_BUFFER_BYTES)
        TRY(file_flush(self));
    self->size += size;
    if (direct)
        return write_all(self, bytes, size);
    if (self->buffer == NULL)
        self->buffer = malloc(FILE_BUFFER_BYTES);
    if (self->buffer == NULL)
        return fail_no_memory();
    memcpy(self->buffer + self->buffered, bytes, size);
    self->buffered += size;
    return CORF_OK;
}

corf_status file_print(file *self, const char *format, ...)
{
    char text[64];
    size_t size = (size_t)FORMAT_ARGUMENTS(text, format);
    ASSERT(size < sizeof text);
    return file_append(self, text, size);
}

corf_status file_write_at(file *self, uint64_t offset, const void *bytes, size_t size)
{
    TRY(file_flush(self));
    for (size_t done = 0; done < size;) {
        ssize_t written =
            pwrite(self->fd, (const char *)bytes + done, size - done, (off_t)(offset + done));
        if (written >= 0)
            done += (size_t)written;
        else if (errno != EINTR)
            return file_fail(self, "write");
    }
    if (offset + size > self->size) {
        self->size = offset + size;
        lseek(self->fd, 0, SEEK_END);
    }
    return CORF_OK;
}

corf_status file_read_at(const file *self, uint64_t offset, void *bytes, size_t size)
{
    ASSERT(self->buffered == 0);
    for (size_t done = 0; done < size;) {
        ssize_t length = pread(self->fd, (char *)bytes + done, size - done, (off_t)(offset + done));
        if (length > 0)
            done += (size_t)length;
        else if (length == 0)
            return fail(CORF_CORRUPT, "offset %" PRIu64 ": the file is cut short", offset + done);
        else if (errno != EINTR)
            return file_fail(self, "read");
    }
    return CORF_OK;
}

bool file_starts_with(const file *self, const char *magic)
{
    char start[8];
    size_t size = strlen(magic);
    ASSERT(size <= sizeof start);
    return file_read_at(self, 0, start, size) == CORF_OK && memcmp(start, magic, size) == 0;
}

corf_status file_copy(const io_task *task, file *from, file *to)
{
    TRY(file_flush(from));
    char *buffer = malloc(FILE_BUFFER_BYTES);
    corf_status status = buffer == NULL ? fail_no_memory() : CORF_OK;
    for (uint64_t at = 0; status == CORF_OK && at < from->size; at += FILE_BUFFER_BYTES) {
        size_t size = MIN(from->size - at, FILE_BUFFER_BYTES);
        status = task_progress(task, "packing", at, from->size);
        if (status == CORF_OK)
            status = file_read_at(from, at, buffer, size);
        if (status == CORF_OK)
            status = file_append(to, buffer, size);
    }
    free(buffer);
    return status;
}
