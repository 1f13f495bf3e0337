/* Executing a write at the head of its partitions' chains.
 *
 * Writes are idempotent by sequence number: a partition takes only a writer's next number, and
 * acknowledges a repeat without applying it. The head decides whether each table's fragment is
 * accepted or rejected, and appends those decisions to the log, so that the other replicas do the
 * same. */
#pragma once

#include "server/apply/log.h"
#include "server/serve/request.h"

/* Decides on the write and fills in the reply. A failure means that the request is malformed or
 * memory is out, and that it has used no sequence number. Afterwards, once the reply is on its way,
 * the caller must call write_run_optimizer(). */
corf_status writes_execute(shard_log *log, shard_request *request);
