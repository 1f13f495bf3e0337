/* A buffered reader that goes through a file from its start, by lines or by bytes. It skips a
 * byte-order mark, and lines may end in LF, CRLF or CR. It also knows where an error is. */
#pragma once

#include "tools/io/base/span.h"
#include "tools/io/bytes/file.h"

enum { MAX_LINE_BYTES = 8 * MIB };

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

typedef enum lines_mode {
    LINES_TEXT,   /* A byte-order mark at the start of a line comes from joining files. */
    LINES_WORDS,  /* Past the start of the file, such a mark belongs to a word. */
    LINES_BINARY, /* Errors give an offset, and not a line. */
} lines_mode;

typedef struct lines {
    const io_task *task;
    const file *input;
    char *buffer;
    size_t capacity;
    /* In the buffer, the current line starts at `begin`, the next at `next`, and data ends at
     * `end`. */
    size_t begin, next, end;
    uint64_t buffer_offset;
    char terminator;
    lines_mode mode;
    uint64_t number; /* The number of the current line, from 1. Errors are blamed on it. */
    uint64_t count;  /* How many lines have been read. */
} lines;

/* The caller calls lines_close(), also after a failure. */
corf_status lines_open(lines *self, const io_task *task, const file *input);
void lines_close(lines *self);
corf_status lines_rewind(lines *self);

/* Gives the next line that is not blank, without its ending, or returns CORF_DONE. The line is
 * valid until the next call, and the caller may write over it. */
corf_status lines_next(lines *self, text_span *line);

/* Makes the current line include the next, or returns CORF_DONE. */
corf_status lines_extend(lines *self, text_span *line);

/* Shows at least `size` of the bytes that come next, or as many as there are. */
corf_status lines_peek(lines *self, size_t size, text_span *bytes);

/* Passes over bytes that lines_peek() has shown. */
static inline void lines_skip(lines *self, size_t size)
{
    self->next += size;
}

/* The offset in the file of what comes next. */
static inline uint64_t lines_offset(const lines *self)
{
    return self->buffer_offset + self->next;
}

/* Says what the rest of the file holds. */
static inline void lines_set_mode(lines *self, lines_mode mode)
{
    self->mode = mode;
}

/* Blames errors on another line, until the next is read. */
static inline void lines_point_at(lines *self, uint64_t number)
{
    self->number = number;
}

/* Returns `status`, and puts the line or the offset before the message if the file is at fault. */
corf_status lines_blame(const lines *self, corf_status status);
