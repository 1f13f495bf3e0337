#include "kvstore/update/row_format.h"

#include <string.h>

#include "kvstore/update/float16.h"

row_format row_format_of(const table_spec *spec, corf_type dtype)
{
    bool is_float16 = dtype == CORF_FLOAT16;
    uint32_t dim = spec->options.dim;
    uint32_t state_floats = table_spec_state_floats(spec);
    uint32_t value_words = is_float16 ? (dim + 1) / 2 : dim;
    uint32_t words = value_words + state_floats + (is_float16 ? 1 : 0);
    return (row_format){is_float16, dim, state_floats, value_words, words * sizeof(float)};
}

typedef struct value_conversion {
    void *to;
    const void *from;
    size_t dim;
} value_conversion;

KERNEL void narrow_run(value_conversion job, size_t first, size_t count)
{
    stored_half *halves = (stored_half *)job.to + first;
    const float *values = (const float *)job.from + first;
    EACH_HALF
    for (size_t i = 0; i < count; i++)
        halves[i] = float16_of_float(values[i]);
}

KERNEL void narrow(const value_conversion *job)
{
    IN_RUNS(job->dim, narrow_run, *job);
}
COMPILE_FOR_EACH_UNIT(narrow_kernels, narrow, const value_conversion *);

void row_set_values(const row_format *format, float *row, const float *values)
{
    if (!format->is_float16) {
        memcpy(row, values, format->dim * sizeof(float));
        return;
    }
    /* Replicas compare their rows byte by byte, the padding too. */
    memset(row + format->value_words - 1, 0, sizeof(float));
    value_conversion job = {row, values, format->dim};
    RUN_KERNEL(narrow_kernels, &job);
}

KERNEL void widen(const value_conversion *job, vector_unit unit)
{
    float16_widen(unit, job->to, job->from, job->dim);
}
SPECIALISE_FOR_EACH_UNIT(widen_kernels, widen, const value_conversion *);

void row_unpack(const row_format *format, const void *row, float *floats)
{
    if (!format->is_float16) {
        memcpy(floats, row, format->bytes);
        return;
    }
    value_conversion job = {floats, row, format->dim};
    RUN_KERNEL(widen_kernels, &job);
    memcpy(floats + format->dim, (const char *)row + format->value_words * sizeof(float),
           format->state_floats * sizeof(float));
}
