#include "tools/io/corf_io.h"

#include "common/sized.h"
#include "tools/io/keys.h"
#include "tools/io/table.h"

static corf_status to_libcorf(corf_status status)
{
    return status == CORF_OK ? CORF_OK : corf_set_error(status, error_text());
}

static corf_status finish(task *job, corf_status status, corf_io_report *report)
{
    task_end(job);
    if (report != NULL)
        *report = job->report;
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

static corf_status begin(task *job, const void *handle, const char *path,
                         const corf_io_options *options)
{
    return to_libcorf(handle == NULL ? fail(CORF_INVALID, "the handle is NULL")
                                     : task_begin(job, path, options));
}

corf_status corf_save(corf_table *table, const char *path, const corf_io_options *options,
                      corf_io_report *report)
{
    task job;
    TRY(begin(&job, table, path, options));
    return finish(&job, table_save(&job, table), report);
}

corf_status corf_load(corf_table *table, const char *path, const corf_io_options *options,
                      corf_io_report *report)
{
    task job;
    TRY(begin(&job, table, path, options));
    return finish(&job, table_load(&job, table), report);
}

static corf_status take_definition(const void *context, corf_table_options *definition)
{
    return table_options_take(definition, context);
}

corf_status corf_restore(corf_comm *comm, const char *name, const corf_table_options *definition,
                         const char *path, const corf_io_options *options, corf_io_report *report)
{
    task job;
    restored result;
    TRY(begin(&job, comm, path, options));
    definition_editor *edit = definition != NULL ? take_definition : NULL;
    return finish(&job, table_restore(&job, comm, name, edit, definition, &result), report);
}
