/* Reading a checkpoint and those that it builds on, for some of a job's partitions. */
#ifndef CORF_KVSTORE_CHECKPOINT_LOAD_H
#define CORF_KVSTORE_CHECKPOINT_LOAD_H

#include "common/checkpoint_folder.h"

typedef struct checkpoint_load {
    const char *dir;
    const checkpoint_chain *chain;
    uint32_t partitions;            /* of the reader, which need not be the writer's */
    const bool *wanted;             /* for each of them, or NULL for all */
    const uint32_t *table;          /* the number of the only table to read, or NULL */
    const atomic_bool *interrupted; /* may be NULL */
} checkpoint_load;

/* Reads every file that the load needs, and names the first that is missing or changed. */
corf_status checkpoint_load_check(const checkpoint_load *load);

/* After that check. Gives the full checkpoint's pieces, then each delta's, until `visit` fails.
 * Pieces of partitions that are not wanted may be among them. */
typedef corf_status checkpoint_visitor(void *context, uint32_t table, const void *piece,
                                       size_t size);
corf_status checkpoint_load_pieces(const checkpoint_load *load, checkpoint_visitor *visit,
                                   void *context);

#endif
