/* Whether the rows of a file suit a table, and which table they would make. */
#pragma once

#include "tools/io/base/source.h"
#include "tools/io/base/task.h"

/* Makes the definition of a new table for rows of this layout. */
corf_status fit_define(const io_task *task, const row_layout *layout, const char *name,
                       table_spec *spec);

/* Fails with CORF_CONFLICT, and says what to do about it, unless the rows suit the table. */
corf_status fit_check(const io_task *task, const row_layout *layout, const table_spec *spec);

/* Does the same for a file that has just been opened, and also refuses a value that the table's
 * dtype cannot hold. That reads it through, and leaves it at its start. */
corf_status fit_check_file(const io_task *task, row_source *source, const table_spec *spec);
