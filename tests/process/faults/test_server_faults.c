/* Servers die, and their copies take over; or the last copy goes, and the job rolls back. */
#include "tests/support/copies.h"
#include "tests/support/load.h"

#include <poll.h>

static void kill_server(int number)
{
    process_signal(cluster.servers[number], SIGKILL);
    process_wait(cluster.servers[number]);
}

/* ---- With replicas ---- */

static void no_push_is_lost_or_repeated_when_servers_are_killed(corf_mode mode)
{
    start_cluster(3, "--replicas 2 " NEVER_SILENT);
    load running = start_steps(mode);
    kill_server(1);
    await(job_is_whole(2));
    assert_copies_are_equal(2);
    kill_server(0); /* so the rebuilt copies are all that is left of some partitions */
    await(count_listed("servers") == 1);
    assert_int_equal(count_listed("short_partitions"), 256);
    assert_steps_are_exact(&running);
}

static void three_copies_outlive_two_kills_at_once(void)
{
    snprintf(cluster.server_options, sizeof cluster.server_options, "--threads 2");
    start_cluster(4, "--replicas 3 " NEVER_SILENT);
    load running = start_loop();
    process_signal(cluster.servers[1], SIGKILL);
    kill_server(2);
    start_server(4);
    await(job_is_whole(3));
    assert_copies_are_equal(3);
    assert_loop_is_exact(&running);
}

static void a_frozen_server_is_passed_over_and_refused_when_it_wakes(corf_mode mode)
{
    start_cluster(3, "--replicas 2 " SOON_SILENT);
    load running = start_steps(mode);
    process_signal(cluster.servers[1], SIGSTOP);
    assert_string_equal(cause_of_departure("server-1"), "silent");
    process_signal(cluster.servers[1], SIGCONT);
    assert_ends(cluster.servers[1], 1, "server-1");
    assert_contains(process_output(cluster.servers[1]), "was evicted: it was silent");
    await(job_is_whole(2));
    assert_copies_are_equal(2);
    assert_steps_are_exact(&running);
}

/* It has the old one's name and address. Only the closed connection can tell them apart in time. */
static void a_server_restarted_at_once_is_taken_as_a_new_one(corf_mode mode)
{
    start_cluster(2, "--replicas 2 " NEVER_SILENT);
    load running = start_steps(mode);
    snprintf(cluster.server_options, sizeof cluster.server_options, "--listen %s",
             report_text(find_listed("servers", "server-1"), "address"));
    kill_server(1);
    poll(NULL, 0, 100);
    start_server(1);
    await(server_figure(1, "pid") == process_id(cluster.servers[1]));
    await(job_is_whole(2));
    assert_copies_are_equal(2);
    kill_server(0);
    assert_steps_are_exact(&running);
}

/* A step stays open, so its pushes are only staged when the new copies are made. */
static void new_copies_get_the_staged_pushes(void)
{
    start_cluster(2, "--replicas 2 " NEVER_SILENT);
    counting model = join_counting(CORF_SYNC, CORF_TRAINER);
    assert_ok(counting_push_shared(&model));
    assert_ok(corf_flush(model.comm));
    kill_server(0);
    start_server(2);
    await(server_figure(2, "copies") == 256 && job_is_whole(2));
    kill_server(1);
    assert_int_equal(count_of(&model, ALL_STEPS), 0);
    assert_ok(corf_step(model.comm));
    assert_int_equal(count_of(&model, ALL_STEPS), 1);
}

static void copies_are_rebuilt_from_rows_on_disk(void)
{
    enum { ROWS = 24 * 1024 };
    snprintf(cluster.server_options, sizeof cluster.server_options,
             "--threads 1 --memory 40M --data-dir %s/rows", cluster.folder);
    start_cluster(2, "--replicas 2 " NEVER_SILENT);
    ballast_load(ROWS);
    await(server_figure(1, "memory_bytes") < ROWS * (long)KIB * 3 / 4); /* the rest is on disk */
    load running = start_steps(CORF_ASYNC);
    kill_server(0);
    start_server(2);
    await(server_figure(2, "copies") == 256 && job_is_whole(2));
    assert_copies_are_equal(2);
    kill_server(1);
    assert_ballast_is_intact(ROWS);
    assert_steps_are_exact(&running);
}

/* Before it has seen the death, as it acts on it, and while the copies are being rebuilt. */
static void the_coordinator_may_die_during_a_failover(void)
{
    start_cluster(3, "--replicas 2 " SOON_SILENT);
    ballast_load(4096);
    load running = start_loop();
    for (int number = 0; number < 3; number++) {
        kill_server(number);
        await(number < 1 || count_listed("servers") == 2);
        await(number < 2 || count_listed("short_partitions") < 160);
        restart_coordinator();
        await(job_is_whole(2));
        start_server(number);
        await(job_is_whole(3));
    }
    assert_copies_are_equal(2);
    assert_ballast_is_intact(4096);
    assert_loop_is_exact(&running);
}

/* ---- Without replicas (test_daemon_faults.c has the job that has no checkpoint either) ----
 */

static void a_lost_partition_rolls_plain_steps_back_and_says_so(corf_mode mode)
{
    keep_checkpoints();
    start_cluster(2, NEVER_SILENT);
    counting model = join_counting(mode, CORF_TRAINER);
    for (int step = 1; step <= 5; step++) {
        assert_ok(counting_push_shared(&model));
        assert_ok(corf_step(model.comm));
        assert_ok(step == 3 ? corf_checkpoint(model.comm, NULL) : corf_flush(model.comm));
    }
    kill_server(1);
    start_server(1);
    await(corf_rollbacks(model.comm) == 1);
    assert_fails(corf_step(model.comm), CORF_ROLLED_BACK, "checkpoint");
    assert_contains(process_output(cluster.coordinator), "rolled back from step ");
    assert_int_equal(count_of(&model, ALL_STEPS), 3);
    assert_ok(counting_push_shared(&model));
    assert_ok(corf_step(model.comm));
    assert_ok(corf_flush(model.comm));
    assert_int_equal(count_of(&model, ALL_STEPS), 4);
}

static void a_loop_redoes_its_work_on_the_servers_that_remain(void)
{
    keep_checkpoints();
    start_cluster(3, "--checkpoint-every 0.5 " SOON_SILENT);
    load running = start_loop();
    await(checkpoint_figure("step") > 0);
    kill_server(1);
    await(report_integer(job_report(), "rollbacks") == 1);
    assert_contains(strstr(process_output(cluster.coordinator), "rolled back"), "server-1");
    assert_loop_is_exact(&running);
}

static void a_loss_before_any_training_is_saved_goes_back_to_the_start(void)
{
    keep_checkpoints();
    start_cluster(2, NEVER_SILENT);
    await(checkpoint_figure("last") == 1);
    load running = start_steps(CORF_ASYNC);
    kill_server(1);
    start_server(1);
    assert_ends(running.trainers[0], 1, "ROLLED_BACK");
    assert_contains(strstr(process_output(cluster.coordinator), "to step 0"), "server-1");
}

int main(int argc, char **argv)
{
    const scenario scenarios[] = {
        IN_EVERY_MODE(no_push_is_lost_or_repeated_when_servers_are_killed),
        ONCE(three_copies_outlive_two_kills_at_once),
        IN_MODE(a_frozen_server_is_passed_over_and_refused_when_it_wakes, SYNC),
        IN_MODE(a_frozen_server_is_passed_over_and_refused_when_it_wakes, ASYNC),
        IN_MODE(a_server_restarted_at_once_is_taken_as_a_new_one, SYNC),
        IN_MODE(a_server_restarted_at_once_is_taken_as_a_new_one, ASYNC),
        ONCE(new_copies_get_the_staged_pushes),
        ONCE(copies_are_rebuilt_from_rows_on_disk),
        ONCE(the_coordinator_may_die_during_a_failover),
        IN_EVERY_MODE(a_lost_partition_rolls_plain_steps_back_and_says_so),
        ONCE(a_loop_redoes_its_work_on_the_servers_that_remain),
        ONCE(a_loss_before_any_training_is_saved_goes_back_to_the_start),
    };
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
