/* The communicators that may write to a shard, and what the shard remembers of each. This is the
 * session table that makes writes idempotent by sequence number, and it has their staged pushes.
 *
 * The journal admits and retires writers by incarnation (rule 7). So one that has been evicted is
 * refused, and one that has left costs nothing. */
#pragma once

#include "server/state/key_cache.h"

/* A fragment of a SYNC push, which waits for a commit to name its contribution. */
typedef struct staged_push {
    uint64_t contribution, serial;
    shard_table *table;
    uint32_t first_partition, last_partition; /* Those of its first key and of its last. */
    Wire__Write__Kind kind;
    double lr;
    slice keys, values;
    slice lookup;  /* Empty, or the store_lookup of a read of its keys. */
    uint64_t room; /* Bytes reserved in the store. */
    bool is_recounted;
} staged_push;

/* A write that has used up its sequence numbers without effect. Its repeats get the same answer. */
typedef struct rejected_write {
    Wire__RejectedWrite message; /* Points at `reason`, whose text follows `partitions`. */
    Wire__Refusal reason;
    bool partitions[]; /* Where it was rejected. Another head may have taken the rest of it. */
} rejected_write;

typedef struct writer {
    uint64_t incarnation;
    uint64_t retired_at; /* A journal position, or 0. */
    uint64_t *sequences; /* For each partition, the sequence number of the last write taken. */
    LIST(staged_push) staged;
    LIST(rejected_write *) rejections;
    uint64_t overflows; /* How many of its updates have overflowed, and left a row as it was. */
    const shard_table *overflow_table; /* The table and key of the last overflow. */
    uint64_t overflow_key;
} writer;

typedef struct writer_set {
    const shard_tables *tables;
    shard_key_cache keys;
    LIST(writer) list; /* Sorted by incarnation. */
    size_t retired;    /* The number of retired writers in the list. */
} writer_set;

/* Returns NULL for a stranger. The result lasts until a writer is admitted or purged. */
writer *writers_find(const writer_set *self, uint64_t incarnation);

/* Does nothing for a known writer. The journal repeats admissions for servers that have joined. */
corf_status writers_admit(writer_set *self, uint64_t incarnation);

/* A retired writer is refused, but is kept while an earlier commit may name its pushes. Returns
 * false if it is unknown or already retired. */
bool writers_retire(writer_set *self, uint64_t incarnation, uint64_t position);

/* Forgets the writers that retired up to that journal position. */
void writers_purge(writer_set *self, uint64_t position);

/* Forgets what all writers have done to the partitions of a mask, or with NULL to any,
 * which cannot fail. */
corf_status writers_forget(writer_set *self, const bool *mask);
void writers_free(writer_set *self);

/* Uses up the sequence numbers of a log entry's write, and remembers what was rejected. */
corf_status writers_count_write(writer_set *self, writer *writer, const Wire__LogEntry *entry,
                                const payload *payload);

/* The rejection of the write with that serial in one of the payload's partitions, or NULL. */
Wire__RejectedWrite *writer_find_rejection(const writer *self, uint64_t serial,
                                           const payload *payload);

void writer_note_overflow(writer *self, const shard_table *table, uint64_t key);

/* Stages a fragment that has keys. It takes references of its own, and on success takes over
 * `room`. */
corf_status writers_stage(writer_set *self, writer *writer, const Wire__Write *write,
                          const table_payload *part, uint64_t room);

/* Counts the keys that a writer has staged for a contribution in the partitions of a mask. */
uint64_t writer_count_staged(const writer *self, uint64_t contribution, const bool *mask,
                             uint32_t partitions);

/* Whether a staged push has keys in the partitions of a mask. */
bool staged_push_touches(const staged_push *push, const bool *mask, uint32_t partitions);

/* Cuts each of the writer's staged pushes that the mask has only some keys of. Afterwards a push's
 * first partition speaks for all of it. That is seldom needed, because a message's partitions are
 * committed together unless the map has changed since. */
corf_status writers_divide_staged(writer_set *self, writer *writer, const bool *mask);

/* Drops what the writer has staged for this contribution and earlier ones. Unless the mask is NULL,
 * its pushes must have been divided by it, and only those in its partitions go. */
void writers_unstage(writer_set *self, writer *writer, uint64_t contribution, const bool *mask);

/* Shrinks the reservations of staged pushes to the keys that lack a row. Returns whether any had
 * not been recounted before. */
bool writers_recount(writer_set *self);

/* Describes a writer's state in a partition for a learner. Returns NULL if the arena is full. */
Wire__WriterState *writer_describe(const writer *self, uint32_t partition, arena *memory);

/* Takes such a description, for the payload's one partition. */
corf_status writers_restore(writer_set *self, const Wire__WriterState *state,
                            const payload *payload);
