#include "tools/io/text/vocab.h"

#include "common/base/list.h"
#include "tools/io/bytes/input.h"
#include "tools/io/text/lines.h"

#include <stdlib.h>
#include <xxhash.h>

typedef struct vocab_entry {
    uint64_t key, offset, size;
} vocab_entry;

struct vocab {
    file input;
    LIST(vocab_entry) entries; /* They are sorted by key. */
    char word[MAX_WORD_BYTES];
};

static int by_key(const void *a, const void *b)
{
    uint64_t first = ((const vocab_entry *)a)->key;
    uint64_t second = ((const vocab_entry *)b)->key;
    return (first > second) - (first < second);
}

static corf_status add_word(vocab *self, const lines *text, text_span word)
{
    if (word.size == 0 || word.size > MAX_WORD_BYTES)
        return CORF_OK;
    vocab_entry entry = {XXH3_64bits_withSeed(word.bytes, word.size, text->task->options.key_seed),
                         text->buffer_offset + (uint64_t)(word.bytes - text->buffer), word.size};
    return list_push(&self->entries, entry) ? CORF_OK : fail_no_memory();
}

static corf_status add_line(vocab *self, const lines *text, text_span line)
{
    TRY(add_word(self, text, line));
    text_span trimmed = span_trim(line);
    if (trimmed.size < line.size)
        TRY(add_word(self, text, trimmed));
    for (const char *separator = " \t,;"; *separator != '\0'; separator++) {
        const char *stop = memchr(trimmed.bytes, *separator, trimmed.size);
        if (stop != NULL)
            TRY(add_word(self, text, span_between(trimmed.bytes, stop)));
    }
    return CORF_OK;
}

static corf_status read_words(const io_task *task, vocab *self)
{
    TRY(input_open(task, task->options.vocab, &self->input));
    TRY(input_to_utf8(task, &self->input));
    lines text;
    text_span line;
    corf_status status = lines_open(&text, task, &self->input);
    lines_set_mode(&text, LINES_WORDS);
    while (status == CORF_OK && (status = lines_next(&text, &line)) == CORF_OK)
        status = add_line(self, &text, line);
    lines_close(&text);
    if (status != CORF_DONE)
        return lines_blame(&text, status);
    if (self->entries.count == 0)
        return fail(CORF_INVALID, "it has no words");
    qsort(self->entries.items, self->entries.count, sizeof *self->entries.items, by_key);
    return CORF_OK;
}

corf_status vocab_open(const io_task *task, vocab **words)
{
    vocab *self = calloc(1, sizeof *self);
    if (self == NULL)
        return fail_no_memory();
    corf_status status = read_words(task, self);
    if (status != CORF_OK) {
        vocab_free(self);
        return fail_within(status, "the vocabulary %s", task->options.vocab);
    }
    *words = self;
    return CORF_OK;
}

void vocab_free(vocab *self)
{
    if (self == NULL)
        return;
    file_close(&self->input);
    free(self->entries.items);
    free(self);
}

corf_status vocab_find(vocab *self, uint64_t key, text_span *word)
{
    const vocab_entry *found = bsearch(&(vocab_entry){.key = key}, self->entries.items,
                                       self->entries.count, sizeof *found, by_key);
    *word = (text_span){self->word, found != NULL ? found->size : 0};
    return found != NULL ? file_read_at(&self->input, found->offset, self->word, word->size)
                         : CORF_OK;
}
