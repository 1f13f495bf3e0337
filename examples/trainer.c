#include "trainer.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "support.h"

static corf_reduce choose_reduce(const char *name, corf_mode mode)
{
    /* A batch's gradient is a sum over its samples, so a SYNC step that sums is one large batch. */
    if (!name)
        return mode == CORF_GEO ? CORF_REDUCE_MEAN : CORF_REDUCE_SUM;
    if (strcasecmp(name, "mean") == 0)
        return CORF_REDUCE_MEAN;
    if (strcasecmp(name, "sum") == 0)
        return CORF_REDUCE_SUM;
    die(EXIT_USAGE, "--reduce takes mean or sum, not \"%s\"", name);
}

static corf_type choose_wire_type(const char *name)
{
    if (strcasecmp(name, "float32") == 0)
        return CORF_FLOAT32;
    if (strcasecmp(name, "bfloat16") == 0)
        return CORF_BFLOAT16;
    if (strcasecmp(name, "float16") == 0)
        return CORF_FLOAT16;
    die(EXIT_USAGE, "--wire-type takes float32, bfloat16 or float16, not \"%s\"", name);
}

static corf_type choose_dtype(const char *name)
{
    if (strcasecmp(name, "float32") == 0)
        return CORF_FLOAT32;
    if (strcasecmp(name, "float16") == 0)
        return CORF_FLOAT16;
    die(EXIT_USAGE, "--dtype takes float32 or float16, not \"%s\"", name);
}

char **trainer_configure(struct trainer *trainer, int argc, char **argv, const char *usage,
                         const struct flag *own, size_t own_count)
{
    corf_options *options = &trainer->options;
    *options = (corf_options)CORF_OPTIONS_INIT;
    options->batches_per_step = 4;
    trainer->lr = NAN;
    trainer->leave_after = UNSET;
    const char *mode = "async";
    const char *reduce = NULL;
    const char *wire_type = "float32";
    const char *dtype = "float32";
    uint32_t staleness = UNSET;
    const struct flag shared[] = {
        {"mode", "MODE", "sync, async, half_async or geo", .text = &mode},
        {"lr", "RATE", "Adagrad's rate [suits the data and the mode]", .real = &trainer->lr},
        {"epochs", "N", "passes over the training data", &trainer->epochs, .least = 1},
        {"batch-size", "N", "samples in a batch", &trainer->batch_size, .least = 1},
        {"batches-per-step", "N", "sync: batches in a step, for all trainers together",
         &options->batches_per_step, .least = 1},
        {"staleness", "N", "half_async: steps that the slowest may lag [any]", .count = &staleness},
        {"geo-steps", "N", "geo: steps between exchanges", &options->geo_steps, .least = 1},
        {"reduce", "HOW", "sync, geo: sum or mean [sum; mean in geo]", .text = &reduce},
        {"prefetch", "N", "ask for the rows of N batches ahead", .count = &trainer->prefetch},
        {"wire-type", "TYPE", "of pulls and pushes: float32, bfloat16 or float16",
         .text = &wire_type},
        {"dtype", "TYPE", "in which sparse tables are stored: float32 or float16", .text = &dtype},
        {"leave-after", "N", "leave the job to the others after N batches",
         .count = &trainer->leave_after},
        {"max-attempts", "N", "fail the job when N trainers have died on one batch",
         &options->max_attempts, .least = 1},
        {"coordinator", "HOST:PORT", "the job to join, or \"local\" [$CORF_COORDINATOR]",
         .text = &options->coordinator},
        {"timeout", "SECONDS", "the longest wait", .real = &options->timeout},
    };
    size_t count = own_count + sizeof shared / sizeof *shared;
    struct flag *flags = resize(NULL, count, sizeof *flags);
    memcpy(flags, own, own_count * sizeof *own);
    memcpy(flags + own_count, shared, sizeof shared);
    char **rest = parse_flags(argc, argv, usage, flags, count);
    free(flags);

    if (corf_parse_mode(mode, &options->mode) != CORF_OK)
        die(EXIT_USAGE, "--mode: %s", corf_last_error());
    if (trainer->lr == 0)
        die(EXIT_USAGE, "--lr must be above 0");
    if (staleness != UNSET)
        options->staleness = (int32_t)staleness;
    if (options->mode != CORF_SYNC)
        options->batches_per_step = 0;
    options->wire_type = choose_wire_type(wire_type);
    trainer->dtype = choose_dtype(dtype);
    trainer->reduce = choose_reduce(reduce, options->mode);
    return rest;
}

void trainer_join(struct trainer *trainer, double default_lr)
{
    check(corf_start(&trainer->options, &trainer->comm));
    trainer->rollbacks = corf_rollbacks(trainer->comm);
    if (!isnan(trainer->lr))
        return;
    trainer->lr = default_lr;
    /* The mean divides each trainer's changes by their number; see docs/training.md. */
    if (trainer->options.mode == CORF_GEO && trainer->reduce == CORF_REDUCE_MEAN)
        trainer->lr *= sqrt(corf_world_size(trainer->comm));
}

corf_table_options trainer_table_options(const struct trainer *trainer)
{
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.optimizer = corf_adagrad(trainer->lr);
    options.optimizer.initial_accumulator = 1;
    options.reduce = trainer->reduce;
    return options;
}

void trainer_say(const struct trainer *trainer, const char *format, ...)
{
    if (corf_rank(trainer->comm) != 0)
        return;
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s\n", line);
}

/* ---- Training ---- */

/* What this trainer has learnt from since the last line of progress. */
struct progress {
    double since;
    double loss;
    size_t samples;
};

static void show_progress(const struct trainer *trainer, struct progress *progress, uint32_t epoch,
                          uint64_t percent)
{
    if (progress->samples > 0)
        trainer_say(trainer, "epoch %u/%u %4u%%   loss %.4f", epoch + 1, trainer->epochs,
                    (unsigned)percent, progress->loss / (double)progress->samples);
    *progress = (struct progress){.since = now()};
}

/* The loop redoes the lost batches by itself. All that is left to do is to say so. */
static bool notice_rollback(struct trainer *trainer, struct progress *progress)
{
    uint64_t rollbacks = corf_rollbacks(trainer->comm);
    if (rollbacks == trainer->rollbacks)
        return false;
    trainer->rollbacks = rollbacks;
    trainer_say(trainer, "The job has lost a server and gone back to its last checkpoint.");
    *progress = (struct progress){.since = now()};
    return true;
}

static uint64_t count_batches(const struct trainer *trainer, const struct task *task)
{
    return (task->samples + trainer->batch_size - 1) / trainer->batch_size;
}

/* Reserves `count` batches and asks for their rows. False when there are no more to be had. */
static bool read_ahead(const struct trainer *trainer, const struct task *task, corf_batches *loop,
                       uint32_t count)
{
    for (uint32_t i = 0; i < count; i++) {
        uint64_t batch;
        corf_status status = corf_batches_reserve(loop, &batch);
        if (status == CORF_DONE)
            return false;
        check(status);
        size_t first = batch * trainer->batch_size;
        task->prefetch(task->model, first, smaller(trainer->batch_size, task->samples - first));
    }
    return true;
}

/* Returns false if this trainer is to leave before the epoch's end. */
static bool train_epoch(struct trainer *trainer, const struct task *task, uint32_t epoch)
{
    uint64_t batches = count_batches(trainer, task);
    corf_batches *loop;
    check(corf_batches_open(trainer->comm, batches, epoch, &loop));

    struct progress progress = {.since = now()};
    uint32_t to_reserve = trainer->prefetch;
    uint64_t batch;
    corf_status status;
    while ((status = corf_batches_next(loop, &batch)) == CORF_OK) {
        if (trainer->leave_after != UNSET && trainer->leave_after-- == 0) {
            check(corf_interrupt_run(trainer->comm)); /* so that the next job resumes it */
            break;
        }
        if (notice_rollback(trainer, &progress))
            to_reserve = trainer->prefetch; /* the reservations went with it */
        /* Later, one replaces the one just taken. Asking in vain would cost a round trip. */
        if (to_reserve > 0)
            to_reserve = read_ahead(trainer, task, loop, to_reserve) ? 1 : 0;

        size_t first = batch * trainer->batch_size;
        size_t count = smaller(trainer->batch_size, task->samples - first);
        double loss = task->learn(task->model, first, count);
        check(corf_report_scalar(trainer->comm, "loss", loss / (double)count));
        progress.loss += loss;
        progress.samples += count;
        if (now() - progress.since > 1 && batch + 1 < batches)
            show_progress(trainer, &progress, epoch, 100 * (batch + 1) / batches);
    }
    notice_rollback(trainer, &progress);
    if (status == CORF_DONE)
        show_progress(trainer, &progress, epoch, 100);
    else
        check(status);
    check(corf_batches_close(loop));
    return status == CORF_DONE;
}

/* The samples that the job has yet to train on: fewer than all for a trainer that joins late. */
static double samples_left(const struct trainer *trainer, const struct task *task)
{
    uint64_t per_step = trainer->options.mode == CORF_SYNC ? trainer->options.batches_per_step : 1;
    uint64_t steps_per_epoch = (count_batches(trainer, task) + per_step - 1) / per_step;
    double epochs_done = (double)corf_global_step(trainer->comm) / (double)steps_per_epoch;
    return fmax(0, trainer->epochs - epochs_done) * (double)task->samples;
}

/* ---- Reporting ---- */

/* The job's state remembers after how many epochs the last report was made. */
static const char REPORTED[] = "reported epochs";

static bool is_reported(const struct trainer *trainer)
{
    void *value;
    size_t size;
    corf_status status = corf_state_get(trainer->comm, REPORTED, &value, &size);
    if (status == CORF_NOT_FOUND)
        return false;
    check(status);
    uint32_t epochs = 0;
    memcpy(&epochs, value, smaller(size, sizeof epochs));
    corf_release(value);
    return epochs >= trainer->epochs;
}

/* A rollback can undo this note, but not the training: each loop has ended on a checkpoint. */
static void note_report(const struct trainer *trainer)
{
    corf_status status = CORF_ROLLED_BACK;
    while (status == CORF_ROLLED_BACK)
        status = corf_state_set(trainer->comm, REPORTED, &trainer->epochs, sizeof trainer->epochs);
    check(status);
}

/* Rank 0 reports while the others wait for it to leave. If it has died instead, one of them is
 * rank 0 now and takes over. */
static void report_once(const struct trainer *trainer, const struct task *task, double speed)
{
    while (!is_reported(trainer)) {
        if (corf_rank(trainer->comm) != 0) {
            check(corf_barrier(trainer->comm));
            continue;
        }
        task->report(task->model);
        if (speed > 0) /* a trainer that came after the last batch has timed nothing */
            printf("samples/s  %.0f\n", speed);
        if (fflush(stdout) != 0)
            die(EXIT_FAILURE, "cannot write the report");
        note_report(trainer);
    }
}

void trainer_run(struct trainer *trainer, const struct task *task)
{
    if (is_reported(trainer))
        trainer_say(trainer, "This job has finished epoch %u already; ask for more --epochs.",
                    trainer->epochs);
    else
        trainer_say(trainer, "mode   %s, %d trainer%s, Adagrad at %.3g",
                    corf_mode_name(trainer->options.mode), corf_world_size(trainer->comm),
                    corf_world_size(trainer->comm) == 1 ? "" : "s", trainer->lr);

    double samples = samples_left(trainer, task);
    double start = now();
    bool staying = true;
    for (uint32_t epoch = 0; staying && epoch < trainer->epochs; epoch++)
        staying = train_epoch(trainer, task, epoch);
    if (staying)
        report_once(trainer, task, samples / (now() - start));

    check(corf_stop(trainer->comm));
    corf_free(trainer->comm);
    trainer->comm = NULL;
}
