#include "common/base/text.h"

#include <string.h>

#include "common/base/base.h"

static bool is_continuation(char byte)
{
    return ((unsigned char)byte & 0xc0) == 0x80;
}

void text_copy(char *array, size_t size, const char *text)
{
    ASSERT(size > 0);
    size_t length = strnlen(text, size - 1);
    while (length > 0 && is_continuation(text[length]) && text[length] != '\0')
        length--;
    memmove(array, text, length);
    array[length] = '\0';
}

void text_append(char *array, size_t size, const char *format, ...)
{
    char more[ERROR_TEXT_SIZE];
    FORMAT_ARGUMENTS(more, format);
    size_t used = strlen(array);
    text_copy(array + used, size - used, more);
}

corf_status text_check_name(const char *what, const char *name, size_t most)
{
    if (name == NULL || name[0] == '\0')
        return fail(CORF_INVALID, "%s is missing or empty", what);
    if (strnlen(name, most + 1) > most)
        return fail(CORF_LIMIT, "%s is longer than the limit of %zu bytes", what, most);
    for (const char *cursor = name; *cursor != '\0'; cursor++)
        if ((unsigned char)*cursor < ' ' || *cursor == 0x7f)
            return fail(CORF_INVALID, "%s holds a control character at byte %td", what,
                        cursor - name);
    return CORF_OK;
}

size_t text_printable_length(const char *text)
{
    static const uint32_t least[] = {0, 0, 0xa0, 0x800, 0x10000};
    unsigned char first = (unsigned char)*text;
    if (first < 0x80)
        return first >= ' ' && first != 0x7f;
    if (first < 0xc0 || first >= 0xf8)
        return 0;
    size_t length = 2 + (size_t)(first >= 0xe0) + (size_t)(first >= 0xf0);
    uint32_t code = first & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if (!is_continuation(text[i]))
            return 0;
        code = code << 6 | ((unsigned char)text[i] & 0x3fU);
    }
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return code >= least[length] && code <= 0x10ffff && !surrogate ? length : 0;
}

void text_make_printable(char *text)
{
    while (*text != '\0') {
        size_t length = text_printable_length(text);
        if (length == 0)
            *text++ = '?';
        text += length;
    }
}

bool text_is_layout_mark(const char *text)
{
    /* U+2028 to U+202E, and U+2066 to U+2069. */
    const unsigned char *bytes = (const unsigned char *)text;
    return bytes[0] == 0xe2 && ((bytes[1] == 0x80 && bytes[2] >= 0xa8 && bytes[2] <= 0xae) ||
                                (bytes[1] == 0x81 && bytes[2] >= 0xa6 && bytes[2] <= 0xa9));
}

bool text_read_flag(const char *text, bool *value)
{
    static const char *const pairs[] = {"0", "1", "false", "true", "no", "yes", "off", "on"};
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        if (strcasecmp(text, pairs[i]) == 0) {
            *value = i % 2;
            return true;
        }
    }
    return false;
}
