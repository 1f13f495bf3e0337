/* An I/O request to the tier: a batch of one table's records to read or write, in one buffer. It
 * has its own copies of the records, so the thread that runs it touches nothing of the table. */
#pragma once

#include "common/base/work_queue.h"
#include "kvstore/tier/cold_rows.h"

typedef struct tier_transfer {
    work_item item;
    buffer *memory;
    cold_rows *cold;
    page_format format;
    size_t count, capacity; /* of records */
    char *records;
    hashed_item *order; /* as many as the records */
    size_t read_count;
    page_read *reads;
    uint64_t *pages;  /* the distinct ones of `reads` */
    uint32_t *starts; /* where each page's reads begin in `order` */
    uint64_t fetch;   /* the number of a read; see fetch.h */
    page_run written;
    failure failure;
} tier_transfer;

/* Returns how many records, each with a read if asked, fit a transfer that takes at most this
 * share of the budget and `most_bytes`. It is at least 1. */
size_t transfer_capacity(const cold_rows *cold, unsigned share, size_t most_bytes, bool with_reads);

/* It counts against the budget. Returns NULL for lack of memory. */
tier_transfer *transfer_new(cold_rows *cold, size_t records, size_t reads);

/* Takes NULL. */
void transfer_free(tier_transfer *transfer);

static inline row_header *transfer_record(const tier_transfer *transfer, size_t slot)
{
    return (void *)(transfer->records + slot * transfer->format.record_bytes);
}

/* Adds a read, and gives it the next slots. */
void transfer_add_read(tier_transfer *transfer, page_read read);

/* Adds a copy of a row, to be written. */
void transfer_add_row(tier_transfer *transfer, const row_header *record);

/* These do the I/O on the calling thread. The second sorts `order` and sets `written`. */
corf_status transfer_read(tier_transfer *transfer);
corf_status transfer_write(tier_transfer *transfer);

/* Makes an I/O thread, which calls `wake` after each item. If that is NULL there is no thread, and
 * an item runs as it is submitted. */
corf_status transfer_queue_new(const char *name, void (*run)(void *context, work_item *item),
                               void (*wake)(void *context), void *context, work_queue **queue);
