#include "tools/io/text/lines.h"

#include <inttypes.h>
#include <stdlib.h>

static bool has_more(const lines *self)
{
    return self->buffer_offset + self->end < self->input->size;
}

/* Reads more of the file, and keeps everything from the current line on. */
static corf_status refill(lines *self)
{
    TRY(task_progress(self->task, "checking", lines_offset(self), self->input->size));
    if (self->begin > 0)
        memmove(self->buffer, self->buffer + self->begin, self->end - self->begin);
    self->buffer_offset += self->begin;
    self->next -= self->begin;
    self->end -= self->begin;
    self->begin = 0;
    if (self->end == self->capacity) {
        if (self->capacity >= MAX_LINE_BYTES)
            return fail(CORF_LIMIT, "it goes on past the limit of 8 MiB");
        size_t capacity = MAX(2 * self->capacity, FILE_BUFFER_BYTES);
        char *larger = realloc(self->buffer, capacity);
        if (larger == NULL)
            return fail_no_memory();
        self->buffer = larger;
        self->capacity = capacity;
    }
    uint64_t offset = self->buffer_offset + self->end;
    size_t size = MIN(self->capacity - self->end, self->input->size - offset);
    TRY(file_read_at(self->input, offset, self->buffer + self->end, size));
    self->end += size;
    return CORF_OK;
}

/* Lines end in CR only if the start of the file has no LF. A CR at the very end of the buffer may
 * be half of a CRLF. */
static corf_status find_terminator(lines *self)
{
    for (;;) {
        const char *feed = memchr(self->buffer, '\n', self->end);
        const char *carriage_return = memchr(self->buffer, '\r', self->end);
        if (feed != NULL || carriage_return != NULL || !has_more(self)) {
            bool is_cut = has_more(self) && carriage_return == self->buffer + self->end - 1;
            self->terminator = feed == NULL && !is_cut ? '\r' : '\n';
            return CORF_OK;
        }
        TRY(refill(self));
    }
}

corf_status lines_open(lines *self, const io_task *task, const file *input)
{
    *self = (lines){.task = task, .input = input, .number = 1};
    TRY(refill(self));
    return find_terminator(self);
}

void lines_close(lines *self)
{
    free(self->buffer);
    self->buffer = NULL;
}

corf_status lines_rewind(lines *self)
{
    lines reopened;
    corf_status status = lines_open(&reopened, self->task, self->input);
    lines_close(self);
    *self = reopened;
    return status;
}

/* Files that were joined have a byte-order mark in the middle, but there it may also be a word. */
static bool begins_with_mark(const lines *self, text_span line)
{
    if (!span_starts_with(line, BYTE_ORDER_MARK))
        return false;
    if (self->buffer_offset + self->begin == 0)
        return true;
    return self->mode != LINES_WORDS && (line.size == 3 || !is_blank(line.bytes[3]));
}

/* Removes a carriage return, the Ctrl-Z with which DOS ends a file, and a byte-order mark. */
static text_span strip_line(const lines *self, text_span line)
{
    while (line.size > 0 && (line.bytes[line.size - 1] == '\r' || line.bytes[line.size - 1] == 26))
        line.size--;
    return begins_with_mark(self, line) ? span_skip(line, 3) : line;
}

corf_status lines_extend(lines *self, text_span *line)
{
    const char *stop;
    while ((stop = memchr(self->buffer + self->next, self->terminator, self->end - self->next)) ==
               NULL &&
           has_more(self))
        TRY(refill(self));
    if (self->next == self->end)
        return CORF_DONE;
    size_t line_end = stop != NULL ? (size_t)(stop - self->buffer) : self->end;
    self->next = line_end + (stop != NULL);
    self->count++;
    *line = strip_line(self, (text_span){self->buffer + self->begin, line_end - self->begin});
    return CORF_OK;
}

corf_status lines_next(lines *self, text_span *line)
{
    do {
        self->begin = self->next;
        self->number = self->count + 1;
        TRY(lines_extend(self, line));
    } while (span_trim(*line).size == 0);
    return CORF_OK;
}

corf_status lines_peek(lines *self, size_t size, text_span *bytes)
{
    ASSERT(self->begin <= self->next && self->next <= self->end && self->end <= self->capacity);
    self->begin = self->next;
    while (self->end - self->next < size && has_more(self))
        TRY(refill(self));
    *bytes = (text_span){self->buffer + self->next, self->end - self->next};
    return CORF_OK;
}

corf_status lines_blame(const lines *self, corf_status status)
{
    if (status != CORF_INVALID && status != CORF_CORRUPT && status != CORF_LIMIT)
        return status;
    if (self->mode == LINES_BINARY)
        return fail_within(status, "offset %" PRIu64, lines_offset(self));
    return fail_within(status, "line %" PRIu64, self->number);
}
