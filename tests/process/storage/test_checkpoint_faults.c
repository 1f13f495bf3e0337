/* A daemon is killed in the middle of a checkpoint, and the job goes on. */
#include "tests/support/copies.h"
#include "tests/support/load.h"

#include <glob.h>

enum { SERVERS = 2, BALLAST_ROWS = 1024 };

#define JOB "--checkpoint-every 0.1 --checkpoint-keep 0 " SOON_SILENT

/* What the folder holds at each stage; the second pattern is what it does not hold yet. */
static const char *const stages[][2] = {
    {"*.partial", "*.partial/MANIFEST"},
    {"*.partial/MANIFEST", "nothing"},
};

static bool folder_holds(const char *pattern)
{
    char path[512];
    snprintf(path, sizeof path, "%s/%s", cluster.checkpoints, pattern);
    glob_t found;
    bool holds = glob(path, GLOB_NOSORT, NULL, &found) == 0;
    globfree(&found);
    return holds;
}

static bool is_at(size_t stage)
{
    return folder_holds(stages[stage][0]) && !folder_holds(stages[stage][1]);
}

static void signal_daemons(int signal_number)
{
    process_signal(cluster.coordinator, signal_number);
    for (int number = 0; number < SERVERS; number++)
        process_signal(cluster.servers[number], signal_number);
}

/* Some stages last microseconds. After a second of trying, a later one has to do. */
static void freeze_daemons_at(size_t stage)
{
    long last = checkpoint_figure("last");
    await(checkpoint_figure("last") > last);
    for (nanoseconds end = clock_now() + SECOND; clock_now() < end;) {
        if (!is_at(stage))
            continue;
        signal_daemons(SIGSTOP);
        if (is_at(stage))
            return;
        signal_daemons(SIGCONT);
    }
    print_message("stage %zu was not caught\n", stage);
    signal_daemons(SIGSTOP);
}

static load start_job(void)
{
    keep_checkpoints();
    start_cluster(SERVERS, JOB);
    ballast_load(BALLAST_ROWS);
    return start_loop();
}

static void assert_nothing_was_lost(const load *running)
{
    assert_ballast_is_intact(BALLAST_ROWS);
    assert_loop_is_exact(running);
}

static void the_job_goes_on_when_the_coordinator_is_killed(void)
{
    load running = start_job();
    for (size_t stage = 0; stage < COUNT_OF(stages); stage++) {
        freeze_daemons_at(stage);
        restart_coordinator();
        signal_daemons(SIGCONT);
        await_progress();
    }
    assert_int_equal(report_integer(job_report(), "rollbacks"), 0);
    assert_nothing_was_lost(&running);
}

static void the_job_rolls_back_when_a_server_is_killed(void)
{
    load running = start_job();
    for (size_t stage = 0; stage < COUNT_OF(stages); stage++) {
        int victim = (int)stage % SERVERS;
        freeze_daemons_at(stage);
        process_signal(cluster.servers[victim], SIGKILL);
        process_wait(cluster.servers[victim]);
        start_server(victim);
        signal_daemons(SIGCONT);
        await(report_integer(job_report(), "rollbacks") == (json_int_t)stage + 1);
    }
    assert_nothing_was_lost(&running);
}

int main(int argc, char **argv)
{
    const scenario scenarios[] = {
        ONCE(the_job_goes_on_when_the_coordinator_is_killed),
        ONCE(the_job_rolls_back_when_a_server_is_killed),
    };
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
