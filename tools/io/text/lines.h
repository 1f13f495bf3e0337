/* Reading a file from its start, by lines or by bytes. A byte-order mark is skipped, and lines may
 * end in LF, CRLF or CR. */
#ifndef CORF_TOOLS_IO_LINES_H
#define CORF_TOOLS_IO_LINES_H

#include "tools/io/file.h"
#include "tools/io/span.h"

enum { MAX_LINE_BYTES = 8 * MIB };

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

typedef struct lines {
    const task *job;
    const file *input;
    char *buffer;
    size_t capacity, begin, next, end; /* the line in hand begins, the next begins, data ends */
    uint64_t buffer_offset;
    char terminator;
    bool by_offset;  /* errors give an offset, since the file is not text */
    bool unjoined;   /* a byte-order mark past the start belongs to a word */
    uint64_t number; /* of the line in hand, from 1 */
    uint64_t count;  /* read so far */
} lines;

/* The caller calls lines_close(), also after a failure. */
corf_status lines_open(lines *self, const task *job, const file *input);
void lines_close(lines *self);
corf_status lines_rewind(lines *self);

/* Gives the next line that is not blank, without its ending, or CORF_DONE. It is valid until the
 * next call, and the caller may write over it. */
corf_status lines_next(lines *self, span *line);

/* Makes the line in hand include the next, or gives CORF_DONE. */
corf_status lines_extend(lines *self, span *line);

/* Shows at least `size` of the bytes that come next, or as many as there are. */
corf_status lines_peek(lines *self, size_t size, span *bytes);

static inline void lines_skip(lines *self, size_t size)
{
    self->next += size;
}

/* In the file, of what comes next. */
static inline uint64_t lines_offset(const lines *self)
{
    return self->buffer_offset + self->next;
}

/* Puts the line's number before the sentence, if the failure is the line's fault. */
corf_status lines_blame(const lines *self, corf_status status);

#endif
