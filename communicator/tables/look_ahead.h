/* Look-ahead in SYNC: the rows of a coming pull are there when the commit before it is.
 *
 * A prefetch reads its rows at once, while the trainer computes. When the step ends, a second read
 * waits at the shards for the commit, and brings only the rows that have been written meanwhile
 * (rpc/correction.h). A dense table that is pulled in every step gets just the second read.
 *
 * Each read comes with a lease (server/state/read_leases.h), and serves a pull only while that
 * lasts, and only if it has every commit that the trainer knows of (rules 4 and 25). Otherwise the
 * pull asks the shards itself. So a wrong guess costs time, and never changes a value. */
#pragma once

#include "communicator/tables/row_cache.h"

/* The reads for one pull. */
typedef struct coming_pull {
    plan *plan;
    read_op *early;       /* NULL, or the read of the prefetch. */
    read_op *latest;      /* NULL, or one of later values, which may be a correction of `early`. */
    uint64_t early_step;  /* `early` has the commits of all steps before this. */
    uint64_t map_version; /* The view's, when the last of the two was made. */
    uint64_t writes;      /* The table's count at that time. */
    uint32_t age;         /* How many of this trainer's steps have ended since the prefetch. */
    bool is_passed_over;  /* The pull that it seemed to be for has had other keys. */
} coming_pull;

/* One table's. The first three fields are its owner's to fill in, and the rest begin as 0. */
typedef struct table_ahead {
    struct look_ahead *set;
    remote_table *table;
    row_cache *cache;
    LIST(coming_pull) coming; /* Oldest first, and PREFETCHES at most. */
    uint64_t writes;          /* This trainer's, outside the steps. */
    uint32_t pulls;           /* Since the last step ended. */
    bool has_missed;          /* One of those had no prefetch. */
    bool is_active;
    struct table_ahead *next_active;
} table_ahead;

typedef struct look_ahead {
    router *router;
    uint64_t *mirror_budget;
    table_ahead *active; /* The tables that have had a pull or a prefetch lately. */
} look_ahead;

corf_status look_ahead_prefetch(table_ahead *self, plan *keys);

/* Call it as a write outside the steps is sent. The shards do not make that wait for its own
 * sender's leases, so they end here. */
void look_ahead_note_write(table_ahead *self);

/* A step has been sealed, and this trainer expects to pull again at the global step `step`. Sends
 * the reads for those pulls. Any for which there is no memory are left out. */
void look_ahead_end_step(look_ahead *set, uint64_t step);

/* Counts a pull of these keys' values. Returns whether it has reads, which are then on their way
 * or answered, and are the caller's. */
bool look_ahead_take(table_ahead *self, plan *keys, coming_pull *result);

/* Waits for the reads of a pull that began at `began`. If they serve it, their `latest` has the
 * step of the values. Otherwise this returns CORF_DONE, and the pull must read for itself. */
corf_status look_ahead_await(const table_ahead *self, waiter *waiting, const coming_pull *pull,
                             nanoseconds began);

/* Merges the reads that serve a pull, and returns one that has all its rows. Needs no lock. */
read_op *coming_pull_finish(coming_pull *self);

/* Frees the reads, and leaves it zeroed. Takes one that is. */
void coming_pull_cancel(coming_pull *self, router *routes);

/* Cancels all of a table's reads, as after a rollback. */
void look_ahead_reset(table_ahead *self);
void look_ahead_free(table_ahead *self);
