/* Trainers come and go for ever, and the daemons do not grow. */
#include "tests/support/checks.h"

#include <dirent.h>

/* A sanitizer's own memory comes and goes by megabytes, so with one this is a short search for
 * leaks. Otherwise it is 2,100 trainers, and the warm-up fills the list of those who have left. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
enum { CROWD = 19, WARMING_ROUNDS = 1, ROUNDS = 3, MOST_GROWTH_KIB = 64 * 1024 };
#else
enum { CROWD = 49, WARMING_ROUNDS = 22, ROUNDS = 20, MOST_GROWTH_KIB = 700 };
#endif

static int count_descriptors(const process *process)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd", (int)process_id(process));
    DIR *folder = opendir(path);
    assert_non_null(folder);
    int count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static long resident_kib(const process *process)
{
    return process_await_number(
        process_start("grep RssAnon /proc/%d/status", (int)process_id(process)), "RssAnon:");
}

/* The modes take turns. Returns the steps that count: in SYNC none was committed. */
static int join_and_kill(int rounds)
{
    static const corf_mode modes[] = {CORF_ASYNC, CORF_SYNC, CORF_HALF_ASYNC, CORF_GEO};
    static size_t turn;
    char options[64];
    snprintf(options, sizeof options, "--crowd %d --fault kill", CROWD);
    int steps = 0;
    for (int round = 0; round < rounds; round++) {
        corf_mode mode = modes[turn++ % COUNT_OF(modes)];
        assert_ends(start_trainer(mode, 0, options), KILLED_BY(SIGKILL), "fault");
        await(job_report() && count_listed("trainers") == 0);
        steps += mode == CORF_SYNC ? 0 : CROWD;
    }
    return steps;
}

static void joins_and_kills_leave_nothing_in_the_daemons(void)
{
    /* With no --data-dir, whose write buffers would take megabytes to fill. */
    keep_checkpoints();
    cluster.coordinator = process_start(
        "corf-coordinator --listen %s --checkpoint-dir %s --log-level error " NEVER_SILENT,
        cluster.address, cluster.checkpoints);
    start_server(0);
    process *daemons[] = {cluster.coordinator, cluster.servers[0]};
    int descriptors[2];
    long resident[2];
    int steps = join_and_kill(WARMING_ROUNDS);
    for (int i = 0; i < 2; i++) {
        descriptors[i] = count_descriptors(daemons[i]);
        resident[i] = resident_kib(daemons[i]);
    }
    steps += join_and_kill(ROUNDS);
    for (int i = 0; i < 2; i++) {
        await(count_descriptors(daemons[i]) <= descriptors[i]);
        long growth = resident_kib(daemons[i]) - resident[i];
        print_message("daemon %d grew by %ld KiB\n", i, growth);
        assert_true(growth < MOST_GROWTH_KIB);
    }
    corf_comm *comm = join(member_options(CORF_ASYNC, CORF_CLIENT));
    assert_ok(corf_checkpoint(comm, NULL));
    process_signal(cluster.servers[0], SIGKILL);
    process_wait(cluster.servers[0]);
    start_server(0);
    await(corf_rollbacks(comm) == 1);
    counting model = join_counting(CORF_ASYNC, CORF_TRAINER);
    assert_int_equal(count_of(&model, ALL_STEPS), steps);
}

int main(int argc, char **argv)
{
    const scenario scenarios[] = {ONCE(joins_and_kills_leave_nothing_in_the_daemons)};
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
