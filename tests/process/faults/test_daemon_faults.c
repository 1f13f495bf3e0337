/* What happens when the coordinator or a server goes. */
#include "common/base/hash.h"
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
    await_batches(480);
    assert_ends(last, 0, "total 480 to 480");
    assert_in_range(steps_finished_by(last), 1, 480 - 20);
    assert_int_equal(process_await_number(last, "digest "), process_await_number(calm, "digest "));
}

/* Kills the daemons, so that only the folder's last checkpoint can give the model. */
static counting resume_from_checkpoint(corf_mode mode)
{
    process *daemons[] = {cluster.coordinator, cluster.servers[0], cluster.servers[1]};
    for (size_t i = 0; i < COUNT_OF(daemons); i++) {
        process_signal(daemons[i], SIGKILL);
        process_wait(daemons[i]);
    }
    assert_ends(process_start("rm -r %s/state", cluster.folder), 0, "");
    start_cluster(2, "");
    return join_counting(mode, CORF_CLIENT);
}

static void await_checkpoint_in_progress(void)
{
    await(
        json_is_true(json_object_get(json_object_get(job_report(), "checkpoints"), "in_progress")));
}

static corf_status take_checkpoint(void *comm)
{
    return corf_checkpoint(comm, NULL);
}

static void a_call_for_a_checkpoint_outlives_the_coordinator(void)
{
    keep_checkpoints();
    start_cluster(2, NEVER_SILENT);
    assert_int_equal(steps_finished_by(start_trainer(CORF_SYNC, 0, "--steps 10")), 10);
    corf_comm *comm = join(member_options(CORF_SYNC, CORF_CLIENT));
    process_signal(cluster.servers[1], SIGSTOP);
    background *call = background_start(take_checkpoint, comm);
    await_checkpoint_in_progress();
    restart_coordinator();
    process_signal(cluster.servers[1], SIGCONT);
    assert_ok(background_wait(call));
    assert_ok(corf_stop(comm));
    counting model = resume_from_checkpoint(CORF_SYNC);
    assert_int_equal(count_of(&model, ALL_STEPS), 10);
}

/* Checkpoints follow one another so closely that the kills fall in their different phases. */
static void kills_of_the_coordinator_in_checkpoints_change_nothing(corf_mode mode)
{
    keep_checkpoints();
    start_cluster(2, "--checkpoint-every 10ms --trainers 2");
    process *first = start_trainer(mode, 0, "--pause 1ms");
    process *second = start_trainer(mode, 1, "--pause 1ms");
    for (int kill = 0; kill < 3; kill++) {
        await_progress();
        await_checkpoint_in_progress();
        restart_coordinator();
    }
    await_progress();
    assert_int_equal(report_integer(job_report(), "rollbacks"), 0);
    long steps = finish(first) + finish(second);
    corf_comm *comm = join(member_options(mode, CORF_CLIENT));
    assert_ok(corf_checkpoint(comm, NULL));
    assert_ok(corf_stop(comm));
    counting model = resume_from_checkpoint(mode);
    assert_int_equal(count_of(&model, ALL_STEPS), steps);
}

static void a_job_that_exits_when_done_waits_a_while_for_a_dead_trainers_successor(void)
{
    start_cluster(1, "--exit-when-done");
    process_wait(start_trainer(CORF_SYNC, 0, "--fault kill --at 2"));
    assert_string_equal(cause_of_departure("trainer-0"), "closed");
    assert_ends(start_trainer(CORF_SYNC, 0, "--steps 3 --report"), 0, "total 5 to 5");
    assert_ends(cluster.coordinator, 0, "the last trainer has left");
    assert_int_equal(process_wait(cluster.servers[0]), 0);

    start_cluster(1, "--exit-when-done --orphan-timeout 1");
    process_wait(start_trainer(CORF_SYNC, 0, "--fault kill"));
    assert_ends(cluster.coordinator, 1, "its last trainer died, and no other came");
    process_wait(cluster.servers[0]);
}

static void assert_everyone_stops(corf_mode mode, int signal_number)
{
    start_cluster(1, "--orphan-timeout 1 --heartbeat-timeout 1");
    process *trainer = start_trainer(mode, 0, "--pause 2ms");
    await_progress();
    process_signal(cluster.coordinator, signal_number);
    assert_ends(trainer, 1, cluster.address);
    assert_contains(process_output(trainer), "UNAVAILABLE");
    assert_ends(cluster.servers[0], 1, cluster.address);
}

static void everyone_stops_when_the_coordinator_stays_away(corf_mode mode)
{
    assert_everyone_stops(mode, SIGKILL);
}

static void everyone_stops_when_the_coordinator_stays_frozen(corf_mode mode)
{
    assert_everyone_stops(mode, SIGSTOP);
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
        ONCE(a_call_for_a_checkpoint_outlives_the_coordinator),
        IN_EVERY_MODE(kills_of_the_coordinator_in_checkpoints_change_nothing),
        ONCE(a_job_that_exits_when_done_waits_a_while_for_a_dead_trainers_successor),
        IN_EVERY_MODE(everyone_stops_when_the_coordinator_stays_away),
        IN_EVERY_MODE(everyone_stops_when_the_coordinator_stays_frozen),
        IN_EVERY_MODE(a_killed_server_is_named_at_once),
        ONCE(a_frozen_server_is_named),
    };
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
