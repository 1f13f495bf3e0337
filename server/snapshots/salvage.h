/* A shard's side of a rescue, in which servers save their rows without a coordinator.
 *
 * A shard cannot know which of the other servers are still alive. So it saves every replica that
 * has all acknowledged writes, head or not, and says how far each has got. Any thread may call
 * these while nothing else uses the shard. */
#pragma once

#include "server/state/checkpoint_store.h"

struct shard_state;

/* Visits the chunks of those replicas. It blocks. */
corf_status salvage_rows(const struct shard_state *state, chunk_visitor *visit, void *context);

/* Packs the Checkpoint__Rescue that describes the `part` with those chunks, for a server of so many
 * workers. The caller drops the slice. */
corf_status salvage_describe(const struct shard_state *state, uint32_t workers,
                             Checkpoint__Part *part, slice *packed);
