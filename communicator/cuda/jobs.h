/* The kernels' arguments, as C that is also CUDA, and the list of kernels as an X macro. */
#pragma once

#include "corf_cuda.h"

/* What the host learns of a lookup. */
typedef struct key_summary {
    uint32_t distinct;
    uint32_t bad_offsets; /* 0 or 1 */
} key_summary;

#define NO_PLACE UINT32_MAX

/* A lookup's arrays. A key's position is where the caller put it. Its place is its number among the
 * distinct keys, in the order of first appearance. A run is the repeats of one key in `sorted`. */
typedef struct key_index {
    uint32_t count, bags;
    corf_cuda_pooling pooling;
    bool padded;
    uint64_t padding_key;
    const int64_t *offsets; /* the caller's, and so only for measure_bags */

    uint64_t *sorted;
    uint32_t *sources; /* beside `sorted`: the key's position; after find_bags, its bag */
    uint32_t *firsts;  /* by position: whether a key is new there; before that, the position */
    uint32_t *ranks;   /* by position: the sum of `firsts` before it */
    uint32_t *places;  /* by position; NO_PLACE for padding */
    uint32_t *begins, *ends; /* by place: the run */
    uint32_t *edges;         /* by bag, and one more: the position where it begins */
    float *factors;          /* by bag: 1 / its keys */

    key_summary *summary; /* pinned */
    uint64_t *distinct;   /* pinned; by place */
} key_index;

/* A push's verdict tells whether its gradients are finite. It is the least of what its threads
 * find: 2 i + 1 for a NaN at index i of the gradients, 2 i for an infinity there, or one of
 * these. */
#define VERDICT_FINITE UINT64_MAX
#define VERDICT_OVERFLOW (UINT64_MAX - 1)

/* Converts between the caller's array and the float32 rows that cross the bus, which are by
 * place. */
typedef struct row_job {
    key_index index; /* not for a dense table */
    uint32_t dim;
    corf_type type;
    void *values;          /* a pull's */
    const void *gradients; /* a push's */
    float *rows;
    uint64_t *verdict; /* a push's */
} row_job;

/* Each kernel with the type of its job. bodies.h says what each does. */
#define EACH_KERNEL(X)                                                                             \
    X(number_keys, key_index)                                                                      \
    X(mark_firsts, key_index)                                                                      \
    X(place_keys, key_index)                                                                       \
    X(publish_keys, key_index)                                                                     \
    X(measure_bags, key_index)                                                                     \
    X(find_bags, key_index)                                                                        \
    X(expand_rows, row_job)                                                                        \
    X(pool_rows, row_job)                                                                          \
    X(sum_gradients, row_job)                                                                      \
    X(narrow_values, row_job)                                                                      \
    X(widen_gradients, row_job)
