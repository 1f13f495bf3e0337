/* The job outlives trainers that die, freeze, hang or fork. */
#include "tests/support/checks.h"

static const char *const points[] = {"begun", "pushing", "pushed", "flushed"};

static process *start_victim(corf_mode mode, int rank, const char *options, const char *point)
{
    char line[256];
    snprintf(line, sizeof line, "%s --point %s", options, point);
    return start_trainer(mode, rank, line);
}

/* Finishes trainer-0, after victims with ranks from 1 have each ended `steps` steps and begun one
 * more. A SYNC job holds exactly the ended ones; no job holds more than were begun. */
static void assert_survivor_is_exact(corf_mode mode, process *survivor, int victims, long steps)
{
    await_progress();
    long own = finish(survivor);
    counting model = join_counting(mode, CORF_CLIENT);
    assert_int_equal(count_of(&model, STEPS_OF(0)), own);
    for (int rank = 1; rank <= victims; rank++) {
        count_range left = range_of(&model, STEPS_OF(rank));
        if (mode == CORF_SYNC || mode == CORF_HALF_ASYNC)
            assert_true(left.least >= steps);
        assert_in_range(left.most, 0, mode == CORF_SYNC ? steps : steps + 1);
    }
    if (mode == CORF_SYNC)
        assert_int_equal(count_of(&model, ALL_STEPS), own + victims * steps);
}

static void the_rest_go_on_when_one_is_killed_at_any_point(corf_mode mode)
{
    start_cluster(2, NEVER_SILENT);
    process *survivor = start_trainer(mode, 0, "--pause 2ms");
    for (int i = 0; i < 4; i++) {
        process *victim = start_victim(mode, 1 + i, "--fault kill --at 5", points[i]);
        assert_ends(victim, KILLED_BY(SIGKILL), "fault");
    }
    assert_string_equal(cause_of_departure("trainer-4"), "closed");
    assert_survivor_is_exact(mode, survivor, 4, 5);
}

static void frozen_ones_are_evicted_and_refused_when_they_wake(corf_mode mode)
{
    start_cluster(2, "--trainers 5 " SOON_SILENT);
    process *survivor = start_trainer(mode, 0, "--pause 2ms");
    process *victims[4];
    for (int i = 0; i < 4; i++)
        victims[i] = start_victim(mode, 1 + i, "--fault freeze --at 5", points[i]);
    await(count_listed("departed") == 4);
    assert_string_equal(cause_of_departure("trainer-1"), "silent");
    await_progress();

    counting model = join_counting(mode, CORF_CLIENT);
    for (int i = 0; i < 4; i++) {
        count_range before = range_of(&model, STEPS_OF(1 + i));
        process_signal(victims[i], SIGCONT);
        assert_ends(victims[i], 1, "EVICTED");
        assert_contains(process_output(victims[i]), "silent");
        count_range after = range_of(&model, STEPS_OF(1 + i));
        assert_memory_equal(&before, &after, sizeof before);
    }
    assert_survivor_is_exact(mode, survivor, 4, 5);
}

/* The same process, under the same name. */
static void an_evicted_trainer_may_join_anew(corf_mode mode)
{
    start_cluster(1, NEVER_SILENT);
    process *survivor = start_trainer(mode, 0, "--pause 2ms");
    corf_options options = member_options(mode, CORF_TRAINER);
    options.name = "returner";
    options.first_progress_timeout = 0.1;
    corf_comm *evicted = join(options);
    assert_string_equal(cause_of_departure("returner"), "hung");
    assert_fails(corf_step(evicted), CORF_EVICTED, "hung");

    options.first_progress_timeout = 0;
    counting model;
    assert_ok(counting_open(join(options), &model));
    assert_true(corf_generation(model.comm) > corf_generation(evicted));
    assert_ok(counting_push_own(&model, STEPS_OF(1)));
    assert_ok(counting_push_shared(&model));
    assert_ok(corf_step(model.comm));
    assert_ok(corf_stop(model.comm));
    assert_survivor_is_exact(mode, survivor, 1, 1);
}

static void one_that_joins_and_freezes_at_once_holds_nobody_up(corf_mode mode)
{
    start_cluster(1, SOON_SILENT);
    process *survivor = start_trainer(mode, 0, "--pause 2ms");
    await_progress();
    start_victim(mode, 1, "--fault freeze --at 0", "begun");
    assert_string_equal(cause_of_departure("trainer-1"), "silent");
    assert_survivor_is_exact(mode, survivor, 1, 0);
}

static void batches_of_killed_trainers_are_trained_by_others(corf_mode mode)
{
    start_cluster(2, NEVER_SILENT);
    for (int i = 0; i < 4; i++) {
        process *victim = start_victim(mode, 1 + i, "--batches 50 --fault kill --at 5", points[i]);
        assert_ends(victim, KILLED_BY(SIGKILL), "fault");
    }
    steps_finished_by(start_trainer(mode, 0, "--batches 50"));
    counting model = join_counting(mode, CORF_CLIENT);
    assert_batches_trained(&model, 50, mode == CORF_SYNC);
}

static void the_last_batch_is_taken_from_a_frozen_trainer(corf_mode mode)
{
    start_cluster(2, SOON_SILENT);
    process *victim = start_victim(mode, 1, "--batches 10 --fault freeze --at 9", "pushing");
    await(process_has_said(victim, "fault"));
    assert_true(steps_finished_by(start_trainer(mode, 0, "--batches 10")) >= 1);
    counting model = join_counting(mode, CORF_CLIENT);
    assert_batches_trained(&model, 10, mode == CORF_SYNC);
}

static void the_last_batch_is_taken_from_a_hung_trainer(corf_mode mode)
{
    start_cluster(2, NEVER_SILENT);
    process *victim =
        start_victim(mode, 1, "--batches 10 --fault spin --at 9 --section-timeout 1", "pushing");
    await(process_has_said(victim, "fault"));
    assert_true(steps_finished_by(start_trainer(mode, 0, "--batches 10")) >= 1);
    assert_string_equal(cause_of_departure("trainer-1"), "hung");
    counting model = join_counting(mode, CORF_CLIENT);
    assert_batches_trained(&model, 10, mode == CORF_SYNC);
}

/* One freezes on its very first batch. They wake when the loop is over, and add nothing to it. */
static void batches_of_frozen_trainers_are_trained_by_others(corf_mode mode)
{
    start_cluster(2, "--trainers 4 " SOON_SILENT);
    process *victims[4];
    for (int i = 0; i < 4; i++) {
        const char *options =
            i == 0 ? "--batches 50 --fault freeze --at 0" : "--batches 50 --fault freeze --at 1";
        victims[i] = start_victim(mode, 1 + i, options, points[i]);
    }
    for (int i = 0; i < 4; i++)
        await(process_has_said(victims[i], "fault"));
    steps_finished_by(start_trainer(mode, 0, "--batches 50"));
    counting model = join_counting(mode, CORF_CLIENT);
    count_range before = range_of(&model, ALL_STEPS);
    for (int i = 0; i < 4; i++) {
        process_signal(victims[i], SIGCONT);
        assert_ends(victims[i], 1, "EVICTED");
    }
    count_range after = range_of(&model, ALL_STEPS);
    assert_memory_equal(&before, &after, sizeof before);
    assert_batches_trained(&model, 50, mode == CORF_SYNC);
}

static void a_batch_that_kills_every_trainer_fails_the_job_and_is_named(corf_mode mode)
{
    start_cluster(1, NEVER_SILENT);
    process *trainer;
    int deaths = 0;
    do {
        trainer = start_victim(mode, 0, "--batches 1 --max-attempts 2 --fault kill", "pushing");
    } while (process_wait(trainer) == KILLED_BY(SIGKILL) && ++deaths < 5);
    assert_int_equal(deaths, 2);
    assert_ends(trainer, 1, "batch 0 of epoch 0 was given back 2 times");
    assert_string_equal(report_text(job_report(), "state"), "failed");
}

/* In SYNC the survivor waits for each of them for longer than its own time-outs. */
static void only_those_that_spin_are_evicted(corf_mode mode)
{
    start_cluster(1, "--trainers 4 " NEVER_SILENT);
    process *survivor =
        start_trainer(mode, 0, "--pause 2ms --first-progress-timeout 1 --progress-timeout 1");
    start_victim(mode, 1, "--fault spin --at 0 --first-progress-timeout 1.2", "begun");
    start_victim(mode, 2, "--fault spin --at 2 --progress-timeout 1.2", "pushed");
    start_victim(mode, 3, "--fault spin --at 2 --section-timeout 1.2", "pushing");
    assert_string_equal(cause_of_departure("trainer-1"), "hung");
    assert_string_equal(cause_of_departure("trainer-2"), "hung");
    assert_string_equal(cause_of_departure("trainer-3"), "hung");
    assert_contains(report_text(find_listed("departed", "trainer-3"), "detail"), "pushing");
    await_progress();
    long steps = finish(survivor);
    counting model = join_counting(mode, CORF_CLIENT);
    assert_int_equal(count_of(&model, STEPS_OF(0)), steps);
}

static void a_forked_child_is_refused_and_harms_nobody(corf_mode mode)
{
    start_cluster(1, "");
    /* The child lacks the threads that own some of its memory, which would pass for leaks. */
    process *parent =
        process_start("ASAN_OPTIONS=detect_leaks=0 trainer --coordinator %s --mode %s "
                      "--steps 10 --fault fork --at 5 --report",
                      cluster.address, corf_mode_name(mode));
    assert_ends(parent, 0, "total 10 to 10");
    assert_contains(process_output(parent), "child: FORKED FORKED FORKED FORKED");
    assert_contains(process_output(parent), "child's status 0");
}

static void a_forked_child_does_not_keep_its_dead_parent_in_the_job(void)
{
    start_cluster(1, "--trainers 2 " NEVER_SILENT);
    process *survivor = start_trainer(CORF_SYNC, 0, "--pause 2ms");
    start_victim(CORF_SYNC, 1, "--fault haunt --at 5", "flushed");
    assert_string_equal(cause_of_departure("trainer-1"), "closed");
    assert_survivor_is_exact(CORF_SYNC, survivor, 1, 5);
}

static void a_death_fails_every_trainer_of_a_job_that_is_not_elastic(corf_mode mode)
{
    start_cluster(1, "--trainers 2 " NEVER_SILENT);
    process *other = start_trainer(mode, 0, "--rigid --pause 2ms");
    start_victim(mode, 1, "--rigid --fault kill --at 5", "pushing");
    assert_ends(other, 1, "MEMBERSHIP_CHANGED");
    assert_contains(process_output(other), "trainer-1");
}

int main(int argc, char **argv)
{
    const scenario scenarios[] = {
        IN_EVERY_MODE(the_rest_go_on_when_one_is_killed_at_any_point),
        IN_EVERY_MODE(frozen_ones_are_evicted_and_refused_when_they_wake),
        IN_EVERY_MODE(an_evicted_trainer_may_join_anew),
        IN_EVERY_MODE(one_that_joins_and_freezes_at_once_holds_nobody_up),
        IN_EVERY_MODE(batches_of_killed_trainers_are_trained_by_others),
        IN_EVERY_MODE(the_last_batch_is_taken_from_a_frozen_trainer),
        IN_EVERY_MODE(the_last_batch_is_taken_from_a_hung_trainer),
        IN_EVERY_MODE(batches_of_frozen_trainers_are_trained_by_others),
        IN_EVERY_MODE(a_batch_that_kills_every_trainer_fails_the_job_and_is_named),
        IN_EVERY_MODE(only_those_that_spin_are_evicted),
        IN_EVERY_MODE(a_forked_child_is_refused_and_harms_nobody),
        ONCE(a_forked_child_does_not_keep_its_dead_parent_in_the_job),
        IN_EVERY_MODE(a_death_fails_every_trainer_of_a_job_that_is_not_elastic),
    };
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
