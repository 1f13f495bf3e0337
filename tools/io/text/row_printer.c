#include "tools/io/text/row_printer.h"

#include "tools/io/base/number.h"
#include "tools/io/text/vocab.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct row_printer {
    io_task *task;
    const line_style *style;
    file *out;
    vocab *words;
    char *line; /* It has room for one row's values. */
} row_printer;

corf_status print_bare_word(text_span word, file *out)
{
    for (size_t i = 0; i < word.size; i++)
        if (is_blank(word.bytes[i]))
            return fail(CORF_INVALID,
                        "the word %s has a blank, which this format cannot hold: use CSV",
                        span_quote(word).text);
    return file_append(out, word.bytes, word.size);
}

static corf_status print_key(row_printer *self, uint64_t key)
{
    if (self->words != NULL) {
        text_span word;
        TRY(vocab_find(self->words, key, &word));
        if (word.size > 0)
            return self->style->print_word(word, self->out);
        self->task->report.unnamed_keys++;
    }
    return file_print(self->out, "%" PRId64, (int64_t)key);
}

static corf_status print_values(row_printer *self, const char *row, uint32_t dim, bool after_key)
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

static corf_status print_all(row_printer *self, row_source *source)
{
    const row_layout *layout = &source->layout;
    bool with_keys = layout->keyed || self->style->numbers_rows;
    uint64_t count = 0;
    row_chunk chunk;
    do {
        if (layout->rows != ROWS_UNKNOWN)
            TRY(task_progress(self->task, "packing", count * layout->row_bytes,
                              layout->rows * layout->row_bytes));
        TRY(source->next(source, &chunk));
        for (size_t i = 0; i < chunk.count; i++, count++) {
            if (with_keys)
                TRY(print_key(self, layout->keyed ? chunk.keys[i] : count));
            TRY(print_values(self, (const char *)chunk.rows + i * layout->row_bytes, layout->dim,
                             with_keys));
        }
    } while (chunk.count > 0);
    return CORF_OK;
}

corf_status print_rows(io_task *task, row_source *source, const line_style *style, file *out)
{
    ASSERT(source->layout.spec == NULL);
    row_printer self = {task, style, out, NULL,
                        malloc((size_t)(source->layout.dim + 1) * NUMBER_TEXT_SIZE)};
    corf_status status = self.line == NULL ? fail_no_memory() : CORF_OK;
    if (status == CORF_OK && task->options.vocab != NULL)
        status = vocab_open(task, &self.words);
    if (status == CORF_OK)
        status = print_all(&self, source);
    vocab_free(self.words);
    free(self.line);
    return status;
}
