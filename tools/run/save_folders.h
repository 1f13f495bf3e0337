/* The folders that may take a run's last checkpoint, and telling the user which of them has it.
 *
 * The run's own folder is its --checkpoint-dir or else its fallback, a new folder for tables that
 * nothing has saved. Spare folders are made only if that one fails. The daemons find the current
 * spare through SPARE_LINK, so they need no message about it. */
#pragma once

#include "tools/run/context.h"

/* Set `plan` and `context`, and zero the rest. */
typedef struct save_folders {
    const run_plan *plan;
    const run_context *context;
    /* One spare is under corf-checkpoints/ and one in $TMPDIR. Each is empty until it is tried. */
    char spares[2][PATH_MAX];
    size_t next_spare;
} save_folders;

typedef struct run_outcome {
    bool is_saved; /* The job has stopped cleanly. */
    bool has_failed;
    bool has_failed_to_load; /* The job has found its last checkpoint damaged. */
} run_outcome;

/* Names a fallback without creating it. It is under corf-checkpoints/ in the working directory, or
 * in $TMPDIR if that cannot be written. */
corf_status save_folders_name_fallback(char folder[PATH_MAX]);

/* Makes the next spare folder, and points the daemons to it. After the last, it points them to the
 * run's own again and returns false, and the next call starts over. */
bool save_folders_try_spare(save_folders *self);

/* Points the daemons to the run's own folder. */
void save_folders_leave_spare(const save_folders *self);

/* Makes a checkpoint of whatever the servers have saved alone in the run's own folder. It returns
 * false, and does nothing, while one of them is still saving. */
bool save_folders_complete_rescue(const save_folders *self);

/* Removes the folders that the run has made in vain, tells the user where the tables are, and
 * returns whether that is a spare folder. Call it when no checkpoint can appear any more. */
bool save_folders_conclude(const save_folders *self, run_outcome outcome);
