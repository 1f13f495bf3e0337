/* Updating float16 rows with stochastic rounding. Rows are checked out as float32 copies, stepped
 * by the ordinary kernels, and put back. Each value then goes to one of its two neighbours in
 * float16, by chances that make it right on average, so updates too small to show still add up.
 *
 * The random numbers come from a counter-based generator. Each row has its own position in that
 * stream, which every update moves on, and which goes wherever the row goes. So a row's bits depend
 * only on the writes to its key: not on their order among other keys, on how they are cut into
 * messages, or on the number of partitions. Stored tables depend on the stream, which never
 * changes. Call these in the default floating-point mode. */
#pragma once

#include "kvstore/update/row_format.h"

/* Gives a new row its position, once its values and state are set. Those are hashed with the seed
 * and the key, so a row that is restored from a dump does not meet the same numbers again. */
void rounding_begin_row(const row_format *format, uint64_t seed, uint64_t key, float *row);

typedef struct row_checkout {
    const row_format *format;
    float *const *rows; /* NULL skips a row */
    size_t count;
    float *space;   /* room for `count` copies, which holds no unset bytes */
    float **copies; /* for each row, its copy or NULL */
    size_t undone;
} row_checkout;

/* Makes the copies. If a row comes twice, `count` is lowered to end before its second place. */
void rounding_check_out(row_checkout *checkout);

/* Stores the copies, except any with a value beyond float16's range, or with state that is not
 * finite. Sets `undone` to the place of such a row, or to `count`. */
void rounding_put_back(row_checkout *checkout);
