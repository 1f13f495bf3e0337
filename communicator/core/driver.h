/* The shell around a communicator: its clock, its transport and its way of sleeping.
 *
 * The rest of the communicator does no I/O. It takes packets and the time through comm_receive()
 * and comm_tick(), fills an outbox, and blocks only through its driver. The library's driver is a
 * thread over the network; the simulator has one of its own. */
#ifndef CORF_COMMUNICATOR_DRIVER_H
#define CORF_COMMUNICATOR_DRIVER_H

#include <pthread.h>

#include "common/clock.h"
#include "common/wire.h"
#include "communicator/listening.h"

typedef struct driver driver;

/* All but free() are called with the communicator's lock held. */
struct driver {
    nanoseconds (*now)(driver *self);

    /* Ticks and sends the outbox, without blocking. */
    void (*send)(driver *self);

    /* The same, then sleeps without the lock until something happens or the deadline passes. */
    void (*wait)(driver *self, nanoseconds deadline);

    /* Ends the waits of other threads. */
    void (*wake)(driver *self);

    /* Begins to take connections from other members, and tells where they find it. */
    corf_status (*listen)(driver *self, char public_address[ADDRESS_SIZE]);

    /* Closes the transport. Afterwards, the functions above do nothing. */
    void (*halt)(driver *self);

    void (*free)(driver *self);
};

/* A communicator that has not joined. `options->coordinator` must be an address. */
corf_status comm_new(const corf_options *options, uint64_t incarnation, corf_comm **made);

/* Takes the driver, whether or not this succeeds. Call it with the lock held. */
void comm_attach(corf_comm *comm, driver *shell);

/* Joins the job. Call it without the lock. */
corf_status comm_join(corf_comm *comm, const char *host, uint32_t pid);

pthread_mutex_t *comm_lock(corf_comm *comm);
outbox *comm_outbox(corf_comm *comm);

/* These two need the lock. comm_tick() returns when to call it again. */
void comm_receive(corf_comm *comm, const packet *received, nanoseconds now);
nanoseconds comm_tick(corf_comm *comm, nanoseconds now);

/* Gives the communicator a thread and a network. */
corf_status thread_driver_attach(corf_comm *comm, const listening *port);

#endif
