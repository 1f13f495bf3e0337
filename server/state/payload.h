/* The frames of a read, a write or a log entry: segments and fragments, keys, and values. Nothing
 * in a frame is used before payload_check() has passed it.
 *
 * Each segment has a sequence number, and a partition takes only the next one. That makes a
 * writer's writes idempotent, and keeps every replica's log in order. The functions that compare
 * sequence numbers serve both: `last` has, for each partition, the last number that it has taken.
 */
#pragma once

#include "server/state/context.h"

/* A payload borrows its slices, unless it comes from payload_hold() or payload_cut(). */
typedef struct payload {
    slice segments; /* The fragments follow them in this slice. */
    slice keys, values;
    size_t segment_count, fragment_count, key_count;
} payload;

/* One fragment of a payload, with its shares of the frames. It borrows them. */
typedef struct table_payload {
    const fragment *fragment;
    slice keys, values;
    slice lookup; /* Empty, or the store_lookup of a read of these keys. */
} table_payload;

/* Consecutive segments of a payload. */
typedef struct segment_run {
    size_t first, count;
} segment_run;

/* A set of partitions, as the store takes it. */
typedef bool partition_mask[CORF_MAX_PARTITIONS];

static inline const segment *payload_segments(const payload *self)
{
    return self->segments.data;
}

static inline const fragment *payload_fragments(const payload *self)
{
    if (self->fragment_count == 0)
        return NULL;
    return (const fragment *)(payload_segments(self) + self->segment_count);
}

#define EACH_SEGMENT(item, payload)                                                                \
    for (const segment *item = payload_segments(payload);                                          \
         (item) != NULL && (item) != payload_segments(payload) + (payload)->segment_count;         \
         (item)++)

/* `item` is a table_payload, which the loop must not change. */
#define EACH_FRAGMENT(item, payload)                                                               \
    for (table_payload item = {0}; payload_next_fragment(payload, &(item));)

/* Moves on to the next fragment, or from a zeroed item to the first. Returns false at the end. */
bool payload_next_fragment(const payload *self, table_payload *item);

/* Finds the segments and so many fragments in a packet. The caller may then replace the keys with
 * those from the key cache. */
corf_status payload_open(payload *self, const packet *received, size_t fragment_count);

/* Checks that the segments ascend, that the fragments divide up the frames, and that each one's
 * keys are sorted by partition and are all of the segments' partitions. */
corf_status payload_check(const payload *self, uint32_t partitions);

/* Refuses keys that are no blocks of the table, if that is dense. */
corf_status payload_check_blocks(const table_payload *self, const table_spec *spec);

/* Narrows keys that are sorted by partition, and their values, to the partitions from `first` up to
 * `end`. */
void payload_narrow(slice *keys, slice *values, uint32_t first, uint32_t end, uint32_t partitions);

/* Gives the share of a run of segments, held. Fragments that have no keys there are left out. If
 * several remain, their keys and values are copied, unless the run is the whole payload. */
corf_status payload_cut(const payload *self, segment_run run, uint32_t partitions,
                        buffer_pool *pool, payload *result);

/* Moves `run` on to the next run of new segments, past any repeats. It begins zeroed. Returns false
 * if there is none. */
bool payload_next_new(const payload *self, const uint64_t *last, segment_run *run);

/* Whether some segment's sequence number is more than `allowed` ahead of its partition's. */
bool payload_is_ahead(const payload *self, const uint64_t *last, uint64_t allowed);

/* Copies the segments and fragments, and gives each segment its partition's number from `last`. The
 * result has no owner if memory is out. */
slice payload_renumber(const payload *self, const uint64_t *last, buffer_pool *pool);

/* Adds the payload's partitions to the mask, and returns that. */
bool *payload_mark(const payload *self, bool *mask);

payload payload_hold(const payload *self);
void payload_drop(payload *self);
