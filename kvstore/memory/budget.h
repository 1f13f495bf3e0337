/* Keeping a store within store_config.budget. */
#ifndef CORF_KVSTORE_BUDGET_H
#define CORF_KVSTORE_BUDGET_H

#include "kvstore/table.h"

/* Without a tier, refuses new rows that would not fit. */
corf_status budget_check_growth(const store_table *table, size_t new_rows);

/* With a tier, room is made after each call. If that has failed, and fails again, this refuses
 * keys that are not stored in memory. Row numbers change. */
corf_status budget_check_spilling(store_table *table, const uint64_t *keys, size_t count);

/* Whether so many bytes more would fit now. */
bool budget_allows(const store *store, uint64_t bytes);

/* The most keys that may be in memory together for one call. */
size_t budget_slice(const store_table *table);

/* CORF_LIMIT, with a sentence that says what to do. */
corf_status budget_exceeded(const store *store);

#endif
