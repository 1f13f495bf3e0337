/* What happens when the coordinator or a server goes. */
#include "common/hash.h"
#include "tests/support/checks.h"

#include <poll.h>

static void steps_stay_exact_when_the_coordinator_is_restarted(corf_mode mode)
{
    start_cluster(2, "--trainers 2");
    process *first = start_trainer(mode, 0, "--pause 1ms");
    process *second = start_trainer(mode, 1, "--pause 1ms");
    for (int i = 0; i < 3; i++) {
        await_progress();
        restart_coordinator();
    }
    await_progress();
    assert_int_equal(count_listed("departed"), 0);
    long steps[] = {finish(first), finish(second)};
    counting model = join_counting(mode, CORF_CLIENT);
    assert_int_equal(count_of(&model, STEPS_OF(0)), steps[0]);
    assert_int_equal(count_of(&model, ALL_STEPS), steps[0] + steps[1]);
}

static json_int_t batches_finished(void)
{
    return report_integer(json_object_get(job_report(), "queue"), "finished");
}

static void a_batch_loop_outlives_a_restart_of_the_coordinator(corf_mode mode)
{
    start_cluster(2, "--trainers 2");
    process *first = start_trainer(mode, 0, "--batches 200 --pause 5ms");
    process *second = start_trainer(mode, 1, "--batches 200 --pause 5ms");
    await(batches_finished() > 0);
    restart_coordinator();
    assert_true(steps_finished_by(first) + steps_finished_by(second) >= 200);
    counting model = join_counting(mode, CORF_CLIENT);
    assert_batches_trained(&model, 200, mode == CORF_SYNC);
}

static void pulls_and_pushes_go_on_without_the_coordinator(void)
{
    start_cluster(2, "");
    counting model = join_counting(CORF_ASYNC, CORF_TRAINER);
    process_signal(cluster.coordinator, SIGKILL);
    process_wait(cluster.coordinator);
    for (int step = 1; step <= 20; step++) {
        assert_ok(counting_push_shared(&model));
        assert_ok(corf_step(model.comm));
        assert_ok(corf_flush(model.comm));
        assert_int_equal(count_of(&model, ALL_STEPS), step);
    }
    start_coordinator(2, "");
    assert_ok(corf_barrier(model.comm));
}

static bool are_all_connected(size_t count)
{
    const json_t *trainers = json_object_get(job_report(), "trainers");
    for (size_t i = 0; i < json_array_size(trainers); i++)
        if (strcmp(report_text(json_array_get(trainers, i), "health"), "healthy") != 0)
            return false;
    return json_array_size(trainers) == count;
}

/* Its connection's end was never seen, so only its silence can tell. */
static void a_trainer_that_dies_while_the_coordinator_is_away_is_evicted(void)
{
    start_cluster(1, "--trainers 2 " SOON_SILENT);
    process *survivor = start_trainer(CORF_SYNC, 0, "--pause 2ms");
    process *victim = start_trainer(CORF_SYNC, 1, "--pause 2ms");
    await_progress();
    process_signal(cluster.coordinator, SIGSTOP);
    process_signal(victim, SIGKILL);
    restart_coordinator();
    assert_string_equal(cause_of_departure("trainer-1"), "silent");
    await_progress();
    long steps = finish(survivor);
    counting model = join_counting(CORF_SYNC, CORF_CLIENT);
    assert_int_equal(count_of(&model, ALL_STEPS), steps + count_of(&model, STEPS_OF(1)));
}

/* No trainer but the last gets past 8 batches, so the loop cannot end early. */
static void fifty_random_kills_leave_the_bits_of_an_undisturbed_run(void)
{
    static const char *const loop = "--batches 480 --report";
    static const char *const slowly = "--batches 480 --pause 8ms --fault spin --at 8";
    process *calm = process_start("trainer --coordinator local %s", loop);
    start_cluster(3, NEVER_SILENT);
    process *trainers[3];
    for (int rank = 0; rank < 3; rank++)
        trainers[rank] = start_trainer(CORF_SYNC, rank, slowly);
    await(are_all_connected(3));
    for (uint64_t kill = 1; kill <= 50; kill++) {
        int victim = (int)(hash_key(kill) % 4);
        poll(NULL, 0, (int)(hash_key(~kill) % 60));
        if (victim == 3) {
            restart_coordinator();
        } else {
            process_signal(trainers[victim], SIGKILL);
            trainers[victim] = start_trainer(CORF_SYNC, victim, slowly);
            await(process_has_said(trainers[victim], "joined"));
        }
        await(are_all_connected(3));
    }
    for (int rank = 0; rank < 3; rank++)
        process_signal(trainers[rank], SIGKILL);
    process *last = start_trainer(CORF_SYNC, 3, loop);
    assert_ends(last, 0, "total 480 to 480");
    assert_in_range(steps_finished_by(last), 1, 480 - 20);
    assert_int_equal(process_await_number(last, "digest "), process_await_number(calm, "digest "));
}

static void everyone_stops_when_the_coordinator_stays_away(corf_mode mode)
{
    start_cluster(1, "--orphan-timeout 1 --heartbeat-timeout 1");
    process *trainer = start_trainer(mode, 0, "--pause 2ms");
    await_progress();
    process_signal(cluster.coordinator, mode == CORF_SYNC ? SIGSTOP : SIGKILL);
    assert_ends(trainer, 1, cluster.address);
    assert_contains(process_output(trainer), "UNAVAILABLE");
    assert_ends(cluster.servers[0], 1, cluster.address);
}

static void assert_server_is_named(corf_mode mode, const char *options, int signal_number)
{
    start_cluster(2, options);
    process *trainer = start_trainer(mode, 0, "--pause 2ms");
    await_progress();
    process_signal(cluster.servers[1], signal_number);
    assert_ends(trainer, 1, "server-1");
    assert_contains(process_output(trainer), "UNAVAILABLE");
    assert_string_equal(report_text(job_report(), "state"), "failed");
    assert_contains(report_text(job_report(), "failure"), "server-1");
    assert_ends(start_trainer(mode, 1, ""), 1, "server-1");
}

static void a_killed_server_is_named_at_once(corf_mode mode)
{
    assert_server_is_named(mode, NEVER_SILENT, SIGKILL);
}

static void a_frozen_server_is_named(void)
{
    assert_server_is_named(CORF_SYNC, "--heartbeat-timeout 1", SIGSTOP);
}

int main(int argc, char **argv)
{
    const scenario scenarios[] = {
        IN_EVERY_MODE(steps_stay_exact_when_the_coordinator_is_restarted),
        IN_EVERY_MODE(a_batch_loop_outlives_a_restart_of_the_coordinator),
        ONCE(pulls_and_pushes_go_on_without_the_coordinator),
        ONCE(a_trainer_that_dies_while_the_coordinator_is_away_is_evicted),
        ONCE(fifty_random_kills_leave_the_bits_of_an_undisturbed_run),
        IN_EVERY_MODE(everyone_stops_when_the_coordinator_stays_away),
        IN_EVERY_MODE(a_killed_server_is_named_at_once),
        ONCE(a_frozen_server_is_named),
    };
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
