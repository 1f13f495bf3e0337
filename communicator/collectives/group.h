/* The trainers that do collectives together, like an MPI communicator, and this member's messages
 * in the current collective. The coordinator closes a group when its members change. Each then says
 * how many results it has, and so all agree on which collective was the last (virtual synchrony).
 *
 * Members are named by their place in the directory, modulo `size`. */
#pragma once

#include "communicator/core/control.h"
#include "communicator/peers/peers.h"

/* These numbers, and the bytes of a signature, are sent. */
typedef enum collective_kind { ALLREDUCE, BROADCAST, SHUFFLE } collective_kind;

/* What all members' calls must have in common, and the rank whose call it is. */
typedef struct call_signature {
    uint64_t count;
    uint32_t kind, type;
    int32_t detail; /* The reduction, or the root. */
    int32_t rank;
} call_signature;

/* The arguments of one call. */
typedef struct collective_call {
    call_signature signature;
    const void *input;
    void *output;
    size_t bytes; /* Of each of the two, if they are arrays. */
    uint64_t seed;
} collective_call;

typedef struct peer_group {
    comm_core *core;
    peer_set *peers;
    uint64_t number;          /* Of the last group that this member has been in. */
    uint64_t last_ended;      /* The last group whose end the program has been told of. */
    uint64_t ready, finished; /* How many collectives have their result here; have returned. */
    uint64_t current;         /* The number of the collective in progress. */
    size_t place, size;       /* This member's place and the group's size, when that began. */
    uint64_t request; /* The number of its request in CHANNEL_STEP, until that is answered. */
} peer_group;

/* Takes in the directory that has just come. */
void group_follow_directory(peer_group *group);

/* Waits until this member is in a group, and begins its next collective. */
corf_status group_begin_collective(peer_group *group, waiter *waiting);

/* The stages of a collective: this member has the result; the call returns it; the call instead
 * tells the program that the group has ended. */
void group_note_ready(peer_group *group);
void group_note_finished(peer_group *group);
void group_note_ended(peer_group *group);

/* In a group that has closed, lets the next collective stand in for an unfinished one. */
void group_skip_collective(peer_group *group);

/* This and the next two give CORF_MEMBERSHIP_CHANGED, with no error message, once the group has
 * begun to close. */
corf_status group_check_open(const peer_group *group);
corf_status group_post(peer_group *group, size_t to, Wire__PeerHeader header, slice body);

/* As wait_more_until(). A time-out blames the member in place `from`. */
corf_status group_wait(peer_group *group, waiter *waiting, size_t from, awaited whom,
                       nanoseconds until);

/* Takes the first such message of the current collective, or gives NULL. The group must be open. */
peer_message *group_take(peer_group *group, size_t from, Wire__PeerHeader__Kind kind);

/* The group must be open. */
const Wire__Peer *group_peer(const peer_group *group, size_t place);

/* Ends the communicator, because of a message from that member. */
corf_status group_fail_malformed(peer_group *group, size_t from);

/* These are for the thread that has CHANNEL_STEP. The second says whether the request is still the
 * channel's last, and its answer has not been taken. The third waits only if so. */
corf_status group_ask(peer_group *group, Wire__Gather__Action action);
bool group_has_asked(const peer_group *group);
corf_status group_await_answer(peer_group *group, waiter *waiting);
