/* One save or load: what was asked, what has been done, and where temporary files go. */
#ifndef CORF_TOOLS_IO_TASK_H
#define CORF_TOOLS_IO_TASK_H

#include "common/base.h"
#include "common/error.h"
#include "tools/io/corf_io.h"

#include <fenv.h>
#include <limits.h>

typedef struct task {
    corf_io_options options;
    corf_io_report report;
    const char *path;
    bool saving;
    char spool_folder[PATH_MAX];
    /* Of the table being loaded, when it exists; otherwise 0. */
    uint32_t sparse_dim;
    uint64_t dense_last_axis;
    uint64_t expected_rows; /* of the table being saved, for progress; 0 if unknown */
    fenv_t callers_mode;
} task;

/* Takes options of any size, or NULL. Until task_end(), which follows a success, the thread has
 * the default floating-point mode: rounding or flushing to zero would change what is read. */
corf_status task_begin(task *job, const char *path, const corf_io_options *options);
void task_end(const task *job);

/* Gives `status`, and puts the name of the file before the sentence of a failure. Not for failures
 * of the job or the table. */
corf_status task_blame_file(const task *job, corf_status status);

/* CORF_INTERRUPTED when the caller has had enough. */
corf_status task_progress(const task *job, const char *stage, uint64_t done, uint64_t total);

#endif
