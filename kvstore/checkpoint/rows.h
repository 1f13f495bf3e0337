/* The rows that a table has in a checkpoint, each once, read without building the table. The last
 * writer wins: a row of the full checkpoint or of a delta is given unless a later delta changes or
 * removes it. Two passes over the deltas find those keys first. */
#pragma once

#include "common/table/table_spec.h"
#include "kvstore/checkpoint/cursor.h"

typedef struct checkpoint_rows checkpoint_rows;

/* `load` is of one table, has been checked, and outlives the result, as `spec` does. `scratch` is
 * an empty file, which grows by 32 bytes for each key in a delta. Rows that were last written
 * before `since_step` are left out. */
corf_status checkpoint_rows_open(const checkpoint_load *load, const table_spec *spec,
                                 uint64_t since_step, int scratch, checkpoint_rows **result);

/* Gives keys and their full rows, valid until the next call, and a count of 0 at the end. The
 * keys of a dense table are the numbers of its blocks. */
corf_status checkpoint_rows_next(checkpoint_rows *self, const uint64_t **keys,
                                 const void **full_rows, size_t *count);

/* Takes NULL. */
void checkpoint_rows_free(checkpoint_rows *self);
