/* A dense table's blocks as this communicator last had them, each with its version. A pull is then
 * a conditional read, as with HTTP's ETags, and only the blocks that have changed come back. A
 * large push may ask for the new blocks in its acknowledgement.
 *
 * A pull still asks about every block, so the mirror changes what travels and never what is seen.
 * It holds the frames that the blocks came in, and so costs no copy. */
#pragma once

#include "communicator/rpc/read.h"

/* A zeroed one is closed. */
typedef struct mirror {
    size_t count;
    slice *blocks;      /* In the order of the table's plan. */
    uint64_t *versions; /* Of those. 0 stands for a block that is not here. */
    corf_type type;
    uint64_t answered_push;  /* The serial of the last push, if that asked for the new blocks. */
    uint64_t spared, sent;   /* Blocks of the pulls since that push. */
    uint32_t pause, backoff; /* How many pushes will not ask; how many did not last time. */
} mirror;

/* Opens it, if that is still to do and the table is worth it, and takes its size out of `budget`.
 * Returns whether it is open. */
bool mirror_open(mirror *self, const table_spec *spec, uint64_t *budget);
void mirror_free(mirror *self);

/* Makes a read of all blocks conditional, before it is dispatched. */
void mirror_prepare_read(mirror *self, read_op *read);

/* Whether the push with this serial should ask for the new blocks. */
bool mirror_wants_answer(mirror *self, uint64_t serial);
void mirror_take_answer(mirror *self, const piece *part, reply_share share);
