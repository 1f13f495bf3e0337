/* The archive of a real server: a thread that writes a shard's pieces under --checkpoint-dir. */
#ifndef CORF_SERVER_ARCHIVIST_H
#define CORF_SERVER_ARCHIVIST_H

#include "server/archive.h"

/* The most that waits in the queue, but for one piece. RocksDB buffers about as much again. */
enum { ARCHIVIST_QUEUE_BYTES = 2 << 20 };

/* The thread calls `wake` when has_room() or outcome() may answer differently. */
corf_status archivist_new(const char *dir, void (*wake)(void *context), void *context,
                          archive **made);

/* Abandons an unfinished part. Takes NULL. */
void archivist_free(archive *freed);

/* Makes a load in progress, and any later one, fail with CORF_INTERRUPTED. For any thread. */
void archivist_interrupt(archive *interrupted);

#endif
