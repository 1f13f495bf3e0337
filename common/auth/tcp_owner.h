/* Which user is at the other end of a TCP connection within this machine. TCP has no SO_PEERCRED,
 * so the other end's socket is looked up in the kernel's table. Any thread. */
#ifndef CORF_COMMON_TCP_OWNER_H
#define CORF_COMMON_TCP_OWNER_H

#include <sys/types.h>

#include "common/error.h"

/* CORF_UNAVAILABLE if either end has closed, or if the other is not in this network namespace.
 * CORF_LIMIT for lack of a descriptor or of memory, and CORF_IO if the table cannot be read. */
corf_status tcp_owner_find(int descriptor, uid_t *owner);

#endif
