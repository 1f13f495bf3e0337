/* corf dump --from: a table in a checkpoint as the source of a dump. */
#ifndef CORF_TOOLS_DUMP_CHECKPOINT_H
#define CORF_TOOLS_DUMP_CHECKPOINT_H

#include "tools/io/task.h"

#include <stdatomic.h>

/* `from` is a checkpoint, or a folder whose newest is meant. Tells whether the table is `dense`. */
corf_status dump_checkpoint(task *job, const char *from, const char *table,
                            const atomic_bool *interrupted, bool *dense);

#endif
