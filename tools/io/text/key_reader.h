/* Turning the tokens of a text file into keys, and deciding whether 1984 is a number or a word. */
#ifndef CORF_TOOLS_IO_KEYS_H
#define CORF_TOOLS_IO_KEYS_H

#include "tools/io/span.h"
#include "tools/io/task.h"

/* As corf_parse_key_form(). */
corf_status key_form_parse(const char *name, corf_key_form *form);

typedef struct key_reader {
    corf_key_form form;
    bool guessing; /* `form` follows from the first token, and the rest must bear it out */
    uint64_t seed;
    uint64_t count, words;
    uint64_t odd_place; /* of the first token that is not a plain integer; 0 if none */
    quoted odd_token;
} key_reader;

key_reader key_reader_make(corf_key_form form, uint64_t seed);

/* `place` is the token's line or offset. */
corf_status key_reader_read(key_reader *self, span token, uint64_t place, uint64_t *key);

/* At the end of the file. Fails if the keys are ambiguous; `unit` is "line" or "offset". With
 * `*again`, the guess was wrong, and the file must be read again with CORF_KEYS_TEXT. */
corf_status key_reader_finish(const key_reader *self, const char *unit, bool *again);

#endif
