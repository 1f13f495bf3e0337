/* A member's side of the conversation with the coordinator: numbered requests, heartbeats, the
 * latest view, and giving up on a coordinator that stays away. No I/O. */
#ifndef CORF_COMMON_SESSION_H
#define CORF_COMMON_SESSION_H

#include "common/address.h"
#include "common/figures.h"
#include "common/text.h"
#include "common/timings.h"

typedef struct call {
    uint64_t number;
    uint64_t rollbacks; /* when it was asked */
    bool pending;       /* asked and not yet answered */
    packet request;
    nanoseconds resend_at, patience;
    uint64_t beats; /* the session's when it was last sent; a later one's echo shows a loss */

    failure outcome; /* of the answer, as the rest is */
    Wire__Answer__Verdict verdict;
    uint32_t table;
    uint64_t incarnation, value;
    nanoseconds since;
    uint64_t batches[MAX_LEASE];
    size_t batch_count;
    slice payload;
} call;

typedef struct session {
    outbox *out;
    char address[ADDRESS_SIZE];
    call calls[LANES];

    /* What heartbeats say. The owner keeps it up to date. */
    uint64_t steps;
    nanoseconds step_time;
    timings longest;
    uint64_t counters[COUNTERS];
    scalars scalars;
    uint64_t routes, scans_closed, unreachable;
    bool draining;
    Wire__Presence *presence;
    nanoseconds explain_until; /* they ask for `waiting_for` until then */

    Wire__View view; /* the latest, without its strings and submessages */
    nanoseconds viewed_at;
    slice map;    /* the last that has come with one, for the owner to take */
    slice roster; /* likewise */
    uint64_t roster_stamp;
    timings timeouts;
    char waiting_for[SENTENCE_SIZE];
    uint64_t beats, echo; /* serials of the last heartbeat sent, and of the last answered */

    failure ended;  /* why this is no longer a member; nothing is sent afterwards */
    bool dismissed; /* it was the coordinator that said so */

    bool joining, member;
    Wire__Heartbeat__Farewell farewell;
    char reason[SENTENCE_SIZE];
    packet_event link, naming; /* the last news of its connection, and of its name */
    bool ever_accepted;
    nanoseconds beat_at, heard_at, closed_at, ticked_at, inquire_at;
    bool closed_in_silence;
    uint64_t steps_told;
} session;

void session_init(session *talk, outbox *out, const char *coordinator, nanoseconds now);
void session_free(session *talk);

/* Sends a request, in place of any that the lane has pending, and repeats it if it is lost. */
corf_status session_ask(session *talk, lane in, Wire__Request *request, slice payload,
                        nanoseconds now);

/* Sends a heartbeat now. The view is fresh once `echo` reaches the serial returned. */
uint64_t session_beat(session *talk, nanoseconds now);

/* Says farewell until the coordinator confirms, which ends the session. Only the first counts. */
void session_leave(session *talk, Wire__Heartbeat__Farewell how, const char *reason,
                   nanoseconds now);

/* Takes a packet from PEER_COORDINATOR. */
void session_receive(session *talk, const packet *received, nanoseconds now);

/* Does what is due, and returns when to call again. */
nanoseconds session_tick(session *talk, nanoseconds now);

/* Whether an answer can be expected promptly. */
bool session_is_connected(const session *talk);

/* Fails with a sentence on why the coordinator has not answered for `waited`. */
corf_status session_silence(const session *talk, corf_status status, nanoseconds waited);

/* A request around `pointer`, as in REQUEST(JOIN, join, &join). */
#define REQUEST(CASE, field, pointer)                                                              \
    ((Wire__Request){.base = PROTOBUF_C_MESSAGE_INIT(&wire__request__descriptor),                  \
                     .what_case = WIRE__REQUEST__WHAT_##CASE,                                      \
                     .field = (pointer)})

#endif
