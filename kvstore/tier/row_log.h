/* The rows that a table has spilled lately: runs in the order of their writing, with an index in
 * memory of the page on which each key's newest record lies, as in Bitcask. The index also has the
 * tombstones of rows that are gone but may still be among the sorted rows. An entry takes 18 to 25
 * bytes, until compaction moves its row out of the log. */
#pragma once

#include "kvstore/memory/index.h"
#include "kvstore/tier/page.h"

/* A position counts the log's pages, modulo 2^31. */
#define TOMBSTONE UINT32_MAX

typedef struct __attribute__((packed, aligned(4))) log_entry {
    uint64_t key;
    uint32_t position; /* or TOMBSTONE */
} log_entry;

typedef struct log_run {
    page_run pages;
    uint64_t position; /* of its first page */
    uint64_t birth;    /* on the caller's clock */
    uint32_t live;     /* the entries that point into it */
} log_run;

/* Starts as all zeros. It points into itself, so it must not be copied. */
typedef struct row_log {
    const page_format *format;
    account account;
    row_index index;
    SLAB_LIST(log_entry) entries;
    SLAB_LIST(log_run) runs; /* oldest first */
    uint64_t end;            /* the position of the next run */
    uint64_t rows;           /* in all runs, live or not */
} row_log;

/* Call row_log_free() even after a failure. That erases the runs, and leaves all zeros. */
corf_status row_log_init(row_log *log, const page_format *format, account *parent);
void row_log_free(row_log *log);

/* Returns NULL if the key has no entry. The result lasts until the log changes. */
const log_entry *row_log_find(const row_log *log, uint64_t key);

/* Returns the read for an entry that is no tombstone. */
page_read row_log_locate(const row_log *log, log_entry entry);

/* Takes a run that has been written, or erases it if that fails. */
corf_status row_log_add_run(row_log *log, page_run pages, uint64_t birth);

/* Returns the position of the record at `place` in the run that was added last. */
uint32_t row_log_position(const row_log *log, size_t place);

/* Adds or replaces an entry. A failure changes nothing. */
corf_status row_log_put(row_log *log, log_entry entry);

/* Removes an entry, unless it has been replaced. */
void row_log_forget(row_log *log, log_entry entry);

/* Erases the runs that no entry points into, and gives memory back. */
void row_log_trim(row_log *log);

/* Lists entries from the start of `range`, sorted, until it has `most` or a few thousand more, and
 * lowers range->last to what that covers. Their values are places in `entries`. `items` has room
 * for most + SEGMENT_ROWS. Returns their number. */
size_t row_log_list(const row_log *log, hash_range *range, size_t most, hashed_item *items);
