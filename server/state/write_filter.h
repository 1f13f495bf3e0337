/* Which keys of a table have been written lately, so that a trainer that has read rows ahead is
 * sent only those again. Keys are hashed to cells, and a cell has the low byte of the last step in
 * which one of its keys was written. As with a Bloom filter, a key may wrongly pass for written,
 * but never for unwritten.
 *
 * A filter exists only while it is being asked. A new one says that every key was written in the
 * present step, so it may be forgotten at any time. */
#pragma once

#include "common/base/base.h"

/* A zeroed one, given its `step`, is forgotten. */
typedef struct write_filter {
    const uint64_t
        *step; /* The step to which a write now belongs. It rises, or all is forgotten. */
    uint8_t *cells;
    unsigned bits;         /* There are 2^bits cells, or that many will be made. */
    uint64_t asked_at;     /* A step. */
    uint64_t counted_step; /* `written` keys have been noted in this step. */
    size_t written;
} write_filter;

/* Begins to follow the writes, for a reader of so many keys. Without memory it stays forgotten. */
void write_filter_open(write_filter *self, size_t keys);
void write_filter_forget(write_filter *self);

void write_filter_note(write_filter *self, const uint64_t *keys, size_t count);

/* Finds the keys that may have been written in step `since` or later. It sets a byte for each key
 * in `is_written`, copies those keys to `written`, and returns their number. */
size_t write_filter_select(const write_filter *self, uint64_t since, const uint64_t *keys,
                           size_t count, uint8_t *is_written, uint64_t *written);
