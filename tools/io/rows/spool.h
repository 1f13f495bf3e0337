/* Rows that wait in two temporary files, one of keys and one of values, for a second pass. */
#pragma once

#include "tools/io/base/source.h"
#include "tools/io/bytes/file.h"

typedef struct row_spool {
    file keys, values;
} row_spool;

/* The caller calls spool_close(), also after a failure. */
corf_status spool_open(const io_task *task, row_spool *self);
void spool_close(row_spool *self);

/* Gives the `count` rows that have been appended to the files. The source may outlive the spool. */
corf_status spool_source(const io_task *task, row_spool *self, uint64_t count, uint32_t dim,
                         bool keyed, row_source **source);

/* Drains a source into two files: its values into one, and its keys, if any, into the other. */
corf_status spool_split(row_source *source, file *keys, file *values, uint64_t *count);

/* Drains a source into a spool, and gives the same rows with their number known. */
corf_status spool_count(const io_task *task, row_source *source, row_source **counted);
