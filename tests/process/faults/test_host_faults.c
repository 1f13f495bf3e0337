/* Faults of a machine or of the network, in namespaces. Skipped where those are not allowed. */
#include "common/protocol/wire.h"
#include "tests/support/copies.h"
#include "tests/support/hosts.h"
#include "tests/support/load.h"

enum { SERVERS = 3, VICTIM_HOST = 2, TRAINER_HOST = SERVERS + 1 }; /* the victim is server-1 */

static void start_daemons(void)
{
    hosts_make(TRAINER_HOST + 2);
    hosts_start_coordinator(SERVERS, "--replicas 2 " SOON_SILENT);
    for (int number = 0; number < SERVERS; number++)
        hosts_start_server(number);
    hosts_choose(TRAINER_HOST);
}

static load start_on_hosts(corf_mode mode)
{
    start_daemons();
    return start_steps(mode);
}

static void assert_job_goes_on_without_one(const load *running)
{
    await(job_is_whole(SERVERS - 1));
    await_progress();
    hosts_heal();
    assert_copies_are_equal(2);
    assert_steps_are_exact(running);
}

/* The trainers still reach it, and it has not heard that it is evicted. */
static void a_server_that_cannot_reach_the_coordinator_is_passed_over(corf_mode mode)
{
    load running = start_on_hosts(mode);
    hosts_cut(VICTIM_HOST, COORDINATOR_HOST);
    assert_string_equal(cause_of_departure("server-1"), "silent");
    assert_job_goes_on_without_one(&running);
    assert_ends(cluster.servers[1], 1, "evicted");
}

/* The first waits in its step, and has no need of the server that holds the second up. */
static void start_uneven_trainers(process *trainers[2])
{
    start_daemons();
    trainers[0] = start_trainer(CORF_SYNC, 0, "");
    hosts_choose(TRAINER_HOST + 1);
    trainers[1] = start_trainer(CORF_SYNC, 1, "--fault dawdle --at 2 --point begun");
    await(process_has_said(trainers[0], "joined") && process_has_said(trainers[1], "fault"));
    await(strcmp(report_text(find_listed("trainers", "trainer-0"), "activity"), "in step") == 0);
}

/* From here on, the coordinator hears everyone. */
static void a_server_that_no_trainer_can_reach_is_passed_over(void)
{
    load running = {.mode = CORF_SYNC};
    start_uneven_trainers(running.trainers);
    hosts_cut(VICTIM_HOST, TRAINER_HOST);
    hosts_cut(VICTIM_HOST, TRAINER_HOST + 1);
    process_signal(running.trainers[1], SIGUSR2);
    assert_string_equal(cause_of_departure("server-1"), "cut off");
    assert_job_goes_on_without_one(&running);
    assert_ends(cluster.servers[1], 1, "cannot reach server-1");
}

static void a_trainer_that_alone_cannot_reach_a_server_is_evicted(void)
{
    process *trainers[2];
    start_uneven_trainers(trainers);
    hosts_cut(TRAINER_HOST + 1, VICTIM_HOST);
    process_signal(trainers[1], SIGUSR2);
    assert_ends(trainers[1], 1, "trainer-1 cannot reach server-1");
    await_progress();
    assert_int_equal(count_listed("servers"), SERVERS);
}

static void of_two_servers_that_are_cut_apart_one_goes(corf_mode mode)
{
    load running = start_on_hosts(mode);
    hosts_cut(VICTIM_HOST, VICTIM_HOST + 1);
    assert_job_goes_on_without_one(&running);
    assert_contains(process_output(cluster.coordinator), "cannot reach");
}

static void a_host_may_die_with_all_its_servers(void)
{
    hosts_make(3);
    hosts_start_coordinator(4, "--replicas 2");
    for (int number = 0; number < 4; number++) {
        hosts_choose(1 + number / 2);
        start_server(number);
    }
    load running = start_steps(CORF_SYNC);
    process_signal(cluster.servers[0], SIGKILL);
    process_signal(cluster.servers[1], SIGKILL);
    await(job_is_whole(2));
    assert_steps_are_exact(&running);
}

static void start_coordinator_on(int host, const char *options)
{
    hosts_choose(host);
    cluster.coordinator =
        process_start("-C '%s' %s corf-coordinator --servers 1 --heartbeat-timeout 60 "
                      "--listen 10.0.%d.2:7400 --address-file at %s",
                      cluster.folder, cluster.launcher, host, options);
}

static load start_and_cut_the_coordinator_off(const char *options)
{
    hosts_make(TRAINER_HOST + 2);
    snprintf(cluster.address, sizeof cluster.address, "file:%.50s/at", cluster.folder);
    start_coordinator_on(COORDINATOR_HOST, options);
    hosts_start_server(0);
    hosts_choose(TRAINER_HOST);
    load running = start_steps(CORF_SYNC);
    hosts_cut(COORDINATOR_HOST, EVERY_HOST);
    hosts_cut(EVERY_HOST, COORDINATOR_HOST);
    return running;
}

static void a_job_follows_a_coordinator_whose_host_has_vanished(void)
{
    load running = start_and_cut_the_coordinator_off("--data-dir state");
    process_signal(cluster.coordinator, SIGKILL);
    process_wait(cluster.coordinator);
    start_coordinator_on(TRAINER_HOST + 1, "--data-dir state");
    assert_steps_are_exact(&running);
}

static void a_long_cut_is_not_taken_for_the_end_of_a_coordinator_without_a_disk(void)
{
    load running = start_and_cut_the_coordinator_off("");
    nanoseconds until = clock_now() + COORDINATOR_TCP_TIMEOUT + 3 * SECOND;
    await(clock_now() > until);
    hosts_heal();
    assert_steps_are_exact(&running);
}

int main(int argc, char **argv)
{
    if (!hosts_enter(argv))
        return EXIT_SKIPPED;
    const scenario scenarios[] = {
        IN_MODE(a_server_that_cannot_reach_the_coordinator_is_passed_over, ASYNC),
        ONCE(a_server_that_no_trainer_can_reach_is_passed_over),
        ONCE(a_trainer_that_alone_cannot_reach_a_server_is_evicted),
        IN_MODE(of_two_servers_that_are_cut_apart_one_goes, HALF_ASYNC),
        ONCE(a_host_may_die_with_all_its_servers),
        ONCE(a_job_follows_a_coordinator_whose_host_has_vanished),
        ONCE(a_long_cut_is_not_taken_for_the_end_of_a_coordinator_without_a_disk),
    };
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
