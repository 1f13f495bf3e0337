/* What the tests of the store share. */
#pragma once

#include "tests/support/testing.h"

#include <stdatomic.h>

#include "common/base/hash.h"
#include "kvstore/store.h"
#include "tests/unit/kvstore/fake_tier.h"

#define MUST(call) must_at(call, #call, __FILE__, __LINE__)
void must_at(corf_status status, const char *call, const char *file, int line);

/* Asserts the status, and a part of the sentence. */
#define assert_fails(call, status, part)                                                           \
    do {                                                                                           \
        assert_int_equal(call, status);                                                            \
        assert_contains(error_text(), part);                                                       \
    } while (0)

uint64_t random_below(uint64_t *state, uint64_t bound);

/* From -1 up to 1. */
float random_float(uint64_t *state);
float *random_floats(uint64_t *state, size_t count);

/* The keys from `first` on, for free(). */
uint64_t *key_range(uint64_t first, size_t count);

corf_table_options sparse_options(uint32_t dim, corf_optimizer optimizer);
table_spec spec_of(corf_table_options options);

/* A new store with one sparse table. */
store_table *open_table(store_config config, corf_table_options options, store **result);

/* Writes `value` to every place of the keys from `first` on, at a rate of 1. */
corf_status write_range(store_table *table, write_kind kind, uint64_t first, size_t count,
                        float value, uint64_t step);

/* Asserts that each of those keys has a row, or has none, and begins with `value`. */
void assert_range(store_table *table, uint64_t first, size_t count, bool stored, float value);

/* Copies of a snapshot's chunks. */
typedef struct saved {
    snapshot_chunk *chunks;
    size_t count, rows;
} saved;

/* Reads once more. False at the end. */
bool save_some(snapshot *snapshot, saved *saved);
saved save_all(store *store, snapshot_request request);
void saved_load(const saved *saved, store_table *table, const bool *owned);
void saved_free(saved *saved);

/* Over all tables. */
uint64_t partition_digest(store *store, uint32_t partition);
