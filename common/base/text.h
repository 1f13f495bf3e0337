/* Strings in arrays of a fixed size, and checks of UTF-8. What does not fit is cut off at a whole
 * character, and the result always ends in a NUL. */
#pragma once

#include "common/base/error.h"

enum { NAME_SIZE = CORF_MAX_NAME + 1, REASON_SIZE = 768 };

void text_copy(char *array, size_t size, const char *text);
void text_append(char *array, size_t size, const char *format, ...) PRINTF_LIKE(3);

#define TEXT_COPY(array, text) text_copy(array, sizeof(array), text)

/* Refuses a name that is missing, longer than `most` bytes or holds a control character. */
corf_status text_check_name(const char *what, const char *name, size_t most);

/* Reads 1, true, yes or on, or their opposites, in either case. False for anything else. */
bool text_read_flag(const char *text, bool *value);

/* The length in bytes of the first character, or 0 if that is a control character or not UTF-8. */
size_t text_printable_length(const char *text);

/* Replaces each byte that is not part of a printable character with '?', for logs and JSON. */
void text_make_printable(char *text);

/* Whether the first character is a line separator or a mark that reorders text, all of 3 bytes.
 * JSON may carry those, but they would disguise a line that someone reads. */
bool text_is_layout_mark(const char *text);
