/* Keeps a forked child from holding its parent's connections. If it did, the parent could die
 * without any of them closing. Any thread. */
#ifndef CORF_COMMON_FORKING_H
#define CORF_COMMON_FORKING_H

#include "common/address.h"

/* Differs between a process and any child that it forks after this call. */
unsigned forking_depth(void);

/* Children will close their copies of connections to `remote`, until `owner` is forgotten. */
corf_status forking_guard(const void *owner, const endpoint *remote);

/* Likewise of the socket that listens at `local`, and of the connections that it accepts. */
corf_status forking_guard_listener(const void *owner, const endpoint *local);

void forking_forget(const void *owner);

#endif
