/* A span is a string view: some text that belongs to another, and need not end in a NUL. Nothing
 * here depends on the locale. */
#pragma once

#include "common/base/base.h"

#include <string.h>

typedef struct text_span {
    const char *bytes;
    size_t size;
} text_span;

static inline text_span span_of(const char *string)
{
    return (text_span){string, strlen(string)};
}

static inline text_span span_between(const char *begin, const char *end)
{
    return (text_span){begin, (size_t)(end - begin)};
}

static inline const char *span_end(text_span text)
{
    return text.bytes + text.size;
}

static inline bool span_starts_with(text_span text, const char *prefix)
{
    return text.size >= strlen(prefix) && memcmp(text.bytes, prefix, strlen(prefix)) == 0;
}

static inline bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static inline bool is_blank(char c)
{
    return c == ' ' || c == '\t';
}

/* Leaves out the first `size` bytes, which the text must have. */
static inline text_span span_skip(text_span text, size_t size)
{
    return (text_span){text.bytes + size, text.size - size};
}

/* Leaves out the spaces and tabs at either end. */
static inline text_span span_trim(text_span text)
{
    while (text.size > 0 && is_blank(text.bytes[0]))
        text = span_skip(text, 1);
    while (text.size > 0 && is_blank(text.bytes[text.size - 1]))
        text.size--;
    return text;
}

/* Whether the text, in either case, is one of `words`, which are in lower case and separated by
 * spaces. */
bool span_is_one_of(text_span text, const char *words);

enum { QUOTED_BYTES = 60 };

typedef struct quoted {
    char text[4 * QUOTED_BYTES + 8];
} quoted;

/* Makes text from a file fit for an error message: it is quoted and shortened, and control
 * characters are written as \xNN. */
quoted span_quote(text_span text);
