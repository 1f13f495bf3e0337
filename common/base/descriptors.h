/* Detects that the process has run out of file descriptors. It can then neither dial nor accept,
 * and ZeroMQ does not report that. */
#pragma once

#include <stdint.h>

/* The limit on open files if this process has reached it, and otherwise 0. */
uint64_t descriptors_limit_reached(void);
