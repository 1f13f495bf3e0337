/* Executing a read at the head: values, sums of bags of them, the dense blocks that have changed,
 * click counts, sizes and scans. A read must see its sender's earlier writes, and gets a NACK if
 * one of those is missing. */
#pragma once

#include "server/serve/request.h"
#include "server/snapshots/scans.h"

corf_status reads_execute(shard_state *state, scan_set *scans, shard_request *request);

/* Answers with two frames: the request's dense blocks whose versions are not the `known` ones, or
 * with NULL all of them, and then the version of each. */
corf_status reads_answer_blocks(shard_state *state, shard_request *request, const uint64_t *known,
                                corf_type type);
