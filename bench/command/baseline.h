/* The floor of workload S: one thread does what no parameter server can avoid. It finds the
 * distinct keys, looks them up, copies rows out, sums gradients and runs Adagrad, with no wire,
 * lock or check. It shares no code with the server, so it is also the judge of Corf's result. */
#ifndef CORF_TOOLS_BENCH_FLOOR_H
#define CORF_TOOLS_BENCH_FLOOR_H

#include <stddef.h>
#include <stdint.h>

enum { STEP_KEYS = 1024 * 26, NARROW = 16, WIDE = 64 };

typedef struct floor_table floor_table;

/* `dim` is NARROW or WIDE. The table never grows past `capacity` rows. NULL if out of memory. */
floor_table *floor_new(uint32_t dim, size_t capacity);
void floor_free(floor_table *table);

/* Adds a row of zeros for a new key, which is never 0. */
void floor_add(floor_table *table, uint64_t key);

/* The key's values; zeros if it has no row. */
const float *floor_row(const floor_table *table, uint64_t key);

/* Pulls STEP_KEYS keys into `pulled`, then pushes `gradients`. Both are aligned to 64 bytes. */
void floor_step(floor_table *table, const uint64_t *keys, float *pulled, const float *gradients);

#endif
