/* Where a shard saves its part of a checkpoint, and loads checkpoints from. The server's is a
 * thread over --checkpoint-dir; the simulator has one in memory. Only the shard's thread calls. */
#ifndef CORF_SERVER_ARCHIVE_H
#define CORF_SERVER_ARCHIVE_H

#include "common/buffer.h"
#include "common/checkpoint.pb-c.h"
#include "common/error.h"

typedef struct archive archive;

/* Takes a piece of a snapshot (kvstore/snapshot.h) of the table with that number. */
typedef corf_status archive_visitor(void *context, uint32_t table, const void *piece, size_t size);

/* Saving never blocks. The shard is ticked when has_room() or outcome() may answer differently. */
struct archive {
    /* Begins a part, and abandons any that is unfinished. */
    void (*begin)(archive *self, uint64_t checkpoint, uint32_t part);

    /* Whether put() may be called. After a failure it may, and outcome() tells of that. */
    bool (*has_room)(archive *self);

    /* Takes a reference of its own. Tables come in ascending order. */
    void (*put)(archive *self, uint32_t table, slice piece);

    /* No more pieces will come. There may have been none. */
    void (*finish)(archive *self);

    void (*abandon)(archive *self);

    /* CORF_OK while the part is being written. CORF_DONE when it is safely on disk: `written` then
     * has its `files`, which last until the next begin() or abandon(). Or a failure. */
    corf_status (*outcome)(archive *self, Checkpoint__Part *written);

    /* Checks the files that concern the `wanted` of `partitions`, then gives their pieces: the full
     * checkpoint's first, then each delta's. Others may be among them. It blocks. */
    corf_status (*load)(archive *self, uint64_t checkpoint, uint32_t partitions, const bool *wanted,
                        archive_visitor *visit, void *context);
};

#endif
