/* Closes Corf's connections in a forked child, through pthread_atfork(). If the child kept them,
 * the parent could die without any of them closing. Any thread may call these. */
#pragma once

#include "common/naming/address.h"

/* The result differs between a process and any child that it forks after this call. */
unsigned forking_depth(void);

/* Children will close their copies of connections to `remote`, until `owner` is forgotten. */
corf_status forking_guard(const void *owner, const endpoint *remote);

/* They will likewise close the socket that listens at `local`, and the connections that it
 * accepts. */
corf_status forking_guard_listener(const void *owner, const endpoint *local);

void forking_forget(const void *owner);
