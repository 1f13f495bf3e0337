/* The trainers of one generation form a group, and run its collectives without the coordinator.
 *
 * A change of the group is a view change, as in virtual synchrony. A member returns from a
 * collective only when it knows that all have the result. So when the trainers change, each
 * survivor stops and tells how many results it has. The least of these counts have succeeded
 * everywhere, and the next collective, from which no one can have returned, fails everywhere
 * (rule 24 of docs/design.md). */
#pragma once

#include "coordinator/training/answers.h"

typedef struct trainer_groups {
    roster *roster;
    job_answers *answers;
    uint64_t group; /* the number of the latest */
    Wire__Directory__Phase phase;
    uint64_t passed;          /* once it is closed, how many of its collectives have succeeded */
    char change[REASON_SIZE]; /* what has closed it */
    uint64_t revision;        /* counts the changes that the trainers must be told of */
} trainer_groups;

corf_status groups_serve(trainer_groups *self, member_request *request);

/* The trainers have changed in the way given. */
void groups_begin_closing(trainer_groups *self, const char *change);

/* Takes a member's word that it has stopped working in a group. Returns whether it was awaited. */
bool groups_hear(trainer_groups *self, member *from, const Wire__Advertisement *advertisement);

/* No group forms unless every trainer listens. */
void groups_reconcile(trainer_groups *self, bool all_listen);

/* Whether this member may be waiting for the group to close; whether that waits for the member. */
bool groups_are_closing(const trainer_groups *self, const member *trainer);
bool groups_await(const trainer_groups *self, const member *trainer);

void groups_keep(trainer_groups *self, archive *archive, Wire__Directory *saved);
void groups_keep_member(member *trainer, archive *archive, Wire__Peer *saved);
