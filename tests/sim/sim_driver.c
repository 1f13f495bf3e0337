#include "tests/sim/sim_driver.h"

#include <stdio.h>

#include "communicator/comm.h"
#include "tests/sim/fiber.h"

bool sim_driver_in_library;

/* The library has called, and the simulator's code runs until resume_library(). */
static sim_driver *called(driver *base)
{
    sim_driver_in_library = false;
    return (sim_driver *)((char *)base - offsetof(sim_driver, driver));
}

static void resume_library(const sim_driver *self)
{
    sim_driver_in_library = self->watched;
}

static nanoseconds now(driver *base)
{
    (void)base;
    return world_now();
}

static void pump(driver *base)
{
    sim_driver *self = called(base);
    resume_library(self);
    if (self->node.closed)
        return;
    nanoseconds next = comm_tick(self->comm, world_now());
    sim_driver_in_library = false;
    timer_set(&self->tick, next);
    node_send(&self->node, &self->comm->core.out);
    resume_library(self);
}

static void wait_until(driver *base, nanoseconds deadline)
{
    pump(base);
    sim_driver *self = called(base);
    lock_release(&self->comm->core.lock);
    self->blocked++;
    fiber_wait(deadline);
    self->blocked--;
    lock_acquire(&self->comm->core.lock);
    resume_library(self);
}

static void wake(driver *base)
{
    sim_driver *self = called(base);
    self->wake(self->subject);
    resume_library(self);
}

static corf_status open_port(driver *base, char public_address[ADDRESS_SIZE])
{
    sim_driver *self = called(base);
    snprintf(self->node.address, sizeof self->node.address, "%.24s:1", self->node.owner->name);
    snprintf(public_address, ADDRESS_SIZE, "%s", self->node.address);
    resume_library(self);
    return CORF_OK;
}

static void halt(driver *base)
{
    sim_driver *self = called(base);
    fabric_unplug(self->node.owner);
    resume_library(self);
}

/* The communicator's thread. With no packet, its timer has rung. */
void sim_driver_receive(void *subject, const packet *received)
{
    sim_driver *self = subject;
    if (self->node.closed)
        return;
    EXPECT(self->node.owner, pthread_mutex_trylock(&self->comm->core.lock.mutex) == 0,
           "a call has returned with the lock held");
    lock_note_holder(&self->comm->core.lock);
    resume_library(self);
    if (received != NULL) {
        comm_receive(self->comm, received, world_now());
        wake(&self->driver);
    }
    pump(&self->driver);
    sim_driver_in_library = false;
    lock_release(&self->comm->core.lock);
}

static void tick(void *subject)
{
    sim_driver_receive(subject, NULL);
}

corf_status sim_driver_open(sim_driver *self, process *owner, const corf_options *options,
                            corf_comm **made)
{
    self->driver = (driver){.now = now,
                            .send = pump,
                            .wait = wait_until,
                            .wake = wake,
                            .listen = open_port,
                            .halt = halt,
                            .free = halt};
    self->node = (node){.owner = owner, .receive = sim_driver_receive, .subject = self};
    self->tick = (timer){.owner = owner, .ring = tick, .subject = self};
    node_open(&self->node);
    resume_library(self);
    TRY(comm_new(options, owner->incarnation, NULL, &self->comm));
    lock_acquire(&self->comm->core.lock);
    core_attach(&self->comm->core, &self->driver);
    lock_release(&self->comm->core.lock);
    *made = self->comm;
    return CORF_OK;
}
