/* Finding the word that a key was made from. The words stay in their file, and memory holds 24
 * bytes for each. */
#ifndef CORF_TOOLS_IO_VOCAB_H
#define CORF_TOOLS_IO_VOCAB_H

#include "tools/io/span.h"
#include "tools/io/task.h"

enum { MAX_WORD_BYTES = 4096 };

typedef struct vocab vocab;

/* Reads job->options.vocab. Each line offers itself, and what comes before its first blank or
 * comma, so that a list of counts or a text file of vectors serves as well as a list of words. */
corf_status vocab_open(const task *job, vocab **made);
void vocab_free(vocab *self);

/* The word is valid until the next call, and empty if there is none. */
corf_status vocab_find(vocab *self, uint64_t key, span *word);

#endif
