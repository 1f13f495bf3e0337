/* A table's rows as the formats other than Corf's own want them. */
#ifndef CORF_TOOLS_IO_PLAIN_H
#define CORF_TOOLS_IO_PLAIN_H

#include "tools/io/file.h"
#include "tools/io/source.h"

/* Gives the values of `whole` rows: a sparse table's with their keys, and a dense table's in order,
 * as an array of its shape. `whole` must outlive the result. */
corf_status plain_source(const task *job, source *whole, source **rows);

/* The same without putting a dense table in order: its blocks keep their keys. */
corf_status plain_strip(source *whole, source **rows);

/* Appends all values to one file and all keys, if there are any, to another. */
corf_status plain_split(source *rows, file *keys, file *values, uint64_t *count);

/* Gives the same rows, whose number is now known. */
corf_status plain_count(const task *job, source *rows, source **counted);

#endif
