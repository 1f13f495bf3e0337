/* The second phase of a SYNC step's two-phase commit. The staged pushes of the contributions that
 * the record names are gathered in slot order, and applied once (reduce.h). */
#pragma once

#include "server/apply/reduce.h"
#include "server/state/state.h"

typedef LIST(addend) addend_list;

/* Applies the commit at that journal position to the payload's partitions. The caller keeps
 * `scratch` from one commit to the next, and frees it. */
corf_status commit_apply(shard_state *state, uint64_t position, const payload *payload,
                         addend_list *scratch);
