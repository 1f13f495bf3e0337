/* Pieces of text that need not end in a NUL. Nothing here depends on the locale. */
#ifndef CORF_TOOLS_IO_SPAN_H
#define CORF_TOOLS_IO_SPAN_H

#include "common/base.h"

#include <string.h>

typedef struct span {
    const char *bytes;
    size_t size;
} span;

static inline span span_of(const char *string)
{
    return (span){string, strlen(string)};
}

static inline span span_between(const char *begin, const char *end)
{
    return (span){begin, (size_t)(end - begin)};
}

static inline const char *span_end(span text)
{
    return text.bytes + text.size;
}

static inline bool span_starts_with(span text, const char *prefix)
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

/* Without spaces and tabs at either end. */
static inline span span_trim(span text)
{
    while (text.size > 0 && is_blank(text.bytes[0]))
        text = (span){text.bytes + 1, text.size - 1};
    while (text.size > 0 && is_blank(text.bytes[text.size - 1]))
        text.size--;
    return text;
}

/* Whether it is, in either case, one of `words`: lower case and separated by spaces. */
bool span_is_one_of(span text, const char *words);

enum { QUOTED_BYTES = 60 };

typedef struct quoted {
    char text[4 * QUOTED_BYTES + 8];
} quoted;

/* For an error: in quotes, shortened, and with control characters as \xNN. */
quoted span_quote(span text);

#endif
