/* What the main functions of corf-server and corf-coordinator share: loading the secret, listening,
 * signals and the exit status. Only the main thread calls these. */
#pragma once

#include "common/net/network.h"

/* As security_load(), and has refused connections logged. Warns of a secret that all may read. */
corf_status daemon_load_security(const security_options *options, security *settings);

/* Resolves --listen, and checks that it is safe to listen there. */
corf_status daemon_resolve(const char *listen, const security *settings, endpoint *where);

/* As network_listen(), with an error that names the address. */
corf_status daemon_listen(network *net, endpoint *where, bool watch);

/* Raises the limit on open files, and from now on has SIGTERM and SIGINT wake `net`. So does SIGHUP
 * if it is the first of the three to come, unless it is ignored, as under nohup. */
void daemon_begin(network *net);

/* Warns when the process has run out of descriptors. Call it from the main loop, however often. */
void daemon_watch_descriptors(void);

/* Call before freeing the network that signals wake. */
void daemon_end(void);

/* Whether one of those signals has come since the last call. */
bool daemon_take_signal(void);

/* Logs this thread's failure and returns the exit status for it. */
int daemon_fail(corf_status status);
