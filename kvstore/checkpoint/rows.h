/* The rows that a table has in a checkpoint, each once, read without building the table: the rows
 * of the full checkpoint and of its deltas, less those that a later delta changes or removes. */
#ifndef CORF_KVSTORE_CHECKPOINT_ROWS_H
#define CORF_KVSTORE_CHECKPOINT_ROWS_H

#include "common/table_spec.h"
#include "kvstore/checkpoint_load.h"

typedef struct checkpoint_rows checkpoint_rows;

/* `load` is of one table, has been checked, and outlives the result, as `spec` does. `scratch` is
 * an empty file, which grows by 32 bytes for each key in a delta. Rows that were last written
 * before `since_step` are left out. */
corf_status checkpoint_rows_open(const checkpoint_load *load, const table_spec *spec,
                                 uint64_t since_step, int scratch, checkpoint_rows **made);

/* Gives keys and their rows' images, valid until the next call, and a count of 0 at the end. The
 * keys of a dense table are the numbers of its blocks. */
corf_status checkpoint_rows_next(checkpoint_rows *self, const uint64_t **keys, const void **images,
                                 size_t *count);

/* Takes NULL. */
void checkpoint_rows_free(checkpoint_rows *self);

#endif
