#include "tools/io/text/key_reader.h"

#include "tools/io/base/number.h"

#include <inttypes.h>
#include <xxhash.h>

corf_status key_form_parse(const char *name, corf_key_form *form)
{
    static const char *const names[] = {[CORF_KEYS_AUTO] = "auto",
                                        [CORF_KEYS_INT] = "int",
                                        [CORF_KEYS_TEXT] = "text",
                                        [CORF_KEYS_MIXED] = "mixed",
                                        [CORF_KEYS_NONE] = "none"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (span_is_one_of(span_of(name), names[i])) {
            *form = (corf_key_form)i;
            return CORF_OK;
        }
    }
    return fail(CORF_INVALID, "keys are auto, int, text, mixed or none, not %s",
                span_quote(span_of(name)).text);
}

key_reader key_reader_make(corf_key_form form, uint64_t seed)
{
    return (key_reader){.form = form, .guessing = form == CORF_KEYS_AUTO, .seed = seed};
}

/* Accepts an integer only as a program prints it, since 007 and 7 may well be two things. */
static bool parse_plain_integer(text_span token, uint64_t *key)
{
    if (!integer_parse(token, key) || token.bytes[0] == '+')
        return false;
    size_t first = 0;
    while (!is_digit(token.bytes[first]))
        first++;
    return token.bytes[first] != '0' || token.size == 1;
}

/* Also accepts 007, +7 and the 7.0 that a column of floats gives, as far as doubles are exact. */
static bool parse_any_integer(text_span token, uint64_t *key)
{
    if (integer_parse(token, key))
        return true;
    while (token.size > 0 && token.bytes[token.size - 1] == '0')
        token.size--;
    const uint64_t exact = UINT64_C(1) << 53;
    return token.size > 0 && token.bytes[token.size - 1] == '.' &&
           integer_parse((text_span){token.bytes, token.size - 1}, key) &&
           (*key < exact || -*key < exact);
}

static void note_token(key_reader *self, text_span token, uint64_t place, bool plain)
{
    if (self->count == 0)
        self->form = plain ? CORF_KEYS_MIXED : CORF_KEYS_TEXT;
    if (plain)
        return;
    number parsed;
    self->words += !number_parse(token, &parsed) || !is_digit(token.bytes[token.size - 1]);
    if (self->odd_place == 0) {
        self->odd_place = place;
        self->odd_token = span_quote(token);
    }
}

corf_status key_reader_read(key_reader *self, text_span token, uint64_t place, uint64_t *key)
{
    if (token.size == 0 && self->form != CORF_KEYS_NONE)
        return fail(CORF_INVALID, "the key is missing");
    bool plain = parse_plain_integer(token, key);
    if (self->guessing)
        note_token(self, token, place, plain);
    if (self->form == CORF_KEYS_NONE)
        *key = self->count;
    else if (self->form == CORF_KEYS_INT && !parse_any_integer(token, key))
        return fail(CORF_INVALID, "the key %s is not a 64-bit integer in all its digits",
                    span_quote(token).text);
    else if (self->form == CORF_KEYS_TEXT || (self->form == CORF_KEYS_MIXED && !plain))
        *key = XXH3_64bits_withSeed(token.bytes, token.size, self->seed);
    self->count++;
    return CORF_OK;
}

corf_status key_reader_finish(const key_reader *self, const char *unit, bool *must_reread)
{
    *must_reread = false;
    if (self->odd_place == 0)
        return CORF_OK;
    ASSERT(self->guessing);
    if (2 * self->words < self->count)
        return fail(CORF_INVALID,
                    "%s %" PRIu64 ": most keys are numbers, but %s is not a plain integer: mend "
                    "it, or say how to read the keys with --keys text, int, mixed or none",
                    unit, self->odd_place, self->odd_token.text);
    *must_reread = self->form != CORF_KEYS_TEXT;
    return CORF_OK;
}
