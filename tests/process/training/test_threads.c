/* Many threads on one communicator. */
#include "tests/support/checks.h"

#include <stdatomic.h>

enum { THREADS = 8, FEWEST_STEPS = 20 };

typedef struct worker {
    counting model;
    int number;
    long steps;
    atomic_long finished;
    background *thread;
} worker;

/* They outlive a test that fails. */
static worker workers[THREADS];
static atomic_bool training;

static corf_status train_one_step(worker *self, const counting *model)
{
    count_range own;
    TRY(counting_train_weights(model, (uint64_t)self->finished));
    TRY(counting_push_own(model, STEPS_OF(self->number)));
    TRY(counting_push_shared(model));
    TRY(corf_step(model->comm));
    self->finished++;
    if (self->finished % 4 == self->number % 4)
        TRY(corf_flush(model->comm));
    TRY(counting_read(model, STEPS_OF(self->number), &own));
    if (own.most > self->finished)
        return corf_set_error(CORF_CORRUPT, "a thread has read more steps than it has taken");
    return CORF_OK;
}

/* Half of the threads share their tables' handles, and half open their own. */
static corf_status train(void *argument)
{
    worker *self = argument;
    counting model = self->model;
    if (self->number % 2 == 1)
        TRY(counting_open(model.comm, &model));
    while (self->finished < self->steps)
        TRY(train_one_step(self, &model));
    return corf_withdraw(model.comm);
}

/* Every call that is no part of a step. */
static corf_status meddle_once(const counting *model, uint64_t round)
{
    const uint64_t key = UINT64_MAX - round;
    uint64_t rows;
    void *value = NULL;
    TRY(corf_section_begin(model->comm, "meddling", 600));
    TRY(corf_prefetch(model->weights, &key, 1));
    TRY(corf_assign_sparse(model->counters, &key, 1, (float[COUNTER_DIM]){0}, false));
    TRY(corf_remove(model->counters, &key, 1));
    TRY(corf_table_size(model->counters, &rows));
    TRY(corf_table_set_lr(model->weights, corf_table_lr(model->weights)));
    TRY(corf_state_set(model->comm, "round", &round, sizeof round));
    TRY(corf_state_get(model->comm, "round", &value, &(size_t){0}));
    corf_release(value);
    TRY(corf_check_peer(model->comm, "server-0", PATIENCE_SECONDS));
    TRY(corf_heartbeat(model->comm));
    (void)corf_global_step(model->comm);
    (void)corf_generation(model->comm);
    (void)corf_world_size(model->comm);
    return corf_section_end(model->comm, "meddling");
}

static corf_status meddle(void *model)
{
    for (uint64_t round = 0; training; round++)
        TRY(meddle_once(model, round));
    return CORF_OK;
}

static counting *start_workers(corf_mode mode, long fewest_steps)
{
    start_cluster(2, "");
    corf_options options = member_options(mode, CORF_TRAINER);
    options.threads = THREADS;
    counting model;
    assert_ok(counting_open(join(options), &model));
    training = true;
    for (int i = 0; i < THREADS; i++) {
        workers[i] = (worker){.model = model, .number = i, .steps = fewest_steps + 3L * i};
        workers[i].thread = background_start(train, &workers[i]);
    }
    return &workers[0].model;
}

static void threads_with_unequal_steps_count_exactly(corf_mode mode)
{
    counting *model = start_workers(mode, FEWEST_STEPS);
    background *meddlers[] = {background_start(meddle, model), background_start(meddle, model)};
    long total = 0;
    for (int i = 0; i < THREADS; i++) {
        assert_ok(background_wait(workers[i].thread));
        total += workers[i].steps;
    }
    training = false;
    for (size_t i = 0; i < COUNT_OF(meddlers); i++)
        assert_ok(background_wait(meddlers[i]));

    assert_ok(corf_barrier(model->comm));
    assert_int_equal(count_of(model, ALL_STEPS), total);
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(count_of(model, STEPS_OF(i)), workers[i].steps);
    assert_int_equal(report_integer(job_report(), "global_step"), workers[THREADS - 1].steps);
}

static void assert_all_are_ended(corf_mode mode, bool aborting)
{
    counting *model = start_workers(mode, INT32_MAX);
    background *meddler = background_start(meddle, model);
    await(workers[0].finished > 5);
    if (aborting) {
        assert_ok(corf_abort(model->comm, "enough of this", false));
    } else {
        corf_status status = corf_stop(model->comm);
        assert_true(status == CORF_OK || (mode == CORF_SYNC && status == CORF_INVALID));
    }
    const char *why = aborting ? "enough of this" : "stop";
    for (int i = 0; i < THREADS; i++)
        assert_fails(background_wait(workers[i].thread), CORF_ABORTED, why);
    assert_fails(background_wait(meddler), CORF_ABORTED, why);
}

static void an_abort_ends_every_thread(corf_mode mode)
{
    assert_all_are_ended(mode, true);
}

static void a_stop_ends_every_thread(corf_mode mode)
{
    assert_all_are_ended(mode, false);
}

int main(int argc, char **argv)
{
    const scenario scenarios[] = {
        IN_EVERY_MODE(threads_with_unequal_steps_count_exactly),
        IN_EVERY_MODE(an_abort_ends_every_thread),
        IN_EVERY_MODE(a_stop_ends_every_thread),
    };
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
