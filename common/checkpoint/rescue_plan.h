/* Plans one checkpoint from what shards have saved without their coordinator. It does no I/O.
 *
 * A write is acknowledged only when every replica has it, so any complete replica of a partition
 * will do, and the one with the longest log is taken. The rest of the job comes from the
 * coordinator's last Progress, but the batch queue is never newer than the rows: no batch may count
 * as finished without its pushes (rule 19). */
#pragma once

#include "common/base/error.h"
#include "common/protocol/checkpoint.pb-c.h"

typedef struct rescue_sources {
    const Checkpoint__Progress *progress; /* NULL if the folder has none */
    const Checkpoint__Job *last;          /* of the last checkpoint, or NULL */
    Checkpoint__Rescue *const *shards;    /* those of another job or an earlier time are ignored */
    size_t count;
} rescue_sources;

/* Whether the job still counted on this server. Without a Progress it may have. */
bool rescue_counts_on(const Checkpoint__Progress *progress, uint64_t server);

/* Whether every shard that the job counted on is among the sources. */
bool rescue_has_every_shard(const rescue_sources *sources);

/* Gives the packed manifest of a checkpoint with that number, which the caller frees.
 * CORF_NOT_FOUND if none of the sources counts; CORF_UNAVAILABLE if some partition is in none. */
corf_status rescue_plan(const rescue_sources *sources, uint64_t number, uint8_t **packed,
                        size_t *size);
