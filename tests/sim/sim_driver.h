/* A communicator's driver on the simulator's time and network. */
#pragma once

#include "communicator/core/driver.h"
#include "tests/sim/fabric.h"

/* Keep it in world_allocate()'s memory. Its owner sets the first two fields. */
typedef struct sim_driver {
    void (*wake)(void *subject); /* must wake every fiber that may be in a call */
    void *subject;

    driver driver;
    node node;
    timer tick;
    corf_comm *comm;
    unsigned blocked; /* fibers that wait inside Corf */
    bool watched;     /* by sim_driver_in_library */
} sim_driver;

/* Whether the library's code is running, and not the simulator's, for a watched driver. It is for
 * the caller to set when it enters or leaves the library itself. */
extern bool sim_driver_in_library;

/* Makes a communicator that has not joined, and plugs it in. corf_free() unplugs it. */
corf_status sim_driver_open(sim_driver *self, process *owner, const corf_options *options,
                            corf_comm **made);

/* What the node does with a packet. `subject` is the driver. */
void sim_driver_receive(void *subject, const packet *received);
