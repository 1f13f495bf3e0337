/* Keeping a store within store_config.budget. */
#ifndef CORF_KVSTORE_BUDGET_H
#define CORF_KVSTORE_BUDGET_H

#include "kvstore/table.h"

/* Refuses a write to `rows`, of which `missing` are NO_ROW, if its new rows would not fit. */
corf_status budget_check(store_table *table, const uint32_t *rows, size_t count, size_t missing);

/* Whether so many bytes more would fit now. */
bool budget_allows(const store *store, uint64_t bytes);

/* The most keys that may be in memory together for one call. */
size_t budget_slice(const store_table *table);

/* CORF_LIMIT, with a sentence that says what to do. */
corf_status budget_exceeded(const store *store);

#endif
