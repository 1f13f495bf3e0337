/* Passing a trainer's report of a SYNC step on to the coordinator (coordinator/training/relays.h).
 * By that the shard vouches for what its acknowledgements tell the trainer: every push of the
 * contribution to these partitions is staged on all their replicas, and none was rejected. */
#pragma once

#include "server/replication/acks.h"
#include "server/serve/request.h"
#include "server/state/state.h"

/* A relay that the shard cannot vouch for is dropped. */
void relays_execute(const shard_state *state, ack_queue *acks, const shard_request *request);
