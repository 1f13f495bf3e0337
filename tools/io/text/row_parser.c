#include "tools/io/text/row_parser.h"

#include "tools/io/base/number.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

corf_status row_parser_set_dim(row_parser *self, uint64_t dim)
{
    ASSERT(self->row == NULL);
    if (dim == 0)
        return fail(CORF_INVALID, "the row has no values");
    if (dim > CORF_MAX_DIM)
        return fail(CORF_LIMIT, "a row has %" PRIu64 " values, and the limit is %d", dim,
                    CORF_MAX_DIM);
    self->dim = (uint32_t)dim;
    self->row = calloc(dim, sizeof *self->row);
    return self->row == NULL ? fail_no_memory() : CORF_OK;
}

/* This is true of 1,234 and -12,345, but not of 0,123 or 1,23. */
static bool may_be_thousands(text_span cell)
{
    if (span_starts_with(cell, "-"))
        cell = span_skip(cell, 1);
    return cell.size >= 5 && cell.size <= 7 && cell.bytes[0] != '0' &&
           cell.bytes[cell.size - 4] == ',';
}

static corf_status check_mark(row_parser *self, text_span cell, char mark, uint64_t place)
{
    if (self->mark != 0 && self->mark != mark)
        return fail(CORF_INVALID,
                    "%s has a decimal %s, but the file's decimal mark is '%c'; save "
                    "it without thousands separators",
                    span_quote(cell).text, mark == '.' ? "point" : "comma", self->mark);
    if (mark == '.' || !may_be_thousands(cell))
        self->grouped_place = 0;
    else if (self->mark == 0)
        self->grouped_place = place;
    self->mark = mark;
    return CORF_OK;
}

corf_status row_parser_read_values(row_parser *self, const text_span *values, size_t first,
                                   size_t count, uint64_t place)
{
    for (size_t i = 0; i < count; i++) {
        number parsed;
        if (!number_parse(values[i], &parsed) && !number_parse(span_trim(values[i]), &parsed))
            return values[i].size == 0
                       ? fail(CORF_INVALID, "value %zu of %" PRIu32 " is missing", first + i + 1,
                              self->dim)
                       : fail(CORF_INVALID, "%s is not a number", span_quote(values[i]).text);
        if (!isfinite(parsed.value))
            return fail(CORF_INVALID, "%s is not a finite float32", span_quote(values[i]).text);
        if (parsed.mark != 0 && (parsed.mark != self->mark || self->grouped_place != 0))
            TRY(check_mark(self, values[i], parsed.mark, place));
        self->row[first + i] = parsed.value;
    }
    return CORF_OK;
}

corf_status row_parser_keep(row_parser *self, const text_span *key, uint64_t place)
{
    uint64_t row_key = self->count;
    if (key != NULL)
        TRY(key_reader_read(&self->keys, *key, place, &row_key));
    self->numbered &= row_key == self->count++;
    self->fraction_in_first |= self->row[0] != truncf(self->row[0]);
    TRY(file_append(&self->spool.keys, &row_key, sizeof row_key));
    return file_append(&self->spool.values, self->row, self->dim * sizeof *self->row);
}

corf_status row_parser_add(row_parser *self, const text_span *key, const text_span *values,
                           size_t count, uint64_t place)
{
    if (count != self->dim)
        return fail(CORF_INVALID, "the row has %zu value%s where %" PRIu32 " are expected", count,
                    count == 1 ? "" : "s", self->dim);
    TRY(row_parser_read_values(self, values, 0, count, place));
    return row_parser_keep(self, key, place);
}

bool row_parser_starts_with_key(const row_parser *self, text_span first, size_t count)
{
    corf_key_form form = self->task->options.keys;
    uint64_t integer;
    if (!is_number(first))
        return true;
    if (form != CORF_KEYS_AUTO)
        return form != CORF_KEYS_NONE;
    return integer_parse(first, &integer) && count > 1 && count != self->task->dense_last_axis;
}

void row_parser_guess_keyless(row_parser *self, uint64_t place)
{
    self->guessed_keyless_at = place;
}

/* A column of ids that has passed through floats would otherwise be loaded as values. */
static corf_status confirm_keyless(const row_parser *self)
{
    const io_task *task = self->task;
    bool for_dense = task->options.dense || task->dense_last_axis != 0;
    if (self->fraction_in_first || self->dim == 1 || for_dense ||
        task->options.keys != CORF_KEYS_AUTO)
        return CORF_OK;
    return fail(CORF_INVALID,
                "line %" PRIu64 ": the first column has only whole numbers, written "
                "as floats: give --keys int if they are keys, or --keys none if they are values",
                self->guessed_keyless_at);
}

/* A spreadsheet may leave the last line without an end, but so does a cut within its last value. */
static corf_status note_ending(io_task *task, const file *input)
{
    char tail[256];
    size_t size = MIN(sizeof tail, input->size);
    TRY(file_read_at(input, input->size - size, tail, size));
    /* It is DOS's Ctrl-Z. */
    while (size > 0 && (is_blank(tail[size - 1]) || tail[size - 1] == '\x1a'))
        size--;
    task->report.unended_files += size > 0 && tail[size - 1] != '\n' && tail[size - 1] != '\r';
    return CORF_OK;
}

corf_status row_parser_read_file(row_parser *parser, file *input, line_parser *parse)
{
    lines text;
    cells line = {0};
    corf_status status = lines_open(&text, parser->task, input);
    if (status == CORF_OK)
        status = parse(parser, &text, &line);
    cells_free(&line);
    lines_close(&text);
    if (status != CORF_OK && status != CORF_DONE)
        return lines_blame(&text, status);
    if (text.mode != LINES_BINARY)
        return note_ending(parser->task, input);
    parser->unit = "offset";
    return CORF_OK;
}

/* Judges the evidence, and gives the source unless the file must be read again. */
static corf_status finish(row_parser *self, row_source **source)
{
    if (self->dim == 0)
        return fail(CORF_INVALID, "no line of the file is a row of numbers");
    if (self->grouped_place != 0)
        return fail(CORF_INVALID,
                    "line %" PRIu64 ": a comma before three digits may mark decimals "
                    "or thousands: give --decimal , or save the file without thousands separators",
                    self->grouped_place);
    if (self->guessed_keyless_at != 0)
        TRY(confirm_keyless(self));
    bool must_reread;
    TRY(key_reader_finish(&self->keys, self->unit, &must_reread));
    if (must_reread)
        return CORF_OK;
    TRY(spool_source(self->task, &self->spool, self->count, self->dim, !self->numbered, source));
    (*source)->layout.is_text = true;
    return CORF_OK;
}

corf_status row_parser_run(io_task *task, corf_key_form form, file_walker *walk, file *input,
                           line_parser *parse, row_source **source)
{
    corf_status status = CORF_OK;
    for (*source = NULL; status == CORF_OK && *source == NULL; form = CORF_KEYS_TEXT) {
        row_parser self = {.task = task,
                           .keys = key_reader_make(form, task->options.key_seed),
                           .unit = "line",
                           .numbered = true,
                           .mark = task->options.decimal};
        task->report.skipped_lines = task->report.unended_files = 0;
        status = spool_open(task, &self.spool);
        if (status == CORF_OK)
            status = walk(&self, input, parse);
        if (status == CORF_OK)
            status = finish(&self, source);
        ASSERT(status != CORF_OK || *source != NULL || form == CORF_KEYS_AUTO);
        spool_close(&self.spool);
        free(self.row);
    }
    return status;
}
