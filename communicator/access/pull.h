/* The calls that read from tables. A pull sends the reads of all its tables before it waits for
 * any, so it takes one round trip. In SYNC it is a snapshot read by optimistic retry: if the
 * replies are from different steps, it reads again. The public calls on one table are here too. */
#pragma once

#include "communicator/access/handle.h"

/* As corf_pull_many(), and as corf_pull_bags(), where `bags` may be NULL. They are called without
 * the lock. */
corf_status pull_tables(training *work, const corf_lookup *lookups, size_t count);
corf_status pull_requests(training *work, const corf_pull_request *requests, const corf_bags *bags,
                          size_t count);
