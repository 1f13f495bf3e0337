/* An open file that is appended to through a buffer and read at any offset. */
#ifndef CORF_TOOLS_IO_FILE_H
#define CORF_TOOLS_IO_FILE_H

#include "tools/io/task.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The formats are written straight from memory, which must be little-endian."
#endif

enum { FILE_BUFFER_BYTES = 256 * KIB };

typedef struct file {
    int fd;
    uint64_t size;            /* with what is still in the buffer */
    const char *spool_folder; /* of a temporary file, for errors */
    bool write_behind;        /* will be synced, so start the disk early */
    uint64_t written_behind;
    char *buffer;
    size_t buffered;
} file;

#define FILE_CLOSED ((file){.fd = -1})

/* An empty temporary file with no name, which goes when it is closed. */
corf_status file_spool(const task *job, file *spool);

/* Flushes `from` and gives another handle for reading it, which may outlive the first. */
corf_status file_share(file *from, file *copy);

/* Drops what was not flushed. Takes FILE_CLOSED. */
void file_close(file *self);

corf_status file_append(file *self, const void *bytes, size_t size);
corf_status file_flush(file *self);
corf_status file_write_at(file *self, uint64_t offset, const void *bytes, size_t size);

/* CORF_CORRUPT if the file ends first. Sees only what was flushed. */
corf_status file_read_at(const file *self, uint64_t offset, void *bytes, size_t size);

/* Appends all of `from`. */
corf_status file_copy(const task *job, file *from, file *to);

/* The failure for errno: "cannot `verb`: ...". */
corf_status file_fail(const file *self, const char *verb);

#endif
