/* Turns the tokens of a text file into keys, and infers whether 1984 is a number or a word. It
 * guesses from the first token, and checks the guess when it has seen them all. */
#pragma once

#include "tools/io/base/span.h"
#include "tools/io/base/task.h"

/* As corf_parse_key_form(). */
corf_status key_form_parse(const char *name, corf_key_form *form);

typedef struct key_reader {
    corf_key_form form;
    bool guessing; /* `form` follows from the first token, and the rest must bear it out. */
    uint64_t seed;
    uint64_t count, words; /* How many tokens there were, and how many of them were words. */
    /* The first token that is not a plain integer, and its place, which is 0 if there is none. */
    quoted odd_token;
    uint64_t odd_place;
} key_reader;

key_reader key_reader_make(corf_key_form form, uint64_t seed);

/* `place` is the token's line or offset. */
corf_status key_reader_read(key_reader *self, text_span token, uint64_t place, uint64_t *key);

/* Call this at the end of the file. It fails if the keys are ambiguous, and `unit` is "line" or
 * "offset" for that message. If the guess was wrong it sets `*must_reread`, and the file must be
 * read again with CORF_KEYS_TEXT. */
corf_status key_reader_finish(const key_reader *self, const char *unit, bool *must_reread);
