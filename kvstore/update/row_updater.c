#include "kvstore/rule.h"

#include <fenv.h>
#include <stdlib.h>
#include <string.h>

#include "common/optimizer_spec.h"
#include "common/rows.h"
#include "kvstore/initializer.h"
#include "kvstore/optimizers/optimizer.h"

static const struct {
    update_function *update;
    bool starts_at_accumulator; /* its first `dim` floats of state do, or its only one */
} optimizers[OPTIMIZER_KINDS] = {
    [CORF_SGD] = {update_sgd, false},
    [CORF_ADAGRAD] = {update_adagrad, true},
    [CORF_ROWWISE_ADAGRAD] = {update_rowwise_adagrad, true},
    [CORF_ADAM] = {update_adam, false},
    [CORF_FTRL] = {update_ftrl, true},
    [CORF_SUM] = {update_sum, false},
    [CORF_PADDLE_ADAGRAD] = {update_paddle_adagrad, false},
};

/* Backups stay in the first-level cache. */
enum { SPARE_FLOATS = 2048, MOST_SPARE_ROWS = 32 };

struct rule {
    corf_optimizer optimizer;
    corf_init init;
    uint64_t seed;
    size_t dim, state_floats;
    size_t accumulators; /* how many floats of state start at `accumulator` */
    float accumulator;
    bool has_negative_state; /* in some row that was given whole; Adagrad would take its root */
    size_t spare_rows;
    float spare[]; /* for an update to undo its rows' steps */
};

NOT_INLINED static void set_accumulators(rule *rule)
{
    rule->accumulator = (float)rule->optimizer.initial_accumulator;
    if (optimizers[rule->optimizer.kind].starts_at_accumulator &&
        rule->optimizer.initial_accumulator != 0)
        rule->accumulators = MIN(rule->dim, rule->state_floats);
}

corf_status rule_new(const table_spec *spec, rule **made)
{
    size_t row_floats = spec->options.dim + table_spec_state_floats(spec);
    size_t spare_rows = MIN(MAX(SPARE_FLOATS / row_floats, (size_t)1), (size_t)MOST_SPARE_ROWS);
    rule *rule = malloc(sizeof *rule + spare_rows * row_floats * sizeof(float));
    if (!rule)
        return fail_no_memory();
    *rule = (struct rule){
        .optimizer = spec->options.optimizer,
        .init = spec->options.init,
        .seed = spec->options.seed,
        .dim = spec->options.dim,
        .spare_rows = spare_rows,
        .state_floats = table_spec_state_floats(spec),
    };
    float_mode found = float_mode_enter();
    set_accumulators(rule);
    float_mode_leave(found);
    *made = rule;
    return CORF_OK;
}

void rule_free(rule *rule)
{
    free(rule);
}

size_t rule_row_floats(const rule *rule)
{
    return rule->dim + rule->state_floats;
}

void rule_initial_values(const rule *rule, uint64_t key, float *values)
{
    initializer_fill(&rule->init, rule->seed, key, values, rule->dim);
}

void rule_reset_state(const rule *rule, float *row)
{
    float *state = row + rule->dim;
    memset(state, 0, rule->state_floats * sizeof *state);
    for (size_t i = 0; i < rule->accumulators; i++)
        state[i] = rule->accumulator;
}

typedef struct backup {
    float *spare;
    float *const *rows;
    size_t count, floats;
} backup;

KERNEL void back_up(const backup *given)
{
    backup job = *given;
    for (size_t i = 0; i < job.count; i++)
        if (job.rows[i])
            copy_row(job.spare + i * job.floats, job.rows[i], job.floats);
}
COMPILE_FOR_EACH_UNIT(back_up_kernels, back_up, const backup *);

/* Returns the place of a row that it has put back, or `otherwise`. */
static size_t restore_nonfinite(const backup *saved, size_t first, size_t otherwise)
{
    for (size_t i = 0; i < saved->count; i++) {
        float *row = saved->rows[i];
        if (row && floats_find_nonfinite(row, saved->floats) < saved->floats) {
            memcpy(row, saved->spare + i * saved->floats, saved->floats * sizeof(float));
            otherwise = first + i;
        }
    }
    return otherwise;
}

/* Adding less than 2^103 to a float never rounds it to an infinity. These updates only add, and no
 * more than the rate times the gradient over eps, so they need no backup whatever the rows hold. */
static bool cannot_overflow(const rule *rule, const update *job, bool is_small)
{
    const corf_optimizer *settings = &job->settings;
    bool divides = settings->kind == CORF_ADAGRAD || settings->kind == CORF_ROWWISE_ADAGRAD;
    bool only_adds = divides ? settings->eps >= 0x1p-34 && !rule->has_negative_state
                             : settings->kind == CORF_SUM || settings->kind == CORF_SGD;
    size_t floats = job->count * job->dim;
    return only_adds && settings->momentum == 0 && settings->weight_decay == 0 &&
           settings->lr < LARGE_FLOAT && job->divisor >= 1 &&
           (is_small || floats_find_large(job->gradients, floats) == floats);
}

void rule_note_row(rule *rule, const float *row)
{
    for (size_t i = rule->dim; i < rule_row_floats(rule); i++)
        rule->has_negative_state |= row[i] < 0;
}

/* Searching every updated row would nearly treble the cost of a step. Finite numbers give no NaN
 * or infinity without raising one of the processor's flags, so rows are searched only then, or if a
 * gradient is not finite, as the sum of a SYNC step's may be. */
static size_t update_or_keep(rule *rule, update_function *function, update job, bool is_small)
{
    enum { FAULTS = FE_OVERFLOW | FE_INVALID | FE_DIVBYZERO };
    size_t count = job.count;
    if (cannot_overflow(rule, &job, is_small)) {
        function(&job);
        return count;
    }
    float_mode found = float_mode_enter();
    size_t kept = count;
    backup saved = {.spare = rule->spare, .floats = job.row_bytes / sizeof(float)};
    if (fetestexcept(FAULTS))
        feclearexcept(FAULTS);
    for (size_t first = 0; first < count; first += job.count) {
        saved.rows = job.rows;
        saved.count = job.count = MIN(count - first, rule->spare_rows);
        back_up_kernels[vector_unit_best()](&saved);
        function(&job);
        size_t floats = job.count * job.dim;
        if (fetestexcept(FAULTS) || floats_find_nonfinite(job.gradients, floats) < floats) {
            kept = restore_nonfinite(&saved, first, kept);
            feclearexcept(FAULTS);
        }
        job.rows += job.count;
        job.gradients += floats;
    }
    float_mode_leave(found);
    return kept;
}

size_t rule_apply(rule *rule, float *const *rows, const float *gradients, size_t count, double lr,
                  float divisor, bool is_small)
{
    update job = {
        rule->optimizer, rows, gradients, count, rule->dim, rule_row_floats(rule) * sizeof(float),
        divisor,
    };
    job.settings.lr = lr;
    return update_or_keep(rule, optimizers[rule->optimizer.kind].update, job, is_small);
}

size_t rule_add(rule *rule, float *const *rows, const float *changes, size_t count)
{
    update job = {corf_sum(), rows, changes, count, rule->dim, rule->dim * sizeof(float), 1};
    job.settings.min_weight = rule->optimizer.min_weight;
    job.settings.max_weight = rule->optimizer.max_weight;
    return update_or_keep(rule, update_sum, job, false);
}
