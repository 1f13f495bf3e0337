/* The trainers' shell, and a run from end to end. */
#include "tests/fuzz/miniature.h"

#include <stdio.h>

#include "communicator/driver.h"
#include "tests/sim/fabric.h"
#include "tests/sim/fiber.h"

/* A lie may keep a job busy for ever. It is then aborted, which must not take as long again. */
enum { MOST_EVENTS = 6000 };

typedef struct actor {
    driver driver;
    process process;
    node node;
    timer tick;
    fiber *thread;
    corf_comm *comm;
    int number;
    failure *outcome;
} actor;

bool miniature_in_library;

static const play *performed;
static meddler *meddling;
static corf_options options;

packet miniature_meddled(recipient to, const packet *received)
{
    packet copy = packet_hold(received);
    if (meddling != NULL && received->event == PACKET_MESSAGE)
        meddling(to, &copy);
    return copy;
}

static void enter_library(const actor *self)
{
    miniature_in_library = self->number == 0;
}

static nanoseconds now(driver *base)
{
    (void)base;
    return world_now();
}

static void pump(driver *base)
{
    actor *self = (actor *)base;
    if (self->node.closed)
        return;
    nanoseconds next = comm_tick(self->comm, world_now());
    miniature_in_library = false;
    timer_set(&self->tick, next);
    node_send(&self->node, comm_outbox(self->comm));
    enter_library(self);
}

static void wait_until(driver *base, nanoseconds deadline)
{
    actor *self = (actor *)base;
    pump(base);
    miniature_in_library = false;
    pthread_mutex_unlock(comm_lock(self->comm));
    fiber_wait(deadline);
    pthread_mutex_lock(comm_lock(self->comm));
    enter_library(self);
}

static void wake(driver *base)
{
    miniature_in_library = false;
    fiber_wake(((actor *)base)->thread);
    enter_library((actor *)base);
}

static corf_status open_port(driver *base, char public_address[ADDRESS_SIZE])
{
    actor *self = (actor *)base;
    snprintf(self->node.address, sizeof self->node.address, "trainer-%d:1", self->number);
    snprintf(public_address, ADDRESS_SIZE, "%s", self->node.address);
    return CORF_OK;
}

static void halt(driver *base)
{
    miniature_in_library = false;
    fabric_unplug(&((actor *)base)->process);
    enter_library((actor *)base);
}

/* With no packet, the timer has rung. */
static void receive(void *subject, const packet *received)
{
    actor *self = subject;
    if (self->node.closed)
        return;
    EXPECT(&self->process, pthread_mutex_trylock(comm_lock(self->comm)) == 0,
           "a call has returned with the lock held");
    packet message = received != NULL ? miniature_meddled(TO_COMMUNICATOR, received) : (packet){0};
    enter_library(self);
    if (received != NULL) {
        comm_receive(self->comm, &message, world_now());
        wake(&self->driver);
    }
    pump(&self->driver);
    miniature_in_library = false;
    packet_drop(&message);
    pthread_mutex_unlock(comm_lock(self->comm));
}

static void tick(void *subject)
{
    receive(subject, NULL);
}

static corf_status take_part(actor *self)
{
    corf_options own = options;
    own.rank = self->number;
    own.name = self->process.name;
    node_open(&self->node);
    enter_library(self);
    TRY(comm_new(&own, self->process.incarnation, &self->comm));
    pthread_mutex_lock(comm_lock(self->comm));
    comm_attach(self->comm, &self->driver);
    pthread_mutex_unlock(comm_lock(self->comm));
    TRY(comm_join(self->comm, "host", 0));
    TRY(performed->run(self->comm, self->number));
    return corf_stop(self->comm);
}

static void act(void *subject)
{
    actor *self = subject;
    failure_keep(self->outcome, take_part(self));
    corf_free(self->comm);
    miniature_in_library = false;
    fabric_unplug(&self->process);
    self->comm = NULL;
    self->process.dead = true;
}

static actor *begin_actor(int number, failure *outcome)
{
    actor *self = world_allocate(sizeof *self);
    self->driver = (driver){.now = now,
                            .send = pump,
                            .wait = wait_until,
                            .wake = wake,
                            .listen = open_port,
                            .halt = halt,
                            .free = halt};
    self->number = number;
    self->outcome = outcome;
    outcome->status = CORF_OK;
    process_begin(&self->process, "trainer-%d", number);
    self->node = (node){.owner = &self->process, .receive = receive, .subject = self};
    self->tick = (timer){.owner = &self->process, .ring = tick, .subject = self};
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

void miniature_run(const play *chosen, corf_mode mode, meddler *meddle, failure outcomes[ACTORS])
{
    performed = chosen;
    meddling = meddle;
    options = (corf_options)CORF_OPTIONS_INIT;
    options.coordinator = MINIATURE_COORDINATOR;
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
        miniature_in_library = false;
    }
    EXPECT(NULL, all_end_in_time(actors), "a trainer goes on after an abort");
    while (world_step())
        continue;
    fabric_end();
    world_end();
}
