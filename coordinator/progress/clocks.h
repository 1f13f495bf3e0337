/* Each trainer's count of steps, and its clock in the sense of stale synchronous parallel (SSP)
 * training. A clock differs from the count in that a trainer which has been idle skips ahead. */
#pragma once

#include "coordinator/core/roster.h"

typedef struct trainer_clock {
    uint64_t steps, clock;
    bool in_loop;          /* it is in a batch loop, whose trainers wait only for one another */
    uint64_t contribution; /* the serial of its staged pushes, in a plain SYNC step or a round */
} trainer_clock;

DEFINE_FACET(clock_of, trainer_clock, FACET_CLOCK)

/* Takes a trainer's count of its finished steps, which outside SYNC advances the global step unless
 * it is stale. Returns whether that may let another trainer go on. */
bool clocks_count(roster *roster, member *trainer, uint64_t steps, bool is_stale);
void clocks_set_in_loop(member *trainer, bool in_loop);
void clocks_set_contribution(member *trainer, uint64_t serial);

/* A trainer that was idle starts level with the slowest busy one. */
void clocks_resume(roster *roster, member *trainer);

/* Moves every clock to the furthest. */
void clocks_level(roster *roster);

/* The highest clock that may go on, for a trainer inside or outside a batch loop. */
uint64_t clocks_limit(const roster *roster, bool in_loop);

void clocks_keep_member(member *trainer, archive *archive, Saved__Member *saved);
void clocks_keep_contribution(uint64_t *serial, archive *archive, Saved__Contribution *saved);
