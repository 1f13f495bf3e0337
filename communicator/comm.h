/* The communicator, which only puts its modules together. It makes and frees them, gives each its
 * packets and the time, and passes an event in one on to the others. Only api/ and the drivers see
 * this struct: every module below has its own. */
#pragma once

#include "communicator/access/named_table.h"
#include "communicator/access/scan.h"
#include "communicator/collectives/collective.h"
#include "communicator/setup/local_cluster.h"
#include "communicator/training/batches.h"
#include "communicator/training/thread_barrier.h"

/* A member that corf_check_peer() has asked about, with the last incarnation that it found. */
typedef struct probed_member {
    char name[NAME_SIZE];
    uint64_t incarnation;
} probed_member;

typedef LIST(probed_member) probed_members;

struct corf_comm {
    comm_core core;
    local_cluster *local; /* It may be NULL. */
    router router;
    table_set tables;
    peer_set peers;
    training training;
    thread_barrier threads;
    loop_set loops;
    table_handles handles;
    open_scans scans;
    peer_group group;
    collective collective;
    corf_stage *stage;

    /* These belong to the public calls. */
    probed_members probed;
    bool is_altering;           /* One thread at a time may change an optimizer. */
    uint64_t reports_rollbacks; /* The job's count when a round's reports were last read. */
};

/* Makes one that has no driver yet, and has not joined. `options->coordinator` must be an address.
 * It takes `local`, unless it fails. Neither function is called with the lock. */
corf_status comm_new(const corf_options *options, uint64_t incarnation, local_cluster *local,
                     corf_comm **result);
corf_status comm_join(corf_comm *comm, const char *host, uint32_t pid);

/* The driver calls these. comm_tick() returns when to call it again. */
void comm_receive(corf_comm *comm, const packet *received, nanoseconds now);
nanoseconds comm_tick(corf_comm *comm, nanoseconds now);

static inline corf_comm *comm_of_table(const corf_table *handle)
{
    return (corf_comm *)((char *)handle->core - offsetof(corf_comm, core));
}
