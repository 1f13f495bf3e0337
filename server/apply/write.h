/* Applying the write of a log entry to the store, or staging it if it is part of a SYNC step. The
 * head and the other replicas run this same code, and so come to the same bits. */
#pragma once

#include "server/state/state.h"

typedef enum write_mode {
    /* At the head: the budget may reject the write. If it does not, the rows are found and made,
     * and the optimizer is left for write_run_optimizer(). */
    WRITE_MODE_DEFERRED,
    /* The same, but the optimizer runs at once, and if the disk tier fails the shard breaks. */
    WRITE_MODE_FAIL_STOP,
    /* On any other replica: the head has decided, so no budget may reject the write. */
    WRITE_MODE_DECIDED,
} write_mode;

/* Checks a write from a writer or a predecessor against its payload, whose tables all exist. */
corf_status write_check(const Wire__Write *write, const shard_tables *tables,
                        const payload *payload);

/* Applies one fragment of a write. At the head, a failure means that nothing has changed. On
 * another replica `writer` may be NULL, because it may have been purged there since the head took
 * its write. */
corf_status write_apply(shard_state *state, writer *writer, const Wire__Write *write,
                        const payload *payload, const table_payload *part, write_mode mode);

/* Completes the writer's last write at the head, and notes any overflow for a later reply. The
 * write's keys and values must have lasted until now. */
void write_run_optimizer(shard_state *state, writer *writer);
