/* A scrub compares the replicas of every partition. Each replica takes a checksum of its rows at
 * the same entry of its chain's log, so training need not stop. The chains must stay as they are
 * meanwhile, or the scrub begins again. */
#pragma once

#include "coordinator/placement/placement.h"

typedef struct chain_checksums {
    uint32_t reported; /* a bit for each replica that has answered */
    uint64_t sums[MAX_REPLICAS + 1];
} chain_checksums;

typedef struct replica_scrub {
    journal *journal;
    placement *placement;
    uint64_t position;            /* of the record that began the one in progress, or 0 */
    LIST(chain_checksums) chains; /* by partition */

    uint64_t concluded; /* the position of the last one that finished, which found the following */
    uint64_t replicas;
    number_list unequal; /* partitions */
} replica_scrub;

/* Returns whether the report belongs to the scrub in progress. */
bool scrub_hear_report(replica_scrub *self, const server_member *server,
                       const Wire__Report *report);

/* Begins, concludes or cancels a scrub. */
void scrub_reconcile(replica_scrub *self, bool is_wanted);
void scrub_cancel(replica_scrub *self);
void scrub_free(replica_scrub *self);
