/* Jobs that follow one another on the test's folders, and a model for them to train. */
#pragma once

#include "tests/support/cluster.h"

/* A small budget, and one that holds about a quarter of the model with a folder for the rest. */
#define SMALL "--memory 48M"
#define ON_DISK "--memory 39M --data-dir rows"

typedef struct job_plan {
    int servers;             /* 0 is one */
    const char *coordinator; /* more options; paths are within the test's folder */
    const char *server;
    bool unsaved; /* otherwise it has the folder "checkpoints" */
    bool faulty;  /* its daemons obey faulty_disk.c for "checkpoints" and "rows" */
} job_plan;

/* The first does not wait. The second joins the job, in SYNC as a trainer, and waits for its
 * first checkpoint. */
void start_job(job_plan plan);
corf_comm *join_job(job_plan plan);

/* These return when all its processes have ended. `comm` is left, and may be NULL. */
void stop_job(corf_comm *comm);
void kill_job(corf_comm *comm);
void kill_process(process *victim);

/* Runs a script as shell() does, which must succeed. */
#define run(...) assert_ends(shell(__VA_ARGS__), 0, "")

/* A sum of hashes of the table's keys with their whole rows. */
uint64_t table_digest(corf_table *table);

/* ---- The model ----
 *
 * Each batch has new keys, popular ones and some from any earlier batch. Its gradients depend on
 * the values, so a row that is wrong once stays wrong. */

enum { DIM = 64, BATCH_KEYS = 1024, BATCHES = 20, EPOCHS = 2 };

typedef struct model {
    corf_comm *comm;
    corf_table *words, *weights;
} model;

/* With a `max_rows`, the sparse table also evicts by age. */
model open_model(corf_comm *comm, uint64_t max_rows);

/* A batch's keys, by its number from the start of the first epoch. Valid until the next call. */
const uint64_t *batch_keys(uint64_t number);

corf_status train_batch(const model *self, uint64_t number);

/* One batch to a step, from the job's step up to `end`. */
void train_steps(const model *self, uint64_t end);

uint64_t model_digest(const model *self);

/* Whether the servers have less than a third of the sparse table in memory. */
bool is_mostly_on_disk(const model *self);
