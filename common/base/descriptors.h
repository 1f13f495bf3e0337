/* A process with no descriptor to spare can neither dial nor accept, and ZeroMQ does not tell. */
#ifndef CORF_COMMON_DESCRIPTORS_H
#define CORF_COMMON_DESCRIPTORS_H

#include <stdint.h>

/* The limit on open files if this process has reached it, and otherwise 0. */
uint64_t descriptors_limit_reached(void);

#endif
