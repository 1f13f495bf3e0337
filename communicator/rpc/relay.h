/* Sending a SYNC step's report by way of the shards that have yet to acknowledge its pushes, as in
 * linear two-phase commit. The coordinator can then commit without the acknowledgements' trip to
 * the trainer and back (coordinator/training/relays.h). */
#pragma once

#include "communicator/rpc/router.h"

/* Sends the copies of a packed report, if that is likely to save time. No push of the contribution
 * may be known to have been rejected, and it takes no more. */
void relay_report(router *routes, slice report, uint64_t contribution);
