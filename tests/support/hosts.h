/* Pretend machines, each a namespace with its own name and address. The test's process is their
 * router, and can drop what one sends to another. Nothing leads out of that network. */
#pragma once

#include "tests/support/cluster.h"

enum { MOST_HOSTS = 8, COORDINATOR_HOST = 0, EVERY_HOST = -1, EXIT_SKIPPED = 77 };

/* Moves this process into a network of its own, for which it may run the program anew. Call it
 * first in main(). If the system does not allow that, it says so and returns false. */
bool hosts_enter(char **argv);

/* Makes "host-0" and on, for the test in progress, and puts cluster.address on the first. */
void hosts_make(int count);

/* The daemons and trainers that are started from now on run there. */
void hosts_choose(int host);

/* As their namesakes in cluster.h. Server N is on host N + 1. */
void hosts_start_coordinator(int servers, const char *options);
void hosts_start_server(int number);

/* From now on, packets from one host to the other vanish. Either may be EVERY_HOST. */
void hosts_cut(int from, int to);

/* From now on, the packets of one connection vanish: that of a host to a listener at HOST:PORT. */
void hosts_drop_connection(int from, const char *to);

/* From now on, a host's link carries so many kilobits a second each way, and queues 400 ms. */
void hosts_shape(int host, int kilobits);

/* Whether packets to a host have had to wait for its shaped link. */
bool hosts_link_was_full(int host);

/* Ends all cuts and all shaping. */
void hosts_heal(void);
