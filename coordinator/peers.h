/* The coordinator's part in what trainers do among themselves: it tells them where the others
 * listen, forms the group for their collectives, and says how the last of those ended. */
#ifndef CORF_COORDINATOR_PEERS_H
#define CORF_COORDINATOR_PEERS_H

#include "common/address.h"
#include "common/text.h"
#include "common/wire.h"
#include "coordinator/coordinator.h"

struct member;
struct request;

/* Of one member. */
typedef struct presence {
    char address[ADDRESS_SIZE];
    char stage[NAME_SIZE];
    bool wanted, grouped, stopped;
    bool halted; /* it has told `ready`, which can no longer rise */
    uint64_t ready;
    uint64_t roster; /* the stamp of the one that it has */
} presence;

typedef struct stage_name {
    char text[NAME_SIZE];
} stage_name;

typedef struct peers {
    slice roster; /* packed; empty when it is out of date */
    uint64_t stamp;

    uint64_t group, passed;
    Wire__Roster__Phase phase;
    char change[SENTENCE_SIZE];

    LIST(stage_name) stopped_stages; /* kept, for the next stage, when their workers have gone */
} peers;

/* ---- roster.c ---- */

void roster_hear(job *self, struct member *from, const Wire__Presence *said);

/* If the member needs it, and lacks it. */
void roster_send(job *self, const struct member *to);

/* Has it stored, and sent anew. */
void roster_change(job *self);

/* A member has been admitted, or is about to go for the reason given. */
void roster_note_arrival(job *self, const struct member *came);
void roster_note_departure(job *self, const struct member *gone, const char *why);

/* What is stored. The latter two take NULL. */
Wire__Peer *presence_describe(arena *memory, presence *from);
Wire__Roster *peers_describe(arena *memory, peers *from);
void presence_restore(presence *to, const Wire__Peer *saved);
void peers_restore(peers *to, const Wire__Roster *saved);

/* ---- groups.c ---- */

corf_status groups_serve(job *self, const struct request *asked);
void groups_settle(job *self);
void groups_begin_closing(job *self, const char *change);

/* Whether this member may be waiting for the group's closing; whether that waits for it. */
bool groups_are_closing(const job *self, const struct member *one);
bool groups_await(const job *self, const struct member *one);

#endif
