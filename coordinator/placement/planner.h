/* Where each partition's replicas ought to be: evenly spread, on different hosts, and as near as
 * that allows to where they are. Neighbouring partitions are kept together, so that keys sorted by
 * partition make few messages.
 *
 * It is a greedy assignment, evened out by swaps and then by augmenting paths. */
#pragma once

#include "coordinator/placement/chain.h"

/* Sets the target of every chain, among the servers that are not draining. Returns the targets'
 * length: --replicas, or as many servers as there are. */
uint32_t planner_set_targets(const roster *roster, chain_list *chains);
