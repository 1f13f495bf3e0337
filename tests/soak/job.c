#include "tests/soak/job.h"

#include "common/base/hash.h"
#include "tools/cli/report_printer.h"

#include <limits.h>
#include <poll.h>

/* A server that could not be copied to is left alone for 30 seconds. */
#define RECOVERY_TIME (90 * SECOND)

#define TRAINING "--pause 15ms --timeout 120"

soak_job job;

int draw(int below)
{
    return (int)(hash_key(++job.draws) % (uint64_t)below);
}

process *trainer_in(int place)
{
    return job.trainers[job.rank_on_host[place]];
}

void strike(process *victim, int signal_number)
{
    if (process_is_running(victim))
        kill(process_id(victim), signal_number);
}

/* ---- Starting ---- */

/* A daemon runs in the test's folder, where tests/process/storage/faulty_disk.c looks for its
 * orders. */
static void choose_daemon_host(int host)
{
    char library[PATH_MAX];
    assert_non_null(realpath("tests/process/storage/.libs/faulty_disk.so", library));
    hosts_choose(host);
    size_t used = strlen(cluster.launcher);
    size_t room = sizeof cluster.launcher - used;
    int length =
        snprintf(cluster.launcher + used, room,
                 " env -C '%s' LD_PRELOAD='%s' ASAN_OPTIONS=verify_asan_link_order=0:$ASAN_OPTIONS",
                 cluster.folder, library);
    assert_in_range(length, 0, room - 1);
}

static void start_server_on_its_host(int number)
{
    snprintf(cluster.server_options, sizeof cluster.server_options, "--threads %d %s", job.threads,
             number == SMALL_SERVER ? "--memory 64M" : "");
    choose_daemon_host(1 + number);
    start_server(number);
}

static void start_daemons(int servers)
{
    char options[128];
    snprintf(options, sizeof options, "--replicas %d --heartbeat-timeout %dms %s",
             job.kind.replicas, HEARTBEAT_MS,
             job.kind.has_checkpoints ? "--checkpoint-every 2" : "");
    choose_daemon_host(COORDINATOR_HOST);
    start_coordinator(servers, options);
    for (int number = 0; number < servers; number++)
        start_server_on_its_host(number);
}

static void start_trainer_in(int place)
{
    assert_true(job.ranks < MOST_RANKS);
    int rank = job.rank_on_host[place] = job.ranks++;
    hosts_choose(FIRST_TRAINER_HOST + place);
    job.trainers[rank] =
        start_trainer(job.kind.mode, rank,
                      job.kind.mode == CORF_SYNC ? TRAINING " --batches 100000000" : TRAINING);
}

void job_start(job_kind kind, uint64_t seed)
{
    job = (soak_job){.kind = kind, .draws = seed};
    job.threads = 1 + draw(2);
    if (kind.has_checkpoints)
        keep_checkpoints();
    hosts_make(HOSTS);
    start_daemons(SERVERS);
    ballast_load(BALLAST_ROWS);
    for (int place = 0; place < TRAINERS; place++)
        start_trainer_in(place);
    job_await_recovery();
}

/* ---- Recovering ---- */

/* A daemon may be killed, drained or evicted, but may not crash. */
static bool has_ended(process *one)
{
    if (process_is_running(one))
        return false;
    if (process_wait(one) > EXIT_FAILURE && process_wait(one) != KILLED_BY(SIGKILL) &&
        process_wait(one) != KILLED_BY(SIGTERM))
        fail_msg("process %d ended with status %d", (int)process_id(one), process_wait(one));
    return true;
}

void job_restart_daemons(void)
{
    if (has_ended(cluster.coordinator)) {
        assert_int_equal(process_wait(cluster.coordinator), KILLED_BY(SIGKILL));
        restart_coordinator();
    }
    for (int number = 0; number < SERVERS; number++) {
        if (!has_ended(cluster.servers[number]))
            continue;
        if (!job.may_lose_members)
            fail_msg("server-%d has ended, though nothing struck it", number);
        start_server_on_its_host(number);
    }
}

static void restart_trainers(void)
{
    for (int place = 0; place < TRAINERS; place++) {
        process *trainer = trainer_in(place);
        int rank = job.rank_on_host[place];
        if (!has_ended(trainer))
            continue;
        job.was_refused[rank] =
            job.is_short_of_memory && (process_has_said(trainer, "steps, LIMIT") ||
                                       process_has_said(trainer, "steps, NO_MEMORY"));
        if (process_wait(trainer) != EXIT_SUCCESS && !job.was_refused[rank] &&
            !job.may_lose_members)
            fail_msg("trainer-%d has failed, though nothing struck it", rank);
        start_trainer_in(place);
    }
}

void job_await_recovery(void)
{
    nanoseconds began = clock_now();
    json_int_t step = -1;
    for (int good_looks = 0; good_looks < 4;) {
        job_restart_daemons();
        restart_trainers();
        poll(NULL, 0, 200);
        bool is_whole = job_is_whole(SERVERS);
        const json_t *report = job_report();
        json_int_t present = report_integer(report, "global_step");
        good_looks = is_whole && present != step ? good_looks + 1 : 0;
        step = present;
        if (*report_text(report, "failure") || clock_now() - began > RECOVERY_TIME) {
            report_print(report, stderr);
            fail_msg("the job has not recovered");
        }
    }
}

/* ---- Ending ---- */

void job_end_training(void)
{
    for (int place = 0; place < TRAINERS; place++)
        await(process_has_said(trainer_in(place), "joined"));
    for (int place = 0; place < TRAINERS; place++)
        strike(trainer_in(place), SIGUSR1);
    for (int place = 0; place < TRAINERS; place++)
        process_wait(trainer_in(place));
}

void job_resume_from_folder(void)
{
    strike(cluster.coordinator, SIGSTOP);
    for (int number = 0; number < SERVERS; number++) {
        strike(cluster.servers[number], SIGKILL);
        process_wait(cluster.servers[number]);
    }
    strike(cluster.coordinator, SIGKILL);
    process_wait(cluster.coordinator);
    assert_ends(shell("rm -r state"), 0, "");
    start_daemons(SERVERS - 1);
    await(job_is_whole(SERVERS - 1));
}
