#include "tools/io/array.h"

#include "common/rows.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_RECORD_BYTES = 16 * MIB };

typedef struct array_rows {
    source source;
    array keys, values;
    file key_file, value_file;
    uint64_t key_step, value_step; /* bytes from row to row */
    uint64_t seed;
    uint64_t next_row;
    size_t piece_rows;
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
    if (values->by_columns)
        return values->offset + (column * self->source.layout.rows + row) * values->type.size;
    return values->offset + row * self->value_step + column * values->type.size;
}

static corf_status read_columns(array_rows *self, size_t count)
{
    element type = self->values.type;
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
    element type = self->values.type;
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

static corf_status next_values(array_rows *self, piece *rows)
{
    size_t count = MIN(self->piece_rows, self->source.layout.rows - self->next_row);
    *rows = (piece){self->key_buffer, self->value_buffer, count};
    if (count == 0)
        return CORF_OK;
    return self->values.by_columns ? read_columns(self, count) : read_values(self, count);
}

static corf_status next(source *base, piece *rows)
{
    array_rows *self = (array_rows *)base;
    TRY(next_values(self, rows));
    if (rows->count > 0 && base->layout.keyed)
        TRY(read_keys(self, rows->count));
    self->next_row += rows->count;
    return CORF_OK;
}

static void destroy(source *base)
{
    array_rows *self = (array_rows *)base;
    file_close(&self->key_file);
    file_close(&self->value_file);
    free(self->raw);
    free(self->key_buffer);
    free(self->value_buffer);
    free(self);
}

static corf_status lay_out_keyed(const array *keys, const array *values, layout *made)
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
    *made = (layout){.dim = (uint32_t)dim, .rows = count, .keyed = true};
    return CORF_OK;
}

static void lay_out_plain(const array *values, layout *made)
{
    uint64_t last = values->axes >= 2 ? values->shape[values->axes - 1] : 1;
    *made = (layout){.dim = last <= CORF_MAX_DIM ? (uint32_t)last : 1, .axes = values->axes};
    memcpy(made->shape, values->shape, sizeof made->shape);
    made->rows = last == 0 ? 0 : product(values->shape, values->axes, 1) / made->dim;
}

static corf_status lay_out(const array *keys, const array *values, layout *made)
{
    if (!element_is_value(values->type))
        return fail(CORF_INVALID, "the values are not float16, bfloat16, float32 or float64");
    if (keys != NULL)
        TRY(lay_out_keyed(keys, values, made));
    else
        lay_out_plain(values, made);
    if (made->dim == 0)
        return fail(CORF_INVALID, "the rows have no values");
    made->row_bytes = made->dim * sizeof(float);
    if (values->by_columns && (values->axes != 2 || made->dim != values->shape[1]))
        return fail(CORF_INVALID, "the array is in Fortran's order: save "
                                  "numpy.ascontiguousarray() of it");
    return CORF_OK;
}

static corf_status equip(array_rows *self, const array *keys, const array *values)
{
    const layout *shape = &self->source.layout;
    self->values = *values;
    self->values.file = &self->value_file;
    self->value_step = MAX(values->record_bytes, (uint64_t)shape->dim * values->type.size);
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
    self->piece_rows = MAX(1, PIECE_BYTES / MAX(step, shape->row_bytes));
    self->raw = malloc(self->piece_rows * step);
    self->value_buffer = malloc(self->piece_rows * shape->row_bytes);
    if (keys != NULL)
        self->key_buffer = malloc(self->piece_rows * sizeof(uint64_t));
    if (self->raw == NULL || self->value_buffer == NULL ||
        (keys != NULL && self->key_buffer == NULL))
        return fail_no_memory();
    return CORF_OK;
}

corf_status array_source(const task *job, const array *keys, const array *values, source **rows)
{
    layout shape;
    TRY(lay_out(keys, values, &shape));
    array_rows *self = malloc(sizeof *self);
    if (self == NULL)
        return fail_no_memory();
    *self = (array_rows){.source = {shape, next, destroy},
                         .key_file = FILE_CLOSED,
                         .value_file = FILE_CLOSED,
                         .seed = job->options.key_seed};
    corf_status status = equip(self, keys, values);
    if (status == CORF_OK)
        *rows = &self->source;
    else
        destroy(&self->source);
    return status;
}

static corf_status check_values(const task *job, array_rows *self)
{
    const layout *shape = &self->source.layout;
    for (piece rows; self->next_row < shape->rows; self->next_row += rows.count) {
        TRY(task_progress(job, "checking", self->next_row * self->value_step,
                          shape->rows * self->value_step));
        TRY(next_values(self, &rows));
        size_t bad = floats_find_nonfinite(rows.rows, rows.count * shape->dim);
        uint64_t row = self->next_row + bad / shape->dim;
        if (bad < rows.count * shape->dim)
            return fail(CORF_INVALID, "offset %" PRIu64 ": value %zu of row %" PRIu64 " is %s",
                        value_offset(self, row, bad % shape->dim), bad % shape->dim, row,
                        isnan(self->value_buffer[bad]) ? "NaN" : "beyond the range of float32");
    }
    self->next_row = 0;
    return CORF_OK;
}

static corf_status check_key_form(corf_key_form form, element type)
{
    bool words = element_is_word(type);
    if (form == CORF_KEYS_AUTO || form == (words ? CORF_KEYS_TEXT : CORF_KEYS_INT))
        return CORF_OK;
    return fail(CORF_INVALID, "the keys are stored as %s, and --keys cannot change that",
                words ? "strings" : "numbers");
}

corf_status array_source_checked(const task *job, const array *keys, const array *values,
                                 source **rows)
{
    source *made;
    if (keys != NULL)
        TRY(check_key_form(job->options.keys, keys->type));
    TRY(array_source(job, keys, values, &made));
    corf_status status = check_values(job, (array_rows *)made);
    if (status == CORF_OK)
        *rows = made;
    else
        destroy(made);
    return status;
}
