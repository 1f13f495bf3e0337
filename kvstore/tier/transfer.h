/* An I/O request to the tier: a batch of one table's records to read or write, in one allocation.
 * It has its own copies of the records, so the thread that runs it touches nothing of the table. */
#pragma once

#include "common/base/work_queue.h"
#include "kvstore/tier/cold_rows.h"

typedef struct tier_transfer {
    work_item item;
    cold_rows *cold;
    bool is_write;
    uint64_t fetch; /* the number of a read; see fetch.h */
    size_t count, capacity, bytes;
    tier_entry *entries;
    uint64_t *keys;
    char *records;
    failure failure;
} tier_transfer;

/* Returns NULL for lack of memory. */
tier_transfer *transfer_new(cold_rows *cold, size_t capacity, bool is_write, uint64_t fetch);
void transfer_free(tier_transfer *transfer);

/* Adds a key, and returns the place for its record, or NULL if that is to be deleted. */
char *transfer_add(tier_transfer *transfer, uint64_t key, bool is_delete);

/* Does the I/O on the calling thread. */
void transfer_run(tier_transfer *transfer);

/* Makes an I/O thread for transfers, which calls `wake` after each. If that is NULL there is no
 * thread, and a transfer runs as it is submitted. */
corf_status transfer_queue_new(void (*wake)(void *context), void *context, work_queue **queue);

/* Waits for its transfers, and frees them too. Takes NULL. */
void transfer_queue_free(work_queue *queue);
