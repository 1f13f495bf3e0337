/* Jobs on several hosts, one after another, under random kills, freezes, drains and cuts of the
 * network. Each ends with the exact check. DURATION is the seconds of faults in all, and JOB_TIME
 * those of one job. SEED and FIRST_JOB repeat a job's draws, though not its timing. */
#include "common/hash.h"
#include "tests/core/setting.h"
#include "tests/support/copies.h"
#include "tests/support/hosts.h"

#include <poll.h>
#include <time.h>

enum { SERVERS = 4, TRAINERS = 3, FIRST_TRAINER_HOST = SERVERS + 1, MOST_RANKS = 1024 };
enum { HEARTBEAT_MS = 2000, BALLAST_ROWS = 4000, ANY_NUMBER = 1000 };

/* A server that could not be copied to is left alone for 30 seconds. */
#define RECOVERY_TIME (90 * SECOND)

#define TRAINING "--pause 15ms --timeout 120"

typedef struct kind {
    corf_mode mode; /* SYNC runs a batch loop, and the others plain steps */
    int replicas;
    bool has_checkpoints;
} kind;

static const kind kinds[] = {
    {CORF_SYNC, 2, false},       {CORF_ASYNC, 2, false}, {CORF_SYNC, 1, true},
    {CORF_HALF_ASYNC, 3, false}, {CORF_SYNC, 3, false},  {CORF_GEO, 2, false},
    {CORF_SYNC, 2, true},        {CORF_ASYNC, 3, false},
};

static long seed, job_time, next_job;

static struct {
    kind kind;
    uint64_t draws;
    int spare_copies; /* how many more servers may be struck before the job has recovered */
    process *trainers[MOST_RANKS]; /* by rank: each that has been started */
    int ranks, rank_on_host[TRAINERS];
} job;

static int draw(int below)
{
    return (int)(hash_key(++job.draws) % (uint64_t)below);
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

static process *trainer_in(int place)
{
    return job.trainers[job.rank_on_host[place]];
}

/* ---- Faults ---- */

static void strike(process *victim, int signal_number)
{
    if (process_is_running(victim))
        kill(process_id(victim), signal_number);
}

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

static struct fault {
    const char *name;
    void (*cause)(int argument);
    int argument;
    int copies; /* that it may cost a partition */
    int count;
} faults[] = {
    {"kill a server", signal_server, SIGKILL, .copies = 1},
    {"freeze a server", signal_server, SIGSTOP, .copies = 1},
    {"drain a server", signal_server, SIGTERM, .copies = 0},
    {"kill the coordinator", signal_coordinator, SIGKILL, .copies = 0},
    {"freeze the coordinator", signal_coordinator, SIGSTOP, .copies = 0},
    {"kill or retire a trainer", signal_trainer, SIGKILL, .copies = 0},
    {"freeze a trainer", signal_trainer, SIGSTOP, .copies = 0},
    {"cut a server off", cut_server_from, EVERY_HOST, .copies = 1},
    {"cut a server from the coordinator", cut_server_from, COORDINATOR_HOST, .copies = 1},
    {"cut a server from another", cut_servers_apart, 0, .copies = 1},
    {"cut a server from a trainer", cut_server_from_trainer, 0, .copies = 1},
    {"cut the coordinator off", cut_coordinator_from, EVERY_HOST, .copies = SERVERS},
};

/* Of those that the job promises to survive. */
static void cause_fault(void)
{
    struct fault *chosen;
    do
        chosen = &faults[draw(COUNT_OF(faults))];
    while (chosen->copies > job.spare_copies);
    job.spare_copies -= chosen->copies;
    chosen->count++;
    print_message(" [%s: ", chosen->name);
    chosen->cause(chosen->argument);
    print_message("]");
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

static void restart_the_dead(void)
{
    if (has_ended(cluster.coordinator)) {
        assert_int_equal(process_wait(cluster.coordinator), KILLED_BY(SIGKILL));
        restart_coordinator();
    }
    for (int number = 0; number < SERVERS; number++)
        if (has_ended(cluster.servers[number]))
            hosts_start_server(number);
    for (int place = 0; place < TRAINERS; place++)
        if (has_ended(trainer_in(place)))
            start_trainer_in(place);
}

static void heal(void)
{
    hosts_heal();
    strike(cluster.coordinator, SIGCONT);
    for (int number = 0; number < SERVERS; number++)
        strike(cluster.servers[number], SIGCONT);
    for (int place = 0; place < TRAINERS; place++)
        strike(trainer_in(place), SIGCONT);
}

/* The job must be whole, and be seen to train, at several looks in a row. */
static void await_recovery(void)
{
    nanoseconds began = clock_now();
    json_int_t step = -1;
    for (int good_looks = 0; good_looks < 4;) {
        restart_the_dead();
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
    print_message(" recovered in %.1f s\n", to_seconds(clock_now() - began));
}

static void suffer(void)
{
    job.spare_copies = job.kind.has_checkpoints ? ANY_NUMBER : job.kind.replicas - 1;
    for (int count = 1 + draw(3); count > 0; count--) {
        cause_fault();
        poll(NULL, 0, draw(2) ? draw(500) : 0);
    }
    poll(NULL, 0, draw(2) ? draw(HEARTBEAT_MS / 2) : draw(HEARTBEAT_MS * 4));
    heal();
    await_recovery();
}

/* ---- Checking ---- */

static void check_batches(const counting *model)
{
    int batches = (int)report_integer(json_object_get(job_report(), "queue"), "finished");
    uint64_t digest;
    assert_batches_trained(model, batches, true);
    assert_ok(counting_digest(model, &digest));
    assert_int_equal(digest >> 1, undisturbed_digest(batches));
    print_message("%d batches were trained once each, to the bits of an undisturbed run\n",
                  batches);
}

/* An evicted trainer takes its unacknowledged pushes with it: in HALF_ASYNC, one step's at most. */
static void check_steps(const counting *model)
{
    int exact = 0;
    for (int rank = 0; rank < job.ranks; rank++) {
        process *trainer = job.trainers[rank];
        if (process_wait(trainer) == EXIT_SUCCESS) {
            assert_int_equal(count_of(model, STEPS_OF(rank)), steps_finished_by(trainer));
            exact++;
            continue;
        }
        assert_contains(process_output(trainer), "EVICTED");
        long begun = process_await_number(trainer, "failed after ");
        count_range counted = range_of(model, STEPS_OF(rank));
        assert_true(counted.most <= begun + 1);
        assert_true(job.kind.mode != CORF_HALF_ASYNC || counted.least >= begun - 1);
    }
    print_message("%d trainers finished, with exact sums; %d were evicted\n", exact,
                  job.ranks - exact);
    assert_true(exact > 0);
}

static void end_training(void)
{
    for (int place = 0; place < TRAINERS; place++)
        await(process_has_said(trainer_in(place), "joined"));
    for (int place = 0; place < TRAINERS; place++)
        strike(trainer_in(place), SIGUSR1);
    for (int place = 0; place < TRAINERS; place++)
        process_wait(trainer_in(place));
}

static void start_job(void)
{
    char options[128];
    snprintf(options, sizeof options, "--replicas %d --heartbeat-timeout %dms %s",
             job.kind.replicas, HEARTBEAT_MS,
             job.kind.has_checkpoints ? "--checkpoint-every 2" : "");
    if (job.kind.has_checkpoints)
        keep_checkpoints();
    snprintf(cluster.server_options, sizeof cluster.server_options, "--threads %d", 1 + draw(2));
    hosts_make(FIRST_TRAINER_HOST + TRAINERS);
    hosts_start_coordinator(SERVERS, options);
    for (int number = 0; number < SERVERS; number++)
        hosts_start_server(number);
    ballast_load(BALLAST_ROWS);
    for (int place = 0; place < TRAINERS; place++)
        start_trainer_in(place);
    await_recovery();
}

static void a_job_loses_and_repeats_nothing(void)
{
    memset(&job, 0, sizeof job);
    job.kind = kinds[(size_t)next_job % COUNT_OF(kinds)];
    job.draws = hash_key((uint64_t)seed + hash_key((uint64_t)next_job));
    print_message("SEED=%ld FIRST_JOB=%ld: %s, --replicas %d%s\n", seed, next_job++,
                  corf_mode_name(job.kind.mode), job.kind.replicas,
                  job.kind.has_checkpoints ? ", checkpoints" : "");

    start_job();
    for (nanoseconds end = clock_now() + job_time * SECOND; clock_now() < end;)
        suffer();
    end_training();

    counting model = join_counting(job.kind.mode, CORF_CLIENT);
    if (job.kind.mode == CORF_SYNC)
        check_batches(&model);
    else
        check_steps(&model);
    assert_ballast_is_intact(BALLAST_ROWS);
    /* A healed cut can still cost a server its place, while TCP waits to try again. */
    await(job_is_whole(SERVERS) || job_is_whole(SERVERS - 1));
    assert_copies_are_equal(job.kind.replicas);
    print_message("exact after %ld steps and %ld rollbacks\n", (long)corf_global_step(model.comm),
                  (long)corf_rollbacks(model.comm));
}

int main(int argc, char **argv)
{
    (void)argc;
    if (!hosts_enter(argv))
        return EXIT_FAILURE;
    seed = setting("SEED", time(NULL));
    job_time = MAX(setting("JOB_TIME", 225), 1);
    next_job = setting("FIRST_JOB", 0);
    long duration = setting("DURATION", 1800);
    setvbuf(stdout, NULL, _IONBF, 0);

    nanoseconds began = clock_now();
    int jobs = 0, failures = 0;
    do {
        failures += run_scenarios(&(scenario)ONCE(a_job_loses_and_repeats_nothing), 1, 1, argv);
        jobs++;
    } while (clock_now() - began < duration * SECOND);
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        printf("%5d  %s\n", faults[i].count, faults[i].name);
    printf("%d of %d jobs failed in %.0f s\n", failures, jobs, to_seconds(clock_now() - began));
    return failures > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
