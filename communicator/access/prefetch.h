/* The calls that name the keys of a coming pull. What is then read, and when, is the mode's to say.
 * The public call on one table is here too. */
#pragma once

#include "communicator/access/handle.h"

/* As corf_prefetch_many(). It is called without the lock. */
corf_status prefetch_tables(training *work, const corf_lookup *lookups, size_t count);
