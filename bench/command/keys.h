/* The keys of workload S and its variants. bench/compare/inputs.py draws the same ones for the
 * other systems. */
#pragma once

#include "bench/command/bench.h"

enum { STANDARD_STEPS = 256 };

/* Returns the key that is Nth in popularity, from 0. */
uint64_t key_of_rank(uint64_t rank);

/* Returns a random number in [0, 1) that depends on `number` alone. */
double uniform_draw(uint64_t number);

/* Draws `count` ranks below `rows` from a Zipf distribution, the same ones on every call. */
corf_status draw_zipf_ranks(uint32_t rows, uint64_t *ranks, size_t count);

/* On a table smaller than the standard one, a round has fewer than `steps`, in proportion. */
size_t steps_in_round(uint32_t steps, uint32_t rows);

/* Tables are filled in a scattered order, so that popular rows are not neighbours in memory. */
uint64_t key_to_fill(uint32_t place, uint32_t rows);
corf_status fill_with_zeros(corf_table *table, uint32_t rows);
