/* What tests ask about a job whose trainers are tests/support/trainer.c. */
#pragma once

#include "tests/support/cluster.h"
#include "tests/support/counting.h"

/* The coordinator's options. With the first, only a closed connection can explain an eviction. */
#define NEVER_SILENT "--heartbeat-timeout 600"
#define SOON_SILENT "--heartbeat-timeout 1.5"

/* The model, opened by a new member in this process. */
counting join_counting(corf_mode mode, corf_role role);

count_range range_of(const counting *model, uint64_t counter);

/* The value that all parts of the counter must have. */
long count_of(const counting *model, uint64_t counter);

/* Waits for a trainer to end well, and gives the number of its steps. */
long steps_finished_by(process *trainer);

/* Tells an endless trainer to finish, and does the same. */
long finish(process *trainer);

/* Waits until the job has taken more steps than it has now. */
void await_progress(void);

/* Of the open batch loop, by the coordinator's count. */
json_int_t batches_finished(void);

/* Waits until so many are, for as long as the loop gets on. */
void await_batches(json_int_t count);

/* Why a member has left the job, once it has. */
const char *cause_of_departure(const char *name);

/* The digest that a SYNC loop of so many batches prints when nothing goes wrong. */
long undisturbed_digest(int batches);

/* Checks that each batch was trained: once if `exactly`, otherwise at least once. */
void assert_batches_trained(const counting *model, int batches, bool exactly);
