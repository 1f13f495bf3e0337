#include "common/printable.h"

#include "common/base.h"
#include "common/error.h"

#include <stdio.h>
#include <string.h>

static bool is_harmless(uint32_t code)
{
    static const uint32_t harmful[][2] = {
        {0x00, 0x1f},     {0x7f, 0x9f},     {0x2028, 0x202e},
        {0x2066, 0x2069}, {0xd800, 0xdfff}, {0x110000, UINT32_MAX},
    };
    for (size_t i = 0; i < COUNT_OF(harmful); i++)
        if (code >= harmful[i][0] && code <= harmful[i][1])
            return false;
    return true;
}

/* The length of the first character, or 0 if its first byte must be escaped. */
static size_t harmless_length(const unsigned char *text)
{
    static const uint32_t shortest_form_from[] = {0, 0, 0x80, 0x800, 0x10000};
    if (text[0] < 0x80)
        return is_harmless(text[0]);
    if (text[0] < 0xc0 || text[0] >= 0xf8)
        return 0;
    size_t length = 2 + (text[0] >= 0xe0) + (text[0] >= 0xf0);
    uint32_t code = text[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3f);
    }
    return code >= shortest_form_from[length] && is_harmless(code) ? length : 0;
}

char *printable(char *buffer, size_t size, const char *text)
{
    enum { ESCAPE_LENGTH = 4 };
    const unsigned char *next = (const unsigned char *)text;
    size_t used = 0;
    while (*next) {
        size_t length = harmless_length(next);
        size_t shown = length ? length : ESCAPE_LENGTH;
        if (used + shown >= size)
            break;
        if (length)
            memcpy(buffer + used, next, length);
        else
            snprintf(buffer + used, size - used, "\\x%02x", *next);
        used += shown;
        next += MAX(length, 1);
    }
    buffer[used] = '\0';
    return buffer;
}

void print_error_line(const char *name, const char *text)
{
    char line[2 * ERROR_TEXT_SIZE];
    fprintf(stderr, "%s: %s\n", name, printable(line, sizeof line, text));
}
