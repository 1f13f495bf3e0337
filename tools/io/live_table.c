#include "tools/io/live_table.h"

#include "tools/io/base/libcorf.h"
#include "tools/io/registry.h"
#include "tools/io/rows/fit.h"
#include "tools/io/rows/sink.h"

#include <string.h>
#include <sys/stat.h>

/* Asking for the size brings the handle up to date, in case the optimizer has been changed. */
static corf_status get_spec(corf_table *table, table_spec *spec)
{
    TRY(from_libcorf(corf_table_size(table, &(uint64_t){0})));
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    TRY(from_libcorf(corf_table_definition(table, &options)));
    return table_spec_make(spec, corf_table_name(table), corf_table_is_dense(table), &options);
}

typedef struct scanned_rows {
    row_source source;
    corf_scan *scan;
} scanned_rows;

static corf_status next_scanned(row_source *base, row_chunk *chunk)
{
    scanned_rows *self = (scanned_rows *)base;
    corf_status status;
    do
        status = corf_scan_next(self->scan, &chunk->keys, &chunk->rows, &chunk->count);
    while (status == CORF_OK && chunk->count == 0);
    if (status != CORF_DONE)
        return from_libcorf(status);
    *chunk = (row_chunk){0};
    return CORF_OK;
}

/* What has gone to a pipe or a terminal may have been kept by no one. */
static bool is_in_a_file(const io_task *task)
{
    struct stat info;
    return stat(strcmp(task->path, "-") == 0 ? "/dev/stdout" : task->path, &info) == 0 &&
           S_ISREG(info.st_mode);
}

corf_status live_table_save(io_task *task, corf_table *table)
{
    table_spec spec;
    TRY(get_spec(table, &spec));
    scanned_rows rows = {.source = {layout_of_table(&spec), .next = next_scanned}};
    if (task->options.progress != NULL && task->options.since_step == 0)
        TRY(from_libcorf(corf_table_size(table, &rows.source.layout.expected_rows)));
    TRY(from_libcorf(corf_scan_open(table, task->options.since_step, &rows.scan)));
    task->report.step = corf_scan_step(rows.scan);
    corf_status status =
        corf_table_row_size(table) == table_spec_row_bytes(&spec)
            ? registry_write(task, &rows.source)
            : fail(CORF_CONFLICT, "table '%s' has just been given another optimizer; begin again",
                   spec.name);
    /* The mark may fail without harm: the job then only keeps a table that it need not have. */
    if (status == CORF_OK && task->options.since_step == 0 &&
        registry_kept_everything(task, &rows.source.layout) && is_in_a_file(task))
        (void)corf_scan_mark_saved(rows.scan);
    corf_scan_close(rows.scan);
    return status;
}

typedef struct table_sink {
    row_sink sink;
    corf_table *table;
} table_sink;

static corf_status set_rows(row_sink *base, row_chunk chunk, bool are_full, bool if_absent)
{
    return from_libcorf(corf_set_rows(((table_sink *)base)->table, chunk.keys, chunk.count,
                                      chunk.rows, are_full ? CORF_WHOLE_ROWS : CORF_VALUES_ONLY,
                                      if_absent));
}

/* The readers have been through the whole file by now, so a bad one has removed nothing. */
static corf_status clear_for_replacing(const io_task *task, corf_table *table,
                                       const table_spec *spec)
{
    if (!task->options.replace || spec->dense)
        return CORF_OK;
    if (task->options.if_absent)
        return fail(CORF_INVALID, "a load cannot both replace a table's rows and leave them");
    return from_libcorf(corf_table_clear(table));
}

static corf_status load_into(io_task *task, corf_table *table, const table_spec *spec)
{
    task_expect_table(task, spec);
    row_source *source = NULL;
    corf_status status = registry_read(task, &source);
    if (status == CORF_OK)
        status = fit_check_file(task, source, spec);
    if (status == CORF_OK)
        status = clear_for_replacing(task, table, spec);
    if (status == CORF_OK)
        status = sink_fill(task, source, &(table_sink){{spec, set_rows}, table}.sink);
    source_free(source);
    return status;
}

corf_status live_table_load(io_task *task, corf_table *table)
{
    table_spec spec;
    TRY(get_spec(table, &spec));
    return load_into(task, table, &spec);
}

/* Creates the table, or fails with both definitions if another is there. */
static corf_status declare(corf_comm *comm, const table_spec *spec, corf_table **table)
{
    return from_libcorf((spec->dense ? corf_dense_table
                                     : corf_sparse_table)(comm, spec->name, &spec->options, table));
}

static corf_status edit_spec(table_spec *spec, definition_editor *edit, const void *context)
{
    if (edit == NULL)
        return CORF_OK;
    table_spec before = *spec;
    corf_table_options options = spec->options;
    TRY(edit(context, &options));
    options.dim = before.options.dim;
    options.axes = before.options.axes;
    memcpy(options.shape, before.options.shape, sizeof options.shape);
    return table_spec_make(spec, before.name, before.dense, &options);
}

/* The table is created only once the file has proved good, and to suit it. */
static corf_status create_and_load(io_task *task, corf_comm *comm, const char *name,
                                   definition_editor *edit, const void *context, table_spec *spec,
                                   row_source **source)
{
    corf_table *table;
    TRY(registry_read(task, source));
    TRY(fit_define(task, &(*source)->layout, name, spec));
    TRY(edit_spec(spec, edit, context));
    TRY(fit_check_file(task, *source, spec));
    TRY(declare(comm, spec, &table));
    return sink_fill(task, *source, &(table_sink){{spec, set_rows}, table}.sink);
}

static corf_status fill_table(io_task *task, corf_comm *comm, const char *name,
                              definition_editor *edit, const void *context, restore_result *result)
{
    table_spec *spec = &result->spec;
    corf_table *table;
    corf_status status = corf_open_table(comm, name, 0, &table);
    result->created = status == CORF_NOT_FOUND;
    if (!result->created) {
        TRY(from_libcorf(status));
        TRY(get_spec(table, spec));
        TRY(edit_spec(spec, edit, context));
        if (edit != NULL)
            TRY(declare(comm, spec, &table));
        return load_into(task, table, spec);
    }
    row_source *source = NULL;
    status = create_and_load(task, comm, name, edit, context, spec, &source);
    source_free(source);
    return status;
}

corf_status live_table_restore(io_task *task, corf_comm *comm, const char *name,
                               definition_editor *edit, const void *context, restore_result *result)
{
    TRY(fill_table(task, comm, name, edit, context, result));
    corf_status status = corf_checkpoint(comm, &task->report.checkpoint);
    if (task->report.checkpoint != 0) /* The status may still report an earlier push. */
        return from_libcorf(status);
    /* The latter means that the job has no folder. */
    if (status == CORF_OK || status == CORF_INVALID)
        return CORF_OK;
    return fail(status, "the rows are set, but no checkpoint has them yet: %s", corf_last_error());
}
