/* Converts numbers to and from text. Parsing is correctly rounded, printing gives the shortest text
 * that reads back the same, and neither depends on the locale. The thread must have the default
 * floating-point mode (see task_begin()). */
#pragma once

#include "tools/io/base/span.h"

typedef struct number {
    float value; /* The nearest float. It is infinite for "inf", and for a number past the range. */
    char mark;   /* The decimal point or comma that the text had, or 0. */
} number;

/* Returns false unless all of `text` is a number, such as -1.5, +1,5, .5, 1E-3, nan or inf. */
bool number_parse(text_span text, number *parsed);

/* Whether the text is a finite number. This leaves "nan" and "infinity" to be words. */
bool is_number(text_span text);

/* Reads an integer from -2^63 to 2^64 - 1. A negative one is stored in two's complement. */
bool integer_parse(text_span text, uint64_t *value);

/* The printer needs this much room. It returns the end of its text, and adds no NUL. */
enum { NUMBER_TEXT_SIZE = 24 };

/* Writes as few digits as give the same bits when read as a float or through a double. The text
 * always has a point or an exponent. */
char *number_print(float value, char *text);
