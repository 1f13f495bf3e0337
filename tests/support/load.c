#include "tests/support/load.h"

static load start_load(corf_mode mode, const char *options)
{
    load started = {mode, {start_trainer(mode, 0, options), start_trainer(mode, 1, options)}};
    await(process_has_said(started.trainers[0], "joined"));
    await(process_has_said(started.trainers[1], "joined"));
    await_progress();
    return started;
}

load start_steps(corf_mode mode)
{
    return start_load(mode, "--pause 3ms");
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

load start_loop(void)
{
    return start_load(CORF_SYNC, "--batches 1000000 --report --pause 15ms");
}

void assert_loop_is_exact(const load *running)
{
    await_progress();
    finish(running->trainers[0]);
    process *last = running->trainers[1];
    assert_ends(last, 0, "digest ");
    long batches = process_await_number(last, "total ");
    assert_int_equal(process_await_number(last, " to "), batches);
    assert_int_equal(report_integer(json_object_get(job_report(), "queue"), "finished"), batches);
    assert_int_equal(process_await_number(last, "digest "), undisturbed_digest((int)batches));
}
