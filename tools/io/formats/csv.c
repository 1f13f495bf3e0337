/* This is CSV and TSV. Corf writes the header "key,v0,v1,..." and a line for each row, without the
 * key for a dense table. It reads what spreadsheets, data frames and people make of that. */
#include "tools/io/base/number.h"
#include "tools/io/formats/format.h"
#include "tools/io/text/columns.h"
#include "tools/io/text/row_printer.h"

#include <stdlib.h>

enum { SAMPLE_LINES = 32 };

/* A tie goes to the earlier separator, so "cat;0,5" has one value. */
static const char separators[] = {'\t', ';', '|', ',', ' '};

typedef struct csv_reader {
    row_parser *parser;
    lines *text;
    cells *line;
    char separator;
    bool lists;   /* A row's values are in one cell. */
    cells header; /* The last line before the rows, if it may be a header. */
    uint64_t header_line;
    columns columns;
    text_span *values;
} csv_reader;

static corf_status count_numbers(lines *text, cells *line, char separator, size_t *score)
{
    for (int i = 0; i < SAMPLE_LINES; i++) {
        TRY(cells_next(line, text, separator));
        if (line->count < 2)
            continue;
        *score += columns_are_named(line); /* An empty table has nothing but its header. */
        TRY(cells_expand_list(line));
        *score += 2 * cells_count_numbers(line, 1) + 2 * is_number(line->at[0]);
    }
    return CORF_DONE;
}

/* Chooses the separator that finds the most numbers in the first lines. */
static corf_status find_separator(csv_reader *self)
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
static corf_status skip_to_header(csv_reader *self)
{
    size_t widest = 0;
    for (uint64_t before = 0; before < SAMPLE_LINES; before++) {
        corf_status status = cells_next(self->line, self->text, self->separator);
        if (status == CORF_DONE)
            break;
        TRY(status);
        if (self->line->count > widest && cells_are_prose(self->line) &&
            columns_are_series(self->line)) {
            self->parser->task->report.skipped_lines = before;
            break;
        }
        widest = MAX(widest, self->line->count);
    }
    TRY(lines_rewind(self->text));
    for (uint64_t i = 0; i < self->parser->task->report.skipped_lines; i++)
        TRY(cells_next(self->line, self->text, self->separator));
    return CORF_OK;
}

static corf_status keep_as_header(csv_reader *self)
{
    self->parser->task->report.skipped_lines += self->header.count > 0;
    self->header_line = self->text->number;
    return cells_copy(&self->header, self->line);
}

static bool is_comment(const cells *line)
{
    bool marked = span_starts_with(line->at[0], "#") || span_starts_with(line->at[0], "```");
    return marked && 2 * cells_count_numbers(line, 1) < line->count;
}

/* A spreadsheet would run such a word as a formula (CSV injection), so it is written after an
 * apostrophe. So is a word that looks as if it had got one, which lets the reader take it off
 * again. */
static bool is_formula(text_span word)
{
    while (span_starts_with(word, "'"))
        word = span_skip(word, 1);
    return word.size > 0 && word.bytes[0] != '\0' && strchr("=+-@\t\r", word.bytes[0]) != NULL;
}

static bool repeats_header(const csv_reader *self)
{
    if (self->line->count != self->header.count)
        return false;
    for (size_t i = 0; i < self->header.count; i++) {
        text_span cell = self->line->at[i];
        if (cell.size != self->header.at[i].size ||
            memcmp(cell.bytes, self->header.at[i].bytes, cell.size) != 0)
            return false;
    }
    return true;
}

static corf_status add_row(csv_reader *self, const cells *line, uint64_t place)
{
    const columns *columns = &self->columns;
    if (line->count < columns->needed || line->count > columns->count)
        return fail(CORF_INVALID, "the row has %zu cell%s where %zu are expected", line->count,
                    line->count == 1 ? "" : "s",
                    line->count < columns->needed ? columns->needed : columns->count);
    columns_sift_candidates(&self->columns, line);
    for (size_t i = 0; i < columns->dim; i++)
        self->values[i] = line->at[columns->value_columns[i]];
    if (columns->key == NO_COLUMN)
        return row_parser_add(self->parser, NULL, self->values, columns->dim, place);
    text_span key = line->at[columns->key];
    if (span_starts_with(key, "'") && is_formula(key))
        key = span_skip(key, 1);
    return row_parser_add(self->parser, &key, self->values, columns->dim, place);
}

static corf_status plan_columns(csv_reader *self, const cells *header, const cells *row,
                                uint64_t place)
{
    corf_status status = columns_find(self->parser, header, row, &self->columns);
    if (status != CORF_OK) {
        lines_point_at(self->text, self->header_line);
        return status;
    }
    TRY(columns_list_candidates(&self->columns, self->parser->task, header, row, self->lists));
    if (self->columns.key == NO_COLUMN && !columns_are_named(header))
        row_parser_guess_keyless(self->parser, place);
    TRY(row_parser_set_dim(self->parser, self->columns.dim));
    self->values = calloc(self->columns.dim, sizeof *self->values);
    return self->values == NULL ? fail_no_memory() : CORF_OK;
}

static corf_status next_cells(csv_reader *self)
{
    TRY(cells_next(self->line, self->text, self->separator));
    size_t count = self->line->count;
    const char *last = self->line->at[count - 1].bytes;
    if (self->lists || self->parser->dim == 0)
        TRY(cells_expand_list(self->line));
    if (self->parser->dim == 0)
        self->lists = self->line->count != count || self->line->at[count - 1].bytes != last;
    return CORF_OK;
}

/* The current line has numbers, and only the next line shows whether it is a header or a row. */
static corf_status resolve_numbered_header(csv_reader *self)
{
    TRY(keep_as_header(self));
    corf_status status = next_cells(self);
    if (status != CORF_OK && status != CORF_DONE)
        return status;
    if (columns_are_numbered(&self->header, self->line))
        return status;
    const cells none = {0};
    uint64_t after = self->text->number;
    lines_point_at(self->text, self->header_line);
    TRY(plan_columns(self, &none, &self->header, self->header_line));
    TRY(add_row(self, &self->header, self->header_line));
    lines_point_at(self->text, after);
    cells_free(&self->header);
    return status;
}

/* A row such as "cat,NA,NA" has no number, but fits the header before it. */
static bool is_row_of_header(const csv_reader *self)
{
    return self->header.count > 1 && self->line->count == self->header.count &&
           columns_are_series(&self->header) && !columns_are_named(self->line) &&
           !is_comment(self->line);
}

/* Reads past titles, comments and the header. The current line is then the first row that is still
 * to be added, unless this returns CORF_DONE. */
static corf_status read_preamble(csv_reader *self)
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
            self->parser->task->report.skipped_lines++;
    }
    if (self->header.count > 1 && columns_are_named(&self->header))
        return CORF_OK;
    bool fits = self->header.count == self->line->count || (self->lists && self->header.count > 1);
    return fits ? CORF_OK : resolve_numbered_header(self);
}

static corf_status parse_rows(csv_reader *self)
{
    TRY(find_separator(self));
    TRY(skip_to_header(self));
    corf_status status = read_preamble(self);
    if (status == CORF_DONE && self->parser->dim == 0 && columns_are_series(&self->header))
        TRY(plan_columns(self, &self->header, self->line, 0));
    TRY(status);
    if (self->parser->dim == 0)
        TRY(plan_columns(self, &self->header, self->line, self->text->number));
    for (;;) {
        if (self->line->count < self->columns.needed && is_comment(self->line))
            self->parser->task->report.skipped_lines++;
        else if (!repeats_header(self))
            TRY(add_row(self, self->line, self->text->number));
        TRY(next_cells(self));
    }
}

static corf_status parse(row_parser *parser, lines *text, cells *line)
{
    csv_reader self = {.parser = parser, .text = text, .line = line};
    corf_status status = parse_rows(&self);
    if (status == CORF_DONE) {
        lines_point_at(text, self.header_line);
        status = columns_check_candidates(&self.columns);
    }
    cells_free(&self.header);
    columns_free(&self.columns);
    free(self.values);
    return status;
}

static bool is_text(lines *text, cells *line)
{
    (void)line;
    text_span sample;
    return lines_peek(text, KIB, &sample) == CORF_OK &&
           memchr(sample.bytes, '\0', MIN(sample.size, KIB)) == NULL;
}

static bool needs_quotes(text_span word)
{
    for (size_t i = 0; i < word.size; i++)
        if (strchr("\",;|\t\r \xa0", word.bytes[i]) != NULL)
            return true;
    return span_starts_with(word, BYTE_ORDER_MARK);
}

static corf_status print_word(text_span word, file *out)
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

static corf_status write_separated(io_task *task, row_source *source, char separator, file *out)
{
    TRY(source->layout.keyed ? file_print(out, "key%cv0", separator) : file_print(out, "v0"));
    for (uint32_t i = 1; i < source->layout.dim; i++)
        TRY(file_print(out, "%cv%u", separator, i));
    TRY(file_append(out, "\n", 1));
    return print_rows(task, source, &(line_style){separator, false, false, print_word}, out);
}

static corf_status write_csv(io_task *task, row_source *source, file *out)
{
    return write_separated(task, source, ',', out);
}

static corf_status write_tsv(io_task *task, row_source *source, file *out)
{
    return write_separated(task, source, '\t', out);
}

const format format_csv = {
    .name = "csv",
    .extensions = "csv",
    .trusts_extension = true,
    .writes_words = true,
    .probe = is_text,
    .parse = parse,
    .write = write_csv,
};

const format format_tsv = {
    .name = "tsv",
    .extensions = "tsv tab",
    .trusts_extension = true,
    .writes_words = true,
    .parse = parse,
    .write = write_tsv,
};
