/* The members of the job, present and departed, and the ranks of its trainers. This is the
 * bookkeeping only: membership/ decides who joins and who leaves, and tells the other modules.
 *
 * A member has only what servers, trainers and clients all have, and a server extends it. Whatever
 * else a module knows of a member is in a facet, which that module declares and alone changes (the
 * extension object pattern). So a client never carries a trainer's state, nor a trainer a server's.
 */
#pragma once

#include "common/naming/address.h"
#include "coordinator/core/reply_cache.h"

#define ROLE_TRAINER WIRE__JOIN__ROLE__TRAINER
#define ROLE_CLIENT WIRE__JOIN__ROLE__CLIENT
#define ROLE_SERVER WIRE__JOIN__ROLE__SERVER

/* What a trainer's request on CHANNEL_STEP waits for. These numbers are stored. */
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

typedef enum facet {
    FACET_JOURNAL,
    FACET_METRICS,
    FACET_DISK,
    FACET_MAP,
    FACET_PLACEMENT,
    FACET_SCANS,
    FACET_CLOCK,
    FACET_LOOP,
    FACET_HOLD,
    FACET_RELAY,
    FACET_GROUP,
    FACET_DIRECTORY,
    FACET_ROUNDS,
    FACET_VIEWS,
    FACET_JOINING,
    FACET_REACHABILITY,
    FACETS
} facet;

/* What is known of a member when it joins, and is remembered after it has left. */
typedef struct member_identity {
    uint64_t incarnation;
    Wire__Join__Role role;
    char name[NAME_SIZE], host[HOST_SIZE];
    uint32_t pid;
    int32_t launcher_rank;
} member_identity;

typedef struct member {
    member_identity id;
    int32_t launcher_size;
    int32_t rank;     /* -1 unless it is an admitted trainer */
    uint64_t arrival; /* on the roster's logical clock */
    bool admitted;    /* its join has been answered */
    reply_cache channels[CHANNELS];
    activity activity;

    peer_id peer;          /* 0 until it is heard from after a restart */
    nanoseconds spoke_at;  /* when its last message came */
    nanoseconds heard_at;  /* its last sign of life, moved on by the coordinator's own stalls */
    nanoseconds closed_at; /* NEVER while its connection is open */
    void *facets[FACETS];
} member;

/* One worker of a server. */
typedef struct server_shard {
    char address[ADDRESS_SIZE];
    number_list rows, bytes; /* by table, at the last usage poll */
} server_shard;

typedef struct server_member {
    member member;
    LIST(server_shard) shards;
    uint64_t capacity; /* the most bytes that it could hold; 0: any number */
    bool draining;
} server_member;

/* Returns zeroed memory the first time. It holds no pointers to free, and goes with the member. */
static inline void *member_facet(const member *self, facet kind, size_t size)
{
    void **memory = (void **)&self->facets[kind];
    if (*memory == NULL)
        must((*memory = calloc(1, size)) != NULL);
    return *memory;
}

/* Defines a module's accessor of its facet. */
#define DEFINE_FACET(accessor, type, kind)                                                         \
    static inline type *accessor(const member *owner)                                              \
    {                                                                                              \
        return member_facet(owner, kind, sizeof(type));                                            \
    }

/* NULL unless the member is a server. Takes NULL. */
static inline server_member *member_as_server(const member *self)
{
    return self != NULL && self->id.role == ROLE_SERVER ? (server_member *)self : NULL;
}

/* 0 unless the member is a server. */
static inline size_t member_workers(const member *self)
{
    return self->id.role == ROLE_SERVER ? member_as_server(self)->shards.count : 0;
}

const char *member_role_name(Wire__Join__Role role);

static inline bool activity_is_collective(activity awaited)
{
    return awaited == WANTS_GROUP || awaited == IN_COLLECTIVE;
}

/* A member's request while it is served. A handler that returns CORF_OK has filled in the answer,
 * or has made the member wait with member_wait(). The dispatcher sends the answer. */
typedef struct member_request {
    member *from;
    const Wire__Request *message;
    slice payload;
    bool is_stale;      /* it was sent before the last rollback */
    bool is_idempotent; /* a repeat is served again, so the answer need not be remembered */
    bool fails_job;     /* the handler's failure is the job's */
    Wire__Answer answer;
    slice answer_payload; /* the dispatcher drops it */
} member_request;

/* These numbers are stored. */
typedef enum departure_cause {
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
} departure_cause;

typedef struct departure {
    member_identity id;
    uint64_t at; /* on the roster's logical clock */
    departure_cause cause;
    corf_status status; /* with `text`, what the process is told if it calls again */
    char text[REASON_SIZE];
} departure;

typedef LIST(member *) member_list;

typedef struct roster {
    job *job;
    member_list members;           /* by incarnation, ascending */
    member_list trainers;          /* the admitted ones, by rank */
    LIST(server_member *) servers; /* by arrival */
    LIST(departure) departed;      /* the latest ones, oldest first */

    uint64_t ticks;            /* a logical clock that counts arrivals and departures */
    uint64_t generation;       /* counts the changes of `trainers` */
    uint64_t edits;            /* counts admissions and drains */
    bool started;              /* the first trainers have been admitted */
    char shrunk_by[NAME_SIZE]; /* in a job that is not elastic, a trainer that has left the rest */
    nanoseconds empty_since;   /* when the last trainer left; NEVER once another has come */
    nanoseconds restored_at;   /* NEVER once some member of a restored job has been heard */
} roster;

/* The body must not add or remove members. */
#define EACH_POINTER(item, list)                                                                   \
    for (__typeof__(*(list)->items) item, *item##_at = (list)->items;                              \
         item##_at != NULL && item##_at != (list)->items + (list)->count && ((item) = *item##_at); \
         item##_at++)
#define EACH_MEMBER(item, roster) EACH_POINTER (item, &(roster)->members)
#define EACH_TRAINER(item, roster) EACH_POINTER (item, &(roster)->trainers)
#define EACH_SERVER(item, roster) EACH_POINTER (item, &(roster)->servers)

void roster_free(roster *self);

/* These return NULL if there is none. Of departures under one name, the last is found. */
member *roster_find(const roster *self, uint64_t incarnation);
member *roster_find_name(const roster *self, const char *name);
const departure *roster_find_departure(const roster *self, uint64_t incarnation);
const departure *roster_find_departed_name(const roster *self, const char *name);

size_t roster_count(const roster *self, Wire__Join__Role role);

/* The servers that are not draining. */
size_t roster_count_staying(const roster *self);

/* Whether the job was restored from the disk, and none of its members has been heard yet. */
bool roster_is_unconfirmed(const roster *self);

/* Refuses a wait for the other trainers when the job is not elastic and one of them has left. */
corf_status roster_check_group(const roster *self);

/* Adds a member whose join has been checked. It is not yet admitted. */
member *roster_enrol(roster *self, uint64_t incarnation, const Wire__Join *join, const char *name,
                     peer_id peer);

/* A trainer is given its rank. After the last of those, roster_start() begins their generation. */
void roster_admit(roster *self, member *newcomer);
void roster_start(roster *self);

/* The next trainers must meet the conditions of a start again. */
void roster_await_start(roster *self);
void roster_drain(roster *self, server_member *server);
void roster_note_shrinking(roster *self, const char *name);

/* Frees the member, closes the ranks and stores the departure, with this thread's error message. */
departure roster_remove(roster *self, member *leaver, departure_cause cause, corf_status status);

/* A message has come from the member over that connection. */
void roster_hear(roster *self, member *from, peer_id peer);

/* A connection has closed, or is moving. Returns whether that has disconnected a member. */
bool roster_hear_connection(roster *self, const packet *event);

/* Counts that much time as no member's silence. */
void roster_excuse(roster *self, nanoseconds stall);

/* Parks the member's request on CHANNEL_STEP, or with WORKING, notes that none is parked. */
void member_wait(member *self, activity awaited);
void server_note_usage(server_member *self, const Wire__Report *report);

void roster_keep(roster *self, archive *archive, Saved__Job *saved);
void member_keep(member *self, archive *archive, Saved__Member *saved);

/* Adds a stored member, for member_keep() to fill in. Returns NULL if the message is damaged. */
member *roster_restore_member(roster *self, const Saved__Member *saved);
corf_status roster_restore_departure(roster *self, Saved__Departure *saved);
