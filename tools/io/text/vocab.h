/* A vocabulary is a reverse index, which finds the word that a key was hashed from. The words stay
 * in their file, and memory holds 24 bytes for each. */
#pragma once

#include "tools/io/base/span.h"
#include "tools/io/base/task.h"

enum { MAX_WORD_BYTES = 4096 };

typedef struct vocab vocab;

/* Reads task->options.vocab. Each line counts as a word, and so does what comes before its first
 * blank or comma. A list of counts or a text file of vectors therefore serves as well as a list of
 * words. */
corf_status vocab_open(const io_task *task, vocab **words);

/* Takes NULL. */
void vocab_free(vocab *self);

/* The word is valid until the next call. It is empty if the key has none. */
corf_status vocab_find(vocab *self, uint64_t key, text_span *word);
