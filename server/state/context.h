/* What every module of a shard may consult: the configuration, the outbox, the time, and how far
 * the journal has been applied. Through it, any module can also break the shard, or ask that the
 * coordinator be sent a report soon. */
#pragma once

#include "common/protocol/wire.h"
#include "kvstore/store.h"
#include "server/state/checkpoint_store.h"

#define malformed(...) fail(CORF_INVALID, "malformed message: " __VA_ARGS__)

/* What it points at must outlast the shard. The hooks may be NULL, and are given store.context. */
typedef struct shard_config {
    uint32_t worker;
    const char *coordinator;
    store_config store; /* The shard fills in `partitions`. Tick the shard after each wake(). */
    checkpoint_store *checkpoints; /* NULL if the job has no checkpoint folder. */
    size_t key_cache_bytes;

    /* Is asked before a write that may take memory, and may refuse it. */
    corf_status (*check_room)(void *context, size_t bytes, uint64_t promised, nanoseconds now);

    /* Sends what is in the outbox at once, because the shard is about to run the optimizer. */
    void (*flush)(void *context);

    /* May give room for the values of a reply, in memory that its receiver can read and change. */
    slice (*lend)(void *context, peer_id peer, size_t size);
} shard_config;

/* The shard fills this in and keeps it up to date. Other modules use the functions below. */
typedef struct shard_context {
    shard_config config;
    outbox *out;
    nanoseconds now;       /* The time of the call in progress. */
    uint64_t position;     /* The last journal record applied, or the one being applied. */
    failure broken;        /* Why the shard has stopped for good, if it has. */
    nanoseconds report_at; /* When the next report is due. */
} shard_context;

/* Brings the next report forward, unless it is due by then anyway. */
static inline void context_report_within(shard_context *self, nanoseconds delay)
{
    self->report_at = MIN(self->report_at, self->now + delay);
}

static inline bool context_is_broken(const shard_context *self)
{
    return self->broken.status != CORF_OK;
}

/* Any status but CORF_OK means that the shard can no longer be trusted to equal the other replicas.
 * It then refuses all requests and tells the coordinator, which evicts the server (fail-stop). */
static inline void context_break(shard_context *self, corf_status status)
{
    if (status == CORF_OK)
        return;
    failure_keep(&self->broken, status);
    context_report_within(self, 0);
}
