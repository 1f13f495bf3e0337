/* A trainer's life in a job, whatever its model: join, train over the batch loop, report, leave.
 *
 * The same code serves every mode. A trainer may join late, die or be restarted at any point,
 * since the job, not the trainer, knows which batches are finished. For the same reason a job that
 * goes back to a checkpoint, or resumes from one, needs nothing of the model. */
#ifndef EXAMPLES_TRAINER_H
#define EXAMPLES_TRAINER_H

#include <corf.h>

#include "flags.h"

struct trainer {
    corf_options options;
    corf_reduce reduce;
    corf_type dtype;      /* of sparse tables */
    double lr;            /* NAN: the program's choice */
    uint32_t epochs;      /* the program sets its default */
    uint32_t batch_size;  /* likewise */
    uint32_t prefetch;    /* batches to ask for ahead of time */
    uint32_t leave_after; /* batches; UNSET: stay to the end */
    corf_comm *comm;      /* between trainer_join() and trainer_run() */
    uint64_t rollbacks;   /* of the job, that this trainer has noticed */
};

/* What to train. The callbacks get `model` and the samples from `first` to `first + count - 1`. */
struct task {
    void *model;
    size_t samples;
    /* Pulls, computes and pushes. Returns the sum of the samples' losses. */
    double (*learn)(void *model, size_t first, size_t count);
    void (*prefetch)(void *model, size_t first, size_t count);
    /* Evaluates the finished model and prints the result. */
    void (*report)(void *model);
};

/* Reads the options that all trainers have, and the program's `own`. Returns the other arguments,
 * ended by NULL. */
char **trainer_configure(struct trainer *trainer, int argc, char **argv, const char *usage,
                         const struct flag *own, size_t own_count);

/* Joins the job. Without --lr, the rate is `default_lr`, adjusted for the mode. */
void trainer_join(struct trainer *trainer, double default_lr);

/* Options for a table that Adagrad trains at the trainer's rate. */
corf_table_options trainer_table_options(const struct trainer *trainer);

/* Prints a line of progress on stderr, if this trainer is the one that speaks for the job. */
__attribute__((format(printf, 2, 3))) void trainer_say(const struct trainer *trainer,
                                                       const char *format, ...);

/* Trains, has exactly one of the trainers that are left report, and leaves the job. */
void trainer_run(struct trainer *trainer, const struct task *task);

#endif
