/* The frames of a read, a write or a log entry: segments, keys and values. Nothing in a frame is
 * used before payload_open() has checked it.
 *
 * Each segment has a sequence number, and a partition takes only the next one. That makes a
 * writer's writes idempotent, and keeps every replica's log in order. The functions that compare
 * sequence numbers serve both: `last` has, for each partition, the last number that it has taken.
 */
#pragma once

#include "server/state/context.h"

/* A payload borrows its slices, unless it comes from payload_hold(). */
typedef struct payload {
    slice segments, keys, values;
    size_t segment_count, key_count;
    slice lookup; /* Empty, or the store_lookup of a read whose keys begin with these. */
} payload;

/* A set of partitions, as the store takes it. */
typedef bool partition_mask[CORF_MAX_PARTITIONS];

static inline const segment *payload_segments(const payload *self)
{
    return self->segments.data;
}

#define EACH_SEGMENT(item, payload)                                                                \
    for (const segment *item = payload_segments(payload);                                          \
         (item) != NULL && (item) != payload_segments(payload) + (payload)->segment_count;         \
         (item)++)

/* Checks that the segments ascend, and that each has keys of its own partition only. The keys are
 * the packet's second frame, or come from the key cache. */
corf_status payload_open(payload *self, const packet *received, slice keys, uint32_t partitions);

/* Refuses keys that are no blocks of the table, if that is dense. */
corf_status payload_check_blocks(const payload *self, const table_spec *spec);

/* Cuts the first segments off `rest`, with their keys and values. */
payload payload_take(payload *rest, size_t segment_count);

/* Cuts the first run of new segments off `rest`, and drops the repeats before it. Returns false if
 * there is none. */
bool payload_take_new(payload *rest, const uint64_t *last, payload *run);

/* Whether some segment's sequence number is more than `allowed` ahead of its partition's. */
bool payload_is_ahead(const payload *self, const uint64_t *last, uint64_t allowed);

/* Copies the segments, and gives each its partition's number from `last`. The result has no owner
 * if memory is out. */
slice payload_renumber(const payload *self, const uint64_t *last, buffer_pool *pool);

/* Adds the payload's partitions to the mask, and returns that. */
bool *payload_mark(const payload *self, bool *mask);

payload payload_hold(const payload *self);
void payload_drop(payload *self);
