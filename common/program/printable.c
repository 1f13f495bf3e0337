#include "common/program/printable.h"

#include "common/base/base.h"
#include "common/base/text.h"

#include <string.h>

char *printable(char *buffer, size_t size, const char *text)
{
    enum { ESCAPE_LENGTH = 4 };
    const char *next = text;
    size_t used = 0;
    while (*next) {
        size_t length = text_is_layout_mark(next) ? 0 : text_printable_length(next);
        size_t shown = length ? length : ESCAPE_LENGTH;
        if (used + shown >= size)
            break;
        if (length)
            memcpy(buffer + used, next, length);
        else
            snprintf(buffer + used, size - used, "\\x%02x", (unsigned char)*next);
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
