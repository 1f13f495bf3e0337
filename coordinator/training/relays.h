/* Reports that come by way of the shards. A distant trainer does not wait for the acknowledgements
 * of its last pushes before it reports its step. It sends a copy of the report to each shard that
 * owes it one, and the shard passes that on once the pushes are on all replicas. So all the copies
 * together say what the trainer would have said a round trip later (rule 2 of docs/design.md).
 *
 * This is soft state. Any copy may be lost, since the trainer also sends the report itself when it
 * has its acknowledgements, under the same number. */
#pragma once

#include "coordinator/core/roster.h"

/* Counts a copy of the trainer's request. Returns whether that has brought in the last one. */
bool relays_count(member *trainer, const Wire__Request *report, const Wire__Relay *relay);
