/* One collective, as the files that run it share it. It has three phases:
 *
 *   meeting    all learn that all have come, and whether with the same call
 *   exchange   each gets its result; a small one has come with the meeting
 *   closing    all learn that all have their result
 *
 * Each phase keeps its progress here, so that a call can go on where a time-out left it. */
#ifndef CORF_COMMUNICATOR_COLLECTIVE_H
#define CORF_COMMUNICATOR_COLLECTIVE_H

#include "communicator/peers.h"

/* These numbers, and a signature's bytes, are sent. */
typedef enum collective_kind { ALLREDUCE, BROADCAST, SHUFFLE } collective_kind;

/* What all members' calls must have in common, and the rank whose call it is. */
typedef struct signature {
    uint64_t count;
    uint32_t kind, type;
    int32_t detail; /* the operation, or the root */
    int32_t rank;
} signature;

typedef enum collective_phase { FORMING, MEETING, EXCHANGING, CLOSING } collective_phase;

typedef struct collective collective;

typedef struct span {
    size_t at, size;
} span;

/* What a kind of collective does. */
typedef struct pattern {
    const char *what; /* "an allreduce" */

    /* Appends its arguments. */
    void (*describe)(const signature *call, char text[SENTENCE_SIZE]);

    /* Makes the result. A failure that every member will have goes into `outcome`. */
    corf_status (*exchange)(waiter *waiting, collective *self);
} pattern;

/* One call. */
typedef struct invocation {
    signature call;
    const void *input;
    size_t bytes; /* of an array that may travel with the meeting, and of its result */
    void *output;
    uint64_t seed;
} invocation;

struct collective {
    invocation given;
    uint64_t number;
    size_t place, size; /* in the group, and of it */
    collective_phase phase;
    failure outcome;

    size_t distance; /* of the present round of the meeting or the closing */
    bool told;       /* its letter of that round has been posted */
    nanoseconds began;
    bool parked; /* the coordinator has been told that it waits */
    signature least, most;
    slice gathered; /* if the array is small: all members', this one's first, then backwards */

    size_t started, returned, arrived; /* parts of the exchange */
    slice kept;                        /* the result, if it is not made in the caller's array */
    bool in_place;                     /* and no call has left it unfinished */
    LIST(span) exchanged; /* where the caller's array has the result, and `kept` the input */
    letters hands;        /* of a shuffle */
    corf_records *made;   /* from them */
};

extern const pattern allreduce_pattern, broadcast_pattern, shuffle_pattern;

/* ---- collective.c ---- */

/* Without the lock. */
corf_status collective_run(corf_comm *comm, invocation given);
void collective_free(collective *freed);

/* Takes in the roster that has just come. */
void group_follow(corf_comm *comm);

/* Where the result is made. */
static inline uint8_t *collective_result(const collective *self)
{
    return self->kept.owner != NULL ? self->kept.owner->data : self->given.output;
}

/* As memcpy(), but releases the lock for an array so large that heartbeats might be missed. */
void collective_copy(corf_comm *comm, void *to, const void *from, size_t size);

/* ---- ring.c ---- */

/* Gives the caller's array its input back, and `kept` the result so far. Without the lock. */
void ring_restore_input(collective *self);

/* ---- meeting.c ---- */

/* Places go round. These fail, with no sentence, once the group has begun to close. */
corf_status collective_check_open(const corf_comm *comm);
corf_status collective_post(corf_comm *comm, const collective *self, size_t to, label marked,
                            slice body);
corf_status collective_wait(waiter *waiting, collective *self, size_t on);

/* The first such letter from that place, or NULL. The group must be open. */
letter *collective_take(corf_comm *comm, const collective *self, size_t from,
                        Wire__Label__Kind kind);

/* Frees the letters that no collective will ask for. */
void collective_sweep(peers *all, uint64_t number);

corf_status collective_malformed(corf_comm *comm, const collective *self, size_t from);

corf_status meeting_hold(waiter *waiting, collective *self);
corf_status meeting_close(waiter *waiting, collective *self);

bool signatures_agree(const signature *a, const signature *b);

/* Asks in LANE_STEP, which the caller holds. */
corf_status group_ask(corf_comm *comm, Wire__Gather__Action action, uint64_t number);

/* Whether that request is still the lane's last, and its answer has not been taken. */
bool group_has_asked(const corf_comm *comm);
corf_status group_await_answer(waiter *waiting);

#endif
