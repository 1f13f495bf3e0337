/* Where trainers wait for one another outside a batch loop: the bulk-synchronous step of SYNC, the
 * barrier, and the bound on staleness. What each waits for is its member's activity. */
#pragma once

#include "coordinator/training/answers.h"
#include "coordinator/training/commits.h"

/* Takes the count and the contribution of a step's end. The caller then makes the trainer wait. */
corf_status steps_take_end(roster *roster, member_request *request);
corf_status steps_serve_barrier(roster *roster, member_request *request);

/* Commits a step or lifts a barrier that all have reached, and lets go those within the bound. */
void steps_reconcile(roster *roster, job_answers *answers, step_commits *commits);
