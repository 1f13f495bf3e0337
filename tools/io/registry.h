/* The table of file formats. It chooses one for a task, and runs it between a file and a source. */
#pragma once

#include "tools/io/base/source.h"
#include "tools/io/base/task.h"

/* Opens and checks task->path, in the format that the options, its content or its name give. The
 * caller gives `*source` to source_free(), also after a failure. */
corf_status registry_read(io_task *task, row_source **source);

/* Saves a table's full rows as task->path, in the format that the options or its name give. */
corf_status registry_write(io_task *task, row_source *source);

/* Whether the file that registry_write() has saved holds all of the rows' state and counts. */
bool registry_kept_everything(const io_task *task, const row_layout *layout);

/* Fails with CORF_INVALID, and lists the formats, unless one has this name. */
corf_status registry_check_name(const char *name);
