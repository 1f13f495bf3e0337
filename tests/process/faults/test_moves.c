/* Servers join and are drained while training goes on. */
#include "tests/support/copies.h"
#include "tests/support/load.h"

enum { PARTITIONS = 256, BALLAST_ROWS = 8192 };

static process *drain(const char *server)
{
    return process_start("corf drain --coordinator %s %s", cluster.address, server);
}

static void every_server_can_be_replaced_under_load(corf_mode mode)
{
    start_cluster(2, mode == CORF_SYNC || mode == CORF_ASYNC ? "--replicas 2" : "");
    load running = start_steps(mode);
    start_server(2);
    await(job_is_whole(3));
    start_server(3);
    process *command = drain("server-0");
    await(count_listed("departed") == 1 || count_listed("servers") == 4);
    process_signal(cluster.servers[1], SIGTERM);
    assert_int_equal(process_wait(command), 0);
    assert_int_equal(process_wait(cluster.servers[0]), 0);
    assert_int_equal(process_wait(cluster.servers[1]), 0);
    assert_string_equal(cause_of_departure("server-1"), "drained");
    await(job_is_whole(2));
    assert_steps_are_exact(&running);
}

static bool is_whole_with_arrivals_only_at_the_last(void)
{
    const json_t *servers = json_object_get(job_report(), "servers");
    for (size_t i = 0; i < 3; i++)
        assert_int_equal(report_integer(json_array_get(servers, i), "arriving"), 0);
    return job_is_whole(4);
}

static void a_newcomer_takes_its_share_and_nothing_else_moves(void)
{
    start_cluster(3, "--replicas 2");
    ballast_load(BALLAST_ROWS);
    start_server(3);
    await(is_whole_with_arrivals_only_at_the_last());
    for (int number = 0; number < 4; number++) {
        assert_int_equal(server_figure(number, "partitions"), PARTITIONS / 4);
        assert_int_equal(server_figure(number, "copies"), 2 * PARTITIONS / 4);
    }
    assert_copies_are_equal(2);
    assert_ballast_is_intact(BALLAST_ROWS);
}

/* Returns with the newcomer frozen, and copies on their way to it. */
static void catch_a_move_to(int newcomer)
{
    start_server(newcomer);
    await(server_figure(newcomer, "arriving") > 0);
    process_signal(cluster.servers[newcomer], SIGSTOP);
    await(server_figure(newcomer, "arriving") > 0);
}

static void kill_an_end_of_a_move(corf_mode mode, int victim)
{
    start_cluster(2, "--replicas 2 " NEVER_SILENT);
    ballast_load(BALLAST_ROWS);
    load running = start_steps(mode);
    catch_a_move_to(2);
    process_signal(cluster.servers[victim], SIGKILL);
    if (victim != 2)
        process_signal(cluster.servers[2], SIGCONT);
    await(job_is_whole(2));
    assert_copies_are_equal(2);
    assert_ballast_is_intact(BALLAST_ROWS);
    assert_steps_are_exact(&running);
}

static void the_source_of_a_move_may_die(corf_mode mode)
{
    kill_an_end_of_a_move(mode, 1);
}

static void the_target_of_a_move_may_die(corf_mode mode)
{
    kill_an_end_of_a_move(mode, 2);
}

static void a_drain_that_cannot_be_done_says_why(void)
{
    start_cluster(1, "");
    counting model = join_counting(CORF_ASYNC, CORF_TRAINER);
    assert_ends(drain("server-9"), 1, "no server named 'server-9'");
    assert_ends(drain("server-0"), 1, "the job's last server");
    assert_int_equal(count_of(&model, ALL_STEPS), 0);
}

/* Its handover cannot end, as a server that is to take from it is frozen. */
static void a_second_signal_makes_a_server_leave_at_once(void)
{
    start_cluster(3, "--replicas 2 " NEVER_SILENT);
    load running = start_steps(CORF_ASYNC);
    process_signal(cluster.servers[2], SIGSTOP);
    process_signal(cluster.servers[0], SIGTERM);
    await(process_has_said(cluster.coordinator, "server-0 is handing"));
    assert_ends(process_start("corf status --coordinator %s", cluster.address), 0, ", draining");
    assert_ends(drain("--timeout 0.2 server-0"), 1, "0.2 s");
    process_signal(cluster.servers[0], SIGTERM);
    assert_int_equal(process_wait(cluster.servers[0]), 0);
    assert_string_equal(cause_of_departure("server-0"), "left");
    process_signal(cluster.servers[2], SIGCONT);
    await(job_is_whole(2));
    assert_steps_are_exact(&running);
}

int main(int argc, char **argv)
{
    const scenario scenarios[] = {
        IN_EVERY_MODE(every_server_can_be_replaced_under_load),
        ONCE(a_newcomer_takes_its_share_and_nothing_else_moves),
        IN_MODE(the_source_of_a_move_may_die, SYNC),
        IN_MODE(the_source_of_a_move_may_die, ASYNC),
        IN_MODE(the_target_of_a_move_may_die, SYNC),
        IN_MODE(the_target_of_a_move_may_die, ASYNC),
        ONCE(a_drain_that_cannot_be_done_says_why),
        ONCE(a_second_signal_makes_a_server_leave_at_once),
    };
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
