/* Reading a table's rows by their keys. A read never creates a row. */
#pragma once

#include "kvstore/types.h"

/* Copies out `dim` values a key, which are its initial values if it has no row. `found` may be
 * NULL. */
corf_status store_pull(store_table *table, const uint64_t *keys, size_t count, float *values,
                       uint8_t *found);

/* Returns the bytes of a lookup for so many keys, or 0 if one would not pay. */
size_t store_lookup_size(const store_table *table, size_t count);

/* As store_pull(), and fills in `lookup`, which is NULL or has store_lookup_size() bytes. */
corf_status store_pull_with_lookup(store_table *table, const uint64_t *keys, size_t count,
                                   float *values, uint8_t *found, store_lookup *lookup);

/* Copies out (shows, clicks) a key, which are zeros if it has no row. */
corf_status store_pull_clicks(store_table *table, const uint64_t *keys, size_t count,
                              float *counts);

/* Every call reads what it needs from the tier, and waits for that. To serve others meanwhile, call
 * store_fetch() first. It starts to prefetch the keys that are not in memory, and returns the
 * fetch's number, or 0 if there is nothing to wait for. Park the request until store_fetched(),
 * and then make the call without fetching again. Fetches end in the order of their numbers.
 *
 * A fetch changes no result and reports no failure: the call will. Without a tier all this costs
 * nothing. */
uint64_t store_fetch(store_table *table, const uint64_t *keys, size_t count);
bool store_fetched(const store *store, uint64_t fetch);

/* Takes in what the store's I/O threads have finished. Call it after store_config.wake. Other calls
 * may take it in first, so look at parked requests after each wake, whatever this one finds. */
void store_poll(store *store);
