#include "tests/sim/scenario.h"

#include <inttypes.h>
#include <stdio.h>

static const workload *const workloads[] = {
    &steps_workload,     &batches_workload,     &exact_workload,  &threads_workload,
    &rollbacks_workload, &collectives_workload, &rounds_workload, &messages_workload,
    &failovers_workload, &shortages_workload};

/* No fault lasts nearly as long as this, so a wait that does is a hang. */
static const double patience_seconds = 150;
static const nanoseconds longest_run = 400 * SECOND;

/* A launcher's place for a trainer or a client, which it restarts until the work is done. */
typedef struct seat {
    unsigned index, starts;
    corf_role role;
    routine routine;
} seat;

struct scenario scenario;
static targets cluster;
static unsigned busy_seats;

bool scenario_take_fault(void)
{
    if (scenario.faults == 0)
        return false;
    scenario.faults--;
    return true;
}

/* One draw a statement: the order in which an initialiser's are evaluated is the compiler's. */
static void draw_options(corf_options *options)
{
    *options = (corf_options)CORF_OPTIONS_INIT;
    options->coordinator = COORDINATOR_ADDRESS;
    options->timeout = patience_seconds;
    options->max_attempts = 1000;
    options->mode = (corf_mode)PICK(CORF_ASYNC, CORF_SYNC, CORF_HALF_ASYNC, CORF_GEO);
    options->max_merge = (uint32_t)PICK(1, 3, 16);
    options->staleness = (int32_t)PICK(-1, 0, 1, 3);
    options->geo_steps = (uint32_t)PICK(1, 2, 7);
    options->batches_per_step = (uint32_t)PICK(1, 2, 3, 7);
    options->queue_bytes = (uint64_t)PICK(1, 8 * KIB, 128 * MIB);
    options->geo_bytes = (uint64_t)PICK(1, 2 * KIB, 128 * MIB);
    options->progress_timeout = (double)PICK(0, 0, 5);
    options->first_progress_timeout = options->progress_timeout;
}

static void draw(uint64_t seed)
{
    scenario = (struct scenario){.workload = workloads[seed % COUNT_OF(workloads)]};
    draw_options(&scenario.options);
    scenario.founders = (uint32_t)random_between(1, 4);
    scenario.latecomers = (uint32_t)PICK(0, 0, 1);
    scenario.clients = (uint32_t)PICK(0, 1, 2);
    scenario.job.servers = (uint32_t)random_between(1, MOST_SERVERS - 1);
    scenario.job.replicas = (uint32_t)PICK(1, 2, 2, 3);
    scenario.job.replicas = MIN(scenario.job.replicas, scenario.job.servers);
    scenario.job.folder = chance(60) ? FOLDER_IDENTITY : 0;
    scenario.job.checkpoint_every = PICK(0, 100, 1000) * MILLISECOND;
    scenario.folder_fails = chance(30);
    scenario.job.partitions = (uint32_t)PICK(3, 7, 16);
    scenario.job.spare_servers = true;
    /* A latecomer may find that the others have finished the run, and that their job is gone. */
    TEXT_COPY(scenario.job.run_name, "default");
    scenario.job.heartbeat_timeout = PICK(2, 4) * SECOND;
    scenario.job.orphan_timeout = from_seconds(patience_seconds);
    scenario.job.durable = chance(85);
    scenario.weather.drops = (unsigned)PICK(0, 0, 2, 10);
    scenario.weather.repeats = (unsigned)PICK(0, 3, 20);
    scenario.weather.delays = (unsigned)PICK(0, 3, 15);
    scenario.weather.stragglers = (unsigned)PICK(0, 0, 10, 60);
    scenario.depositions = 10;
    scenario.unheard_maps = (unsigned)PICK(0, 50, 100);
    scenario.weather.latency = PICK(1, 10, 100) * MILLISECOND / 10;
    scenario.thinking = PICK(1, 10, 50) * MILLISECOND;
    scenario.interruptions = (unsigned)PICK(0, 0, 20);
    scenario.faults = (unsigned)PICK(2, 6, 16);
    scenario.fault_gap = PICK(30, 100, 500, 2500) * MILLISECOND;
    scenario.may_abort_job = chance(10);
}

static void calm_down(void)
{
    scenario.rehearsing = true;
    scenario.founders = scenario.job.servers = scenario.job.replicas = 1;
    scenario.job.folder = 0;
    scenario.latecomers = scenario.clients = scenario.faults = scenario.interruptions = 0;
    scenario.weather = (weather){.latency = MILLISECOND};
    scenario.thinking = scenario.unheard_maps = 0;
}

static void describe(void)
{
    const corf_options *options = &scenario.options;
    trace(NULL, "%s%s in %s: %u+%u trainers, %u clients, %u servers, %u partitions",
          scenario.rehearsing ? "rehearsal of " : "", scenario.workload->name,
          corf_mode_name(options->mode), scenario.founders, scenario.latecomers, scenario.clients,
          scenario.job.servers, scenario.job.partitions);
    trace(NULL,
          "max_merge=%u staleness=%d geo_steps=%u batches_per_step=%u queue_bytes=%" PRIu64
          " geo_bytes=%" PRIu64 " heartbeat_timeout=%g",
          options->max_merge, options->staleness, options->geo_steps, options->batches_per_step,
          options->queue_bytes, options->geo_bytes, to_seconds(scenario.job.heartbeat_timeout));
    trace(NULL, "%u replicas, %s checkpoints%s", scenario.job.replicas,
          scenario.job.folder != 0 ? "with" : "without",
          scenario.may_lose_data ? "; it may be rolled back" : "");
    trace(NULL,
          "%u faults; of messages, %u%% are dropped, %u%% repeated, %u%% delayed; %u%% straggle",
          scenario.faults, scenario.weather.drops, scenario.weather.repeats,
          scenario.weather.delays, scenario.weather.stragglers);
}

static void fill_seat(void *subject);

/* The first trainer always comes back, so that the work gets done. */
static void incarnation_ended(incarnation *over)
{
    seat *place = over->seat;
    cluster.incarnations[place->index] = NULL;
    bool done = over->finished && !over->quit;
    if (done || (place->index > 0 && over->joined && chance(25)))
        busy_seats--;
    else
        world_after(PICK(over->joined ? 0 : 500, 1000) * MILLISECOND, NULL, fill_seat, place);
}

static void fill_seat(void *subject)
{
    seat *place = subject;
    char name[32];
    snprintf(name, sizeof name, "%s-%u.%u", place->role == CORF_TRAINER ? "trainer" : "client",
             place->index, place->starts++);
    corf_options options = scenario.options;
    options.role = place->role;
    options.rank = chance(70) ? (int32_t)place->index : -1;
    cluster.incarnations[place->index] =
        incarnation_begin(name, &options, place->routine, incarnation_ended);
    cluster.incarnations[place->index]->seat = place;
}

static void add_seat(corf_role role, routine work, nanoseconds latest)
{
    seat *place = world_allocate(sizeof *place);
    *place = (seat){.index = busy_seats++, .role = role, .routine = work};
    world_after(random_between(0, latest), NULL, fill_seat, place);
}

static void start_cluster(void)
{
    nanoseconds spread = scenario.rehearsing ? 0 : PICK(0, 300 * MILLISECOND);
    uint32_t trainers = scenario.founders + scenario.latecomers;
    /* After an abort the job waits for this many again, and some may have finished by then. */
    scenario.job.least_trainers = scenario.may_abort_job ? 1 : scenario.founders;
    scenario.job.most_trainers = (uint32_t)PICK(trainers, CORF_MAX_TRAINERS);
    coordinator_process_begin(&scenario.job, random_between(0, spread));
    cluster = (targets){0};
    servers_begin(spread);
    for (uint32_t i = 0; i < trainers; i++)
        add_seat(CORF_TRAINER, scenario.workload->train,
                 i < scenario.founders ? spread : 2 * SECOND);
    for (uint32_t i = 0; i < scenario.clients; i++)
        add_seat(CORF_CLIENT, scenario.workload->watch, SECOND);
}

static void run_until(bool (*reached)(void), const char *what)
{
    nanoseconds deadline = world_now() + longest_run;
    while (!reached())
        EXPECT(NULL, world_step() && world_now() < deadline, "it hangs while %s", what);
}

static bool seats_are_empty(void)
{
    return busy_seats == 0;
}

static bool job_is_stopped(void)
{
    coordinator_process_stop();
    return coordinator_process_has_exited();
}

static corf_status audit(incarnation *self)
{
    TRY(incarnation_verify_copies(self));
    return scenario.workload->audit(self);
}

static void audit_and_stop(void)
{
    run_until(servers_are_at_rest, "partitions move");
    add_seat(CORF_CLIENT, audit, 0);
    run_until(seats_are_empty, "reading the result");
    if (scenario.folder_fails && chance(50))
        folder_purge(); /* the job has not changed since, and must notice all the same */
    run_until(job_is_stopped, "stopping the job");
    servers_end();
    while (world_step())
        continue;
}

/* A new job, of another shape, must find all in the last checkpoint. */
static void resume(void)
{
    scenario.job.servers = (uint32_t)random_between(1, MOST_SERVERS);
    scenario.job.replicas = MIN(scenario.job.replicas, scenario.job.servers);
    scenario.job.partitions = (uint32_t)PICK(0, 5, 12);
    trace(NULL, "RESUMES on %u servers", scenario.job.servers);
    coordinator_process_begin(&scenario.job, 0);
    servers_begin(0);
    audit_and_stop();
}

static uint64_t play(uint64_t seed, bool rehearsal)
{
    world_begin(seed);
    draw(seed);
    if (rehearsal)
        calm_down();
    scenario.workload->begin();
    if (scenario.may_lose_data && scenario.job.folder != 0 && chance(50))
        scenario.job.replicas = 1;
    describe();
    fabric_begin(scenario.weather);
    folder_begin();
    incarnations_begin();
    start_cluster();
    faults_begin(&cluster);
    run_until(seats_are_empty, "training");
    scenario.faults = 0;
    run_until(faults_are_over, "healing");
    servers_mend();
    if (scenario.may_lose_data && chance(50))
        servers_crash(); /* nothing that the trainers have left behind may depend on it */
    audit_and_stop();
    if (scenario.job.folder != 0)
        resume();
    fabric_end();
    folder_end();
    return world_end();
}

unsigned scenario_count_workloads(void)
{
    return COUNT_OF(workloads);
}

uint64_t scenario_run(uint64_t seed)
{
    if (workloads[seed % COUNT_OF(workloads)]->rehearsed)
        play(seed, true);
    return play(seed, false);
}
