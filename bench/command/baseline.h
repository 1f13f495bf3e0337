/* The baseline of workload S, in which one thread does only what no parameter server can avoid. It
 * finds the distinct keys, looks them up, copies rows out, sums gradients and runs Adagrad, with no
 * wire, lock or check. It shares no code with the server, so it is also the oracle for Corf's
 * result. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { STEP_KEYS = 1024 * 26, NARROW = 16, WIDE = 64 };

typedef struct baseline_table baseline_table;

/* `dim` is NARROW or WIDE. The table never grows past `capacity` rows. This returns NULL if memory
 * is out. */
baseline_table *baseline_new(uint32_t dim, size_t capacity);
void baseline_free(baseline_table *table);

/* Adds a row of zeros for a new key, which is never 0. */
void baseline_add(baseline_table *table, uint64_t key);

/* Returns the key's values, which are zeros if it has no row. */
const float *baseline_row(const baseline_table *table, uint64_t key);

/* Pulls STEP_KEYS keys into `pulled`, then pushes `gradients`. Both are aligned to 64 bytes. */
void baseline_step(baseline_table *table, const uint64_t *keys, float *pulled,
                   const float *gradients);
