#include "tools/io/rows/fit.h"

#include "common/base/text.h"

#include <inttypes.h>

typedef struct shape_text {
    char text[CORF_MAX_AXES * 24];
} shape_text;

static shape_text describe_shape(const uint64_t *shape, uint32_t axes)
{
    shape_text result = {"("};
    for (uint32_t i = 0; i < axes; i++)
        text_append(result.text, sizeof result.text, "%s%" PRIu64, i > 0 ? ", " : "", shape[i]);
    text_append(result.text, sizeof result.text, ")");
    return result;
}

corf_status fit_define(const io_task *task, const row_layout *layout, const char *name,
                       table_spec *spec)
{
    corf_table_options options =
        layout->spec != NULL ? layout->spec->options : CORF_TABLE_OPTIONS_INIT;
    bool dense = layout->dense || task->options.dense || (!layout->keyed && layout->axes != 2);
    options.dim = dense ? 0 : layout->dim;
    options.axes = dense ? layout->axes : 0;
    memset(options.shape, 0, sizeof options.shape);
    memcpy(options.shape, layout->shape, options.axes * sizeof *layout->shape);
    if (dense && layout->is_text && layout->dim == 1)
        options.axes = 1;
    return table_spec_make(spec, name, dense, &options);
}

/* Drops the axes of length 1, which do not change the order of the values. */
static shape_text squeezed(const uint64_t *shape, uint32_t axes)
{
    uint64_t kept[CORF_MAX_AXES];
    uint32_t count = 0;
    for (uint32_t i = 0; i < axes; i++)
        if (shape[i] != 1)
            kept[count++] = shape[i];
    return describe_shape(kept, count);
}

/* A flat list suits any shape of its size, and lines of text any shape with that last axis. A
 * transposed matrix suits none. */
static bool has_shape(const row_layout *layout, const table_spec *spec)
{
    const corf_table_options *table = &spec->options;
    if (layout_values(layout) != spec->values)
        return false;
    if (layout->axes == 1 || (layout->is_text && (layout->dim == 1 || layout->rows == 1)))
        return true;
    if (layout->is_text && layout->dim == table->shape[table->axes - 1])
        return true;
    return strcmp(squeezed(layout->shape, layout->axes).text,
                  squeezed(table->shape, table->axes).text) == 0;
}

static corf_status check_dense(const row_layout *layout, const table_spec *spec)
{
    if (layout->keyed && !layout->dense)
        return fail(CORF_CONFLICT, "the file has keys, and the table \"%s\" is dense%s", spec->name,
                    layout->spec == NULL ? "; --keys none takes the rows in the file's order" : "");
    if (!has_shape(layout, spec))
        return fail(CORF_CONFLICT, "the file has the shape %s, and the table \"%s\" has %s",
                    describe_shape(layout->shape, layout->axes).text, spec->name,
                    describe_shape(spec->options.shape, spec->options.axes).text);
    return CORF_OK;
}

static corf_status check_sparse(const row_layout *layout, const table_spec *spec)
{
    if (layout->spec != NULL && layout->dense)
        return fail(CORF_CONFLICT, "the file is of a dense table, and the table \"%s\" is sparse",
                    spec->name);
    bool rows_of_dim = layout->axes == 1 || (layout->axes == 2 && layout->shape[1] == layout->dim);
    if (!layout->keyed && !rows_of_dim)
        return fail(CORF_CONFLICT, "the file has the shape %s, which is not rows of a sparse table",
                    describe_shape(layout->shape, layout->axes).text);
    if (layout->dim != spec->options.dim)
        return fail(CORF_CONFLICT,
                    "the file's rows have %" PRIu32 " values, and those of the table "
                    "\"%s\" have %" PRIu32 "%s",
                    layout->dim, spec->name, spec->options.dim,
                    layout->is_text && layout->dim + 1 == spec->options.dim
                        ? "; if its first column is not keys, give --keys none"
                        : "");
    return CORF_OK;
}

/* State means the same under other settings of one optimizer, but not under another optimizer. */
static corf_status check_state(const table_spec *file, const table_spec *table)
{
    if (file->options.optimizer.kind == table->options.optimizer.kind &&
        file->options.clicks == table->options.clicks &&
        table_spec_row_bytes(file) == table_spec_row_bytes(table))
        return CORF_OK;
    char table_text[TABLE_SPEC_TEXT_SIZE];
    char file_text[TABLE_SPEC_TEXT_SIZE];
    table_spec_describe(table, table_text);
    table_spec_describe(file, file_text);
    return fail(CORF_CONFLICT,
                "the file has the optimizer state of [%s], and the table \"%s\" is "
                "[%s]; --values-only leaves the state out",
                file_text, table->name, table_text);
}

corf_status fit_check(const io_task *task, const row_layout *layout, const table_spec *spec)
{
    corf_status status = spec->dense ? check_dense(layout, spec) : check_sparse(layout, spec);
    if (status == CORF_OK && layout->spec != NULL && !task->options.values_only)
        status = check_state(layout->spec, spec);
    return task_blame_file(task, status);
}

static corf_status check_range(const io_task *task, row_source *source, const table_spec *spec)
{
    const row_layout *layout = &source->layout;
    size_t width = layout->row_bytes / sizeof(float);
    row_chunk chunk;
    uint64_t done = 0;
    do {
        TRY(task_progress(task, "checking", done * layout->row_bytes,
                          layout->rows * layout->row_bytes));
        TRY(source->next(source, &chunk));
        for (size_t i = 0; i < chunk.count; i++, done++)
            TRY(table_spec_check_range(spec, layout->keyed ? &chunk.keys[i] : &done,
                                       (const float *)chunk.rows + i * width, 1, width));
    } while (chunk.count > 0);
    source->rewind(source);
    return CORF_OK;
}

corf_status fit_check_file(const io_task *task, row_source *source, const table_spec *spec)
{
    TRY(fit_check(task, &source->layout, spec));
    return spec->options.dtype == CORF_FLOAT32
               ? CORF_OK
               : task_blame_file(task, check_range(task, source, spec));
}
