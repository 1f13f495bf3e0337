/* Turning what a call was given into a write: finding the distinct keys, summing the values of
 * repeated ones, and checking that all are finite. This is most of a push's work on the trainer, so
 * it runs on the caller's thread, without the lock. */
#pragma once

#include "communicator/modes/mode.h"

typedef struct write_input {
    Wire__Write__Kind kind;
    key_list keys; /* For a dense table, the numbers of some blocks, or just the count of values. */
    const float *values;
    size_t row_stride;     /* Of a push; 0 if nothing lies between its rows. */
    const corf_bags *bags; /* NULL, unless it is a push that has a row for each bag. */
} write_input;

/* The input of a call whose arrays are contiguous. */
static inline write_input write_input_of(Wire__Write__Kind kind, const uint64_t *keys, size_t count,
                                         const float *values)
{
    return (write_input){.kind = kind, .keys = {keys, count, 1}, .values = values};
}

/* Whether a repeated key's values are summed. Otherwise its last row counts. */
static inline bool write_input_is_summed(write_input input)
{
    return input.kind == WIRE__WRITE__KIND__PUSH || input.kind == WIRE__WRITE__KIND__CLICKS;
}

/* It is called with the lock, and releases it while it works. */
corf_status write_input_convert(write_input input, table *target, const mode *mode,
                                write_op **result);
