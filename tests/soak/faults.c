#include "tests/soak/faults.h"

#include "tests/soak/job.h"

#include <poll.h>
#include <sys/resource.h>

/* ---- Signals and cuts ---- */

static void signal_server(int signal_number)
{
    int number = draw(SERVERS);
    print_message("server-%d", number);
    strike(cluster.servers[number], signal_number);
}

static void signal_coordinator(int signal_number)
{
    strike(cluster.coordinator, signal_number);
}

/* Outside a batch loop no one knows how many steps a killed trainer took, so it is retired. */
static void signal_trainer(int signal_number)
{
    process *victim = trainer_in(draw(TRAINERS));
    if (job.kind.mode == CORF_SYNC || signal_number != SIGKILL)
        strike(victim, signal_number);
    else if (process_has_said(victim, "joined"))
        strike(victim, SIGUSR1);
}

static void cut(int one, int other)
{
    int ways = draw(3);
    print_message("host %d %s %d", one, (const char *[]){"to", "from", "and"}[ways], other);
    if (ways != 1)
        hosts_cut(one, other);
    if (ways != 0)
        hosts_cut(other, one);
}

static void cut_server_from(int host)
{
    cut(1 + draw(SERVERS), host);
}

static void cut_servers_apart(int unused)
{
    (void)unused;
    int first = draw(SERVERS);
    cut(1 + first, 1 + (first + 1 + draw(SERVERS - 1)) % SERVERS);
}

static void cut_server_from_trainer(int unused)
{
    (void)unused;
    cut_server_from(FIRST_TRAINER_HOST + draw(TRAINERS));
}

static void cut_coordinator_from(int host)
{
    cut(COORDINATOR_HOST, host);
}

/* ---- Links ---- */

static void shape(int host, int kilobits)
{
    print_message("host %d to %d kbit/s", host, kilobits);
    hosts_shape(host, kilobits);
}

static void slow_any_link(int least_kilobits)
{
    int host = draw(HOSTS);
    shape(host, least_kilobits << draw(4));
}

static void slow_server_link(int least_kilobits)
{
    int host = 1 + draw(SERVERS);
    shape(host, least_kilobits << draw(3));
}

/* ---- Memory ---- */

/* The cargo does the filling. */
static void name_server(int number)
{
    print_message("server-%d", number);
}

/* Only the soft limit changes, since raising a hard one again needs a privilege. */
static void limit_data(process *server, rlim_t bytes)
{
    struct rlimit limit;
    if (!process_is_running(server) || prlimit(process_id(server), RLIMIT_DATA, NULL, &limit) != 0)
        return;
    limit.rlim_cur = MIN(bytes, limit.rlim_max);
    prlimit(process_id(server), RLIMIT_DATA, &limit, NULL);
}

/* It leaves less room than the small server has, so this limit is reached first. */
static void limit_server(int least_mebibytes)
{
    int number = draw(SERVERS);
    int mebibytes = least_mebibytes + draw(least_mebibytes);
    print_message("server-%d to %d MiB more", number, mebibytes);
    process *server = cluster.servers[number];
    long kibibytes = process_await_number(
        process_start("grep VmData /proc/%d/status", (int)process_id(server)), "VmData:");
    limit_data(server, ((rlim_t)kibibytes << 10) + (rlim_t)mebibytes * MIB);
    poll(NULL, 0, 1100); /* a server reads its limits once a second */
}

/* ---- The checkpoint folder ---- */

static void fill_folder(int unused)
{
    (void)unused;
    assert_ends(shell("touch full"), 0, "");
}

static void stall_folder(int unused)
{
    (void)unused;
    assert_ends(shell("touch slow"), 0, "");
}

/* The daemons may be writing meanwhile, so rm may fail and leave something, as a real purge can. */
static void purge_folder(int unused)
{
    (void)unused;
    process_wait(shell("rm -rf checkpoints"));
}

/* ---- The table ---- */

static fault faults[] = {
    {"kill a server", signal_server, SIGKILL, .copies = 1, .traits = BLOW},
    {"freeze a server", signal_server, SIGSTOP, .copies = 1, .traits = BLOW},
    {"drain a server", signal_server, SIGTERM, .copies = 0, .traits = BLOW},
    {"kill the coordinator", signal_coordinator, SIGKILL, .copies = 0, .traits = BLOW},
    {"freeze the coordinator", signal_coordinator, SIGSTOP, .copies = 0, .traits = BLOW},
    {"kill or retire a trainer", signal_trainer, SIGKILL, .copies = 0, .traits = BLOW},
    {"freeze a trainer", signal_trainer, SIGSTOP, .copies = 0, .traits = BLOW},
    {"cut a server off", cut_server_from, EVERY_HOST, .copies = 1, .traits = BLOW},
    {"cut a server from the coordinator", cut_server_from, COORDINATOR_HOST, .copies = 1,
     .traits = BLOW},
    {"cut a server from another", cut_servers_apart, 0, .copies = 1, .traits = BLOW},
    {"cut a server from a trainer", cut_server_from_trainer, 0, .copies = 1, .traits = BLOW},
    {"cut the coordinator off", cut_coordinator_from, EVERY_HOST, .copies = SERVERS,
     .traits = BLOW},
    {"slow a link", slow_any_link, 128, .traits = NARROW},
    {"saturate a server's link", slow_server_link, 8000, .traits = CARGO},
    {"fill a server's --memory", name_server, SMALL_SERVER, .traits = SHORTAGE | CARGO},
    {"fill a server's ulimit -d", limit_server, 16, .traits = SHORTAGE | CARGO},
    {"fill the checkpoint folder", fill_folder, 0, .traits = FOLDER},
    {"stall the checkpoint folder", stall_folder, 0, .traits = FOLDER},
    {"purge the checkpoint folder", purge_folder, 0, .traits = FOLDER | BARS_ROLLBACK},
};

fault *fault_draw(void)
{
    return &faults[draw(COUNT_OF(faults))];
}

void fault_cause(fault *chosen)
{
    chosen->count++;
    print_message(" [%s: ", chosen->name);
    chosen->cause(chosen->argument);
    print_message("]");
}

void faults_heal(void)
{
    hosts_heal();
    assert_ends(shell("rm -f full slow"), 0, "");
    strike(cluster.coordinator, SIGCONT);
    for (int number = 0; number < SERVERS; number++) {
        limit_data(cluster.servers[number], RLIM_INFINITY);
        strike(cluster.servers[number], SIGCONT);
    }
    for (int place = 0; place < TRAINERS; place++)
        strike(trainer_in(place), SIGCONT);
}

void faults_report(void)
{
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        printf("%5d  %s\n", faults[i].count, faults[i].name);
}
