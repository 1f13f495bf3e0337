#include "tests/support/hosts.h"

#include <errno.h>
#include <sched.h>
#include <unistd.h>

/* Host N is 10.0.N.2, and sees the router as 10.0.N.1. */

static bool has_entered;
static int cuts;                     /* each is a routing rule, numbered from 1 */
static process *holders[MOST_HOSTS]; /* each keeps a host's namespaces alive */
static bool is_shaped[MOST_HOSTS];

static bool shell_succeeds(const char *line)
{
    return system(line) == 0; /* NOLINT(cert-env33-c) */
}

static void become_root_of_a_namespace(char **argv)
{
    if (geteuid() == 0 || !shell_succeeds("unshare --map-root-user true"))
        return;
    execlp("unshare", "unshare", "--map-root-user", argv[0], argv[1], (char *)NULL);
}

bool hosts_enter(char **argv)
{
    if (unshare(CLONE_NEWNET) != 0) {
        int error = errno;
        become_root_of_a_namespace(argv);
        fprintf(stderr, "cannot make a network namespace: %s\n", strerror(error));
        return false;
    }
    char *path;
    if (asprintf(&path, "%s:/usr/sbin:/sbin", getenv("PATH")) < 0)
        return false;
    setenv("PATH", path, 1);
    free(path);
    setenv("CORF_INSECURE", "1", 1);
    setenv("CORF_TRANSPORT", "tcp", 1);
    has_entered = shell_succeeds("ip link set lo up && echo 1 >/proc/sys/net/ipv4/ip_forward && "
                                 "ip link add name trial type veth && ip link delete trial");
    if (!has_entered)
        fputs("cannot route between network namespaces; that needs iproute2 and veth\n", stderr);
    return has_entered;
}

static void must_succeed(process *command)
{
    assert_int_equal(process_wait(command), 0);
}

static void make_host(int host)
{
    holders[host] = process_start(
        "unshare --net --uts sh -ec 'hostname host-%d; echo ready; exec sleep infinity'", host);
    await(process_has_said(holders[host], "ready"));
    /* The link of an earlier test's host goes a moment after that host. */
    must_succeed(process_start(
        "N=%d HOLDER=%d sh -ec 'ip link delete link$N 2>/dev/null || true; "
        "ip link add name link$N type veth peer name uplink netns $HOLDER; "
        "ip address add 10.0.$N.1/24 dev link$N; ip link set link$N up; "
        "nsenter --target $HOLDER --net sh -ec \"ip link set lo up; ip link set uplink up; "
        "ip address add 10.0.$N.2/24 dev uplink; ip route add default via 10.0.$N.1\"'",
        host, (int)process_id(holders[host])));
}

void hosts_make(int count)
{
    assert_in_range(count, 1, MOST_HOSTS);
    assert_true(has_entered);
    memset(is_shaped, 0, sizeof is_shaped); /* those links have gone with their hosts */
    hosts_heal();
    for (int host = 0; host < count; host++)
        make_host(host);
    snprintf(cluster.address, sizeof cluster.address, "10.0.%d.2:7400", COORDINATOR_HOST);
}

void hosts_choose(int host)
{
    snprintf(cluster.launcher, sizeof cluster.launcher,
             "CORF_SERVER_LISTEN=10.0.%d.2:0 nsenter --target %d --net --uts", host,
             (int)process_id(holders[host]));
}

void hosts_start_coordinator(int servers, const char *options)
{
    hosts_choose(COORDINATOR_HOST);
    start_coordinator(servers, options);
}

void hosts_start_server(int number)
{
    hosts_choose(number + 1);
    start_server(number);
}

static const char *selector(int host, char text[32])
{
    snprintf(text, 32, "10.0.%d.2", host);
    return host == EVERY_HOST ? "all" : text;
}

void hosts_cut(int from, int to)
{
    char source[32], destination[32];
    assert_true(has_entered);
    must_succeed(process_start("ip rule add priority %d from %s to %s blackhole", ++cuts,
                               selector(from, source), selector(to, destination)));
}

void hosts_drop_connection(int from, const char *to)
{
    char label[32];
    snprintf(label, sizeof label, "10.0.%d.2:", from);
    process *listing = process_start("nsenter --target %d --net ss -Htn state established dst %s",
                                     (int)process_id(holders[from]), to);
    must_succeed(listing);
    must_succeed(
        process_start("ip rule add priority %d from 10.0.%d.2 ipproto tcp sport %ld blackhole",
                      ++cuts, from, process_await_number(listing, label)));
}

static void change_queues(int host, const char *verb, const char *discipline)
{
    must_succeed(process_start("tc qdisc %s dev link%d root %s", verb, host, discipline));
    must_succeed(process_start("nsenter --target %d --net tc qdisc %s dev uplink root %s",
                               (int)process_id(holders[host]), verb, discipline));
}

void hosts_shape(int host, int kilobits)
{
    char discipline[64];
    snprintf(discipline, sizeof discipline, "tbf rate %dkbit burst 4k latency 400ms", kilobits);
    change_queues(host, "replace", discipline);
    is_shaped[host] = true;
}

bool hosts_link_was_full(int host)
{
    return is_shaped[host] &&
           process_await_number(process_start("tc -s qdisc show dev link%d", host), "overlimits ") >
               0;
}

void hosts_heal(void)
{
    for (int host = 0; host < MOST_HOSTS; host++) {
        if (is_shaped[host])
            change_queues(host, "delete", "");
        is_shaped[host] = false;
    }
    for (; cuts > 0; cuts--)
        must_succeed(process_start("ip rule delete priority %d", cuts));
}
