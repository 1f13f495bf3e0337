#include "tools/io/parsed.h"

#include "tools/io/array.h"
#include "tools/io/number.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

corf_status parsed_set_dim(parsed_rows *self, uint64_t dim)
{
    if (dim == 0)
        return fail(CORF_INVALID, "the row has no values");
    if (dim > CORF_MAX_DIM)
        return fail(CORF_LIMIT, "a row has %" PRIu64 " values, and the limit is %d", dim,
                    CORF_MAX_DIM);
    self->dim = (uint32_t)dim;
    self->row = calloc(dim, sizeof *self->row);
    return self->row == NULL ? fail_no_memory() : CORF_OK;
}

/* 1,234 and -12,345, but not 0,123 or 1,23. */
static bool may_be_thousands(span cell)
{
    if (span_starts_with(cell, "-"))
        cell = (span){cell.bytes + 1, cell.size - 1};
    return cell.size >= 5 && cell.size <= 7 && cell.bytes[0] != '0' &&
           cell.bytes[cell.size - 4] == ',';
}

static corf_status check_mark(parsed_rows *self, span cell, char mark, uint64_t place)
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

corf_status parsed_read_values(parsed_rows *self, const span *values, size_t first, size_t count,
                               uint64_t place)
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

corf_status parsed_keep(parsed_rows *self, const span *key, uint64_t place)
{
    uint64_t made = self->count;
    if (key != NULL)
        TRY(key_reader_read(&self->keys, *key, place, &made));
    self->numbered &= made == self->count++;
    self->fraction_in_first |= self->row[0] != truncf(self->row[0]);
    TRY(file_append(&self->key_spool, &made, sizeof made));
    return file_append(&self->value_spool, self->row, self->dim * sizeof *self->row);
}

corf_status parsed_add(parsed_rows *self, const span *key, const span *values, size_t count,
                       uint64_t place)
{
    if (count != self->dim)
        return fail(CORF_INVALID, "the row has %zu value%s where %" PRIu32 " are expected", count,
                    count == 1 ? "" : "s", self->dim);
    TRY(parsed_read_values(self, values, 0, count, place));
    return parsed_keep(self, key, place);
}

bool parsed_starts_with_key(const parsed_rows *self, span first, size_t count)
{
    corf_key_form form = self->job->options.keys;
    uint64_t integer;
    if (!is_number(first))
        return true;
    if (form != CORF_KEYS_AUTO)
        return form != CORF_KEYS_NONE;
    return integer_parse(first, &integer) && count > 1 && count != self->job->dense_last_axis;
}

static corf_status confirm_keyless(const parsed_rows *self)
{
    const task *job = self->job;
    bool for_dense = job->options.dense || job->dense_last_axis != 0;
    if (self->fraction_in_first || self->dim == 1 || for_dense ||
        job->options.keys != CORF_KEYS_AUTO)
        return CORF_OK;
    return fail(CORF_INVALID,
                "line %" PRIu64 ": the first column has only whole numbers, written "
                "as floats: give --keys int if they are keys, or --keys none if they are values",
                self->guessed_keyless_at);
}

/* A spreadsheet may leave the last line without an end, but so does a cut within its last value. */
static corf_status note_ending(task *job, const file *input)
{
    char tail[256];
    size_t size = MIN(sizeof tail, input->size);
    TRY(file_read_at(input, input->size - size, tail, size));
    while (size > 0 && (is_blank(tail[size - 1]) || tail[size - 1] == '\x1a')) /* DOS's Ctrl-Z */
        size--;
    job->report.unended_files += size > 0 && tail[size - 1] != '\n' && tail[size - 1] != '\r';
    return CORF_OK;
}

corf_status parsed_read_file(parsed_rows *rows, file *input, line_parser *parse)
{
    lines text;
    cells line = {0};
    corf_status status = lines_open(&text, rows->job, input);
    if (status == CORF_OK)
        status = parse(rows, &text, &line);
    cells_free(&line);
    lines_close(&text);
    if (status != CORF_OK && status != CORF_DONE)
        return lines_blame(&text, status);
    return text.by_offset ? CORF_OK : note_ending(rows->job, input);
}

typedef corf_status file_parser(parsed_rows *rows, void *context);

static corf_status parse_all(parsed_rows *self, file_parser *parse, void *context, bool *again)
{
    TRY(file_spool(self->job, &self->key_spool));
    TRY(file_spool(self->job, &self->value_spool));
    self->job->report.skipped_lines = 0;
    self->job->report.unended_files = 0;
    TRY(parse(self, context));
    if (self->dim == 0)
        return fail(CORF_INVALID, "no line of the file is a row of numbers");
    if (self->grouped_place != 0)
        return fail(CORF_INVALID,
                    "line %" PRIu64 ": a comma before three digits may mark decimals "
                    "or thousands: give --decimal , or save the file without thousands separators",
                    self->grouped_place);
    if (self->guessed_keyless_at != 0)
        TRY(confirm_keyless(self));
    return key_reader_finish(&self->keys, self->unit, again);
}

static corf_status give_source(parsed_rows *self, source **rows)
{
    array keys = {.file = &self->key_spool, .type = ELEMENT_KEY, .axes = 1, .shape = {self->count}};
    array values = {.file = &self->value_spool,
                    .type = ELEMENT_VALUE,
                    .axes = 2,
                    .shape = {self->count, self->dim}};
    TRY(array_source(self->job, self->numbered ? NULL : &keys, &values, rows));
    (*rows)->layout.as_text = true;
    return CORF_OK;
}

static corf_status attempt(task *job, file_parser *parse, void *context, corf_key_form form,
                           source **rows)
{
    parsed_rows self = {.job = job,
                        .keys = key_reader_make(form, job->options.key_seed),
                        .unit = "line",
                        .key_spool = FILE_CLOSED,
                        .value_spool = FILE_CLOSED,
                        .numbered = true,
                        .mark = job->options.decimal};
    bool again = false;
    corf_status status = parse_all(&self, parse, context, &again);
    if (status == CORF_OK && !again)
        status = give_source(&self, rows);
    file_close(&self.key_spool);
    file_close(&self.value_spool);
    free(self.row);
    return status;
}

corf_status parsed_source(task *job, file_parser *parse, void *context, source **rows)
{
    *rows = NULL;
    TRY(attempt(job, parse, context, job->options.keys, rows));
    return *rows != NULL ? CORF_OK : attempt(job, parse, context, CORF_KEYS_TEXT, rows);
}

typedef struct one_file {
    file *input;
    line_parser *parse;
} one_file;

static corf_status parse_one_file(parsed_rows *rows, void *context)
{
    const one_file *only = context;
    return parsed_read_file(rows, only->input, only->parse);
}

corf_status parsed_lines(task *job, file *input, line_parser *parse, source **rows)
{
    return parsed_source(job, parse_one_file, &(one_file){input, parse}, rows);
}
