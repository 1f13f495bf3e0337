/* The context of one save or load: what the caller has asked for, the report that it will get, and
 * where temporary files go. A task stays on the caller's thread. */
#pragma once

#include "common/base/base.h"
#include "common/table/table_spec.h"
#include "corf_io.h"

#include <fenv.h>
#include <limits.h>

typedef enum io_direction { IO_LOADING, IO_SAVING } io_direction;

typedef struct io_task {
    io_direction direction;
    const char *path;
    corf_io_options options;
    corf_io_report report; /* Each module fills in the fields that it knows about. */
    char spool_folder[PATH_MAX];
    /* These describe the table that is being loaded, and are 0 if it does not exist yet. */
    uint32_t sparse_dim;
    uint64_t dense_last_axis;
    fenv_t callers_mode;
} io_task;

/* Takes options of any size, or NULL. If it succeeds, the caller must call task_end(). Until then
 * the thread has the default floating-point mode, since another would change the numbers read. */
corf_status task_begin(io_task *task, io_direction direction, const char *path,
                       const corf_io_options *options);
void task_end(const io_task *task);

/* Tells the readers which table the file is meant for, which resolves some ambiguous text. */
void task_expect_table(io_task *task, const table_spec *spec);

/* Puts later temporary files in the folder of `path`, and not in $TMPDIR. */
void task_spool_beside(io_task *task, const char *path);

/* Returns `status`, and puts the file's name before the message of a failure. It is not for
 * failures of the job or the table. */
corf_status task_blame_file(const io_task *task, corf_status status);

/* Calls the caller's progress hook, and fails with CORF_INTERRUPTED if that asks to stop. */
corf_status task_progress(const io_task *task, const char *stage, uint64_t done, uint64_t total);
