/* The interface through which a shard saves its part of a checkpoint, and loads checkpoints. A real
 * server's is process/checkpoint_writer.h; the simulator has one in memory. Only the shard's thread
 * calls it. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/error.h"
#include "common/protocol/checkpoint.pb-c.h"

typedef struct checkpoint_store checkpoint_store;

/* Is given one chunk of a snapshot (kvstore/snapshot.h) of the table with that number. */
typedef corf_status chunk_visitor(void *context, uint32_t table, const void *chunk, size_t size);

/* Saving never blocks. The shard is ticked when has_room() or outcome() may answer differently. */
struct checkpoint_store {
    /* Begins a part, and abandons any that is unfinished. */
    void (*begin)(checkpoint_store *self, uint64_t checkpoint, uint32_t part);

    /* Whether put() may be called. After a failure it may be, and outcome() returns the failure. */
    bool (*has_room)(checkpoint_store *self);

    /* Takes a reference of its own to the chunk. Tables come in ascending order. */
    void (*put)(checkpoint_store *self, uint32_t table, slice chunk);

    /* Says that no more chunks will come. There may have been none. */
    void (*finish)(checkpoint_store *self);

    void (*abandon)(checkpoint_store *self);

    /* Returns CORF_OK while the part is being written, CORF_DONE when it is safely on disk, or a
     * failure. With CORF_DONE, `written` has its `files` until the next begin() or abandon(). */
    corf_status (*outcome)(checkpoint_store *self, Checkpoint__Part *written);

    /* Checks the files that concern the `wanted` partitions, and then visits their chunks: first
     * the full checkpoint's, then each delta's. Chunks of other partitions may be among them. It
     * blocks. */
    corf_status (*load)(checkpoint_store *self, uint64_t checkpoint, uint32_t partitions,
                        const bool *wanted, chunk_visitor *visit, void *context);
};
