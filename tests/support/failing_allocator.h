/* Allocations that fail on request. Link with $(FAILING_ALLOCATOR_FLAGS), and with the library's
 * objects: it reaches only Corf's own calls, and not those of ZeroMQ or the C library. */
#pragma once

#include "common/base/base.h"

/* Fails the Nth from now, counting from 1, and with `lasting` all after it. Only those count that
 * are made while `*counts` is true. */
void failing_allocator_begin(long nth, bool lasting, const bool *counts);

/* Returns whether one has failed. */
bool failing_allocator_end(void);

/* A test fails every so many: $CORF_TEST_STRIDE, or enough to keep "make check" short. */
long failing_allocator_stride(void);

/* Blocks of the heap that have not been given back. */
long failing_allocator_blocks(void);
