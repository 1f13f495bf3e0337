/* Escapes text from users and peers, so that it is safe to show on a terminal. */
#pragma once

#include <stddef.h>

/* Copies `text`, writing as \xNN each byte of a control character, of a mark that reorders text, or
 * of invalid UTF-8. What does not fit in `size` bytes is left out. Returns `buffer`. */
char *printable(char *buffer, size_t size, const char *text);

/* Prints "name: text" on stderr as one printable line, in one write. */
void print_error_line(const char *name, const char *text);
