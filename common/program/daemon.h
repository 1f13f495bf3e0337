/* What the two daemons' shells share. */
#ifndef CORF_COMMON_DAEMON_H
#define CORF_COMMON_DAEMON_H

#include "common/network.h"

/* As trust_load(), and has refused connections logged. Warns of a secret that all may read. */
corf_status daemon_load_trust(const trust_options *options, trust *loaded);

/* Resolves --listen, and checks that it is safe to listen there. */
corf_status daemon_resolve(const char *listen, const trust *given, endpoint *at);

/* As network_listen(), with an error that names the address. */
corf_status daemon_listen(network *net, endpoint *at, bool watch);

/* Raises the limit on open files, and from now on has SIGTERM and SIGINT wake `net`. */
void daemon_begin(network *net);

/* Warns when the process has run out of descriptors. Call it from the main loop, however often. */
void daemon_watch_descriptors(void);

/* Call before freeing the network that signals wake. */
void daemon_end(void);

/* Whether one of those signals has come since the last call. */
bool daemon_take_signal(void);

/* Logs this thread's failure and returns the exit status for it. */
int daemon_fail(corf_status status);

#endif
