#include "kvstore/rule.h"

#include <stdlib.h>
#include <string.h>

#include "common/optimizer_spec.h"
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

struct rule {
    corf_optimizer optimizer;
    corf_init init;
    uint64_t seed;
    size_t dim, state_floats;
    size_t accumulators; /* how many floats of state start at `accumulator` */
    float accumulator;
    float spare[]; /* for an update to undo a row's step */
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
    rule *rule = malloc(sizeof *rule + row_floats * sizeof(float));
    if (!rule)
        return fail_no_memory();
    *rule = (struct rule){
        .optimizer = spec->options.optimizer,
        .init = spec->options.init,
        .seed = spec->options.seed,
        .dim = spec->options.dim,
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

size_t rule_apply(rule *rule, float *const *rows, const float *gradients, size_t count, double lr,
                  float divisor)
{
    update job = {rule->optimizer,       rows,    gradients,   count, rule->dim,
                  rule_row_floats(rule), divisor, rule->spare, count};
    job.settings.lr = lr;
    optimizers[rule->optimizer.kind].update(&job);
    return job.kept;
}

size_t rule_add(rule *rule, float *const *rows, const float *changes, size_t count)
{
    update job = {corf_sum(), rows, changes, count, rule->dim, rule->dim, 1, rule->spare, count};
    job.settings.min_weight = rule->optimizer.min_weight;
    job.settings.max_weight = rule->optimizer.max_weight;
    update_sum(&job);
    return job.kept;
}
