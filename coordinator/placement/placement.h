/* Where the copies of the partitions are, and where they are going. */
#ifndef CORF_COORDINATOR_PLACEMENT_H
#define CORF_COORDINATOR_PLACEMENT_H

#include "coordinator/coordinator.h"

struct member;
typedef LIST(uint64_t) numbers;

typedef struct copy {
    struct member *server;
    uint32_t worker;
} copy;

#define UNPUBLISHED UINT64_MAX

typedef struct chain {
    copy copies[MAX_REPLICAS + 1]; /* from the head on */
    uint32_t length;
    bool learning, frozen;
    bool ready;          /* the learner has caught up, or the frozen copies are alike */
    uint64_t changed_at; /* the position of the map that last changed it, or UNPUBLISHED */
    copy target[MAX_REPLICAS];

    uint32_t summed; /* a bit for each copy that has answered the audit */
    uint64_t sums[MAX_REPLICAS + 1];
} chain;

typedef struct placement {
    chain *chains;    /* by partition; NULL until the servers are there */
    uint32_t width;   /* of the targets: --replicas, or as many servers as there are */
    uint64_t epoch;   /* the position of the map that last changed a head */
    uint64_t loading; /* the position of a checkpoint's loading, until every shard has done it */
    bool edited, heads_moved; /* since the last map */
    bool frozen;              /* some chain is, in that map */
    bool outdated;            /* the targets are */
    bool moving, restless;    /* some chain is not at its target; a step may be possible */
    nanoseconds handover_at;
} placement;

#define EACH_CHAIN(one, of_job)                                                                    \
    for (chain *one = (of_job)->placement.chains;                                                  \
         (one) != NULL && (one) < (of_job)->placement.chains + (of_job)->config.partitions;        \
         (one)++)

/* Those that count, as a learner does not. */
static inline uint32_t chain_copies(const chain *of)
{
    return of->length - of->learning;
}

/* ---- placement.c ---- */

/* The chain's length if the server is not in it. */
uint32_t chain_place_of(const chain *in, const struct member *server);
void chain_remove(job *self, chain *from, uint32_t place);
bool chain_is_moving(const job *self, const chain *one);

/* A server's partitions. Of `sole` ones it has the only copy. */
typedef struct share {
    uint32_t heads, copies, sole, arriving;
} share;

share placement_share(const job *self, const struct member *server);

/* Takes a server out of every chain. Returns whether that has emptied any. */
bool placement_lose(job *self, const struct member *server);

/* Takes it out only where it follows `before`, and keeps it out for a while. */
void placement_cut(job *self, const struct member *before, struct member *server);

void placement_replan(job *self);
void placement_report(job *self, const struct member *server, const Wire__Report *report);
void placement_settle(job *self);

/* ---- planner.c ---- */

/* Sets the targets and their width. */
void planner_aim(job *self);

/* ---- map.c ---- */

void map_publish(job *self);

/* Places every partition anew, and has its copies load a checkpoint, or with 0, start empty. */
void map_reset(job *self, uint64_t checkpoint);

corf_status map_restore(job *self, const Wire__Map *map);

/* ---- audit.c ---- */

typedef struct audit {
    uint64_t position;  /* of the one in progress, or 0 */
    uint64_t concluded; /* of the one that found the rest */
    uint64_t copies;
    numbers unequal; /* partitions */
} audit;

void audit_report(job *self, const struct member *server, const Wire__Report *report);
void audit_settle(job *self);
void audit_cancel(job *self);

#endif
