/* Filters that reduce a table's full rows to their values, which is all that most formats hold. In
 * both, `full_rows` must outlive the result. */
#pragma once

#include "tools/io/base/source.h"
#include "tools/io/base/task.h"

/* Gives a sparse table's values with their keys, and a dense table's in order, as an array of its
 * shape. */
corf_status plain_source(const io_task *task, row_source *full_rows, row_source **source);

/* The same without putting a dense table in order: its blocks keep their keys. */
corf_status plain_strip(row_source *full_rows, row_source **source);
