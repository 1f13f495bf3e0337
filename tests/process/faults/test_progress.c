/* Time-outs on a trainer's progress: calibrated, shared, and kept across restarts. */
#include "tests/support/checks.h"

#include <poll.h>

static const json_t *job_timeouts(void)
{
    const json_t *report;
    await((report = job_report()));
    return json_object_get(report, "timeouts");
}

static double timeout_of(const char *name)
{
    const json_t *timeouts = job_timeouts();
    const json_t *found = json_object_get(timeouts, name);
    return json_real_value(found ? found
                                 : json_object_get(json_object_get(timeouts, "sections"), name));
}

/* Returns no less than the section took. */
static double step_with_section(corf_comm *comm, const char *section, int milliseconds)
{
    nanoseconds began = clock_now();
    assert_ok(corf_section_begin(comm, section, 0));
    poll(NULL, 0, milliseconds);
    assert_ok(corf_section_end(comm, section));
    double taken = to_seconds(clock_now() - began);
    assert_ok(corf_step(comm));
    return taken;
}

static void calibration_takes_five_times_the_longest_or_the_floor(void)
{
    start_cluster(1, "");
    corf_comm *comm = join(member_options(CORF_ASYNC, CORF_TRAINER));
    assert_fails(corf_calibrate_timeouts(comm, 1), CORF_INVALID, "take some steps first");
    assert_fails(corf_calibrate_timeouts(comm, 0), CORF_INVALID, "floor");
    assert_true(timeout_of("between") == 0);

    double taken = step_with_section(comm, "loading", 400);
    assert_ok(corf_section_begin(comm, "checking", 600));
    assert_ok(corf_calibrate_timeouts(comm, 1.5));
    assert_true(timeout_of("loading") >= 5 * 0.4 && timeout_of("loading") <= 5 * taken + 1e-3);
    assert_true(timeout_of("first") >= 1.5 && timeout_of("between") >= 1.5);

    assert_ok(corf_calibrate_timeouts(comm, 100));
    assert_true(timeout_of("between") == 100);
    assert_ok(corf_calibrate_timeouts(comm, 1));
    assert_true(timeout_of("loading") >= (100 + 5 * 0.4) / 2 && timeout_of("loading") < 100);
}

/* The victims come after the trainer that calibrated has gone, and set no time-out themselves. */
static void calibrated_timeouts_outlive_trainers_and_the_coordinator(corf_mode mode)
{
    start_cluster(1, NEVER_SILENT);
    corf_comm *comm = join(member_options(mode, CORF_TRAINER));
    step_with_section(comm, "pushing", 1);
    assert_ok(corf_calibrate_timeouts(comm, 1.5));
    assert_ok(corf_stop(comm));
    double between = timeout_of("between");
    restart_coordinator();
    assert_true(timeout_of("between") == between);

    start_trainer(mode, 1, "--fault spin --at 0 --point begun");
    start_trainer(mode, 2, "--fault spin --at 2 --point pushed --section-timeout 0");
    start_trainer(mode, 3, "--fault spin --at 2 --point pushing --section-timeout 0");
    static const char *const causes[][2] = {{"trainer-1", "no first step or heartbeat"},
                                            {"trainer-2", "no step or heartbeat"},
                                            {"trainer-3", "in section 'pushing'"}};
    for (size_t i = 0; i < COUNT_OF(causes); i++) {
        assert_string_equal(cause_of_departure(causes[i][0]), "hung");
        assert_contains(report_text(find_listed("departed", causes[i][0]), "detail"), causes[i][1]);
    }
}

static void heartbeats_and_sections_stand_in_for_steps(void)
{
    start_cluster(1, NEVER_SILENT);
    corf_options options = member_options(CORF_SYNC, CORF_TRAINER);
    options.progress_timeout = 1;
    corf_comm *comm = join(options);
    for (nanoseconds end = clock_now() + 1200 * MILLISECOND; clock_now() < end; poll(NULL, 0, 10))
        assert_ok(corf_heartbeat(comm));
    assert_ok(corf_section_begin(comm, "evaluating", 600));
    poll(NULL, 0, 1200);
    assert_ok(corf_section_end(comm, "evaluating"));
    assert_fails(corf_section_end(comm, "evaluating"), CORF_INVALID, "not open");

    assert_string_equal(cause_of_departure("trainer-0"), "hung");
    assert_fails(corf_step(comm), CORF_EVICTED, "no step or heartbeat came within 1 s");
}

int main(int argc, char **argv)
{
    const scenario scenarios[] = {
        ONCE(calibration_takes_five_times_the_longest_or_the_floor),
        IN_EVERY_MODE(calibrated_timeouts_outlive_trainers_and_the_coordinator),
        ONCE(heartbeats_and_sections_stand_in_for_steps),
    };
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
