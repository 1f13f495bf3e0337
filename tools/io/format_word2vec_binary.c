/* word2vec's binary file: the line "ROWS DIM", then for each row its word, a space, DIM float32
 * values and, from some writers, a line feed. */
#include "common/rows.h"
#include "tools/io/format.h"
#include "tools/io/vocab.h"
#include "tools/io/word2vec.h"

#include <inttypes.h>

static const line_style binary_style = {' ', true, true, print_bare_word};

static corf_status skip_line_feeds(lines *text, size_t wanted, span *ahead)
{
    for (;;) {
        TRY(lines_peek(text, wanted, ahead));
        if (!span_starts_with(*ahead, "\n"))
            return CORF_OK;
        lines_skip(text, 1);
    }
}

static corf_status parse_row(parsed_rows *rows, lines *text, span ahead)
{
    size_t row_bytes = rows->dim * sizeof(float);
    const char *space = memchr(ahead.bytes, ' ', MIN(ahead.size, MAX_WORD_BYTES + 1));
    if (space == NULL && ahead.size > MAX_WORD_BYTES)
        return fail(CORF_CORRUPT, "no word of at most %d bytes begins here", MAX_WORD_BYTES);
    if (space == NULL || (size_t)(span_end(ahead) - space) <= row_bytes)
        return fail(CORF_CORRUPT, "the file is cut short in row %" PRIu64, rows->count + 1);
    span word = span_between(ahead.bytes, space);
    memcpy(rows->row, space + 1, row_bytes);
    if (floats_find_nonfinite(rows->row, rows->dim) < rows->dim)
        return fail(CORF_INVALID, "the row of %s has a NaN or an infinity", span_quote(word).text);
    TRY(parsed_keep(rows, &word, lines_offset(text)));
    lines_skip(text, word.size + 1 + row_bytes);
    return CORF_OK;
}

static corf_status parse(parsed_rows *rows, lines *text, cells *line)
{
    word2vec_header header;
    TRY(word2vec_read_header(text, line, &header, &rows->job->report.skipped_lines));
    TRY(parsed_set_dim(rows, header.dim));
    rows->unit = "offset";
    text->by_offset = true;
    for (;;) {
        span ahead;
        TRY(skip_line_feeds(text, MAX_WORD_BYTES + 1 + rows->dim * sizeof(float), &ahead));
        if (rows->count < header.rows)
            TRY(parse_row(rows, text, ahead));
        else if (ahead.size == 0)
            return CORF_DONE;
        else
            return fail(CORF_CORRUPT,
                        "the file goes on after the %" PRIu64 " rows that its header gives",
                        header.rows);
    }
}

static corf_status read_binary(task *job, file *input, source **rows)
{
    return parsed_lines(job, input, parse, rows);
}

/* Text has no control characters, and only its words have bytes outside ASCII. */
static bool looks_binary(span sample, size_t row_bytes)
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
    span sample;
    if (word2vec_read_header(text, line, &header, &(uint64_t){0}) != CORF_OK ||
        lines_peek(text, 4 * KIB, &sample) != CORF_OK)
        return false;
    sample.size = MIN(sample.size, 4 * KIB);
    if (!looks_binary(sample, header.dim * sizeof(float)))
        return false;
    return cells_next(line, text, ' ') != CORF_OK || line->count != header.dim + 1 ||
           cells_count_numbers(line, 1) != header.dim;
}

static bool recognise(const task *job, file *input)
{
    return cells_probe(job, input, has_binary_rows);
}

static corf_status write_binary(task *job, source *rows, file *out)
{
    return word2vec_write(job, rows, &binary_style, out);
}

const format format_word2vec_binary = {
    .name = "word2vec-binary",
    .extensions = "bin",
    .binary = true,
    .words = true,
    .recognise = recognise,
    .read = read_binary,
    .write = write_binary,
};
