/* The format of the tier's pages of rows. Any thread may call these functions.
 *
 * A run holds records in the order of their keys' hashes, so the rows of a range of hashes are on
 * neighbouring pages. A page is as many records as fit in 4 KiB, or one, as they lie in memory and
 * with only the flag ROW_SPILLED. Only a run's last page may have fewer. They are followed by a
 * u64, their XXH3-64 with the page's number as the seed. The format has no version, since it ends
 * with its process. */
#pragma once

#include "kvstore/memory/hash_sort.h"
#include "kvstore/tier/tier.h"

typedef struct page_format {
    tier *tier;
    size_t record_bytes;
    uint32_t rows; /* in a full page */
} page_format;

typedef struct page_run {
    uint64_t first_page;
    uint32_t rows;
} page_run;

typedef enum read_kind {
    READ_ROW,          /* the page has the key */
    READ_ROW_IF_THERE, /* it has, unless no page of the run has */
    READ_PAGE,         /* all of its rows are wanted, from a hash on */
} read_kind;

/* What is wanted of one page. */
typedef struct page_read {
    uint64_t page;
    union {
        uint64_t key;
        uint64_t least_hash;
    };
    uint32_t slot; /* where the first record is to go */
    uint16_t page_rows;
    uint16_t kind;
} page_read;

page_format page_format_of(tier *tier, size_t record_bytes);

static inline size_t page_bytes(const page_format *format, size_t rows)
{
    return rows * format->record_bytes + sizeof(uint64_t);
}

static inline uint32_t run_pages(const page_format *format, page_run run)
{
    return (uint32_t)divide_up(run.rows, format->rows);
}

static inline page_read run_read(const page_format *format, page_run run, uint32_t place,
                                 read_kind kind, uint64_t key)
{
    uint32_t rows = MIN(run.rows - place * format->rows, format->rows);
    return (page_read){
        .page = run.first_page + place, .key = key, .page_rows = (uint16_t)rows, .kind = kind};
}

/* Writes a run. The values of `order`, which is sorted, are places in `records`. */
corf_status run_write(const page_format *format, const char *records, const hashed_item *order,
                      size_t count, page_run *run);

/* Seals a page of `size` bytes, of which the last 8 are for its checksum, and checks one. A failure
 * is CORF_CORRUPT, and names the page. */
void page_seal(uint64_t number, void *page, size_t size);
corf_status page_check(uint64_t number, const void *page, size_t size, size_t expected_size);

/* Copies what is wanted of a checked page to its slots in `records`. Where a row is not there or is
 * not wanted, the slot gets a placeholder. */
corf_status page_extract(const page_format *format, const page_read *read, const char *page,
                         char *records);
