/* The shell around a communicator: its clock, its transport and its way of sleeping.
 *
 * The rest of the communicator does no I/O. It takes packets and the time through comm_receive()
 * and comm_tick(), fills an outbox, and blocks only through its driver. The library's driver is a
 * thread over the network (thread_driver.h), and the simulator has one of its own. */
#pragma once

#include "common/base/clock.h"
#include "common/naming/address.h"

typedef struct driver driver;

/* All but free() are called with the communicator's lock held. */
struct driver {
    nanoseconds (*now)(driver *self);

    /* Ticks and sends the outbox, without blocking. It may also receive. */
    void (*send)(driver *self);

    /* The same, then sleeps without the lock until something happens or the deadline passes. */
    void (*wait)(driver *self, nanoseconds deadline);

    /* Ends the waits of other threads. */
    void (*wake)(driver *self);

    /* Begins to accept connections from other members, and gives the address that they dial. */
    corf_status (*listen)(driver *self, char public_address[ADDRESS_SIZE]);

    /* Closes the transport. Afterwards nothing is sent or received. */
    void (*halt)(driver *self);

    void (*free)(driver *self);
};
