/* One worker's share of a job: its copies of partitions, and the order of what happens to them.
 *
 * A shard follows the coordinator's journal. For the partitions that it heads, it serves the reads
 * and numbered writes of communicators; of the others it takes what the copy before it relays. It
 * does no I/O: it takes packets and the time, and fills an outbox. */
#ifndef CORF_SERVER_SHARD_H
#define CORF_SERVER_SHARD_H

#include "common/clock.h"
#include "common/wire.h"
#include "kvstore/store.h"
#include "server/archive.h"

typedef struct shard shard;
typedef struct history history;

/* What it points at must outlast the shard. */
typedef struct shard_config {
    uint32_t worker;
    const char *coordinator;
    store_config store;     /* but for its partitions; after its wake(), tick the shard */
    archive *archive;       /* NULL without a checkpoint folder */
    history *history;       /* for the shard to fill (server/history.h), or NULL */
    size_t most_kept_bytes; /* of reads' keys, for the writes that follow */

    /* NULL, or asked with store.context before a write that may take memory. It may refuse that. */
    corf_status (*check_room)(void *context, size_t bytes, uint64_t promised, nanoseconds now);
} shard_config;

/* The outbox carries the server's incarnation, and must outlast the shard. */
corf_status shard_new(const shard_config *config, outbox *out, shard **made);
void shard_free(shard *self);

void shard_receive(shard *self, const packet *received, nanoseconds now);

/* Does what is due, a millisecond or so of any long task, and returns when to call again. */
nanoseconds shard_tick(shard *self, nanoseconds now);

/* Whether a write of so many bytes must wait, because a checkpoint needs the memory for now. */
bool shard_holds_writer(shard *self, size_t bytes);

/* ---- For a rescue, between two calls of the rest ---- */

/* Gives the pieces of every whole copy that the shard holds. It blocks. */
corf_status shard_salvage_rows(shard *self, archive_visitor *visit, void *context);

/* Gives the packed checkpoint.Rescue of the `part` that holds those, for slice_drop(). */
corf_status shard_salvage_note(shard *self, uint32_t workers, Checkpoint__Part *part,
                               slice *packed);

#endif
