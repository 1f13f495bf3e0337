#include "tools/io/base/task.h"

#include "common/base/sized.h"

#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static corf_status copy_options(corf_io_options *copy, const corf_io_options *options)
{
    TRY(sized_take(copy, offsetof(corf_io_options, reserved), options, "CORF_IO_OPTIONS_INIT"));
    if ((unsigned)copy->keys > CORF_KEYS_NONE)
        return fail(CORF_INVALID, "%d is not a corf_key_form", (int)copy->keys);
    if (copy->decimal != 0 && copy->decimal != '.' && copy->decimal != ',')
        return fail(CORF_INVALID, "the decimal mark must be '.' or ','");
    return CORF_OK;
}

corf_status task_begin(io_task *task, io_direction direction, const char *path,
                       const corf_io_options *options)
{
    *task = (io_task){.direction = direction, .path = path};
    if (path == NULL || path[0] == '\0')
        return fail(CORF_INVALID, "the file's name is empty");
    if (options != NULL)
        TRY(copy_options(&task->options, options));
    const char *folder = secure_getenv("TMPDIR");
    snprintf(task->spool_folder, sizeof task->spool_folder, "%s",
             folder != NULL && folder[0] != '\0' ? folder : "/tmp");
    fegetenv(&task->callers_mode);
    fesetenv(FE_DFL_ENV);
    return CORF_OK;
}

void task_end(const io_task *task)
{
    fesetenv(&task->callers_mode);
}

void task_expect_table(io_task *task, const table_spec *spec)
{
    ASSERT(task->direction == IO_LOADING);
    const corf_table_options *options = &spec->options;
    if (!spec->dense)
        task->sparse_dim = options->dim;
    else
        task->dense_last_axis = options->axes > 0 ? options->shape[options->axes - 1] : 1;
}

void task_spool_beside(io_task *task, const char *path)
{
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    snprintf(task->spool_folder, sizeof task->spool_folder, "%s", dirname(copy));
}

corf_status task_blame_file(const io_task *task, corf_status status)
{
    if (strcmp(task->path, "-") != 0)
        return fail_within(status, "%s", task->path);
    return fail_within(status, "standard %s", task->direction == IO_SAVING ? "output" : "input");
}

corf_status task_progress(const io_task *task, const char *stage, uint64_t done, uint64_t total)
{
    if (task->options.progress == NULL ||
        task->options.progress(task->options.context, stage, done, total))
        return CORF_OK;
    return fail(CORF_INTERRUPTED, "interrupted");
}
