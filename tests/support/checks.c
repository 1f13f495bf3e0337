#include "tests/support/checks.h"

#include <poll.h>

counting join_counting(corf_mode mode, corf_role role)
{
    counting model;
    assert_ok(counting_open(join(member_options(mode, role)), &model));
    return model;
}

count_range range_of(const counting *model, uint64_t counter)
{
    count_range range;
    assert_ok(counting_read(model, counter, &range));
    return range;
}

long count_of(const counting *model, uint64_t counter)
{
    count_range range = range_of(model, counter);
    assert_int_equal(range.least, range.most);
    return range.least;
}

long steps_finished_by(process *trainer)
{
    assert_ends(trainer, 0, "finished ");
    return process_await_number(trainer, "finished ");
}

long finish(process *trainer)
{
    await(process_has_said(trainer, "joined"));
    process_signal(trainer, SIGUSR1);
    return steps_finished_by(trainer);
}

void await_progress(void)
{
    const json_t *report;
    await((report = job_report()));
    json_int_t before = report_integer(report, "global_step");
    await(report_integer(job_report(), "global_step") > before + 3);
}

json_int_t batches_finished(void)
{
    return report_integer(json_object_get(job_report(), "queue"), "finished");
}

void await_batches(json_int_t count)
{
    for (json_int_t finished; (finished = batches_finished()) < count; poll(NULL, 0, 50))
        await(batches_finished() > finished);
}

const char *cause_of_departure(const char *name)
{
    const json_t *departure;
    await((departure = find_listed("departed", name)));
    return report_text(departure, "cause");
}

long undisturbed_digest(int batches)
{
    process *calm = process_start("trainer --coordinator local --batches %d --report", batches);
    for (int i = 0; i < batches && process_is_running(calm); i++)
        poll(NULL, 0, 20); /* a long run may take more than the usual patience */
    assert_ends(calm, 0, "digest ");
    return process_await_number(calm, "digest ");
}

void assert_batches_trained(const counting *model, int batches, bool exactly)
{
    for (int batch = 0; batch < batches; batch++) {
        count_range times = range_of(model, TIMES_TRAINED(batch));
        if (times.least < 1 || (exactly && times.most > 1))
            fail_msg("batch %d was trained %ld to %ld times", batch, times.least, times.most);
    }
    if (exactly)
        assert_int_equal(count_of(model, ALL_STEPS), batches);
}
