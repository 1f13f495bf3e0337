/* Where the replicas of the partitions are, and the steps that bring each chain to its target.
 *
 * This is the reconfiguration of chain replication. A replica is added only at the tail, as a
 * learner. Any replica can be taken out at any time. The order changes only while the chain is
 * frozen and its replicas are alike. Each change is published as a new map in the journal. */
#pragma once

#include "coordinator/core/journal.h"
#include "coordinator/placement/chain.h"

/* Some partition has no replica left, and the job is to be rolled back. */
typedef struct partition_loss {
    char text[ERROR_TEXT_SIZE]; /* how that came about; empty if nothing is lost */
    nanoseconds at;
    uint64_t bytes;    /* what one replica of all tables took, at the usage poll before */
    uint64_t capacity; /* that of the smallest server which had held its share, or 0 */
} partition_loss;

typedef struct placement {
    job *job;
    roster *roster;
    journal *journal;
    chain_list chains;    /* empty until the servers are there */
    uint32_t width;       /* the length of the targets */
    slice map;            /* the last one, packed */
    uint64_t map_version; /* the position of the map that last changed a head */
    uint64_t loading; /* the position of a checkpoint's loading, until every shard has done it */
    partition_loss loss;

    bool edited, heads_moved; /* since the last map */
    bool frozen;              /* some chain is frozen in that map */
    bool needs_plan;          /* the targets must be computed again */
    bool moving;              /* some chain is not at its target */
    bool may_step;            /* some chain may be able to take its next step */
    nanoseconds handover_at;  /* no head moves before this */
    uint64_t revision;        /* counts the changes that other modules may be waiting for */
} placement;

/* Counts of one server's partitions. */
typedef struct server_share {
    uint32_t heads, replicas, learners;
    uint32_t sole; /* those of which it has the only replica */
} server_share;

static inline bool placement_exists(const placement *self)
{
    return self->chains.count > 0;
}

static inline bool placement_has_loss(const placement *self)
{
    return self->loss.text[0] != '\0';
}

/* Whether every partition has a replica, and is to keep it. */
bool placement_has_data(const placement *self);

/* Whether the servers also hold that data, and are not still loading it. */
bool placement_is_serving(const placement *self);

/* Whether there is data, and the shards' map is current and has no frozen chain. */
bool placement_is_steady(const placement *self);

/* Whether the servers have every acknowledged write between them, so that a rescue could work. */
bool placement_is_rescuable(const placement *self);
bool placement_is_moving(const placement *self, const partition_chain *chain);

/* Whether a server is being given no new replicas, since it could not take one. */
bool placement_shuns(const placement *self, const server_member *server);

/* A member that is no server has nothing. */
server_share placement_share(const placement *self, const member *holder);

/* Takes a server out of every chain. If that empties one, `how` says what became of the server. */
void placement_remove_server(placement *self, const server_member *server, const char *how);

/* Takes a server out only where it follows `predecessor`, and keeps it out for a while. */
void placement_cut(placement *self, const server_member *predecessor, server_member *server);

/* The servers have changed, so the targets must be computed again. */
void placement_replan(placement *self);

/* Something that held chains back has ended. After the first they take their steps in this tick;
 * after the second, whenever the modules are next reconciled for another reason. */
void placement_wake(placement *self);
void placement_retry_later(placement *self);

/* Returns how many servers the shard has newly failed to fill a learner on. */
size_t placement_hear_report(placement *self, const server_member *server,
                             const Wire__Report *report);

/* Takes the steps that are possible, and publishes them. A frozen chain is thawed in any case. */
void placement_reconcile(placement *self, bool may_move, bool may_move_heads);

/* The loss is being made good, by a rollback. */
void placement_clear_loss(placement *self);

/* Places every partition anew, and has its replicas load a checkpoint, or with 0, start empty. */
void placement_reset(placement *self, uint64_t checkpoint);

/* Ends `loading` once every shard has reached it. */
void placement_finish_loading(placement *self);

void placement_keep(placement *self, archive *archive, Saved__Job *saved);
corf_status placement_restore_map(placement *self, slice packed);
void placement_free(placement *self);
