#include "tools/io/vocab.h"

#include "tools/io/input.h"
#include "tools/io/lines.h"

#include <stdlib.h>
#include <xxhash.h>

typedef struct entry {
    uint64_t key, offset, size;
} entry;

struct vocab {
    file input;
    entry *entries; /* by key */
    size_t count, capacity;
    char word[MAX_WORD_BYTES];
};

static int by_key(const void *a, const void *b)
{
    uint64_t first = ((const entry *)a)->key;
    uint64_t second = ((const entry *)b)->key;
    return (first > second) - (first < second);
}

static corf_status offer(vocab *self, const lines *text, span word)
{
    if (word.size == 0 || word.size > MAX_WORD_BYTES)
        return CORF_OK;
    if (self->count == self->capacity) {
        size_t capacity = MAX(2 * self->capacity, 1024);
        entry *larger = realloc(self->entries, capacity * sizeof *larger);
        if (larger == NULL)
            return fail_no_memory();
        self->entries = larger;
        self->capacity = capacity;
    }
    self->entries[self->count++] =
        (entry){XXH3_64bits_withSeed(word.bytes, word.size, text->job->options.key_seed),
                text->buffer_offset + (uint64_t)(word.bytes - text->buffer), word.size};
    return CORF_OK;
}

static corf_status offer_line(vocab *self, const lines *text, span line)
{
    TRY(offer(self, text, line));
    span trimmed = span_trim(line);
    if (trimmed.size < line.size)
        TRY(offer(self, text, trimmed));
    for (const char *separator = " \t,;"; *separator != '\0'; separator++) {
        const char *stop = memchr(trimmed.bytes, *separator, trimmed.size);
        if (stop != NULL)
            TRY(offer(self, text, span_between(trimmed.bytes, stop)));
    }
    return CORF_OK;
}

static corf_status read_words(const task *job, vocab *self)
{
    TRY(input_open(job, job->options.vocab, &self->input));
    TRY(input_narrow(job, &self->input));
    lines text;
    span line;
    corf_status status = lines_open(&text, job, &self->input);
    text.unjoined = true;
    while (status == CORF_OK && (status = lines_next(&text, &line)) == CORF_OK)
        status = offer_line(self, &text, line);
    lines_close(&text);
    if (status != CORF_DONE)
        return lines_blame(&text, status);
    if (self->count == 0)
        return fail(CORF_INVALID, "it has no words");
    qsort(self->entries, self->count, sizeof *self->entries, by_key);
    return CORF_OK;
}

corf_status vocab_open(const task *job, vocab **made)
{
    vocab *self = calloc(1, sizeof *self);
    if (self == NULL)
        return fail_no_memory();
    corf_status status = read_words(job, self);
    if (status != CORF_OK) {
        vocab_free(self);
        return fail_within(status, "the vocabulary %s", job->options.vocab);
    }
    *made = self;
    return CORF_OK;
}

void vocab_free(vocab *self)
{
    if (self == NULL)
        return;
    file_close(&self->input);
    free(self->entries);
    free(self);
}

corf_status vocab_find(vocab *self, uint64_t key, span *word)
{
    const entry *found =
        bsearch(&(entry){.key = key}, self->entries, self->count, sizeof *found, by_key);
    *word = (span){self->word, found != NULL ? found->size : 0};
    return found != NULL ? file_read_at(&self->input, found->offset, self->word, word->size)
                         : CORF_OK;
}
