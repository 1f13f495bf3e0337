/* What callers can ask of a store's memory budget: reserving room for writes that are applied
 * later, and limiting growth to what the replicas have room for.
 *
 * The budget covers rows, indexes, counters, open snapshots and reservations. Without a tier, a
 * write that needs more fails with CORF_LIMIT; rows that exist can always be read, changed and
 * removed. With a tier, cold rows leave memory and results stay the same bits. If the tier fails,
 * calls that need it return CORF_IO and no row is lost. A write of more than 1/32 of the budget is
 * then applied in slices, and a failed read can come between two of them. */
#pragma once

#include "kvstore/types.h"

/* These return all that counts against the budget now, and the part of it that is reserved. */
uint64_t store_memory(const store *store);
uint64_t store_reserved(const store *store);

/* Returns what is left for new rows once open snapshots have given back their chunks, or UINT64_MAX
 * if there is no budget, or there is a tier. */
uint64_t store_room(const store *store);

/* Sets room aside for a push that will be applied later: `staged_bytes` that the caller holds until
 * then, and the rows that `keys` lack. Returns CORF_LIMIT if there is none. Give `*room` to
 * store_release() when the push is applied (with store_write.reserved) or dropped. Pushes that need
 * no new row may go a tenth past the budget, so that a full store can still train. */
corf_status store_reserve(store_table *table, const uint64_t *keys, size_t count,
                          size_t staged_bytes, uint64_t *room);
void store_release(store *store, uint64_t room);

/* Does the same for a push that the head has already accepted, and returns the room. */
uint64_t store_reserve_anyway(store_table *table, const uint64_t *keys, size_t count,
                              size_t staged_bytes);

/* Without a budget, room is set aside for all of a push's keys. This exchanges `room` for that of
 * the keys that lack a row. */
uint64_t store_recount(store_table *table, const uint64_t *keys, size_t count, uint64_t room);

/* While this is set, rows may go a tenth past the budget. A store that was full may have been a
 * little past it, and its checkpoint must load again. */
void store_set_restoring(store *store, bool is_restoring);

/* Lets the writes and reservations that follow add no more than `bytes` of new rows, which is what
 * their replicas have room for. UINT64_MAX is no limit. Returns what was left of the last one. */
uint64_t store_allow(store *store, uint64_t bytes);
