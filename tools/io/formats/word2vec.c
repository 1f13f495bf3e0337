/* A word and its values on each line, between blanks. word2vec and fastText put "ROWS DIM" before
 * them and GloVe does not. Without the words, this is also what numpy.savetxt() writes. */
#include "tools/io/format.h"
#include "tools/io/number.h"
#include "tools/io/plain.h"
#include "tools/io/word2vec.h"

#include <inttypes.h>
#include <stdio.h>

enum { SAMPLE_LINES = 16 };

static const line_style text_style = {' ', true, false, print_bare_word};

static bool is_header(const cells *line, word2vec_header *header)
{
    return line->count == 2 && is_digit(line->at[0].bytes[0]) &&
           integer_parse(line->at[0], &header->rows) && integer_parse(line->at[1], &header->dim);
}

/* "#" is a word too, but then only numbers follow it. */
static bool is_title(const cells *line)
{
    return cells_are_prose(line) ||
           (line->at[0].bytes[0] == '#' && cells_count_numbers(line, 1) < line->count / 2);
}

static corf_status skip_titles(lines *text, cells *line, uint64_t *skipped_lines)
{
    for (;; ++*skipped_lines) {
        TRY(cells_next(line, text, ' '));
        if (!is_title(line))
            return CORF_OK;
    }
}

corf_status word2vec_read_header(lines *text, cells *line, word2vec_header *header,
                                 uint64_t *skipped_lines)
{
    TRY(skip_titles(text, line, skipped_lines));
    if (!is_header(line, header))
        return fail(CORF_INVALID, "this is not word2vec's header, the number of rows and their "
                                  "width; for a file without one give --format glove");
    return CORF_OK;
}

/* A few of GloVe's words have blanks, as ". . ." has. A row with a value too many does not pass for
 * one of those. */
static size_t cells_in_word(const cells *line, uint32_t dim)
{
    for (size_t i = 1; i + dim < line->count; i++)
        if (is_number(line->at[i]) || is_digit(line->at[i].bytes[line->at[i].size - 1]))
            return 1;
    return line->count > dim ? line->count - dim : 1;
}

static corf_status add_row(parsed_rows *rows, const lines *text, const cells *line, bool keyed)
{
    if (!keyed)
        return parsed_add(rows, NULL, line->at, line->count, text->number);
    size_t first = cells_in_word(line, rows->dim);
    span word = span_between(line->at[0].bytes, span_end(line->at[first - 1]));
    return parsed_add(rows, &word, line->at + first, line->count - first, text->number);
}

static corf_status parse_counted(parsed_rows *rows, lines *text, cells *line)
{
    word2vec_header header;
    TRY(word2vec_read_header(text, line, &header, &rows->job->report.skipped_lines));
    TRY(parsed_set_dim(rows, header.dim));
    text->unjoined = true;
    corf_status status;
    while ((status = cells_next(line, text, ' ')) == CORF_OK) {
        if (rows->count == header.rows)
            return fail(CORF_CORRUPT,
                        "the header gives %" PRIu64 " rows, and here is one more; "
                        "if there is no header, give --format glove",
                        header.rows);
        TRY(add_row(rows, text, line, true));
    }
    if (status == CORF_DONE && rows->count < header.rows)
        return fail(CORF_CORRUPT,
                    "the file ends after %" PRIu64 " of the %" PRIu64 " rows that its header gives",
                    rows->count, header.rows);
    return status;
}

static corf_status parse_headless(parsed_rows *rows, lines *text, cells *line)
{
    TRY(skip_titles(text, line, &rows->job->report.skipped_lines));
    bool keyed = parsed_starts_with_key(rows, line->at[0], line->count);
    rows->guessed_keyless_at = keyed ? 0 : text->number;
    TRY(parsed_set_dim(rows, line->count - keyed));
    text->unjoined = keyed;
    for (;;) {
        TRY(add_row(rows, text, line, keyed));
        TRY(cells_next(line, text, ' '));
    }
}

static corf_status read_word2vec(task *job, file *input, source **rows)
{
    return parsed_lines(job, input, parse_counted, rows);
}

static corf_status read_glove(task *job, file *input, source **rows)
{
    return parsed_lines(job, input, parse_headless, rows);
}

/* A key and one value with a tab between them are a row of a TSV file, unless wider rows follow. */
static bool starts_with_header(lines *text, cells *line)
{
    word2vec_header header;
    if (word2vec_read_header(text, line, &header, &(uint64_t){0}) != CORF_OK)
        return false;
    return line->at[1].bytes[-1] != '\t' ||
           (cells_next(line, text, ' ') == CORF_OK && line->count > 2);
}

/* Most lines must be a word and numbers. Tabs alone make a TSV file, which may have a header. */
static bool looks_like_rows(lines *text, cells *line)
{
    int balance = 0;
    if (skip_titles(text, line, &(uint64_t){0}) != CORF_OK)
        return false;
    for (int i = 0; i < SAMPLE_LINES; i++) {
        const span *last = &line->at[line->count - 1];
        bool tabs = line->count > 1 && last->bytes[-1] == '\t';
        bool row = line->count > 1 && !tabs && cells_count_numbers(line, 1) == line->count - 1 &&
                   *(span_end(line->at[0]) - 1) != ',' && *(span_end(line->at[0]) - 1) != ';';
        balance += row ? 1 : -1;
        if (cells_next(line, text, ' ') != CORF_OK)
            break;
    }
    return balance >= 0;
}

static bool recognise_word2vec(const task *job, file *input)
{
    return cells_probe(job, input, starts_with_header);
}

static bool recognise_glove(const task *job, file *input)
{
    return cells_probe(job, input, looks_like_rows);
}

static corf_status write_counted(task *job, source *rows, const line_style *style, file *out)
{
    char header[48];
    int size = snprintf(header, sizeof header, "%" PRIu64 " %" PRIu32 "\n", rows->layout.rows,
                        rows->layout.dim);
    TRY(file_append(out, header, (size_t)size));
    return print_rows(job, rows, style, out);
}

corf_status word2vec_write(task *job, source *rows, const line_style *style, file *out)
{
    if (rows->layout.rows != ROWS_UNKNOWN)
        return write_counted(job, rows, style, out);
    source *counted;
    TRY(plain_count(job, rows, &counted));
    corf_status status = write_counted(job, counted, style, out);
    source_free(counted);
    return status;
}

static corf_status write_word2vec(task *job, source *rows, file *out)
{
    return word2vec_write(job, rows, &text_style, out);
}

static corf_status write_glove(task *job, source *rows, file *out)
{
    return print_rows(job, rows, &text_style, out);
}

const format format_word2vec = {
    .name = "word2vec",
    .extensions = "txt w2v",
    .words = true,
    .recognise = recognise_word2vec,
    .read = read_word2vec,
    .write = write_word2vec,
};

const format format_fasttext = {
    .name = "fasttext",
    .extensions = "vec",
    .words = true,
    .read = read_word2vec,
    .write = write_word2vec,
};

const format format_glove = {
    .name = "glove",
    .extensions = "glove",
    .words = true,
    .recognise = recognise_glove,
    .read = read_glove,
    .write = write_glove,
};
