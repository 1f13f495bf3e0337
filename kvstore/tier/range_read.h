/* Reads the newest record on disk of every key in a range of hashes, by merging the log with the
 * sorted rows. Walks and compactions both do that. Since every run is sorted, it reads few pages
 * that it does not use whole. */
#pragma once

#include "kvstore/tier/transfer.h"

typedef struct range_read {
    hash_range range;
    tier_transfer *transfer;
    log_entry *entries; /* those of the range, in the order of their hashes */
    size_t entry_count;
    size_t count; /* of the records found, which the transfer's `order` lists */
} range_read;

/* Returns the `most` for which a read takes a sixteenth of the budget or less. */
size_t range_read_capacity(const cold_rows *cold);

/* Plans to read about `most` records from the start of `range`, and never more than twice as many
 * and a page. read->range is what it will cover. Call range_read_free() even after a failure. */
corf_status range_read_plan(cold_rows *cold, hash_range range, size_t most, range_read *read);

/* Any thread may call this. */
corf_status range_read_run(range_read *read);

static inline row_header *range_read_record(const range_read *read, size_t place)
{
    return transfer_record(read->transfer, read->transfer->order[place].value);
}

/* Takes all zeros too. */
void range_read_free(range_read *read);
