/* The checkpoint store of a real server. A background thread writes a shard's chunks as one part
 * under --checkpoint-dir, from a bounded queue. Loading is done on the caller's thread. */
#pragma once

#include "server/state/checkpoint_store.h"

/* The thread calls `wake` when has_room() or outcome() may answer differently. `spare_dir` is NULL,
 * or must outlast the writer. */
corf_status checkpoint_writer_new(const char *dir, const char *spare_dir,
                                  void (*wake)(void *context), void *context,
                                  checkpoint_store **result);

/* Abandons an unfinished part. Takes NULL. */
void checkpoint_writer_free(checkpoint_store *base);

/* Makes a load in progress, and any later one, fail with CORF_INTERRUPTED. Any thread may call it.
 */
void checkpoint_writer_interrupt(checkpoint_store *base);
