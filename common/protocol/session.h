/* A member's session with the coordinator. It has numbered requests that are repeated until they
 * are answered (at-most-once RPC), heartbeats, the latest view of the job, and a failure detector
 * that gives up on a coordinator that stays away. It does no I/O.
 *
 * The owner reads any field, and writes only `report`. A process that never joins, such as `corf
 * status`, uses the requests alone. */
#pragma once

#include "common/base/text.h"
#include "common/naming/address.h"
#include "common/protocol/metrics.h"
#include "common/protocol/timings.h"

/* The latest request in one channel, and its answer. */
typedef struct rpc_call {
    uint64_t number;
    uint64_t rollbacks; /* the job's count when it was made */
    bool pending;       /* it has not been answered yet */
    bool is_withheld;   /* it has its number, and is not sent before session_release() */
    packet request;
    nanoseconds asked_at, resend_at, retry_interval;
    uint64_t beats; /* heartbeats before its last sending; the echo of a later one shows a loss */

    /* These are the fields of the Answer, once `pending` is false. */
    failure outcome;
    Wire__Answer__Result result;
    uint32_t table;
    uint64_t incarnation, value;
    nanoseconds since;
    uint64_t batches[MAX_LEASE];
    size_t batch_count;
    slice payload; /* the frame that followed it */
} rpc_call;

/* What heartbeats tell the coordinator. The session's owner keeps it up to date. */
typedef struct session_report {
    uint64_t steps;
    nanoseconds step_time;
    timings longest;
    uint64_t counters[COUNTERS];
    scalars scalars;
    uint64_t map_version, scans_closed, unreachable;
    bool draining;
    Wire__Advertisement *advertisement;
    Wire__Disk *disk;
} session_report;

typedef struct session {
    outbox *out;
    char address[ADDRESS_SIZE];
    rpc_call calls[CHANNELS];
    session_report report;

    /* Membership */
    bool joining;   /* a Join has been sent, so heartbeats are due */
    bool member;    /* a view has come */
    failure ended;  /* why this is no longer a member; nothing is sent afterwards */
    bool dismissed; /* the coordinator itself has ended the session */
    Wire__Heartbeat__Intent intent;
    char reason[REASON_SIZE]; /* for leaving */

    /* What the coordinator has announced */
    Wire__View view; /* the latest, without its strings and submessages */
    nanoseconds viewed_at;
    timings timeouts;
    char waiting_for[REASON_SIZE], hung_disk[REASON_SIZE];
    slice map, directory; /* until the owner takes them */
    uint64_t directory_stamp;

    /* Heartbeats */
    uint64_t beats, echo;      /* the serials of the last one sent, and of the last answered */
    uint64_t steps_told;       /* `report.steps` in the last one */
    nanoseconds explain_until; /* they ask for `waiting_for` until then */
    nanoseconds beat_at;

    /* The connection */
    packet_event link, naming; /* the last event of the connection, and of resolving its name */
    bool ever_accepted;
    bool closed_in_silence; /* it closed after so long a silence that this end may have given up */
    nanoseconds heard_at, ticked_at, inquire_at;
    nanoseconds round_trip; /* the shortest so far, or 0 */
    nanoseconds closed_at;  /* NEVER unless an established connection has closed */
} session;

/* The session posts its messages to `out`, and keeps that outbox's count of rollbacks. */
void session_init(session *session, outbox *out, const char *coordinator, nanoseconds now);
void session_free(session *session);

/* Sends a request in place of any that is pending in the channel, and repeats it if it is lost. The
 * answer appears in `calls[channel]`. `payload` may be empty. It fails only when memory is out. */
corf_status session_ask(session *session, rpc_channel channel, Wire__Request *request,
                        slice payload, nanoseconds now);

/* The same in two halves, for a request that may meanwhile reach the coordinator another way. The
 * second does nothing if that has been answered. */
corf_status session_withhold(session *session, rpc_channel channel, Wire__Request *request,
                             slice payload, nanoseconds now);
void session_release(session *session, rpc_channel channel, nanoseconds now);

/* Gives up the channel's request, if it is withheld. Its number is used up. */
void session_abandon(session *session, rpc_channel channel);

/* Sends a heartbeat now. The view is fresh once `echo` reaches the serial returned. */
uint64_t session_beat(session *session, nanoseconds now);

/* Heartbeats say that this member is leaving until the coordinator confirms that, which ends the
 * session. Only the first call counts. */
void session_leave(session *session, Wire__Heartbeat__Intent intent, const char *reason,
                   nanoseconds now);

/* Takes a packet from PEER_COORDINATOR. */
void session_receive(session *session, const packet *received, nanoseconds now);

/* Does what is due, and returns when to call again. */
nanoseconds session_tick(session *session, nanoseconds now);

/* The packed map or peer directory that has arrived since the last call, or an empty slice. The
 * caller drops it. */
slice session_take_map(session *session);
slice session_take_directory(session *session);

/* Clears `waiting_for`, so that a later text there is about the present wait. */
void session_forget_why(session *session);

/* The same, and heartbeats ask the coordinator what this member is waiting for until `until`. */
void session_ask_why(session *session, nanoseconds until);

/* Whether an answer can be expected promptly. */
bool session_is_connected(const session *session);

/* Fails with `status`, and explains why the coordinator has not answered for `waited`. */
corf_status session_silence(const session *session, corf_status status, nanoseconds waited);

/* A request around `pointer`, as in REQUEST(JOIN, join, &join). */
#define REQUEST(CASE, field, pointer)                                                              \
    ((Wire__Request){.base = PROTOBUF_C_MESSAGE_INIT(&wire__request__descriptor),                  \
                     .what_case = WIRE__REQUEST__WHAT_##CASE,                                      \
                     .field = (pointer)})

/* For a process that has not joined: whether the coordinator is still answering its repeats with
 * what the job is `waiting_for`. */
bool session_was_told_to_wait(const session *session, nanoseconds now);
