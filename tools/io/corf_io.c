/* The public functions of libcorf-io. Each checks its arguments, runs one task, and leaves any
 * failure in corf_last_error(). */
#include "corf_io.h"

#include "common/base/sized.h"
#include "tools/io/base/libcorf.h"
#include "tools/io/live_table.h"
#include "tools/io/text/key_reader.h"

static corf_status finish(io_task *task, corf_status status, corf_io_report *report)
{
    task_end(task);
    if (report != NULL)
        *report = task->report;
    return to_libcorf(status);
}

corf_status corf_parse_key_form(const char *name, corf_key_form *form)
{
    if (name == NULL || form == NULL)
        return corf_set_error(CORF_INVALID, "an argument is NULL");
    return to_libcorf(key_form_parse(name, form));
}

void corf_io_options_init(corf_io_options *options, size_t size)
{
    corf_io_options defaults = {0};
    sized_give(options, size, &defaults, sizeof defaults);
}

static corf_status begin(io_task *task, io_direction direction, const void *handle,
                         const char *path, const corf_io_options *options)
{
    return to_libcorf(handle == NULL ? fail(CORF_INVALID, "the handle is NULL")
                                     : task_begin(task, direction, path, options));
}

corf_status corf_save(corf_table *table, const char *path, const corf_io_options *options,
                      corf_io_report *report)
{
    io_task task;
    TRY(begin(&task, IO_SAVING, table, path, options));
    return finish(&task, live_table_save(&task, table), report);
}

corf_status corf_load(corf_table *table, const char *path, const corf_io_options *options,
                      corf_io_report *report)
{
    io_task task;
    TRY(begin(&task, IO_LOADING, table, path, options));
    return finish(&task, live_table_load(&task, table), report);
}

static corf_status take_definition(const void *context, corf_table_options *definition)
{
    return table_options_take(definition, context);
}

corf_status corf_restore(corf_comm *comm, const char *name, const corf_table_options *definition,
                         const char *path, const corf_io_options *options, corf_io_report *report)
{
    io_task task;
    restore_result result;
    TRY(begin(&task, IO_LOADING, comm, path, options));
    definition_editor *edit = definition != NULL ? take_definition : NULL;
    return finish(&task, live_table_restore(&task, comm, name, edit, definition, &result), report);
}
