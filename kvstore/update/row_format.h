/* How a store lays out a row's values and optimizer state, in memory, in the disk tier and in a
 * snapshot's chunks. Any thread may call these functions.
 *
 * A float32 row is `dim` values and then the state, as in a full row. A float16 row is
 *
 *   f16 [dim]  the values, and a u16 0 if `dim` is odd
 *   f32 []     the state
 *   u32        its position in the stream of random numbers that round it, below 2^31
 *
 * Either is a whole number of 4-byte words, and is passed around as a pointer to floats. */
#pragma once

#include "common/table/table_spec.h"

typedef struct row_format {
    bool is_float16;
    uint32_t dim, state_floats;
    uint32_t value_words; /* what comes before the state */
    uint32_t bytes;
} row_format;

/* `dtype` is the table's own for the rows of a store, or else CORF_FLOAT32. */
row_format row_format_of(const table_spec *spec, corf_type dtype);

static inline float *row_state(const row_format *format, const float *row)
{
    return (float *)row + format->value_words;
}

/* Stores values, rounded to the nearest. The format must be able to hold them. */
void row_set_values(const row_format *format, float *row, const float *values);

/* Copies out a row's values and state as float32. `row` need not be aligned. */
void row_unpack(const row_format *format, const void *row, float *floats);
