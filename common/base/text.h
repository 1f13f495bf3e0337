/* Text of bounded length. What does not fit is cut at a whole UTF-8 character. */
#ifndef CORF_COMMON_TEXT_H
#define CORF_COMMON_TEXT_H

#include "common/error.h"

enum { NAME_SIZE = CORF_MAX_NAME + 1, SENTENCE_SIZE = 768 };

void text_copy(char *to, size_t size, const char *from);
void text_append(char *to, size_t size, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#define TEXT_COPY(array, from) text_copy(array, sizeof(array), from)

/* Refuses a name that is missing, longer than `most` bytes or holds a control character. */
corf_status text_check_name(const char *what, const char *name, size_t most);

/* Reads 1, true, yes or on, or their opposites, in either case. False for anything else. */
bool text_read_flag(const char *text, bool *value);

/* The bytes of the first character; 0 if that is a control character or not UTF-8. */
size_t text_printable_length(const char *text);

/* Replaces each byte of those with '?', for logs and JSON. */
void text_make_printable(char *text);

/* Whether the first character is a line separator or a mark that reorders text, all of 3 bytes.
 * JSON may carry those, but they would disguise a line that someone reads. */
bool text_is_layout_mark(const char *text);

#endif
