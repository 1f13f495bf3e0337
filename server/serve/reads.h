/* Executing a read at the head: values, sums of bags of them, the dense blocks or the rows that
 * have changed, click counts, sizes and scans. A read must see its sender's earlier writes, and
 * gets a NACK if one of those is missing. */
#pragma once

#include "server/serve/request.h"
#include "server/snapshots/scans.h"

corf_status reads_execute(shard_state *state, scan_set *scans, shard_request *request);

/* Answers a write of one dense fragment as if it were a versioned read that knows no block. */
corf_status reads_answer_blocks(shard_state *state, shard_request *request, corf_type type);
