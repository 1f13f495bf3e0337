/* CSV and TSV. Corf writes the header "key,v0,v1,..." and a line for each row, without the key for
 * a dense table. It reads what spreadsheets, data frames and people make of that. */
#include "tools/io/columns.h"
#include "tools/io/format.h"
#include "tools/io/number.h"
#include "tools/io/printer.h"

#include <stdlib.h>

enum { SAMPLE_LINES = 32 };

/* A tie goes to the earlier: "cat;0,5" has one value. */
static const char separators[] = {'\t', ';', '|', ',', ' '};

typedef struct csv {
    parsed_rows *rows;
    lines *text;
    cells *line;
    char separator;
    bool lists;   /* a row's values are in one cell */
    cells header; /* the last line before the rows, if it may be one */
    char *header_bytes;
    uint64_t header_line;
    columns columns;
    span *values;
} csv;

static corf_status count_numbers(lines *text, cells *line, char separator, size_t *score)
{
    for (int i = 0; i < SAMPLE_LINES; i++) {
        TRY(cells_next(line, text, separator));
        if (line->count < 2)
            continue;
        *score += columns_are_named(line); /* which is all there is in an empty table */
        TRY(cells_expand_list(line));
        *score += 2 * cells_count_numbers(line, 1) + 2 * is_number(line->at[0]);
    }
    return CORF_DONE;
}

/* The separator that gives the most numbers. */
static corf_status find_separator(csv *self)
{
    size_t best = 0;
    self->separator = ',';
    for (size_t i = 0; i < COUNT_OF(separators); i++) {
        size_t score = 0;
        corf_status status = count_numbers(self->text, self->line, separators[i], &score);
        if (status == CORF_INTERRUPTED)
            return status;
        if (score > best)
            self->separator = separators[i];
        best = MAX(best, score);
        TRY(lines_rewind(self->text));
    }
    return CORF_OK;
}

/* A title such as "Exported,2024" looks like a row, until a wider header follows it. */
static corf_status skip_to_header(csv *self)
{
    size_t widest = 0;
    for (uint64_t before = 0; before < SAMPLE_LINES; before++) {
        corf_status status = cells_next(self->line, self->text, self->separator);
        if (status == CORF_DONE)
            break;
        TRY(status);
        if (self->line->count > widest && cells_are_prose(self->line) &&
            columns_are_series(self->line)) {
            self->rows->job->report.skipped_lines = before;
            break;
        }
        widest = MAX(widest, self->line->count);
    }
    TRY(lines_rewind(self->text));
    for (uint64_t i = 0; i < self->rows->job->report.skipped_lines; i++)
        TRY(cells_next(self->line, self->text, self->separator));
    return CORF_OK;
}

static corf_status keep_as_header(csv *self)
{
    const cells *line = self->line;
    span all = span_between(line->at[0].bytes, span_end(line->at[line->count - 1]));
    self->rows->job->report.skipped_lines += self->header.count > 0;
    cells_free(&self->header);
    free(self->header_bytes);
    self->header_bytes = malloc(all.size + 1);
    self->header.at = calloc(line->count, sizeof *line->at);
    if (self->header_bytes == NULL || self->header.at == NULL)
        return fail_no_memory();
    memcpy(self->header_bytes, all.bytes, all.size);
    for (size_t i = 0; i < line->count; i++)
        self->header.at[i] =
            (span){self->header_bytes + (line->at[i].bytes - all.bytes), line->at[i].size};
    self->header.count = line->count;
    self->header_line = self->text->number;
    return CORF_OK;
}

static bool is_comment(const cells *line)
{
    bool marked = span_starts_with(line->at[0], "#") || span_starts_with(line->at[0], "```");
    return marked && 2 * cells_count_numbers(line, 1) < line->count;
}

/* A spreadsheet would run a cell that begins so. It gets an apostrophe before it, and so does one
 * that would look as if it had got one. */
static bool is_formula(span word)
{
    while (span_starts_with(word, "'"))
        word = (span){word.bytes + 1, word.size - 1};
    return word.size > 0 && word.bytes[0] != '\0' && strchr("=+-@\t\r", word.bytes[0]) != NULL;
}

static bool repeats_header(const csv *self)
{
    if (self->line->count != self->header.count)
        return false;
    for (size_t i = 0; i < self->header.count; i++) {
        span cell = self->line->at[i];
        if (cell.size != self->header.at[i].size ||
            memcmp(cell.bytes, self->header.at[i].bytes, cell.size) != 0)
            return false;
    }
    return true;
}

static corf_status add_row(csv *self, const cells *line, uint64_t place)
{
    const columns *plan = &self->columns;
    if (line->count < plan->needed || line->count > plan->count)
        return fail(CORF_INVALID, "the row has %zu cell%s where %zu are expected", line->count,
                    line->count == 1 ? "" : "s",
                    line->count < plan->needed ? plan->needed : plan->count);
    columns_sift_rivals(&self->columns, line);
    for (size_t i = 0; i < plan->dim; i++)
        self->values[i] = line->at[plan->of_value[i]];
    if (plan->key == NO_COLUMN)
        return parsed_add(self->rows, NULL, self->values, plan->dim, place);
    span key = line->at[plan->key];
    if (span_starts_with(key, "'") && is_formula(key))
        key = (span){key.bytes + 1, key.size - 1};
    return parsed_add(self->rows, &key, self->values, plan->dim, place);
}

static corf_status plan_columns(csv *self, const cells *header, const cells *row, uint64_t place)
{
    corf_status status = columns_find(self->rows, header, row, &self->columns);
    if (status != CORF_OK) {
        self->text->number = self->header_line;
        return status;
    }
    TRY(columns_list_rivals(&self->columns, self->rows->job, header, row, self->lists));
    if (self->columns.key == NO_COLUMN && !columns_are_named(header))
        self->rows->guessed_keyless_at = place;
    TRY(parsed_set_dim(self->rows, self->columns.dim));
    self->values = calloc(self->columns.dim, sizeof *self->values);
    return self->values == NULL ? fail_no_memory() : CORF_OK;
}

static corf_status next_cells(csv *self)
{
    TRY(cells_next(self->line, self->text, self->separator));
    size_t count = self->line->count;
    const char *last = self->line->at[count - 1].bytes;
    if (self->lists || self->rows->dim == 0)
        TRY(cells_expand_list(self->line));
    if (self->rows->dim == 0)
        self->lists = self->line->count != count || self->line->at[count - 1].bytes != last;
    return CORF_OK;
}

/* Whether the line in hand, which has numbers, is a header shows only in the line after it. */
static corf_status settle_numbered_header(csv *self)
{
    TRY(keep_as_header(self));
    corf_status status = next_cells(self);
    if (status != CORF_OK && status != CORF_DONE)
        return status;
    if (columns_are_numbered(&self->header, self->line))
        return status;
    const cells none = {0};
    uint64_t after = self->text->number;
    self->text->number = self->header_line;
    TRY(plan_columns(self, &none, &self->header, self->header_line));
    TRY(add_row(self, &self->header, self->header_line));
    self->text->number = after;
    self->header.count = 0;
    return status;
}

/* A row such as "cat,NA,NA" has no number, but fits the header before it. */
static bool is_row_of_header(const csv *self)
{
    return self->header.count > 1 && self->line->count == self->header.count &&
           columns_are_series(&self->header) && !columns_are_named(self->line) &&
           !is_comment(self->line);
}

/* Leaves the first row that is still to be added in hand, or gives CORF_DONE. */
static corf_status read_preamble(csv *self)
{
    for (;;) {
        TRY(next_cells(self));
        bool prose = cells_are_prose(self->line);
        if (prose ? is_row_of_header(self) : !is_comment(self->line))
            break;
        /* A note between the header and the rows does not take the header's place. */
        if (prose && (self->line->count >= self->header.count || !columns_are_named(&self->header)))
            TRY(keep_as_header(self));
        else
            self->rows->job->report.skipped_lines++;
    }
    if (self->header.count > 1 && columns_are_named(&self->header))
        return CORF_OK;
    bool fits = self->header.count == self->line->count || (self->lists && self->header.count > 1);
    return fits ? CORF_OK : settle_numbered_header(self);
}

static corf_status parse_rows(csv *self)
{
    TRY(find_separator(self));
    TRY(skip_to_header(self));
    corf_status status = read_preamble(self);
    if (status == CORF_DONE && self->rows->dim == 0 && columns_are_series(&self->header))
        TRY(plan_columns(self, &self->header, self->line, 0));
    TRY(status);
    if (self->rows->dim == 0)
        TRY(plan_columns(self, &self->header, self->line, self->text->number));
    for (;;) {
        if (self->line->count < self->columns.needed && is_comment(self->line))
            self->rows->job->report.skipped_lines++;
        else if (!repeats_header(self))
            TRY(add_row(self, self->line, self->text->number));
        TRY(next_cells(self));
    }
}

static corf_status parse(parsed_rows *rows, lines *text, cells *line)
{
    csv self = {.rows = rows, .text = text, .line = line};
    corf_status status = parse_rows(&self);
    if (status == CORF_DONE) {
        text->number = self.header_line;
        status = columns_check_rivals(&self.columns);
    }
    cells_free(&self.header);
    free(self.header_bytes);
    columns_free(&self.columns);
    free(self.values);
    return status;
}

static corf_status read_csv(task *job, file *input, source **rows)
{
    return parsed_lines(job, input, parse, rows);
}

static bool is_text(lines *text, cells *line)
{
    (void)line;
    span sample;
    return lines_peek(text, KIB, &sample) == CORF_OK &&
           memchr(sample.bytes, '\0', MIN(sample.size, KIB)) == NULL;
}

static bool recognise(const task *job, file *input)
{
    return cells_probe(job, input, is_text);
}

static bool needs_quotes(span word)
{
    for (size_t i = 0; i < word.size; i++)
        if (strchr("\",;|\t\r \xa0", word.bytes[i]) != NULL)
            return true;
    return span_starts_with(word, BYTE_ORDER_MARK);
}

static corf_status print_word(span word, file *out)
{
    size_t quotes = needs_quotes(word);
    TRY(file_append(out, "\"", quotes));
    TRY(file_append(out, "'", is_formula(word)));
    for (size_t i = 0; i < word.size; i++) {
        TRY(file_append(out, "\"", word.bytes[i] == '"'));
        TRY(file_append(out, &word.bytes[i], 1));
    }
    return file_append(out, "\"", quotes);
}

static corf_status write_separated(task *job, source *rows, char separator, file *out)
{
    if (rows->layout.keyed)
        TRY(file_append(out, "key", 3));
    for (uint32_t i = 0; i < rows->layout.dim; i++) {
        char name[2 + NUMBER_TEXT_SIZE] = {separator, 'v'};
        const char *begin = name + (i == 0 && !rows->layout.keyed);
        TRY(file_append(out, begin, (size_t)(integer_print(i, name + 2) - begin)));
    }
    TRY(file_append(out, "\n", 1));
    return print_rows(job, rows, &(line_style){separator, false, false, print_word}, out);
}

static corf_status write_csv(task *job, source *rows, file *out)
{
    return write_separated(job, rows, ',', out);
}

static corf_status write_tsv(task *job, source *rows, file *out)
{
    return write_separated(job, rows, '\t', out);
}

const format format_csv = {
    .name = "csv",
    .extensions = "csv",
    .words = true,
    .recognise = recognise,
    .read = read_csv,
    .write = write_csv,
};

const format format_tsv = {
    .name = "tsv",
    .extensions = "tsv tab",
    .words = true,
    .read = read_csv,
    .write = write_tsv,
};
