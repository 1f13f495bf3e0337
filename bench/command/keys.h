/* The keys of workload S and its kin. tools/compare/inputs.py draws the same ones for the peers. */
#ifndef CORF_TOOLS_BENCH_KEYS_H
#define CORF_TOOLS_BENCH_KEYS_H

#include "tools/bench/bench.h"

enum { STANDARD_STEPS = 256 };

/* The key that is Nth in popularity, from 0. */
uint64_t key_of_rank(uint64_t rank);

/* In [0, 1), and a function of `number` alone. */
double uniform_draw(uint64_t number);

corf_status draw_zipf_ranks(uint32_t rows, uint64_t *ranks, size_t count);

/* On a table smaller than the standard one, a round has fewer than `steps`, in proportion. */
size_t steps_in_round(uint32_t steps, uint32_t rows);

/* Tables are filled in a scattered order, so that popular rows are not neighbours in memory. */
uint64_t key_to_fill(uint32_t place, uint32_t rows);
corf_status fill_with_zeros(corf_table *table, uint32_t rows);

#endif
