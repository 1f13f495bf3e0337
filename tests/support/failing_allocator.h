/* Allocations that fail on request. Link with $(SCARCITY_FLAGS), and with the library's objects:
 * it reaches only Corf's own calls, and not those of ZeroMQ or the C library. */
#ifndef CORF_TESTS_TRUST_SCARCITY_H
#define CORF_TESTS_TRUST_SCARCITY_H

#include "common/base.h"

/* Fails the Nth from now, counting from 1, and with `lasting` all after it. Only those count that
 * are made while `*counts` is true. */
void scarcity_begin(long nth, bool lasting, const bool *counts);

/* Returns whether one has failed. */
bool scarcity_end(void);

/* A test fails every so many: $CORF_TEST_STRIDE, or enough to keep "make check" short. */
long scarcity_stride(void);

/* Blocks of the heap that have not been given back. */
long scarcity_blocks(void);

#endif
