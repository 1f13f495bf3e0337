#include "tools/io/task.h"

#include "common/sized.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static corf_status copy_options(corf_io_options *own, const corf_io_options *given)
{
    TRY(sized_take(own, offsetof(corf_io_options, reserved), given, "CORF_IO_OPTIONS_INIT"));
    if ((unsigned)own->keys > CORF_KEYS_NONE)
        return fail(CORF_INVALID, "%d is not a corf_key_form", (int)own->keys);
    if (own->decimal != 0 && own->decimal != '.' && own->decimal != ',')
        return fail(CORF_INVALID, "the decimal mark must be '.' or ','");
    return CORF_OK;
}

corf_status task_begin(task *job, const char *path, const corf_io_options *options)
{
    *job = (task){.path = path};
    if (path == NULL || path[0] == '\0')
        return fail(CORF_INVALID, "the file's name is empty");
    if (options != NULL)
        TRY(copy_options(&job->options, options));
    const char *folder = secure_getenv("TMPDIR");
    snprintf(job->spool_folder, sizeof job->spool_folder, "%s",
             folder != NULL && folder[0] != '\0' ? folder : "/tmp");
    fegetenv(&job->callers_mode);
    fesetenv(FE_DFL_ENV);
    return CORF_OK;
}

void task_end(const task *job)
{
    fesetenv(&job->callers_mode);
}

corf_status task_blame_file(const task *job, corf_status status)
{
    if (status == CORF_OK)
        return CORF_OK;
    if (strcmp(job->path, "-") != 0)
        return fail_within(status, "%s", job->path);
    return fail_within(status, "standard %s", job->saving ? "output" : "input");
}

corf_status task_progress(const task *job, const char *stage, uint64_t done, uint64_t total)
{
    if (job->options.progress == NULL ||
        job->options.progress(job->options.context, stage, done, total))
        return CORF_OK;
    return fail(CORF_INTERRUPTED, "interrupted");
}
