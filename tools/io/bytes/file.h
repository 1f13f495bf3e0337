/* An open file that is appended to through a buffer, and read at any offset. A spool is a temporary
 * file that holds data between two passes, so that memory stays constant. */
#pragma once

#include "tools/io/base/task.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The formats are written straight from memory, which must be little-endian."
#endif

enum { FILE_BUFFER_BYTES = 256 * KIB };

/* Whoever opens a descriptor wraps it by setting the first three fields. */
typedef struct file {
    int fd;
    uint64_t size;     /* It includes what is still in the buffer. */
    bool write_behind; /* The file will be synced, so the disk is set to work early. */

    const char *spool_folder; /* The errors of a spool name this folder. */
    uint64_t written_behind;
    char *buffer;
    size_t buffered;
} file;

#define FILE_CLOSED ((file){.fd = -1})

/* Makes an empty spool, which has no name and is deleted when it is closed. It may be closed after
 * a failure too. */
corf_status file_spool(const io_task *task, file *spool);

/* Flushes `from` and gives another handle for reading it, which may outlive the first. */
corf_status file_share(file *from, file *handle);

/* Discards what was not flushed. It takes FILE_CLOSED. */
void file_close(file *self);

corf_status file_append(file *self, const void *bytes, size_t size);
corf_status file_flush(file *self);
corf_status file_write_at(file *self, uint64_t offset, const void *bytes, size_t size);

/* Appends formatted text, which must be shorter than 64 bytes. */
corf_status file_print(file *self, const char *format, ...) PRINTF_LIKE(2);

/* The file must have been flushed. This fails with CORF_CORRUPT if the file ends first. */
corf_status file_read_at(const file *self, uint64_t offset, void *bytes, size_t size);

/* Whether the file begins with `magic`, which has at most 8 bytes. */
bool file_starts_with(const file *self, const char *magic);

/* Appends all of `from` to `to`. */
corf_status file_copy(const io_task *task, file *from, file *to);

/* Fails with CORF_IO, "cannot `verb`" and the reason in errno. */
corf_status file_fail(const file *self, const char *verb);
