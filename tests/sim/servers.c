/* The servers' launcher, and what goes wrong with servers. Unless the scenario may lose data, no
 * more goes wrong than the replicas must survive. */
#include "coordinator/control/modules.h"
#include "tests/sim/folder.h"
#include "tests/sim/scenario.h"

typedef struct place {
    uint32_t number;
    server *running;
    bool wanted;
    nanoseconds sick_until;
} place;

static struct servers {
    place places[MOST_SERVERS];
    process *severed[2];
    nanoseconds spared_until;
    bool over, have_been_short;
} servers;

static void start(void *subject);

static void exited(void *subject, bool drained)
{
    place *own = subject;
    own->running = NULL;
    own->wanted &= !drained;
    if (own->wanted)
        world_after(PICK(1, 1, 100, 400, 3000, 9000) * MILLISECOND, NULL, start, own);
}

static void start(void *subject)
{
    place *own = subject;
    if (servers.over)
        return;
    own->sick_until = 0;
    own->running = server_begin(own->number, (uint32_t)PICK(1, 1, MOST_SIMULATED_WORKERS),
                                scenario.job.folder != 0, exited, own);
}

void servers_begin(nanoseconds spread)
{
    servers = (struct servers){0};
    for (uint32_t i = 0; i < MOST_SERVERS; i++) {
        servers.places[i] = (place){.number = i, .wanted = i < scenario.job.servers};
        if (servers.places[i].wanted)
            world_after(random_between(0, spread), NULL, start, &servers.places[i]);
    }
}

void servers_end(void)
{
    servers.over = true;
    for (place *one = servers.places; one < servers.places + MOST_SERVERS; one++)
        if (one->running != NULL && !server_is_member(one->running))
            server_crash(one->running);
}

static place *some_place(void)
{
    size_t first = random_below(MOST_SERVERS);
    for (size_t i = 0; i < MOST_SERVERS; i++) {
        place *one = &servers.places[(first + i) % MOST_SERVERS];
        if (one->running != NULL && server_is_member(one->running))
            return one;
    }
    return NULL;
}

static bool is_sound(const server_member *known, const place *victim)
{
    for (const place *one = servers.places; one < servers.places + MOST_SERVERS; one++)
        if (one->running != NULL &&
            server_process(one->running)->incarnation == known->member.id.incarnation)
            return one != victim && one->sick_until <= world_now();
    return false;
}

static bool is_severed(void)
{
    return servers.severed[0] != NULL && !servers.severed[0]->dead && !servers.severed[1]->dead;
}

static bool is_any_draining(void)
{
    for (place *one = servers.places; one < servers.places + MOST_SERVERS; one++)
        if (one->running != NULL && server_is_draining(one->running))
            return true;
    return false;
}

/* How many more servers the job could do without, were `victim` to go. It may be NULL. */
static int slack(const place *victim)
{
    const job_modules *state = coordinator_process_job();
    if (state == NULL || !placement_has_data(&state->placement) || is_severed())
        return -1;
    int least = (int)MIN(scenario.job.replicas, roster_count_staying(&state->roster));
    EACH_SERVER (server, &state->roster)
        least -= !is_sound(server, victim);
    if (is_any_draining())
        least = MIN(least, victim == NULL);
    EACH (chain, &state->placement.chains) {
        int sound = 0;
        for (uint32_t i = 0; i < chain_replicas(chain); i++)
            sound += is_sound(chain->links[i].server, victim);
        least = MIN(least, sound);
    }
    return least - 1;
}

/* A job whose servers are all draining stops. */
static bool may_lose_data(const place *victim)
{
    bool one_stays = !is_any_draining();
    for (place *one = servers.places; one < servers.places + MOST_SERVERS; one++)
        one_stays |= one != victim && one->running != NULL && server_is_member(one->running) &&
                     !server_is_draining(one->running) && !server_process(one->running)->excused;
    return scenario.may_lose_data && folder_latest().owner != NULL && one_stays;
}

static place *choose_victim(void)
{
    place *victim = some_place();
    return victim != NULL && (may_lose_data(victim) || slack(victim) >= 0) ? victim : NULL;
}

static void make_sick(place *victim, nanoseconds length)
{
    server_process(victim->running)->excused = true;
    victim->sick_until =
        MAX(victim->sick_until, world_now() + length + 4 * scenario.job.heartbeat_timeout);
}

static bool all_are_sound(void)
{
    const job_modules *state = coordinator_process_job();
    if (slack(NULL) < 0 || is_any_draining())
        return false;
    EACH_SERVER (server, &state->roster)
        if (!is_sound(server, NULL) || server->draining)
            return false;
    return true;
}

static size_t count_wanted(void)
{
    size_t count = 0;
    for (place *one = servers.places; one < servers.places + MOST_SERVERS; one++)
        count += one->wanted;
    return count;
}

void servers_crash(void)
{
    for (int64_t count = PICK(1, 1, 2); count > 0; count--) {
        place *victim = choose_victim();
        if (victim == NULL)
            return;
        victim->wanted &= count_wanted() == 1 || chance(75);
        server_crash(victim->running);
    }
}

bool servers_endanger(upset *strike, nanoseconds length)
{
    place *victim = choose_victim();
    if (victim == NULL)
        return false;
    make_sick(victim, length);
    strike(server_process(victim->running), length);
    return true;
}

void servers_upset(upset *strike, nanoseconds length)
{
    if (servers_endanger(strike, length))
        return;
    /* A last copy must outlast a silence that any other member would be evicted for. */
    nanoseconds timeout = scenario.job.heartbeat_timeout;
    place *victim = some_place();
    if (victim == NULL || world_now() < servers.spared_until || !all_are_sound())
        return;
    servers.spared_until = world_now() + 4 * timeout;
    length = MIN(length, 3 * timeout / 2);
    make_sick(victim, length);
    strike(server_process(victim->running), length);
}

void servers_sever(process *trainer, nanoseconds length)
{
    place *one = some_place();
    place *other = some_place();
    if (one == NULL || (trainer == NULL && one == other) || !all_are_sound())
        return;
    if (trainer != NULL) {
        trainer->excused = true;
        make_sick(one, length);
        fabric_sever(server_process(one->running), trainer, world_now() + length);
        return;
    }
    servers.severed[0] = server_process(one->running);
    servers.severed[1] = server_process(other->running);
    servers.severed[0]->excused = servers.severed[1]->excused = true;
    fabric_sever(servers.severed[0], servers.severed[1], NEVER);
}

void servers_mend(void)
{
    servers.severed[0] = NULL;
    fabric_mend();
    folder_mend();
}

void servers_add(void)
{
    place *spare = &servers.places[random_below(MOST_SERVERS)];
    const job_modules *state = coordinator_process_job();
    if (spare->wanted || spare->running != NULL || state == NULL ||
        !placement_exists(&state->placement))
        return;
    spare->wanted = true;
    start(spare);
}

void servers_drain(void)
{
    place *one = some_place();
    if (one != NULL && all_are_sound() && coordinator_process_job()->roster.servers.count > 1)
        server_drain(one->running);
}

void servers_starve(nanoseconds length)
{
    place *one = some_place();
    if (one == NULL)
        return;
    servers.have_been_short = true;
    server_starve(one->running, world_now() + length);
}

bool servers_have_been_short(void)
{
    return servers.have_been_short;
}

bool servers_are_at_rest(void)
{
    const job_modules *state = coordinator_process_job();
    if (state == NULL || !placement_has_data(&state->placement) ||
        state->roster.servers.count != count_wanted() || state->placement.moving ||
        !coordinator_process_is_reconciled() || !all_are_sound())
        return false;
    uint32_t least = UINT32_MAX;
    uint32_t most = 0;
    EACH_SERVER (server, &state->roster) {
        least = MIN(least, placement_share(&state->placement, &server->member).replicas);
        most = MAX(most, placement_share(&state->placement, &server->member).replicas);
    }
    EXPECT(NULL, most - least <= 1, "one server has %u copies, and another %u", most, least);
    EACH (chain, &state->placement.chains)
        EXPECT(NULL, chain->length == MIN(scenario.job.replicas, state->roster.servers.count),
               "a partition has %u copies", chain->length);
    return true;
}
