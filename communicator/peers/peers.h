/* The channel between members: letters of any size, which arrive once and in order for as long as
 * both ends are in the job. Like the rest of the communicator it does no I/O, and needs the lock.
 */
#ifndef CORF_COMMUNICATOR_PEERS_H
#define CORF_COMMUNICATOR_PEERS_H

#include "communicator/comm.h"

/* Channels are dialled under numbers from here on, past those of the shards. */
#define PEER_CHANNELS (PEER_COORDINATOR + 1 + CORF_MAX_PARTITIONS)

/* What a letter counts for besides its body, so that bounds in bytes also bound their number. */
enum { LETTER_OVERHEAD = 4096 };

typedef struct label {
    Wire__Label__Kind kind;
    uint64_t topic, number, part;
    uint32_t hop;
} label;

typedef struct letter {
    struct letter *next;
    label label;
    slice body;     /* aligned to 8 bytes; from another member, its taker may change it */
    uint64_t from;  /* in an inbox: the sender's incarnation */
    uint64_t start; /* on a channel: its position in the stream */
} letter;

typedef struct letters {
    letter *first, *last;
} letters;

typedef struct channel {
    uint64_t incarnation;
    peer_id dialled, accepted; /* the latter is 0 until it has called */
    char name[NAME_SIZE], address[ADDRESS_SIZE];

    letters queue; /* until they are acknowledged */
    letter *unsent;
    uint64_t posted, acknowledged;
    window window;              /* its bytes are those of the stream that follow `acknowledged` */
    uint64_t owed;              /* a flush waits for the stream up to here */
    uint64_t charged, credited; /* messages that have been posted; that have been read */

    letter *arriving;
    uint64_t received, receipted, consumed;
    uint64_t gap; /* the other's last pass in which a piece was missing */
    nanoseconds receipt_at;
} channel;

/* This member's place in the last group that it has been in. */
typedef struct group {
    uint64_t number;
    uint64_t ended;           /* the last group whose end the program has been told of */
    uint64_t ready, finished; /* collectives whose result it has; that it has returned from */
    uint64_t request;         /* the number of its last in LANE_STEP, until that is answered */
    struct collective *pending;
} group;

typedef struct peers {
    char address[ADDRESS_SIZE];
    arena *memory;
    const Wire__Roster *roster; /* never NULL, and valid until the lock is next released */
    const Wire__Peer *self;     /* in it */
    size_t place, trainers;     /* the index of that; how many of the entries have a rank */

    Wire__Presence presence;
    LIST(uint64_t) wanted;

    LIST(channel *) channels; /* NULL where one has closed */
    letters for_collectives, messages, forward, backward;
    failure undelivered;
    bool had_company;
    group group;
    corf_stage *stage;
    bool stage_is_open;
} peers;

/* ---- peers.c ---- */

/* Listens, if that is still to do, and waits for a roster that is as new as the view. */
corf_status peers_enter(waiter *waiting);

/* Whether the roster has yet to show all that this member says of itself. */
bool peers_have_news(const peers *all);

/* NULL if that member is not, or no longer, in the job. */
const Wire__Peer *peers_find(const peers *all, uint64_t incarnation);
const Wire__Peer *peers_find_rank(const peers *all, int32_t rank);

/* Adds to the sentence of a time-out that this member has not been heard. Takes NULL. */
corf_status peers_blame(const peers *all, const Wire__Peer *silent, corf_status status);

/* For a member that has never answered: CORF_UNAVAILABLE if its address says that it never will. */
corf_status peers_check_reach(const peers *all, uint64_t incarnation);

/* ---- channels.c ---- */

/* NULL if none is open. Valid until the lock is next released. */
channel *channel_find(const peers *all, uint64_t incarnation);

/* Queues a letter, and holds its body. Never waits. */
corf_status channel_post(corf_comm *comm, const Wire__Peer *to, label marked, slice body);

void channel_ask_for_receipt(corf_comm *comm, channel *through);

/* What has been posted to a member and has yet to arrive. */
uint64_t channel_backlog(const peers *all, uint64_t incarnation);

void channels_receive(corf_comm *comm, const packet *received, nanoseconds now);
nanoseconds channels_tick(corf_comm *comm, nanoseconds now);

/* Closes those that the roster no longer lists, and gives the rest their addresses. */
void channels_follow(corf_comm *comm);
void channels_free(peers *all);

/* ---- stages.c ---- */

/* Takes NULL. */
void stage_free(corf_stage *stage);

/* ---- letters.c ---- */

/* Room for a body, which the caller fills through `*bytes`. */
corf_status body_new(corf_comm *comm, size_t size, slice *body, uint8_t **bytes);

void letters_append(letters *list, letter *added);

/* Takes off the letter after `before`; with NULL, the first. */
letter *letters_remove(letters *list, letter *before);
void letters_clear(letters *list);

/* Takes NULL. */
void letter_free(letter *freed);

#endif
