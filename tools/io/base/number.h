/* Numbers to and from text: exact, quick, and the same in every locale. The thread must have the
 * default floating-point mode. */
#ifndef CORF_TOOLS_IO_NUMBER_H
#define CORF_TOOLS_IO_NUMBER_H

#include "tools/io/span.h"

typedef struct number {
    float value; /* the nearest; infinite past the range, and for "inf" */
    char mark;   /* the decimal point or comma that it had, or 0 */
} number;

/* Reads all of `text`: -1.5, +1,5, .5, 1E-3, nan, inf. */
bool number_parse(span text, number *parsed);

/* As number_parse() with a finite result, which leaves "nan" and "infinity" to be words. */
bool is_number(span text);

/* Reads digits, perhaps signed, from -2^63 to 2^64 - 1. */
bool integer_parse(span text, uint64_t *value);

enum { NUMBER_TEXT_SIZE = 24 };

/* Writes as few digits as give the same bits when read as a float or through a double, always with
 * a point or an exponent. Returns the end, where there is no NUL. */
char *number_print(float value, char *text);

char *integer_print(int64_t value, char *text);

#endif
