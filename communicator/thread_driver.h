/* The library's driver: a real clock and network, and the communicator's one thread.
 *
 * Whoever holds the lock may use the network, so a caller sends its own messages. While it has to
 * wait anyway, it polls the network in the thread's place, as in the Leader/Followers pattern. That
 * saves two wake-ups a round trip. The thread covers the time in between: acknowledgements, queued
 * pushes and heartbeats. */
#pragma once

#include "communicator/comm.h"
#include "communicator/setup/listening.h"

/* It is called without the lock. corf_free() frees the driver, even if this fails. */
corf_status thread_driver_attach(corf_comm *comm, const listening *port);
