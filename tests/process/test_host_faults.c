/* Faults of a machine or of the network, in namespaces. Skipped where those are not allowed. */
#include "tests/support/copies.h"
#include "tests/support/hosts.h"
#include "tests/support/load.h"

#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>

enum { SERVERS = 3, VICTIM_HOST = 2, TRAINER_HOST = SERVERS + 1 }; /* the victim is server-1 */

static load start_on_hosts(corf_mode mode)
{
    hosts_make(TRAINER_HOST + 1);
    hosts_start_coordinator(SERVERS, "--replicas 2 " SOON_SILENT);
    for (int number = 0; number < SERVERS; number++)
        hosts_start_server(number);
    hosts_choose(TRAINER_HOST);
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

/* In these two, the coordinator hears everyone. */
static void a_server_that_cannot_reach_the_trainers_is_passed_over(corf_mode mode)
{
    load running = start_on_hosts(mode);
    hosts_cut(VICTIM_HOST, TRAINER_HOST);
    assert_string_equal(cause_of_departure("server-1"), "cut off");
    assert_job_goes_on_without_one(&running);
    assert_ends(cluster.servers[1], 1, "cannot reach server-1");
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

static void mount_small_disk(const char *folder)
{
    assert_int_equal(unshare(CLONE_NEWNS), 0);
    assert_int_equal(mount("none", "/", "none", MS_REC | MS_PRIVATE, NULL), 0);
    assert_int_equal(mkdir(folder, 0700), 0);
    assert_int_equal(mount("none", folder, "tmpfs", 0, "size=4m"), 0);
}

static void a_full_disk_fails_the_checkpoint_and_nothing_else(void)
{
    keep_checkpoints();
    mount_small_disk(cluster.checkpoints);
    start_cluster(2, "--checkpoint-every 0.1");
    ballast_load(1024);
    load running = start_loop();
    await(checkpoint_figure("step") > 0);

    /* It goes on writing, so that it gets whatever a failed checkpoint gives back. */
    process *hog = process_start("sh -c 'while :; do cat /dev/zero >>%s/hog; sleep 0.01; done'",
                                 cluster.checkpoints);
    await(strstr(report_text(json_object_get(job_report(), "checkpoints"), "failure"),
                 "No space left"));
    assert_ends(process_start("corf status --coordinator %s", cluster.address), 0, "Checkpoint ");
    await_progress();
    process_signal(cluster.servers[1], SIGKILL);
    start_server(2);
    await(report_integer(job_report(), "rollbacks") == 1);
    assert_ballast_is_intact(1024);

    kill(-process_id(hog), SIGKILL);
    assert_int_equal(process_wait(process_start("rm %s/hog", cluster.checkpoints)), 0);
    long last = checkpoint_figure("last");
    await(checkpoint_figure("last") > last);
    assert_loop_is_exact(&running);
    assert_int_equal(umount2(cluster.checkpoints, MNT_DETACH), 0);
}

int main(int argc, char **argv)
{
    if (!hosts_enter(argv))
        return EXIT_SKIPPED;
    const scenario scenarios[] = {
        IN_MODE(a_server_that_cannot_reach_the_coordinator_is_passed_over, ASYNC),
        IN_MODE(a_server_that_cannot_reach_the_trainers_is_passed_over, SYNC),
        IN_MODE(of_two_servers_that_are_cut_apart_one_goes, HALF_ASYNC),
        ONCE(a_host_may_die_with_all_its_servers),
        ONCE(a_full_disk_fails_the_checkpoint_and_nothing_else),
    };
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
