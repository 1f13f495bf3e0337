#include "tools/io/printer.h"

#include "tools/io/number.h"
#include "tools/io/vocab.h"

#include <stdlib.h>

typedef struct printer {
    task *job;
    const line_style *style;
    file *out;
    vocab *words;
    char *line; /* room for a row's values */
} printer;

corf_status print_bare_word(span word, file *out)
{
    for (size_t i = 0; i < word.size; i++)
        if (is_blank(word.bytes[i]))
            return fail(CORF_INVALID,
                        "the word %s has a blank, which this format cannot hold: use CSV",
                        span_quote(word).text);
    return file_append(out, word.bytes, word.size);
}

static corf_status print_key(printer *self, uint64_t key)
{
    if (self->words != NULL) {
        span word;
        TRY(vocab_find(self->words, key, &word));
        if (word.size > 0)
            return self->style->print_word(word, self->out);
        self->job->report.unnamed_keys++;
    }
    char text[NUMBER_TEXT_SIZE];
    return file_append(self->out, text, (size_t)(integer_print((int64_t)key, text) - text));
}

static corf_status print_values(printer *self, const char *row, uint32_t dim, bool after_key)
{
    char *end = self->line;
    if (self->style->raw_values) {
        *end++ = self->style->separator;
        end = mempcpy(end, row, dim * sizeof(float));
    } else {
        for (uint32_t i = 0; i < dim; i++) {
            float value;
            memcpy(&value, row + i * sizeof value, sizeof value);
            *end++ = self->style->separator;
            end = number_print(value, end);
        }
    }
    *end++ = '\n';
    const char *begin = self->line + !after_key;
    return file_append(self->out, begin, (size_t)(end - begin));
}

static corf_status print_all(printer *self, source *rows)
{
    const layout *shape = &rows->layout;
    bool with_keys = shape->keyed || self->style->numbers_rows;
    uint64_t count = 0;
    piece some;
    do {
        if (shape->rows != ROWS_UNKNOWN)
            TRY(task_progress(self->job, "packing", count * shape->row_bytes,
                              shape->rows * shape->row_bytes));
        TRY(rows->next(rows, &some));
        for (size_t i = 0; i < some.count; i++, count++) {
            if (with_keys)
                TRY(print_key(self, shape->keyed ? some.keys[i] : count));
            TRY(print_values(self, (const char *)some.rows + i * shape->row_bytes, shape->dim,
                             with_keys));
        }
    } while (some.count > 0);
    return CORF_OK;
}

corf_status print_rows(task *job, source *rows, const line_style *style, file *out)
{
    printer self = {job, style, out, NULL,
                    malloc((size_t)(rows->layout.dim + 1) * NUMBER_TEXT_SIZE)};
    corf_status status = self.line == NULL ? fail_no_memory() : CORF_OK;
    if (status == CORF_OK && job->options.vocab != NULL)
        status = vocab_open(job, &self.words);
    if (status == CORF_OK)
        status = print_all(&self, rows);
    vocab_free(self.words);
    free(self.line);
    return status;
}
