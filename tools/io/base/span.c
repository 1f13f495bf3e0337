#include "tools/io/base/span.h"

#include <stdio.h>

static bool equal_in_lower_case(text_span text, const char *word)
{
    for (size_t i = 0; i < text.size; i++) {
        char c = text.bytes[i];
        if ((c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c) != word[i])
            return false;
    }
    return true;
}

bool span_is_one_of(text_span text, const char *words)
{
    while (*words != '\0') {
        size_t size = strcspn(words, " ");
        if (size == text.size && equal_in_lower_case(text, words))
            return true;
        words += size + (words[size] == ' ');
    }
    return false;
}

quoted span_quote(text_span text)
{
    size_t shown = MIN(text.size, QUOTED_BYTES);
    while (shown > 0 && shown < text.size && (text.bytes[shown] & 0xc0) == 0x80)
        shown--; /* Do not cut a UTF-8 character in two. */
    quoted quote = {"\""};
    size_t size = 1;
    for (size_t i = 0; i < shown; i++) {
        unsigned char c = (unsigned char)text.bytes[i];
        if (c < ' ' || c == 0x7f)
            size += (size_t)snprintf(quote.text + size, sizeof quote.text - size, "\\x%02x", c);
        else
            quote.text[size++] = (char)c;
    }
    snprintf(quote.text + size, sizeof quote.text - size, "%s\"", shown < text.size ? "..." : "");
    return quote;
}
