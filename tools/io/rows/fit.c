#include "tools/io/sink.h"

#include "tools/io/plain.h"
#include "tools/io/repeats.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Enough for each of a job's shards to get a large message. */
enum { SET_BYTES = 4 * MIB };

typedef struct shape_text {
    char text[CORF_MAX_AXES * 24];
} shape_text;

static shape_text describe_shape(const uint64_t *shape, uint32_t axes)
{
    shape_text made = {"("};
    size_t size = 1;
    for (uint32_t i = 0; i < axes; i++)
        size += (size_t)snprintf(made.text + size, sizeof made.text - size, "%s%" PRIu64,
                                 i > 0 ? ", " : "", shape[i]);
    snprintf(made.text + size, sizeof made.text - size, ")");
    return made;
}

void sink_expect(task *job, const table_spec *spec)
{
    const corf_table_options *options = &spec->options;
    if (!spec->dense)
        job->sparse_dim = options->dim;
    else
        job->dense_last_axis = options->axes > 0 ? options->shape[options->axes - 1] : 1;
}

corf_status sink_define(const task *job, const layout *file, const char *name, table_spec *spec)
{
    corf_table_options options = file->spec != NULL ? file->spec->options : CORF_TABLE_OPTIONS_INIT;
    bool dense = file->dense || job->options.dense || (!file->keyed && file->axes != 2);
    options.dim = dense ? 0 : file->dim;
    options.axes = dense ? file->axes : 0;
    memset(options.shape, 0, sizeof options.shape);
    memcpy(options.shape, file->shape, options.axes * sizeof *file->shape);
    if (dense && file->as_text && file->dim == 1)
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
static bool has_shape(const layout *file, const table_spec *spec)
{
    const corf_table_options *table = &spec->options;
    if (layout_values(file) != spec->values)
        return false;
    if (file->axes == 1 || (file->as_text && (file->dim == 1 || file->rows == 1)))
        return true;
    if (file->as_text && file->dim == table->shape[table->axes - 1])
        return true;
    return strcmp(squeezed(file->shape, file->axes).text,
                  squeezed(table->shape, table->axes).text) == 0;
}

static corf_status check_dense(const layout *file, const table_spec *spec)
{
    if (file->keyed && !file->dense)
        return fail(CORF_CONFLICT, "the file has keys, and the table \"%s\" is dense%s", spec->name,
                    file->spec == NULL ? "; --keys none takes the rows in the file's order" : "");
    if (!has_shape(file, spec))
        return fail(CORF_CONFLICT, "the file has the shape %s, and the table \"%s\" has %s",
                    describe_shape(file->shape, file->axes).text, spec->name,
                    describe_shape(spec->options.shape, spec->options.axes).text);
    return CORF_OK;
}

static corf_status check_sparse(const layout *file, const table_spec *spec)
{
    if (file->spec != NULL && file->dense)
        return fail(CORF_CONFLICT, "the file is of a dense table, and the table \"%s\" is sparse",
                    spec->name);
    bool rows_of_dim = file->axes == 1 || (file->axes == 2 && file->shape[1] == file->dim);
    if (!file->keyed && !rows_of_dim)
        return fail(CORF_CONFLICT, "the file has the shape %s, which is not rows of a sparse table",
                    describe_shape(file->shape, file->axes).text);
    if (file->dim != spec->options.dim)
        return fail(CORF_CONFLICT,
                    "the file's rows have %" PRIu32 " values, and those of the table "
                    "\"%s\" have %" PRIu32 "%s",
                    file->dim, spec->name, spec->options.dim,
                    file->as_text && file->dim + 1 == spec->options.dim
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
    char ours[TABLE_SPEC_TEXT_SIZE];
    char theirs[TABLE_SPEC_TEXT_SIZE];
    table_spec_describe(table, ours);
    table_spec_describe(file, theirs);
    return fail(CORF_CONFLICT,
                "the file has the optimizer state of [%s], and the table \"%s\" is "
                "[%s]; --values-only leaves the state out",
                theirs, table->name, ours);
}

corf_status sink_check(const task *job, const layout *file, const table_spec *spec)
{
    corf_status status = spec->dense ? check_dense(file, spec) : check_sparse(file, spec);
    if (status == CORF_OK && file->spec != NULL && !job->options.values_only)
        status = check_state(file->spec, spec);
    return task_blame_file(job, status);
}

/* Gathers rows into large writes. For values without keys it also cuts them into the table's rows
 * or blocks, and numbers those. */
typedef struct filler {
    task *job;
    sink *table;
    repeats *watch; /* NULL if no key can repeat */
    bool whole;
    size_t row_bytes, capacity; /* in rows */
    uint64_t *keys;
    char *rows;
    size_t bytes;         /* in `rows` */
    uint64_t done, total; /* rows */
    bool began;
} filler;

static corf_status flush(filler *self, bool keyed)
{
    size_t count = divide_up(self->bytes, self->row_bytes);
    if (count == 0)
        return CORF_OK;
    memset(self->rows + self->bytes, 0, count * self->row_bytes - self->bytes);
    for (size_t i = 0; !keyed && i < count; i++)
        self->keys[i] = self->done + i;
    TRY(task_progress(self->job, "loading", self->done * self->row_bytes,
                      self->total * self->row_bytes));
    self->began = true;
    TRY(self->table->set(self->table, (piece){self->keys, self->rows, count}, self->whole,
                         self->job->options.if_absent));
    self->done += count;
    self->bytes = 0;
    return CORF_OK;
}

static corf_status take(filler *self, piece rows, size_t size)
{
    size_t room = self->capacity * self->row_bytes;
    for (size_t taken = 0; taken < size;) {
        size_t part = MIN(size - taken, room - self->bytes);
        if (rows.keys != NULL)
            memcpy(self->keys + self->bytes / self->row_bytes, rows.keys + taken / self->row_bytes,
                   part / self->row_bytes * sizeof *rows.keys);
        memcpy(self->rows + self->bytes, (const char *)rows.rows + taken, part);
        self->bytes += part;
        taken += part;
        if (self->bytes == room)
            TRY(flush(self, rows.keys != NULL));
    }
    return CORF_OK;
}

static corf_status take_all(filler *self, source *rows)
{
    piece some;
    do {
        TRY(task_blame_file(self->job, rows->next(rows, &some)));
        if (self->watch != NULL)
            self->job->report.repeated_keys += repeats_count(self->watch, some.keys, some.count);
        TRY(take(self, some, some.count * rows->layout.row_bytes));
    } while (some.count > 0);
    return flush(self, rows->layout.keyed);
}

static corf_status fill(task *job, source *rows, sink *table)
{
    bool may_repeat = rows->layout.keyed && rows->layout.spec == NULL;
    const table_spec *spec = table->spec;
    filler self = {.job = job, .table = table, .whole = rows->layout.spec != NULL};
    self.row_bytes = self.whole ? table_spec_row_bytes(spec) : spec->options.dim * sizeof(float);
    self.capacity = SET_BYTES / (self.row_bytes + sizeof *self.keys);
    self.total = spec->dense ? spec->blocks : rows->layout.rows;
    self.keys = malloc(self.capacity * sizeof *self.keys);
    self.rows = malloc(self.capacity * self.row_bytes);
    self.watch = may_repeat ? repeats_new() : NULL;
    corf_status status =
        self.keys == NULL || self.rows == NULL || (may_repeat && self.watch == NULL)
            ? fail_no_memory()
            : take_all(&self, rows);
    free(self.watch);
    free(self.keys);
    free(self.rows);
    if (status != CORF_OK && self.began)
        error_set("%s (%" PRIu64 " of %" PRIu64 " %s had been loaded, and perhaps a few more; "
                  "loading the file again is safe)",
                  error_text(), self.done, self.total, spec->dense ? "blocks" : "rows");
    return status;
}

corf_status sink_fill(task *job, source *rows, sink *table)
{
    TRY(sink_check(job, &rows->layout, table->spec));
    job->report.rows = table->spec->dense ? table->spec->values : rows->layout.rows;
    if (rows->layout.spec == NULL || !job->options.values_only)
        return fill(job, rows, table);
    source *values;
    TRY(plain_strip(rows, &values));
    corf_status status = fill(job, values, table);
    source_free(values);
    return status;
}
