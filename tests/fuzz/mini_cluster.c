/* The trainers, and a run from end to end. */
#include "tests/fuzz/mini_cluster.h"

#include "communicator/comm.h"
#include "tests/sim/fiber.h"

/* A lie may keep a job busy for ever. It is then aborted, which must not take as long again. */
enum { MOST_EVENTS = 6000 };

typedef struct actor {
    sim_driver driver;
    process process;
    fiber *thread;
    corf_comm *comm;
    int number;
    failure *outcome;
} actor;

static const scenario *performed;
static meddler *meddling;
static corf_options options;

packet mini_cluster_meddled(recipient to, const packet *received)
{
    packet copy = packet_hold(received);
    if (meddling != NULL && received->event == PACKET_MESSAGE)
        meddling(to, &copy);
    return copy;
}

static void wake(void *subject)
{
    fiber_wake(((actor *)subject)->thread);
}

static void receive(void *subject, const packet *received)
{
    packet message = mini_cluster_meddled(TO_COMMUNICATOR, received);
    sim_driver_receive(subject, &message);
    packet_drop(&message);
}

static corf_status take_part(actor *self)
{
    corf_options own = options;
    own.rank = self->number;
    own.name = self->process.name;
    TRY(sim_driver_open(&self->driver, &self->process, &own, &self->comm));
    self->driver.node.receive = receive;
    TRY(comm_join(self->comm, "host", 0));
    TRY(performed->run(self->comm, self->number));
    return corf_stop(self->comm);
}

static void act(void *subject)
{
    actor *self = subject;
    failure_keep(self->outcome, take_part(self));
    corf_free(self->comm);
    sim_driver_in_library = false;
    fabric_unplug(&self->process);
    self->comm = NULL;
    self->process.dead = true;
}

static actor *begin_actor(int number, failure *outcome)
{
    actor *self = world_allocate(sizeof *self);
    self->driver = (sim_driver){.wake = wake, .subject = self, .watched = number == 0};
    self->number = number;
    self->outcome = outcome;
    outcome->status = CORF_OK;
    process_begin(&self->process, "trainer-%d", number);
    self->thread = fiber_start(&self->process, act, self);
    return self;
}

static bool all_end_in_time(actor *const actors[ACTORS])
{
    for (int events = 0; events < MOST_EVENTS; events++) {
        if (actors[0]->process.dead && actors[1]->process.dead)
            return true;
        world_step();
    }
    return false;
}

void mini_cluster_run(const scenario *chosen, corf_mode mode, meddler *meddle,
                      failure outcomes[ACTORS])
{
    performed = chosen;
    meddling = meddle;
    options = (corf_options)CORF_OPTIONS_INIT;
    options.coordinator = MINI_CLUSTER_COORDINATOR;
    options.mode = chosen->only_sync ? CORF_SYNC : mode;
    options.timeout = 8;
    options.batches_per_step = options.geo_steps = 2;
    options.staleness = options.mode == CORF_HALF_ASYNC ? 1 : -1;

    world_begin(1);
    fabric_begin((weather){.latency = MILLISECOND});
    daemons_begin(chosen->replicas);
    actor *const actors[] = {begin_actor(0, &outcomes[0]), begin_actor(1, &outcomes[1])};
    bool ended = all_end_in_time(actors);
    daemons_end();
    for (int i = 0; i < ACTORS && !ended; i++) {
        fabric_unplug(&actors[i]->process);
        if (actors[i]->comm != NULL)
            corf_abort(actors[i]->comm, "the job has gone on for too long", false);
        sim_driver_in_library = false;
    }
    EXPECT(NULL, all_end_in_time(actors), "a trainer goes on after an abort");
    while (world_step())
        continue;
    fabric_end();
    world_end();
}
