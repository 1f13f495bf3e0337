/* What goes wrong with processes. A kind of fault is a function and a row of the table. */
#include "tests/sim/scenario.h"

static struct faults {
    targets *cluster;
    bool over;
} faults;

static nanoseconds some_time(void)
{
    nanoseconds timeout = scenario.job.heartbeat_timeout;
    return random_between(MILLISECOND, PICK(timeout / 8, timeout, 3 * timeout));
}

static void pause_process(process *victim, nanoseconds length)
{
    trace(victim, "PAUSES for %.3f s", to_seconds(length));
    victim->paused_until = MAX(victim->paused_until, world_now() + length);
}

static void cut_process(process *victim, nanoseconds length)
{
    trace(victim, "IS CUT OFF for %.3f s", to_seconds(length));
    victim->cut_until = MAX(victim->cut_until, world_now() + length);
}

/* It may be evicted, and go on with the others without knowing. */
static void estrange_process(process *victim, nanoseconds length)
{
    if (coordinator_process() != NULL)
        fabric_sever(victim, coordinator_process(), world_now() + length);
}

static void reset_process(process *victim, nanoseconds length)
{
    (void)length;
    trace(victim, "HAS CONNECTIONS RESET");
    fabric_reset(victim);
}

static upset *const upsets[] = {pause_process,    pause_process,    cut_process,
                                estrange_process, estrange_process, reset_process};

static incarnation *some_incarnation(void)
{
    size_t first = random_below(MOST_SEATS);
    for (size_t i = 0; i < MOST_SEATS; i++) {
        incarnation *one = faults.cluster->incarnations[(first + 3 * i) % MOST_SEATS];
        if (one != NULL && !one->process.dead)
            return one;
    }
    return NULL;
}

static void crash_member(void)
{
    incarnation *victim = some_incarnation();
    if (victim != NULL)
        incarnation_crash(victim);
}

static void abort_member(void)
{
    incarnation *victim = some_incarnation();
    if (victim != NULL && !victim->leaving && victim->process.paused_until <= world_now())
        incarnation_abort(victim);
}

/* The pause outlasts a member's grace for a coordinator that stores nothing. */
static void pause_while_redialling(void *subject)
{
    process *victim = subject;
    victim->excused = true;
    pause_process(victim, 3 * SECOND / 2);
}

/* One short upset is no reason for an eviction. */
static void upset_member(void)
{
    incarnation *victim = some_incarnation();
    if (victim == NULL)
        return;
    nanoseconds length = some_time();
    size_t kind = random_below(COUNT_OF(upsets));
    upsets[kind](&victim->process, length);
    if (upsets[kind] == reset_process && !scenario.job.durable && chance(50))
        world_after(15 * MILLISECOND, &victim->process, pause_while_redialling, &victim->process);
    victim->process.excused |= ++victim->process.faults > 1 || upsets[kind] == cut_process ||
                               upsets[kind] == estrange_process ||
                               length > scenario.job.heartbeat_timeout / 8;
}

static void upset_server(void)
{
    upset *strike = upsets[random_below(COUNT_OF(upsets))];
    servers_upset(strike, some_time() * PICK(1, 2));
}

static void disconnect_process(process *victim, nanoseconds length)
{
    estrange_process(victim, length);
    reset_process(victim, length);
}

/* A closed connection has it evicted within moments, and it serves on without knowing. */
static void depose_server(void)
{
    servers_endanger(disconnect_process, scenario.job.heartbeat_timeout);
}

static void sever_link(void)
{
    incarnation *trainer = chance(40) ? some_incarnation() : NULL;
    servers_sever(trainer != NULL ? &trainer->process : NULL, 2 * some_time());
}

/* However slow, a link that is moving is no reason for an eviction. */
static void throttle_link(void)
{
    process *victim = fabric_pick_process();
    uint64_t bytes_per_second = (uint64_t)PICK(2, 100, 5000);
    nanoseconds length = PICK(1, 4) * scenario.job.heartbeat_timeout;
    if (victim != NULL)
        fabric_throttle(victim, bytes_per_second, world_now() + length);
}

static void upset_folder(void)
{
    if (scenario.folder_fails)
        folder_upset();
}

static void crash_coordinator(void)
{
    if (coordinator_process() != NULL && scenario.job.durable)
        coordinator_process_crash(some_time());
}

static void pause_coordinator(void)
{
    if (coordinator_process() != NULL && scenario.job.durable)
        pause_process(coordinator_process(), some_time());
}

static void (*const kinds[])(void) = {
    crash_member,      crash_member,      upset_member,      upset_member,  abort_member,
    crash_coordinator, crash_coordinator, pause_coordinator, servers_crash, servers_crash,
    servers_crash,     servers_crash,     upset_server,      upset_server,  servers_add,
    servers_add,       servers_drain,     sever_link,        upset_folder};

static void heal(void *unused)
{
    (void)unused;
    trace(NULL, "THE NETWORK HEALS");
    fabric_heal();
    faults.over = true;
}

static void strike(void *unused)
{
    (void)unused;
    if (!scenario_take_fault()) {
        world_after(scenario.rehearsing ? 0 : 2 * scenario.job.heartbeat_timeout, NULL, heal, NULL);
        return;
    }
    if (scenario.shortages > 0 && chance(scenario.shortages))
        servers_starve(some_time());
    else if (chance(scenario.depositions))
        depose_server();
    else if (chance(10))
        throttle_link();
    else if (chance(scenario.may_lose_data ? 35 : 5))
        servers_crash();
    else
        kinds[random_below(COUNT_OF(kinds))]();
    world_after(random_between(0, 2 * scenario.fault_gap), NULL, strike, NULL);
}

void faults_begin(targets *cluster)
{
    faults = (struct faults){.cluster = cluster};
    world_after(random_between(0, 2 * scenario.fault_gap), NULL, strike, NULL);
}

/* What was true under the old map meets what is true under the new one. */
void faults_meet_new_map(void)
{
    if (faults.over)
        return;
    fabric_release_stragglers();
    incarnation *late = chance(scenario.unheard_maps) ? some_incarnation() : NULL;
    if (late != NULL)
        fabric_deafen(&late->process, coordinator_process(),
                      world_now() + random_between(0, scenario.job.heartbeat_timeout / 4));
}

bool faults_are_over(void)
{
    return faults.over;
}
