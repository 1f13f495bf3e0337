/* Text files of data, plain or gzipped, read a line at a time and split into fields.
 *
 * Whatever is wrong with a file ends the program with the file's name and the line's number. */
#ifndef EXAMPLES_TEXT_H
#define EXAMPLES_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <zlib.h>

struct text {
    const char *path;
    size_t number;         /* of the line, from 1 */
    char *line;            /* without its ending, valid until the next text_next() */
    const char *separator; /* " " stands for any run of blanks */
    bool fixed;            /* the caller sets it at the first line of data, to keep `separator` */
    size_t capacity;
    gzFile file;
};

void text_open(struct text *text, const char *path);
void text_close(struct text *text);

/* Moves to the next line that is neither empty nor a "# comment"; false at the end. Until
 * `fixed`, it also guesses the line's separator: a tab, "::", a comma, a semicolon, a bar, or
 * blanks. */
bool text_next(struct text *text);

/* Cuts the next field, without quotes or padding, out of the line. `*cursor` begins as
 * `text->line`. Returns NULL after the last field. */
char *text_field(const struct text *text, char **cursor);

/* A copy of the line to cut fields out of, for the caller to free. */
char *text_copy_line(const struct text *text);

/* Whether this is a title or a header: a line above the data in which no field is a number. */
bool text_is_heading(const struct text *text);

/* Whether all of `field` is one number that a float can hold. */
bool parse_number(const char *field, double *value);

__attribute__((format(printf, 2, 3))) _Noreturn void text_fail(const struct text *text,
                                                               const char *format, ...);

#endif
