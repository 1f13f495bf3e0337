#include "tools/io/rows/export.h"

#include "common/numeric/rows.h"

#include <math.h>

/* One part of the state means nothing without the rest: Adam would divide a huge mean by 0. */
static void zero_row(const row_layout *layout, float *row)
{
    memset(row + layout->dim, 0, table_spec_state_floats(layout->spec) * sizeof *row);
    for (size_t i = 0; i < layout->row_bytes / sizeof *row; i++)
        if (!isfinite(row[i]))
            row[i] = 0;
}

static corf_status make_finite(export_filter *self, row_chunk *chunk)
{
    size_t row_floats = self->source.layout.row_bytes / sizeof(float);
    size_t floats = chunk->count * row_floats;
    if (floats == 0 || floats_find_nonfinite(chunk->rows, floats) == floats)
        return CORF_OK;
    free(self->mended);
    self->mended = malloc(floats * sizeof(float));
    if (self->mended == NULL)
        return fail_no_memory();
    chunk->rows = memcpy(self->mended, chunk->rows, floats * sizeof(float));
    for (size_t i = 0; i < chunk->count; i++) {
        float *row = self->mended + i * row_floats;
        if (floats_find_nonfinite(row, self->checked_floats) == self->checked_floats)
            continue;
        zero_row(&self->source.layout, row);
        if (self->task->report.zeroed_rows++ == 0)
            self->task->report.first_zeroed_key = chunk->keys[i];
    }
    return CORF_OK;
}

static corf_status next_chunk(row_source *base, row_chunk *chunk)
{
    export_filter *self = (export_filter *)base;
    const row_layout *layout = &base->layout;
    uint64_t total = layout->spec->dense ? layout->spec->blocks : layout->expected_rows;
    TRY(task_progress(self->task, "saving", self->count * layout->row_bytes,
                      total >= self->count ? total * layout->row_bytes : 0));
    corf_status status = self->table->next(self->table, chunk);
    self->has_table_failed = status != CORF_OK;
    TRY(status);
    self->count += chunk->count;
    return make_finite(self, chunk);
}

export_filter export_open(io_task *task, row_source *table, bool with_state)
{
    const row_layout *layout = &table->layout;
    ASSERT(layout->spec != NULL);
    return (export_filter){{*layout, .next = next_chunk},
                           table,
                           task,
                           .checked_floats =
                               with_state ? layout->row_bytes / sizeof(float) : layout->dim};
}

void export_close(export_filter *self)
{
    free(self->mended);
}
