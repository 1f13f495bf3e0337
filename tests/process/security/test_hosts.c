/* A job on five pretend machines, set up as docs/security.md says: with a secret and no --insecure,
 * listening on every address and advertising one. Skipped where namespaces are not allowed. */
#include "tests/support/copies.h"
#include "tests/support/hosts.h"
#include "tests/support/load.h"

#include <unistd.h>

enum { SERVERS = 2, TRAINER_HOST = SERVERS + 1, HOSTS = TRAINER_HOST + 2 };

/* Host N gets fd00:N::2 beside its 10.0.N.2. */
static void make_hosts_with_ipv6(void)
{
    assert_ends(shell("cd /proc/sys/net/ipv6/conf; echo 1 >all/forwarding && "
                      "echo 0 >default/accept_dad"),
                0, "");
    hosts_make(HOSTS);
    for (int host = 0; host < HOSTS; host++) {
        hosts_choose(host);
        assert_ends(shell("export N=%d; ip address add fd00:$N::1/64 dev link$N nodad && "
                          "env %s sh -ec 'ip address add fd00:$N::2/64 dev uplink nodad; "
                          "ip route add ::/0 via fd00:$N::1'",
                          host, cluster.launcher),
                    0, "");
    }
    snprintf(cluster.address, sizeof cluster.address, "[fd00:%d::2]:7400", COORDINATOR_HOST);
}

static void start_advertised_server(int number, const char *listen, const char *advertise)
{
    snprintf(cluster.server_options, sizeof cluster.server_options,
             "--listen '%s' --advertise %s --threads 2", listen, advertise);
    hosts_start_server(number);
}

static process *start_peer(int rank, const char *listen, const char *advertise)
{
    hosts_choose(TRAINER_HOST + rank);
    return shell("env CORF_COORDINATOR='%s' CORF_TRAINER_LISTEN='%s' "
                 "CORF_TRAINER_ADVERTISE=%s CORF_RANK=%d %s "
                 "\"$(dirname \"$(command -v corf)\")/examples/peers\"",
                 cluster.address, listen, advertise, rank, cluster.launcher);
}

static void start_daemons(void)
{
    char path[512];
    snprintf(path, sizeof path, "%s/secret", cluster.folder);
    assert_ends(shell("corf secret secret"), 0, "");
    setenv("CORF_SECRET_FILE", path, 1);
    make_hosts_with_ipv6();
    hosts_start_coordinator(SERVERS, "--listen '[::]:7400' --replicas 2 --trainers 2");
    start_advertised_server(0, "[::]:0", "fd00:1::2");
    start_advertised_server(1, "0.0.0.0:0", "10.0.2.2");
    await(count_listed("servers") == SERVERS);
    assert_contains(report_text(find_listed("servers", "server-0"), "address"), "[fd00:1::2]:");
    assert_contains(report_text(find_listed("servers", "server-1"), "address"), "10.0.2.2:");
}

static void an_encrypted_job_trains_across_hosts(void)
{
    start_daemons();
    hosts_choose(TRAINER_HOST);
    load running = start_steps(CORF_SYNC);
    assert_string_equal(report_text(find_listed("trainers", "trainer-0"), "host"), "host-3");
    assert_ends(
        shell("env CORF_SECRET_FILE= %s corf stop --coordinator 10.0.0.2:7400", cluster.launcher),
        1, "it needs the job's secret");
    assert_copies_are_equal(2);
    assert_steps_are_exact(&running);
}

static void authenticated_trainers_reach_one_another_across_hosts(void)
{
    setenv("CORF_NO_ENCRYPT", "1", 1);
    start_daemons();
    process *peers[] = {start_peer(0, "[::]:0", "fd00:3::2"), start_peer(1, "[::]:0", "fd00:4::2")};
    assert_ends(peers[0], 0, "the mean of all samples is 6");
    assert_ends(peers[1], 0, "the mean of all samples is 6");
}

static void a_server_that_other_hosts_cannot_reach_says_so(void)
{
    start_daemons();
    snprintf(cluster.server_options, sizeof cluster.server_options, "--listen 127.0.0.1:0");
    hosts_start_server(SERVERS);
    await(process_has_said(cluster.servers[SERVERS], "only this machine can reach 127.0.0.1:"));
    assert_false(process_has_said(cluster.servers[0], "only this machine"));
    start_advertised_server(SERVERS + 1, "127.0.0.1:0", "10.0.4.2");
    await(process_has_said(cluster.servers[SERVERS + 1], "only this machine can reach 10.0.4.2:"));
    assert_ends(shell("corf-server --listen 0.0.0.0:0 --advertise 0.0.0.0"), 2,
                "no machine's address");
}

static void the_job_tells_of_a_last_copy_that_trainers_cannot_reach(void)
{
    unsetenv("CORF_SECRET_FILE");
    unsetenv("CORF_NO_ENCRYPT");
    setenv("CORF_INSECURE", "1", 1);
    hosts_make(TRAINER_HOST + 1);
    hosts_start_coordinator(1, "--heartbeat-timeout 1.5 --http 0.0.0.0:7401");
    start_advertised_server(0, "0.0.0.0:0", "10.0.2.2");
    hosts_choose(TRAINER_HOST);
    start_trainer(CORF_ASYNC, 0, "--steps 1");
    await(process_has_said(cluster.coordinator, "which holds a last copy"));
    assert_contains(process_output(cluster.coordinator),
                    "trainer-0 cannot reach server-0 at 10.0.2.2:");
    assert_contains(process_output(cluster.coordinator), "page is at http://host-0:7401/");
    assert_ends(shell("corf stop"), 0, "");
    assert_ends(cluster.servers[0], 0, "ending: the job was stopped");
    assert_int_equal(occurrences(process_output(cluster.coordinator), "a last copy"), 1);
}

static void trainers_on_two_loopbacks_do_not_wait_for_their_time_out(void)
{
    start_daemons();
    process *peers[] = {start_peer(0, "127.0.0.1:0", ""), start_peer(1, "127.0.0.1:0", "")};
    assert_ends(peers[0], 1, "trainer-1");
    assert_ends(peers[1], 1, "trainer-0");
    /* The slower may hear only that the other has gone. */
    assert_true(process_has_said(peers[0], "CORF_TRAINER_LISTEN") ||
                process_has_said(peers[1], "CORF_TRAINER_LISTEN"));
}

int main(int argc, char **argv)
{
    if (!hosts_enter(argv) || access("/proc/sys/net/ipv6/conf", F_OK) != 0)
        return EXIT_SKIPPED;
    unsetenv("CORF_INSECURE");
    const scenario scenarios[] = {
        ONCE(an_encrypted_job_trains_across_hosts),
        ONCE(authenticated_trainers_reach_one_another_across_hosts),
        ONCE(a_server_that_other_hosts_cannot_reach_says_so),
        ONCE(trainers_on_two_loopbacks_do_not_wait_for_their_time_out),
        ONCE(the_job_tells_of_a_last_copy_that_trainers_cannot_reach),
    };
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
