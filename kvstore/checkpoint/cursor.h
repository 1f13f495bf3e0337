/* An iterator over the chunks of a chain of checkpoints, a full one and then its deltas, for some
 * of a job's partitions. */
#pragma once

#include "kvstore/checkpoint/part.h"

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

/* After that check, a cursor gives the full checkpoint's chunks and then each delta's. Chunks of
 * partitions that are not wanted may be among them. Begin with {.load = ...}. */
typedef struct checkpoint_cursor {
    const checkpoint_load *load;
    size_t link;      /* the checkpoint of the chain that the last chunk came from */
    file_path folder; /* and its part */
    size_t next_part;
    part_reader *reader;
} checkpoint_cursor;

/* Returns CORF_DONE after the last chunk. */
corf_status checkpoint_cursor_next(checkpoint_cursor *self, part_chunk *chunk);
void checkpoint_cursor_close(checkpoint_cursor *self);
