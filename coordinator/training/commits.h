/* The commit of a SYNC step. Trainers have staged their pushes on the shards, as in the first phase
 * of a two-phase commit, and a commit record names exactly the contributions that make up the step.
 */
#pragma once

#include "coordinator/catalog/catalog.h"
#include "coordinator/placement/placement.h"

typedef struct step_commits {
    job *job;
    roster *roster;
    journal *journal;
    const placement *placement;
    const table_catalog *catalog;
    bool may_be_held; /* some member has asked for a hold that may not have run out */
} step_commits;

/* A reader that is in no step, and keeps being overtaken by commits, may put them off. */
corf_status commits_serve_hold(step_commits *self, member_request *request);
bool commits_are_held(step_commits *self);

/* Returns an empty record in scratch memory, with room for that many contributions. */
Wire__Commit *commits_begin(step_commits *self, size_t most);

/* Adds the next slot, or a refused contribution, which is named only to be dropped. */
void commits_add(step_commits *self, Wire__Commit *commit, const member *writer, uint64_t serial,
                 bool is_refused);

/* Appends the record to the journal, which ends the step. */
void commits_finish(step_commits *self, Wire__Commit *commit);
