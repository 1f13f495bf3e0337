/* Where a run's tables are when it has ended, and telling the user that. */
#ifndef CORF_TOOLS_RUN_KEEPING_H
#define CORF_TOOLS_RUN_KEEPING_H

#include "tools/run/run.h"

/* Names a new folder for tables that nothing has saved. It is under corf-checkpoints/ in the
 * working directory, or if that cannot be written, in $TMPDIR. Nothing is created. */
corf_status keeping_name_folder(char folder[PATH_MAX]);

/* The run's --checkpoint-dir or its fallback, or NULL. */
const char *keeping_folder(const run_plan *plan);

/* Whether servers are saving their rows there alone. Once none is, it makes a checkpoint of them.
 */
bool keeping_awaits_rescue(const run_plan *plan);

/* For when no checkpoint can appear any more. `is_saved`: the job has stopped cleanly. */
void keeping_tell(const run_plan *plan, bool is_saved, bool has_failed);

#endif
