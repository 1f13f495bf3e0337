#include "tools/io/table.h"

#include "tools/io/format.h"

#include <string.h>
#include <sys/stat.h>

corf_status from_libcorf(corf_status status)
{
    return status == CORF_OK ? CORF_OK : fail(status, "%s", corf_last_error());
}

/* Asking for the size brings the handle up to date, in case the optimizer has been changed. */
static corf_status get_spec(corf_table *table, table_spec *spec)
{
    TRY(from_libcorf(corf_table_size(table, &(uint64_t){0})));
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    TRY(from_libcorf(corf_table_definition(table, &options)));
    return table_spec_make(spec, corf_table_name(table), corf_table_is_dense(table), &options);
}

typedef struct scanned_rows {
    source source;
    corf_scan *scan;
} scanned_rows;

static corf_status next_scanned(source *base, piece *rows)
{
    scanned_rows *self = (scanned_rows *)base;
    corf_status status;
    do
        status = corf_scan_next(self->scan, &rows->keys, &rows->rows, &rows->count);
    while (status == CORF_OK && rows->count == 0);
    if (status != CORF_DONE)
        return from_libcorf(status);
    *rows = (piece){0};
    return CORF_OK;
}

/* What has gone to a pipe or a terminal may have been kept by no one. */
static bool is_in_a_file(const task *job)
{
    struct stat found;
    return stat(strcmp(job->path, "-") == 0 ? "/dev/stdout" : job->path, &found) == 0 &&
           S_ISREG(found.st_mode);
}

corf_status table_save(task *job, corf_table *table)
{
    table_spec spec;
    TRY(get_spec(table, &spec));
    if (job->options.progress != NULL && job->options.since_step == 0)
        TRY(from_libcorf(corf_table_size(table, &job->expected_rows)));
    scanned_rows rows = {{layout_of_table(&spec), next_scanned, NULL}, NULL};
    TRY(from_libcorf(corf_scan_open(table, job->options.since_step, &rows.scan)));
    job->report.step = corf_scan_step(rows.scan);
    corf_status status =
        corf_table_row_size(table) == table_spec_row_bytes(&spec)
            ? format_write(job, &rows.source)
            : fail(CORF_CONFLICT, "table '%s' has just been given another optimizer; begin again",
                   spec.name);
    /* The file is whole whether or not the job hears of it, and the job then errs on the safe side.
     */
    if (status == CORF_OK && job->options.since_step == 0 && is_in_a_file(job))
        (void)corf_scan_mark_saved(rows.scan);
    corf_scan_close(rows.scan);
    return status;
}

typedef struct table_sink {
    sink sink;
    corf_table *table;
} table_sink;

static corf_status set_rows(sink *base, piece rows, bool whole, bool if_absent)
{
    return from_libcorf(corf_set_rows(((table_sink *)base)->table, rows.keys, rows.count, rows.rows,
                                      whole ? CORF_WHOLE_ROWS : CORF_VALUES_ONLY, if_absent));
}

/* The readers have been through the whole file by now, so a bad one has removed nothing. */
static corf_status make_way(const task *job, const source *rows, corf_table *table,
                            const table_spec *spec)
{
    if (!job->options.replace || spec->dense)
        return CORF_OK;
    if (job->options.if_absent)
        return fail(CORF_INVALID, "a load cannot both replace a table's rows and leave them");
    TRY(sink_check(job, &rows->layout, spec));
    return from_libcorf(corf_table_clear(table));
}

static corf_status load_into(task *job, corf_table *table, const table_spec *spec)
{
    sink_expect(job, spec);
    source *rows;
    TRY(format_read(job, &rows));
    corf_status status = make_way(job, rows, table, spec);
    if (status == CORF_OK)
        status = sink_fill(job, rows, &(table_sink){{spec, set_rows}, table}.sink);
    source_free(rows);
    return status;
}

corf_status table_load(task *job, corf_table *table)
{
    table_spec spec;
    TRY(get_spec(table, &spec));
    return load_into(job, table, &spec);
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

static corf_status create_from(task *job, source *rows, corf_comm *comm, const table_spec *spec)
{
    corf_table *table;
    TRY(sink_check(job, &rows->layout, spec));
    TRY(declare(comm, spec, &table));
    return sink_fill(job, rows, &(table_sink){{spec, set_rows}, table}.sink);
}

static corf_status fill_table(task *job, corf_comm *comm, const char *name, definition_editor *edit,
                              const void *context, restored *result)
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
        return load_into(job, table, spec);
    }
    source *rows;
    TRY(format_read(job, &rows));
    status = sink_define(job, &rows->layout, name, spec);
    if (status == CORF_OK)
        status = edit_spec(spec, edit, context);
    if (status == CORF_OK)
        status = create_from(job, rows, comm, spec);
    source_free(rows);
    return status;
}

corf_status table_restore(task *job, corf_comm *comm, const char *name, definition_editor *edit,
                          const void *context, restored *result)
{
    TRY(fill_table(job, comm, name, edit, context, result));
    corf_status status = corf_checkpoint(comm, &job->report.checkpoint);
    if (status == CORF_OK || status == CORF_INVALID) /* the job has no folder */
        return CORF_OK;
    return fail(status, "the rows are set, but no checkpoint has them yet: %s", corf_last_error());
}
