/* In these formats each line is a word and its values, between blanks. word2vec and fastText put
 * "ROWS DIM" before the lines, and GloVe does not. Without the words, this is also what
 * numpy.savetxt() writes.
 *
 * word2vec's binary file has the same header, and then for each row its word, a space, DIM float32
 * values and, from some writers, a line feed. */
#include "common/numeric/rows.h"
#include "tools/io/base/number.h"
#include "tools/io/formats/format.h"
#include "tools/io/text/row_printer.h"
#include "tools/io/text/vocab.h"

#include <inttypes.h>

enum { SAMPLE_LINES = 16 };

typedef struct word2vec_header {
    uint64_t rows, dim;
} word2vec_header;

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

/* Reads to the end of the header, and adds the titles before it to `*skipped_lines`. */
static corf_status read_header(lines *text, cells *line, word2vec_header *header,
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

static corf_status add_row(row_parser *parser, const lines *text, const cells *line, bool keyed)
{
    if (!keyed)
        return row_parser_add(parser, NULL, line->at, line->count, text->number);
    size_t first = cells_in_word(line, parser->dim);
    text_span word = span_between(line->at[0].bytes, span_end(line->at[first - 1]));
    return row_parser_add(parser, &word, line->at + first, line->count - first, text->number);
}

static corf_status parse_counted(row_parser *parser, lines *text, cells *line)
{
    word2vec_header header;
    TRY(read_header(text, line, &header, &parser->task->report.skipped_lines));
    TRY(row_parser_set_dim(parser, header.dim));
    lines_set_mode(text, LINES_WORDS);
    corf_status status;
    while ((status = cells_next(line, text, ' ')) == CORF_OK) {
        if (parser->count == header.rows)
            return fail(CORF_CORRUPT,
                        "the header gives %" PRIu64 " rows, and here is one more; "
                        "if there is no header, give --format glove",
                        header.rows);
        TRY(add_row(parser, text, line, true));
    }
    if (status == CORF_DONE && parser->count < header.rows)
        return fail(CORF_CORRUPT,
                    "the file ends after %" PRIu64 " of the %" PRIu64 " rows that its header gives",
                    parser->count, header.rows);
    return status;
}

static corf_status parse_headless(row_parser *parser, lines *text, cells *line)
{
    TRY(skip_titles(text, line, &parser->task->report.skipped_lines));
    bool keyed = row_parser_starts_with_key(parser, line->at[0], line->count);
    if (keyed)
        lines_set_mode(text, LINES_WORDS);
    else
        row_parser_guess_keyless(parser, text->number);
    TRY(row_parser_set_dim(parser, line->count - keyed));
    for (;;) {
        TRY(add_row(parser, text, line, keyed));
        TRY(cells_next(line, text, ' '));
    }
}

/* A key and one value with a tab between them are a row of a TSV file, unless wider rows follow. */
static bool starts_with_header(lines *text, cells *line)
{
    word2vec_header header;
    if (read_header(text, line, &header, &(uint64_t){0}) != CORF_OK)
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
        const text_span *last = &line->at[line->count - 1];
        bool tabs = line->count > 1 && last->bytes[-1] == '\t';
        bool row = line->count > 1 && !tabs && cells_count_numbers(line, 1) == line->count - 1 &&
                   *(span_end(line->at[0]) - 1) != ',' && *(span_end(line->at[0]) - 1) != ';';
        balance += row ? 1 : -1;
        if (cells_next(line, text, ' ') != CORF_OK)
            break;
    }
    return balance >= 0;
}

/* Writes the header and the rows. If their number is unknown, they go through a spool first. */
static corf_status write_counted(io_task *task, row_source *source, const line_style *style,
                                 file *out)
{
    row_source *counted = NULL;
    corf_status status =
        source->layout.rows == ROWS_UNKNOWN ? spool_count(task, source, &counted) : CORF_OK;
    if (counted != NULL)
        source = counted;
    if (status == CORF_OK)
        status =
            file_print(out, "%" PRIu64 " %" PRIu32 "\n", source->layout.rows, source->layout.dim);
    if (status == CORF_OK)
        status = print_rows(task, source, style, out);
    source_free(counted);
    return status;
}

static corf_status write_word2vec(io_task *task, row_source *source, file *out)
{
    return write_counted(task, source, &text_style, out);
}

static corf_status write_glove(io_task *task, row_source *source, file *out)
{
    return print_rows(task, source, &text_style, out);
}

const format format_word2vec = {
    .name = "word2vec",
    .extensions = "txt w2v",
    .writes_words = true,
    .probe = starts_with_header,
    .parse = parse_counted,
    .write = write_word2vec,
};

const format format_fasttext = {
    .name = "fasttext",
    .extensions = "vec",
    .writes_words = true,
    .parse = parse_counted,
    .write = write_word2vec,
};

const format format_glove = {
    .name = "glove",
    .extensions = "glove",
    .writes_words = true,
    .probe = looks_like_rows,
    .parse = parse_headless,
    .write = write_glove,
};

/* ---- The binary format ---- */

static const line_style binary_style = {' ', true, true, print_bare_word};

static corf_status skip_line_feeds(lines *text, size_t wanted, text_span *ahead)
{
    for (;;) {
        TRY(lines_peek(text, wanted, ahead));
        if (!span_starts_with(*ahead, "\n"))
            return CORF_OK;
        lines_skip(text, 1);
    }
}

static corf_status parse_binary_row(row_parser *parser, lines *text, text_span ahead)
{
    size_t row_bytes = parser->dim * sizeof(float);
    const char *space = memchr(ahead.bytes, ' ', MIN(ahead.size, MAX_WORD_BYTES + 1));
    if (space == NULL && ahead.size > MAX_WORD_BYTES)
        return fail(CORF_CORRUPT, "no word of at most %d bytes begins here", MAX_WORD_BYTES);
    if (space == NULL || (size_t)(span_end(ahead) - space) <= row_bytes)
        return fail(CORF_CORRUPT, "the file is cut short in row %" PRIu64, parser->count + 1);
    text_span word = span_between(ahead.bytes, space);
    memcpy(parser->row, space + 1, row_bytes);
    if (floats_find_nonfinite(parser->row, parser->dim) < parser->dim)
        return fail(CORF_INVALID, "the row of %s has a NaN or an infinity", span_quote(word).text);
    TRY(row_parser_keep(parser, &word, lines_offset(text)));
    lines_skip(text, word.size + 1 + row_bytes);
    return CORF_OK;
}

static corf_status parse_binary(row_parser *parser, lines *text, cells *line)
{
    word2vec_header header;
    TRY(read_header(text, line, &header, &parser->task->report.skipped_lines));
    TRY(row_parser_set_dim(parser, header.dim));
    lines_set_mode(text, LINES_BINARY);
    for (;;) {
        text_span ahead;
        TRY(skip_line_feeds(text, MAX_WORD_BYTES + 1 + parser->dim * sizeof(float), &ahead));
        if (parser->count < header.rows)
            TRY(parse_binary_row(parser, text, ahead));
        else if (ahead.size == 0)
            return CORF_DONE;
        else
            return fail(CORF_CORRUPT,
                        "the file goes on after the %" PRIu64 " rows that its header gives",
                        header.rows);
    }
}

/* Text has no control characters, and only its words have bytes outside ASCII. */
static bool looks_binary(text_span sample, size_t row_bytes)
{
    const char *space = memchr(sample.bytes, ' ', sample.size);
    if (space == NULL)
        return false;
    for (const char *at = space + 1; at < span_end(sample); at++) {
        uint8_t c = (uint8_t)*at;
        if ((c < ' ' && !is_blank(*at) && c != '\n' && c != '\r') ||
            (c >= 0x80 && (size_t)(at - space) <= row_bytes))
            return true;
    }
    return false;
}

static bool has_binary_rows(lines *text, cells *line)
{
    word2vec_header header;
    text_span sample;
    if (read_header(text, line, &header, &(uint64_t){0}) != CORF_OK ||
        lines_peek(text, 4 * KIB, &sample) != CORF_OK)
        return false;
    sample.size = MIN(sample.size, 4 * KIB);
    if (!looks_binary(sample, header.dim * sizeof(float)))
        return false;
    return cells_next(line, text, ' ') != CORF_OK || line->count != header.dim + 1 ||
           cells_count_numbers(line, 1) != header.dim;
}

static corf_status write_binary(io_task *task, row_source *source, file *out)
{
    return write_counted(task, source, &binary_style, out);
}

const format format_word2vec_binary = {
    .name = "word2vec-binary",
    .extensions = "bin",
    .is_binary = true,
    .writes_words = true,
    .probe = has_binary_rows,
    .parse = parse_binary,
    .write = write_binary,
};
