/* Finds which user is at the other end of a TCP connection within this machine. TCP has no
 * SO_PEERCRED, so the other end's socket is looked up in the kernel's table. Any thread may call
 * it. */
#pragma once

#include <sys/types.h>

#include "common/base/error.h"

/* Fails with CORF_UNAVAILABLE if either end has closed, or if the other is not in this network
 * namespace, with CORF_LIMIT for lack of a descriptor or of memory, and with CORF_IO if the table
 * cannot be read. */
corf_status tcp_owner_find(int descriptor, uid_t *owner);
