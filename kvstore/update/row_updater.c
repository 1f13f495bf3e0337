#include "kvstore/update/row_updater.h"

#include <fenv.h>
#include <stdlib.h>
#include <string.h>

#include "common/numeric/halves.h"
#include "common/numeric/rows.h"
#include "common/numeric/vector.h"
#include "common/table/optimizer_spec.h"
#include "kvstore/update/initializer.h"
#include "kvstore/update/rounding.h"

/* Backups are this small so that they stay in the first-level cache. */
enum { BACKUP_FLOATS = 2048, MOST_BACKUP_ROWS = 32 };

struct row_updater {
    const optimizer_type *type;
    corf_optimizer optimizer;
    corf_init init;
    uint64_t seed;
    corf_type dtype; /* of the table; the rows may be float32 all the same */
    row_format format;
    size_t accumulators; /* how many floats of state start at `accumulator` */
    float accumulator;
    bool has_negative_state; /* some full row came with it, and a step might take its root */
    uint16_t backup_rows;
    const upcoming_records *upcoming; /* NULL once a step has taken them */
    float backup[]; /* rows as they were before a step, or the copies of float16 rows */
};

NOT_INLINED static void set_accumulators(row_updater *updater)
{
    updater->accumulator = (float)updater->optimizer.initial_accumulator;
    if (updater->type->starts_at_accumulator && updater->optimizer.initial_accumulator != 0)
        updater->accumulators = MIN(updater->format.dim, updater->format.state_floats);
}

static corf_status new_updater(const table_spec *spec, row_format format, row_updater **result)
{
    size_t row_floats = format.dim + format.state_floats;
    size_t backup_rows = MIN(MAX(BACKUP_FLOATS / row_floats, (size_t)1), (size_t)MOST_BACKUP_ROWS);
    row_updater *updater = calloc(1, sizeof *updater + backup_rows * row_floats * sizeof(float));
    if (!updater)
        return fail_no_memory();
    *updater = (row_updater){
        .type = optimizer_type_of(spec->options.optimizer.kind),
        .init = spec->options.init,
        .seed = spec->options.seed,
        .dtype = spec->options.dtype,
        .format = format,
        .backup_rows = backup_rows,
    };
    float_mode saved_mode = float_mode_enter();
    updater->optimizer = table_spec_optimizer(spec);
    set_accumulators(updater);
    float_mode_leave(saved_mode);
    *result = updater;
    return CORF_OK;
}

corf_status row_updater_new(const table_spec *spec, row_updater **result)
{
    return new_updater(spec, row_format_of(spec, CORF_FLOAT32), result);
}

corf_status row_updater_new_stored(const table_spec *spec, row_updater **result)
{
    return new_updater(spec, row_format_of(spec, spec->options.dtype), result);
}

void row_updater_free(row_updater *updater)
{
    free(updater);
}

size_t row_updater_row_floats(const row_updater *updater)
{
    return updater->format.dim + updater->format.state_floats;
}

void row_updater_initial_values(const row_updater *updater, uint64_t key, float *values)
{
    initializer_fill(&updater->init, updater->seed, key, values, updater->format.dim);
    if (updater->dtype == CORF_FLOAT16)
        halves_round_to_float16(values, updater->format.dim);
}

void row_updater_create_row(row_updater *updater, uint64_t key, float *row)
{
    const row_format *format = &updater->format;
    float *values = format->is_float16 ? updater->backup : row;
    initializer_fill(&updater->init, updater->seed, key, values, format->dim);
    if (format->is_float16)
        row_set_values(format, row, values);
    row_updater_reset_state(updater, row);
    row_updater_adopt_row(updater, key, row);
}

void row_updater_adopt_row(const row_updater *updater, uint64_t key, float *row)
{
    if (updater->format.is_float16)
        rounding_begin_row(&updater->format, updater->seed, key, row);
}

void row_updater_reset_state(const row_updater *updater, float *row)
{
    float *state = row_state(&updater->format, row);
    memset(state, 0, updater->format.state_floats * sizeof *state);
    for (size_t i = 0; i < updater->accumulators; i++)
        state[i] = updater->accumulator;
}

void row_updater_note_row(row_updater *updater, const float *row)
{
    const float *state = row_state(&updater->format, row);
    for (size_t i = 0; i < updater->format.state_floats; i++)
        updater->has_negative_state |= state[i] < 0;
}

typedef struct row_backup {
    float *copies;
    float *const *rows;
    size_t count, floats;
} row_backup;

KERNEL void back_up(const row_backup *argument)
{
    row_backup backup = *argument;
    for (size_t i = 0; i < backup.count; i++)
        if (backup.rows[i])
            copy_row(backup.copies + i * backup.floats, backup.rows[i], backup.floats);
}
COMPILE_FOR_EACH_UNIT(back_up_kernels, back_up, const row_backup *);

/* Puts back each row with a NaN or an infinity, and sets `*undone` to `first` plus its place. */
static void restore_nonfinite(const row_backup *backup, size_t first, size_t *undone)
{
    for (size_t i = 0; i < backup->count; i++) {
        float *row = backup->rows[i];
        if (row && floats_find_nonfinite(row, backup->floats) < backup->floats) {
            memcpy(row, backup->copies + i * backup->floats, backup->floats * sizeof(float));
            *undone = first + i;
        }
    }
}

/* Adding less than 2^103 to a float never rounds it to an infinity. These updates only add, and no
 * more than the rate times the gradient over eps, so they need no backup whatever the rows hold. */
static bool cannot_overflow(const row_updater *updater, step_bound bound, const update_batch *batch,
                            bool is_small)
{
    const corf_optimizer *settings = &batch->settings;
    bool only_adds = bound == STEP_LINEAR_OVER_ROOT
                         ? settings->eps >= 0x1p-34 && !updater->has_negative_state
                         : bound == STEP_LINEAR;
    size_t floats = batch->count * batch->dim;
    return only_adds && settings->momentum == 0 && settings->weight_decay == 0 &&
           settings->lr < LARGE_FLOAT && batch->divisor >= 1 &&
           (is_small || floats_find_large(batch->gradients, floats) == floats);
}

/* Moves a batch's gradients and upcoming records past the rows that it has done. */
static void advance(update_batch *batch)
{
    size_t prefetched = MIN(batch->count, batch->upcoming.count);
    batch->gradients += batch->count * batch->dim;
    batch->upcoming.count -= prefetched;
    if (prefetched > 0)
        batch->upcoming.numbers += prefetched;
}

/* The stored rows change only after the step, so they are their own backup. */
static size_t run_on_copies(row_updater *updater, const optimizer_type *type, update_batch batch)
{
    float *copies[MOST_BACKUP_ROWS];
    row_checkout checkout = {&updater->format, batch.rows, .space = updater->backup,
                             .copies = copies};
    size_t count = batch.count;
    size_t undone = count;
    batch.rows = copies;
    float_mode saved_mode = float_mode_enter();
    for (size_t first = 0; first < count; first += checkout.count) {
        checkout.count = MIN(count - first, updater->backup_rows);
        rounding_check_out(&checkout);
        batch.count = checkout.count;
        type->kernels[vector_unit_best()](&batch);
        rounding_put_back(&checkout);
        if (checkout.undone < checkout.count)
            undone = first + checkout.undone;
        checkout.rows += checkout.count;
        advance(&batch);
    }
    float_mode_leave(saved_mode);
    return undone;
}

/* Searching every updated row would nearly treble the cost of a step. Finite numbers give no NaN
 * or infinity without raising one of the processor's flags, so rows are searched only then, or if a
 * gradient is not finite, as the sum of a SYNC step's may be. */
static size_t run_optimizer(row_updater *updater, const optimizer_type *type, update_batch batch,
                            bool is_small)
{
    enum { FAULTS = FE_OVERFLOW | FE_INVALID | FE_DIVBYZERO };
    if (updater->upcoming != NULL)
        batch.upcoming = *updater->upcoming;
    updater->upcoming = NULL;
    if (updater->format.is_float16)
        return run_on_copies(updater, type, batch);
    size_t count = batch.count;
    if (cannot_overflow(updater, type->bound, &batch, is_small)) {
        RUN_KERNEL(type->kernels, &batch);
        return count;
    }
    float_mode saved_mode = float_mode_enter();
    vector_unit unit = vector_unit_best();
    size_t undone = count;
    row_backup backup = {.copies = updater->backup, .floats = batch.row_bytes / sizeof(float)};
    if (fetestexcept(FAULTS))
        feclearexcept(FAULTS);
    for (size_t first = 0; first < count; first += batch.count) {
        backup.rows = batch.rows;
        backup.count = batch.count = MIN(count - first, updater->backup_rows);
        back_up_kernels[unit](&backup);
        type->kernels[unit](&batch);
        size_t floats = batch.count * batch.dim;
        if (fetestexcept(FAULTS) || floats_find_nonfinite(batch.gradients, floats) < floats) {
            restore_nonfinite(&backup, first, &undone);
            feclearexcept(FAULTS);
        }
        batch.rows += batch.count;
        advance(&batch);
    }
    float_mode_leave(saved_mode);
    return undone;
}

void row_updater_expect(row_updater *updater, const upcoming_records *upcoming)
{
    updater->upcoming = upcoming;
}

size_t row_updater_apply(row_updater *updater, float *const *rows, const float *gradients,
                         size_t count, double lr, float divisor, bool is_small)
{
    size_t dim = updater->format.dim;
    size_t bytes = row_updater_row_floats(updater) * sizeof(float);
    update_batch batch = {updater->optimizer, rows, gradients, count, dim, bytes,
                          .divisor = divisor};
    batch.settings.lr = lr;
    return run_optimizer(updater, updater->type, batch, is_small);
}

size_t row_updater_add(row_updater *updater, float *const *rows, const float *changes, size_t count)
{
    size_t dim = updater->format.dim;
    update_batch batch = {corf_sum(), rows, changes, count, dim, dim * sizeof(float), .divisor = 1};
    batch.settings.min_weight = updater->optimizer.min_weight;
    batch.settings.max_weight = updater->optimizer.max_weight;
    return run_optimizer(updater, optimizer_type_of(CORF_SUM), batch, false);
}
