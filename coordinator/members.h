/* What the coordinator holds of each member, present or departed. */
#ifndef CORF_COORDINATOR_MEMBERS_H
#define CORF_COORDINATOR_MEMBERS_H

#include "common/address.h"
#include "common/window.h"
#include "coordinator/coordinator.h"
#include "coordinator/figures.h"
#include "coordinator/messages.h"
#include "coordinator/peers.h"
#include "coordinator/rounds.h"

/* A lane's last request, with its answer for when it is repeated. */
typedef struct exchange {
    uint64_t number;
    bool answered;
    corf_status status;
    char *text;
    numbers batches;
} exchange;

/* A member's word that a server does not answer it. */
typedef struct accusation {
    uint64_t against; /* 0: none */
    nanoseconds since, repeated_at;
    bool reported; /* in the job's log, as one about which nothing can be done */
} accusation;

/* One worker of a server, and how far it has followed the journal. */
typedef struct follower {
    char address[ADDRESS_SIZE];
    peer_id peer;
    uint64_t applied;
    window window; /* its messages are the records that follow `applied` */
    nanoseconds reported_at;
    numbers rows, bytes; /* by table, at the last census */
    tally tally;
    accusation accusation;
    uint32_t number, learners; /* scratch, for map.c and placement.c */
} follower;

/* What a trainer's request in LANE_STEP waits for. These numbers are stored. */
typedef enum activity {
    WORKING,
    IN_STEP,
    IN_BARRIER,
    WANTS_BATCH,
    WANTS_GROUP,
    IN_COLLECTIVE,
    WANTS_ROUND,
    IN_ROUND,
    ACTIVITIES
} activity;

static inline bool activity_is_collective(activity doing)
{
    return doing == WANTS_GROUP || doing == IN_COLLECTIVE;
}

typedef struct member {
    uint64_t incarnation;
    Wire__Join__Role role;
    char name[NAME_SIZE], host[HOST_SIZE];
    uint32_t pid;
    int32_t launcher_rank, launcher_size, rank;
    uint64_t arrival; /* on the job's logical clock */
    bool admitted;    /* its join has been answered */
    exchange lanes[LANES];

    peer_id peer;
    nanoseconds spoke_at, closed_at;
    nanoseconds heard_at; /* as spoke_at, but moved on by the coordinator's own stalls */
    bool stale;           /* the message in hand was sent before the last rollback */
    uint64_t routes;      /* the epoch of its map */
    accusation accusation;
    uint64_t scans_opened, scans_closed, scan_step;

    activity activity;
    uint64_t steps, clock; /* finished; and where it stands, for staleness */
    nanoseconds step_time;
    tally tally;
    LIST(reading) readings;
    uint64_t contribution; /* of a plain SYNC step */

    uint64_t loop, epoch, batch_count; /* its latest loop; `loop` is 0 before the first */
    bool in_loop;
    uint32_t want;
    bool reports_only;       /* it waits for its step's commit, and not for a slot */
    nanoseconds holds_until; /* commits wait for its reading */
    presence presence;
    participant participant;

    LIST(follower) shards; /* of a server */
    uint64_t begins;       /* the first record that they follow, or 0 */
    uint64_t capacity;     /* the most bytes that it could hold; 0: any */
    bool draining;
    bool challenged;         /* a new server has asked for its name or its address */
    nanoseconds unfit_until; /* it is given no new copies */
} member;

typedef LIST(member *) members;

/* These numbers are stored. */
typedef enum cause {
    CAUSE_LEFT,
    CAUSE_CLOSED,
    CAUSE_SILENT,
    CAUSE_HUNG,
    CAUSE_ABORTED,
    CAUSE_REPLACED,
    CAUSE_REGROUPED, /* for the sake of another member, or of the job */
    CAUSE_CUT_OFF,
    CAUSE_BROKEN,
    CAUSE_DRAINED,
    CAUSES
} cause;

typedef struct departure {
    uint64_t incarnation, at; /* `at` is on the logical clock */
    Wire__Join__Role role;
    char name[NAME_SIZE], host[HOST_SIZE];
    uint32_t pid;
    int32_t launcher_rank;
    cause cause;
    corf_status status; /* with `text`, what it is told if it calls again */
    char text[SENTENCE_SIZE];
} departure;

member *member_find(job *self, uint64_t incarnation);
member *member_named(job *self, const char *name);
member *member_add(job *self, uint64_t incarnation);
void member_free(member *gone);
const departure *departure_find(const job *self, uint64_t incarnation);
const char *member_role_name(Wire__Join__Role role);

/* Part of a message has come over that connection, which is a sign of its member's life. */
void health_moving(job *self, peer_id peer);

/* Removes and frees a member. `status` and this thread's sentence are what it is told. The
 * consequences may remove other members too. */
void member_dismiss(job *self, member *gone, cause why, corf_status status);

/* The same, with no consequences, for all members in that role. */
void members_dismiss_all(job *self, Wire__Join__Role role, cause why, corf_status status);

#endif
