/* Trainers come and go for ever, and the daemons do not grow. */
#include "tests/support/checks.h"

#include <dirent.h>

/* The warm-up fills the coordinator's list of those who have left. */
enum { CROWD = 49, WARMING_ROUNDS = 22, ROUNDS = 20 };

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

static void join_and_kill(int rounds)
{
    char options[64];
    snprintf(options, sizeof options, "--crowd %d --fault kill", CROWD);
    for (int round = 0; round < rounds; round++)
        assert_ends(start_trainer(CORF_ASYNC, 0, options), KILLED_BY(SIGKILL), "fault");
    await(job_report() && count_listed("trainers") == 0);
}

static void two_thousand_joins_and_kills_leave_nothing_in_the_daemons(void)
{
    /* The sanitizer would otherwise hold on to freed memory. */
    cluster.coordinator = process_start("ASAN_OPTIONS=quarantine_size_mb=0 corf-coordinator "
                                        "--listen %s --log-level error " NEVER_SILENT,
                                        cluster.address);
    cluster.servers[0] = process_start(
        "ASAN_OPTIONS=quarantine_size_mb=0 corf-server --coordinator %s", cluster.address);
    process *daemons[] = {cluster.coordinator, cluster.servers[0]};
    int descriptors[2];
    long resident[2];
    join_and_kill(WARMING_ROUNDS);
    for (int i = 0; i < 2; i++) {
        descriptors[i] = count_descriptors(daemons[i]);
        resident[i] = resident_kib(daemons[i]);
    }
    join_and_kill(ROUNDS);
    for (int i = 0; i < 2; i++) {
        await(count_descriptors(daemons[i]) <= descriptors[i]);
        long growth = resident_kib(daemons[i]) - resident[i];
        print_message("daemon %d grew by %ld KiB\n", i, growth);
        assert_true(growth < ROUNDS * (CROWD + 1) / 2); /* half a KiB for each that came */
    }
    counting model = join_counting(CORF_ASYNC, CORF_TRAINER);
    assert_int_equal(count_of(&model, ALL_STEPS), (WARMING_ROUNDS + ROUNDS) * CROWD);
}

int main(int argc, char **argv)
{
    const scenario scenarios[] = {ONCE(two_thousand_joins_and_kills_leave_nothing_in_the_daemons)};
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
