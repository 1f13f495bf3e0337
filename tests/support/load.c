#include "tests/support/load.h"

enum { BATCHES = 1200 };

load start_steps(corf_mode mode)
{
    load started = {mode,
                    {start_trainer(mode, 0, "--pause 1ms"), start_trainer(mode, 1, "--pause 1ms")}};
    await(process_has_said(started.trainers[0], "joined") &&
          process_has_said(started.trainers[1], "joined"));
    await_progress();
    return started;
}

void assert_steps_are_exact(const load *running)
{
    await_progress();
    long steps[] = {finish(running->trainers[0]), finish(running->trainers[1])};
    counting model = join_counting(running->mode, CORF_CLIENT);
    assert_int_equal(count_of(&model, STEPS_OF(0)), steps[0]);
    assert_int_equal(count_of(&model, STEPS_OF(1)), steps[1]);
    assert_int_equal(count_of(&model, ALL_STEPS), steps[0] + steps[1]);
    assert_int_equal(corf_rollbacks(model.comm), 0);
}

static process *start_looping(int rank, const char *pause)
{
    char options[64];
    snprintf(options, sizeof options, "--batches %d --report --pause %s", BATCHES, pause);
    return start_trainer(CORF_SYNC, rank, options);
}

load start_loop(void)
{
    load started = {CORF_SYNC, {start_looping(0, "30ms"), start_looping(1, "30ms")}};
    await_progress();
    return started;
}

void assert_loop_is_exact(const load *running)
{
    await_progress();
    process_signal(running->trainers[0], SIGKILL);
    process_signal(running->trainers[1], SIGKILL);
    process *last = start_looping(2, "0");
    long digest = undisturbed_digest(BATCHES);
    assert_true(steps_finished_by(last) > 0);
    assert_int_equal(process_await_number(last, "total "), BATCHES);
    assert_int_equal(process_await_number(last, " to "), BATCHES);
    assert_int_equal(process_await_number(last, "digest "), digest);
}
