/* The filter through which a table's full rows pass on their way to any format. It counts them,
 * reports progress, and keeps out NaNs and infinities.
 *
 * Corf 0.1.0 could store those, and its checkpoints still open. No restore accepts such a number,
 * so no dump may hold one. In a row that is not finite, each NaN or infinity and all the
 * optimizer's state become 0, and the task's report counts the row. */
#pragma once

#include "tools/io/base/source.h"
#include "tools/io/base/task.h"

typedef struct export_filter {
    row_source source;
    row_source *table;
    io_task *task;
    size_t checked_floats; /* How many floats of each row are checked. */
    float *mended;         /* A copy of the last chunk, if that had to be changed. */
    uint64_t count;        /* How many rows have passed. */
    bool has_table_failed; /* If so, the file is not to blame. */
} export_filter;

/* Unless `with_state`, only a row's values are checked. `table` must outlive the filter. */
export_filter export_open(io_task *task, row_source *table, bool with_state);
void export_close(export_filter *self);
