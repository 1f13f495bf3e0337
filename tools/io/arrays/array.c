#include "tools/io/arrays/array.h"

#include "common/numeric/rows.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_RECORD_BYTES = 16 * MIB };

typedef struct array_rows {
    row_source source;
    array keys, values;
    file key_file, value_file;
    uint64_t key_step, value_step; /* The strides of the rows, in bytes. */
    uint64_t seed;
    uint64_t next_row;
    size_t chunk_rows;
    uint8_t *raw;
    uint64_t *key_buffer;
    float *value_buffer;
} array_rows;

static uint64_t product(const uint64_t *factors, uint32_t count, uint64_t first)
{
    for (uint32_t i = 0; i < count; i++)
        if (__builtin_mul_overflow(first, factors[i], &first))
            return UINT64_MAX;
    return first;
}

uint64_t array_bytes(const array *self)
{
    return product(self->shape, self->axes, self->type.size);
}

static corf_status read_keys(array_rows *self, size_t count)
{
    const array *keys = &self->keys;
    uint64_t offset = keys->offset + self->next_row * self->key_step;
    if (self->key_step == sizeof(uint64_t) && keys->type.size == sizeof(uint64_t) &&
        !keys->type.big_endian && !element_is_word(keys->type))
        return file_read_at(keys->file, offset, self->key_buffer, count * sizeof(uint64_t));
    TRY(file_read_at(keys->file, offset, self->raw,
                     (count - 1) * self->key_step + keys->type.size));
    for (size_t i = 0; i < count; i++)
        self->key_buffer[i] =
            element_to_key(keys->type, self->raw + i * self->key_step, self->seed);
    return CORF_OK;
}

static uint64_t value_offset(const array_rows *self, uint64_t row, uint64_t column)
{
    const array *values = &self->values;
    if (values->is_column_major)
        return values->offset + (column * self->source.layout.rows + row) * values->type.size;
    return values->offset + row * self->value_step + column * values->type.size;
}

static corf_status read_columns(array_rows *self, size_t count)
{
    element_type type = self->values.type;
    uint32_t dim = self->source.layout.dim;
    for (uint32_t column = 0; column < dim; column++) {
        TRY(file_read_at(self->values.file, value_offset(self, self->next_row, column), self->raw,
                         count * type.size));
        for (size_t i = 0; i < count; i++)
            element_to_values(type, self->raw + i * type.size, 1,
                              self->value_buffer + i * dim + column);
    }
    return CORF_OK;
}

static corf_status read_values(array_rows *self, size_t count)
{
    element_type type = self->values.type;
    size_t dim = self->source.layout.dim;
    uint64_t offset = value_offset(self, self->next_row, 0);
    size_t size = (count - 1) * self->value_step + dim * type.size;
    bool packed = self->value_step == dim * type.size;
    if (packed && type.size == sizeof(float) && !type.big_endian)
        return file_read_at(self->values.file, offset, self->value_buffer, size);
    TRY(file_read_at(self->values.file, offset, self->raw, size));
    if (packed)
        element_to_values(type, self->raw, count * dim, self->value_buffer);
    else
        for (size_t i = 0; i < count; i++)
            element_to_values(type, self->raw + i * self->value_step, dim,
                              self->value_buffer + i * dim);
    return CORF_OK;
}

static corf_status next_values(array_rows *self, row_chunk *chunk)
{
    ASSERT(self->next_row <= self->source.layout.rows);
    size_t count = MIN(self->chunk_rows, self->source.layout.rows - self->next_row);
    *chunk = (row_chunk){self->key_buffer, self->value_buffer, count};
    if (count == 0)
        return CORF_OK;
    return self->values.is_column_major ? read_columns(self, count) : read_values(self, count);
}

static corf_status next_chunk(row_source *base, row_chunk *chunk)
{
    array_rows *self = (array_rows *)base;
    TRY(next_values(self, chunk));
    if (chunk->count > 0 && base->layout.keyed)
        TRY(read_keys(self, chunk->count));
    self->next_row += chunk->count;
    return CORF_OK;
}

static void rewind_arrays(row_source *base)
{
    ((array_rows *)base)->next_row = 0;
}

static void close_arrays(row_source *base)
{
    array_rows *self = (array_rows *)base;
    file_close(&self->key_file);
    file_close(&self->value_file);
    free(self->raw);
    free(self->key_buffer);
    free(self->value_buffer);
}

static corf_status lay_out_keyed(const array *keys, const array *values, row_layout *layout)
{
    if (!element_is_key(keys->type))
        return fail(CORF_INVALID, "the keys are neither integers nor strings");
    uint64_t count = product(keys->shape, keys->axes, 1);
    if (values->axes == 0 || values->shape[0] != count)
        return fail(CORF_INVALID, "there are %" PRIu64 " keys but %" PRIu64 " rows of values",
                    count, values->axes == 0 ? 0 : values->shape[0]);
    uint64_t dim = product(values->shape + 1, values->axes - 1, 1);
    if (dim > CORF_MAX_DIM)
        return fail(CORF_LIMIT, "a row has %" PRIu64 " values, and the limit is %d", dim,
                    CORF_MAX_DIM);
    *layout = (row_layout){.dim = (uint32_t)dim, .rows = count, .keyed = true};
    return CORF_OK;
}

static void lay_out_plain(const array *values, row_layout *layout)
{
    uint64_t last = values->axes >= 2 ? values->shape[values->axes - 1] : 1;
    *layout = (row_layout){.dim = last <= CORF_MAX_DIM ? (uint32_t)last : 1, .axes = values->axes};
    memcpy(layout->shape, values->shape, sizeof layout->shape);
    layout->rows = last == 0 ? 0 : product(values->shape, values->axes, 1) / layout->dim;
}

static corf_status lay_out(const array *keys, const array *values, row_layout *layout)
{
    if (!element_is_value(values->type))
        return fail(CORF_INVALID, "the values are not float16, bfloat16, float32 or float64");
    if (keys != NULL)
        TRY(lay_out_keyed(keys, values, layout));
    else
        lay_out_plain(values, layout);
    if (layout->dim == 0)
        return fail(CORF_INVALID, "the rows have no values");
    layout->row_bytes = layout->dim * sizeof(float);
    if (values->is_column_major && (values->axes != 2 || layout->dim != values->shape[1]))
        return fail(CORF_INVALID, "the array is in Fortran's order: save "
                                  "numpy.ascontiguousarray() of it");
    return CORF_OK;
}

static corf_status prepare_reading(array_rows *self, const array *keys, const array *values)
{
    const row_layout *layout = &self->source.layout;
    self->values = *values;
    self->values.file = &self->value_file;
    self->value_step = MAX(values->record_bytes, (uint64_t)layout->dim * values->type.size);
    TRY(file_share(values->file, &self->value_file));
    if (keys != NULL) {
        self->keys = *keys;
        self->keys.file = &self->key_file;
        self->key_step = MAX(keys->record_bytes, keys->type.size);
        TRY(file_share(keys->file, &self->key_file));
    }
    uint64_t step = MAX(self->key_step, self->value_step);
    if (step > MAX_RECORD_BYTES)
        return fail(CORF_LIMIT, "a row takes %" PRIu64 " bytes, and the limit is 16 MiB", step);
    self->chunk_rows = MAX(1, CHUNK_BYTES / MAX(step, layout->row_bytes));
    self->raw = malloc(self->chunk_rows * step);
    self->value_buffer = malloc(self->chunk_rows * layout->row_bytes);
    if (keys != NULL)
        self->key_buffer = malloc(self->chunk_rows * sizeof(uint64_t));
    if (self->raw == NULL || self->value_buffer == NULL ||
        (keys != NULL && self->key_buffer == NULL))
        return fail_no_memory();
    return CORF_OK;
}

corf_status array_source(const io_task *task, const array *keys, const array *values,
                         row_source **source)
{
    row_layout layout;
    TRY(lay_out(keys, values, &layout));
    array_rows *self = malloc(sizeof *self);
    if (self == NULL)
        return fail_no_memory();
    *self = (array_rows){.source = {layout, next_chunk, close_arrays, rewind_arrays},
                         .key_file = FILE_CLOSED,
                         .value_file = FILE_CLOSED,
                         .seed = task->options.key_seed};
    *source = &self->source;
    return prepare_reading(self, keys, values);
}

static corf_status check_values(const io_task *task, array_rows *self)
{
    const row_layout *layout = &self->source.layout;
    for (row_chunk chunk; self->next_row < layout->rows; self->next_row += chunk.count) {
        TRY(task_progress(task, "checking", self->next_row * self->value_step,
                          layout->rows * self->value_step));
        TRY(next_values(self, &chunk));
        size_t bad = floats_find_nonfinite(chunk.rows, chunk.count * layout->dim);
        uint64_t row = self->next_row + bad / layout->dim;
        if (bad < chunk.count * layout->dim)
            return fail(CORF_INVALID, "offset %" PRIu64 ": value %zu of row %" PRIu64 " is %s",
                        value_offset(self, row, bad % layout->dim), bad % layout->dim, row,
                        isnan(self->value_buffer[bad]) ? "NaN" : "beyond the range of float32");
    }
    self->next_row = 0;
    return CORF_OK;
}

static corf_status check_key_form(corf_key_form form, element_type type)
{
    bool words = element_is_word(type);
    if (form == CORF_KEYS_AUTO || form == (words ? CORF_KEYS_TEXT : CORF_KEYS_INT))
        return CORF_OK;
    return fail(CORF_INVALID, "the keys are stored as %s, and --keys cannot change that",
                words ? "strings" : "numbers");
}

corf_status array_source_checked(const io_task *task, const array *keys, const array *values,
                                 row_source **source)
{
    if (keys != NULL)
        TRY(check_key_form(task->options.keys, keys->type));
    TRY(array_source(task, keys, values, source));
    return check_values(task, (array_rows *)*source);
}
