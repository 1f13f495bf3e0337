#include "tools/io/text/cells.h"

#include "tools/io/base/number.h"

#include <stdlib.h>

/* A line of Paddle's with Adam's state has three cells for each value. */
enum { MAX_CELLS = 4 * CORF_MAX_DIM };

void cells_free(cells *self)
{
    free(self->at);
    *self = (cells){0};
}

static corf_status grow(cells *self)
{
    if (self->capacity >= MAX_CELLS)
        return fail(CORF_LIMIT, "a row has at most %d values", CORF_MAX_DIM);
    size_t capacity = MAX(2 * self->capacity, 256);
    text_span *larger = realloc(self->at, capacity * sizeof *larger);
    if (larger == NULL)
        return fail_no_memory();
    self->at = larger;
    self->capacity = capacity;
    return CORF_OK;
}

static inline corf_status add(cells *self, text_span cell)
{
    if (self->count == self->capacity)
        TRY(grow(self));
    self->at[self->count++] = cell;
    return CORF_OK;
}

static const char *find(const char *at, const char *end, char c)
{
    const char *found = memchr(at, c, (size_t)(end - at));
    return found != NULL ? found : end;
}

static corf_status split_at_blanks(cells *self, text_span line)
{
    const char *end = span_end(line);
    const char *tab = find(line.bytes, end, '\t');
    for (const char *at = line.bytes; at < end; at++) {
        if (tab < at)
            tab = find(at, end, '\t');
        const char *stop = find(at, tab, ' ');
        if (stop > at)
            TRY(add(self, span_between(at, stop)));
        if (stop == end)
            break;
        at = stop;
    }
    return CORF_OK;
}

/* Spreadsheets and web pages also pad with no-break spaces. */
static text_span trim(text_span cell)
{
    text_span trimmed = span_trim(cell);
    for (;;) {
        cell = trimmed;
        if (span_starts_with(cell, "\xc2\xa0"))
            trimmed = span_trim(span_skip(cell, 2));
        else if (cell.size >= 2 && memcmp(span_end(cell) - 2, "\xc2\xa0", 2) == 0)
            trimmed = span_trim((text_span){cell.bytes, cell.size - 2});
        else
            return cell;
    }
}

typedef enum quoting { BARE, QUOTED, UNCLOSED } quoting;

/* Finds the cell that begins at `at`, and where it stops: at a separator or at the end. */
static inline quoting delimit(const char *at, const char *end, char separator, text_span *cell,
                              const char **stop)
{
    *stop = find(at, end, separator);
    *cell = trim(span_between(at, *stop));
    /* ="..." is how a spreadsheet is told to leave a long number as it is. */
    size_t opening = span_starts_with(*cell, "\"") ? 1 : span_starts_with(*cell, "=\"") ? 2 : 0;
    if (opening == 0)
        return BARE;
    const char *close = find(cell->bytes + opening, end, '"');
    while (end - close >= 2 && close[1] == '"')
        close = find(close + 2, end, '"');
    if (close == end)
        return separator == '\t' ? BARE : UNCLOSED;
    const char *after = find(close, end, separator);
    if (trim(span_between(close + 1, after)).size > 0)
        return BARE;
    *cell = span_between(cell->bytes + opening, close);
    *stop = after;
    return QUOTED;
}

static bool is_unclosed(text_span line, char separator)
{
    if (memchr(line.bytes, '"', line.size) == NULL)
        return false;
    text_span cell;
    for (const char *at = line.bytes;; at++) {
        if (delimit(at, span_end(line), separator, &cell, &at) == UNCLOSED)
            return true;
        if (at == span_end(line))
            return false;
    }
}

static text_span undouble_quotes(text_span cell)
{
    char *bytes = (char *)cell.bytes;
    size_t size = 0;
    for (size_t i = 0; i < cell.size; i++) {
        bytes[size++] = bytes[i];
        i += bytes[i] == '"';
    }
    return (text_span){bytes, size};
}

static corf_status split_at(cells *self, text_span line, char separator)
{
    text_span cell;
    for (const char *at = line.bytes;; at++) {
        if (delimit(at, span_end(line), separator, &cell, &at) == QUOTED)
            cell = undouble_quotes(cell);
        TRY(add(self, cell));
        if (at == span_end(line))
            break;
    }
    while (self->count > 0 && self->at[self->count - 1].size == 0)
        self->count--;
    return CORF_OK;
}

/* Extends the line until its quotes close. Each check goes over the whole record again, so only a
 * line that has a quote prompts one. */
static corf_status close_quotes(lines *text, text_span *line, char separator)
{
    while (is_unclosed(*line, separator)) {
        size_t seen;
        corf_status status;
        do {
            seen = line->size;
            status = lines_extend(text, line);
        } while (status == CORF_OK && memchr(line->bytes + seen, '"', line->size - seen) == NULL);
        if (status == CORF_DONE || status == CORF_LIMIT)
            return fail(CORF_CORRUPT, "a quote opens here and never closes");
        TRY(status);
    }
    return CORF_OK;
}

corf_status cells_next(cells *self, lines *text, char separator)
{
    self->count = 0;
    while (self->count == 0) {
        text_span line;
        TRY(lines_next(text, &line));
        if (separator == ' ') {
            TRY(split_at_blanks(self, line));
        } else {
            TRY(close_quotes(text, &line, separator));
            TRY(split_at(self, line, separator));
        }
    }
    return CORF_OK;
}

static bool is_list_separator(char c)
{
    return c != '\0' && strchr(" \t\r\n,[](){}", c) != NULL;
}

corf_status cells_expand_list(cells *self)
{
    size_t count = self->count;
    text_span list = self->at[count - 1];
    number parsed;
    if (number_parse(list, &parsed))
        return CORF_OK;
    /* Without brackets, 1,234.5 and 1 234,5 would pass for lists. */
    bool bracketed = list.size > 0 && strchr("[({", list.bytes[0]) != NULL;
    bool listed = bracketed || count <= 2;
    self->count--;
    for (const char *at = list.bytes; listed && at < span_end(list);) {
        const char *begin = at;
        while (at < span_end(list) && !is_list_separator(*at))
            at++;
        if (at == begin) {
            at++;
            continue;
        }
        listed = number_parse(span_between(begin, at), &parsed);
        TRY(add(self, span_between(begin, at)));
    }
    if (!listed || self->count < count) {
        self->count = count;
        self->at[count - 1] = list;
    }
    return CORF_OK;
}

corf_status cells_copy(cells *self, const cells *line)
{
    ASSERT(line->count > 0);
    text_span extent = span_between(line->at[0].bytes, span_end(line->at[line->count - 1]));
    cells_free(self);
    self->at = malloc(line->count * sizeof *line->at + extent.size + 1);
    if (self->at == NULL)
        return fail_no_memory();
    const char *text = memcpy(self->at + line->count, extent.bytes, extent.size);
    for (; self->count < line->count; self->count++) {
        text_span cell = line->at[self->count];
        self->at[self->count] = (text_span){text + (cell.bytes - extent.bytes), cell.size};
    }
    return CORF_OK;
}

size_t cells_count_numbers(const cells *self, size_t first)
{
    size_t count = 0;
    number parsed;
    for (size_t i = first; i < self->count; i++)
        count += number_parse(self->at[i], &parsed);
    return count;
}

bool cells_are_prose(const cells *self)
{
    return cells_count_numbers(self, 0) == 0;
}

bool cells_probe(const io_task *task, const file *input, text_probe *probe)
{
    /* A probe cannot report an interruption, so the progress hook is not called. */
    io_task quiet = *task;
    quiet.options.progress = NULL;
    lines text;
    cells line = {0};
    bool answer = lines_open(&text, &quiet, input) == CORF_OK && probe(&text, &line);
    cells_free(&line);
    lines_close(&text);
    return answer;
}
