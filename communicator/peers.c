/* Beginning to listen, following the roster, and keeping the coordinator informed. */
#include "communicator/collective.h"

/* Between heartbeats, while the roster does not yet show what they say. */
static const nanoseconds urge_every = 100 * MILLISECOND;

static const char on_loopback[] = "; it is on another host and listens on loopback: give every "
                                  "trainer CORF_TRAINER_LISTEN=0.0.0.0:0";

static const Wire__Roster no_roster = WIRE__ROSTER__INIT;
static const Wire__Peer no_one = WIRE__PEER__INIT;

const Wire__Peer *peers_find(const peers *all, uint64_t incarnation)
{
    for (size_t i = 0; i < all->roster->n_peers; i++)
        if (all->roster->peers[i]->incarnation == incarnation)
            return all->roster->peers[i];
    return NULL;
}

const Wire__Peer *peers_find_rank(const peers *all, int32_t rank)
{
    for (size_t i = 0; i < all->trainers; i++)
        if (all->roster->peers[i]->rank == rank)
            return all->roster->peers[i];
    return NULL;
}

static bool is_out_of_reach(const peers *all, const Wire__Peer *other)
{
    bool loopback = strncmp(other->address, "127.", strlen("127.")) == 0 ||
                    strncmp(other->address, "[::1]", strlen("[::1]")) == 0;
    return loopback && strcmp(other->host, all->self->host) != 0;
}

corf_status peers_blame(const peers *all, const Wire__Peer *silent, corf_status status)
{
    if (status != CORF_TIMEOUT || silent == NULL)
        return status;
    return fail(status, "%s: no word from %s (rank %d)%s%s%s", error_text(), silent->name,
                silent->rank, silent->address[0] != '\0' ? " at " : "", silent->address,
                is_out_of_reach(all, silent) ? on_loopback : "");
}

corf_status peers_check_reach(const peers *all, uint64_t incarnation)
{
    const Wire__Peer *other = peers_find(all, incarnation);
    if (other == NULL || !is_out_of_reach(all, other))
        return CORF_OK;
    return fail(CORF_UNAVAILABLE, "cannot reach %s at %s%s", other->name, other->address,
                on_loopback);
}

static corf_status open_port(corf_comm *comm)
{
    peers *made = calloc(1, sizeof *made);
    if (made == NULL)
        return fail_no_memory();
    corf_status status = comm->driver->listen(comm->driver, made->address);
    if (status != CORF_OK) {
        free(made);
        return status;
    }
    made->roster = &no_roster;
    made->self = &no_one;
    wire__presence__init(&made->presence);
    made->presence.address = made->address;
    comm->peers = made;
    comm->talk.presence = &made->presence;
    session_beat(&comm->talk, comm_now(comm));
    return CORF_OK;
}

/* A member that cannot be reached would only keep the others waiting. */
static corf_status begin_listening(corf_comm *comm)
{
    corf_status status = comm->peers == NULL ? open_port(comm) : CORF_OK;
    if (status != CORF_OK)
        comm_end(comm, status);
    return status;
}

static bool is_up_to_date(const corf_comm *comm)
{
    return comm->peers->self != &no_one &&
           comm->peers->roster->generation == comm->talk.view.generation;
}

corf_status peers_enter(waiter *waiting)
{
    corf_comm *comm = waiting->comm;
    TRY(comm_check_running(comm));
    TRY(begin_listening(comm));
    while (!is_up_to_date(comm))
        TRY(wait_more(waiting, AWAIT_COORDINATOR));
    return CORF_OK;
}

static void free_memory(arena *memory)
{
    if (memory != NULL)
        arena_free(memory);
    free(memory);
}

static void adopt(corf_comm *comm, const Wire__Roster *roster)
{
    peers *all = comm->peers;
    all->roster = roster;
    all->self = &no_one;
    all->trainers = 0;
    for (size_t i = 0; i < roster->n_peers; i++) {
        all->trainers += roster->peers[i]->rank >= 0;
        if (roster->peers[i]->incarnation == comm->out.incarnation) {
            all->self = roster->peers[i];
            all->place = i;
        }
    }
    all->had_company |= all->trainers > 1;
    all->presence.roster = roster->stamp;
    channels_follow(comm);
    group_follow(comm);
}

static corf_status take_roster(corf_comm *comm, slice packed)
{
    TRY(begin_listening(comm));
    peers *all = comm->peers;
    arena *memory = malloc(sizeof *memory);
    if (memory == NULL)
        return fail_no_memory();
    arena_init(memory);
    const Wire__Roster *roster =
        wire_unpack(memory, &wire__roster__descriptor, packed.data, packed.size);
    if (roster == NULL) {
        free_memory(memory);
        return fail(CORF_CORRUPT, "the coordinator has sent a malformed roster");
    }
    free_memory(all->memory);
    all->memory = memory;
    adopt(comm, roster);
    return CORF_OK;
}

void peers_follow(corf_comm *comm)
{
    session *talk = &comm->talk;
    if (talk->roster.owner == NULL)
        return;
    corf_status status = comm->ended.status == CORF_OK ? take_roster(comm, talk->roster) : CORF_OK;
    slice_drop(&talk->roster);
    if (status != CORF_OK)
        comm_end(comm, status);
}

bool peers_receive(corf_comm *comm, const packet *received, nanoseconds now)
{
    if (received->peer < PEER_CHANNELS)
        return false;
    if (comm->peers != NULL && comm->ended.status == CORF_OK)
        channels_receive(comm, received, now);
    return true;
}

/* Returns whether it wants any that it did not want before. */
static bool list_wanted(peers *all)
{
    size_t before = all->wanted.count;
    all->wanted.count = 0;
    EACH (one, &all->channels)
        if (*one != NULL && (*one)->address[0] == '\0' && (*one)->unsent != NULL)
            (void)list_push(&all->wanted, (*one)->incarnation); /* or at the next tick */
    all->presence.wanted = all->wanted.items;
    all->presence.n_wanted = all->wanted.count;
    return all->wanted.count > before;
}

bool peers_have_news(const peers *all)
{
    return all->self->address[0] == '\0' || strcmp(all->self->stage, all->presence.stage) != 0 ||
           all->self->stopped != all->presence.stopped;
}

static bool awaits_roster(const corf_comm *comm)
{
    const peers *all = comm->peers;
    return !is_up_to_date(comm) || peers_have_news(all) || all->wanted.count > 0 ||
           all->roster->phase == WIRE__ROSTER__PHASE__CLOSING;
}

nanoseconds peers_tick(corf_comm *comm, nanoseconds now)
{
    session *talk = &comm->talk;
    if (comm->peers == NULL)
        return NEVER;
    nanoseconds next = channels_tick(comm, now);
    bool news = list_wanted(comm->peers);
    if (!awaits_roster(comm) || !session_is_connected(talk))
        return next;
    if (news || now >= talk->beat_at + urge_every)
        session_beat(talk, now);
    return MIN(next, talk->beat_at + urge_every);
}

void peers_free(corf_comm *comm)
{
    peers *all = comm->peers;
    if (all == NULL)
        return;
    collective_free(all->group.pending);
    letters_clear(&all->for_collectives);
    letters_clear(&all->messages);
    letters_clear(&all->forward);
    letters_clear(&all->backward);
    stage_free(all->stage);
    channels_free(all);
    free_memory(all->memory);
    free(all->wanted.items);
    free(all);
}
