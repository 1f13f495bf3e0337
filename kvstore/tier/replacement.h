/* Which rows leave memory: CLOCK with two hands, a count of uses, and a ghost list, after CLOCK-Pro
 * and S3-FIFO.
 *
 * A row comes in on probation. The spiller's hand takes it once it has been idle for a round,
 * unless it has been used more often than one training step does, which makes it hot. So does its
 * first use if it had left only a short while before, which two Bloom filters remember. That hand
 * passes hot rows by. The other one moves only while too many rows are hot, and puts those that
 * were used least on probation again. A scan or a burst of new keys makes no row hot, and so pushes
 * no hot row out. */
#pragma once

#include "kvstore/memory/bloom_filter.h"
#include "kvstore/tier/compactor.h"

/* A place among the records of all tables. */
typedef struct clock_hand {
    size_t table;
    uint32_t row;
} clock_hand;

/* Starts as all zeros. */
typedef struct replacement {
    bloom_filter ghosts[2]; /* the keys that have left lately; the first is being filled */
    size_t ghost_count, ghost_limit;
    clock_hand hot_hand;
} replacement;

/* Returns false for lack of memory. Call replacement_free() even then. */
bool replacement_init(replacement *self, budget *budget);
void replacement_free(replacement *self);

/* These count a use of the rows, which may be NO_ROW. The first returns how many of them had to be
 * read from disk. */
size_t replacement_note_pull(record_set *records, const uint32_t *rows, size_t count);
void replacement_note_write(record_set *records, const uint32_t *rows, size_t count);

/* A row is going to be used, and this one is being read for that. */
static inline void replacement_note_wanted(record_set *records, uint32_t row)
{
    *usage_at(records, row) |= USAGE_RECENT;
}

void replacement_note_fetch(const replacement *self, const cold_rows *cold, uint32_t row);

/* A stored row is leaving. */
void replacement_note_departure(replacement *self, const cold_rows *cold, uint64_t key);

/* The spiller's hand is at the row. Returns whether it stays. */
bool replacement_spares(record_set *records, uint32_t row);

/* Moves the other hand, until enough rows are on probation. */
void replacement_cool(replacement *self, const cold_list *tables);
