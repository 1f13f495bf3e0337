#include "common/table/optimizer_spec.h"

/* A row is an optimizer's kind in corf.h, and the description that its file defines. */
#define EACH_OPTIMIZER(X)                                                                          \
    X(CORF_SGD, sgd_optimizer)                                                                     \
    X(CORF_ADAGRAD, adagrad_optimizer)                                                             \
    X(CORF_ROWWISE_ADAGRAD, rowwise_adagrad_optimizer)                                             \
    X(CORF_PADDLE_ADAGRAD, paddle_adagrad_optimizer)                                               \
    X(CORF_ADAM, adam_optimizer)                                                                   \
    X(CORF_FTRL, ftrl_optimizer)                                                                   \
    X(CORF_SUM, sum_optimizer)

#define DECLARE(kind, type) extern const optimizer_type type;
#define IN_ORDER(kind, type) &(type),
#define BY_KIND(kind, type) [kind] = &(type),
#define SETTING(field, range) {#field, offsetof(corf_optimizer, field), range},

EACH_OPTIMIZER(DECLARE)
const optimizer_type *const optimizer_types[] = {EACH_OPTIMIZER(IN_ORDER) NULL};
static const optimizer_type *const types_by_kind[] = {EACH_OPTIMIZER(BY_KIND)};
const optimizer_setting optimizer_settings[] = {EACH_OPTIMIZER_SETTING(SETTING){0}};

const optimizer_type *optimizer_type_of(corf_optimizer_kind kind)
{
    ASSERT((unsigned)kind < COUNT_OF(types_by_kind) && types_by_kind[kind]->defaults.kind == kind);
    return types_by_kind[kind];
}

double optimizer_get(const corf_optimizer *optimizer, const optimizer_setting *setting)
{
    const void *field = (const char *)optimizer + setting->offset;
    return setting->range == SETTING_SWITCH ? *(const bool *)field : *(const double *)field;
}

static corf_status check_numbers(const corf_optimizer *optimizer, const optimizer_type *type)
{
    if (!rate_is_valid(optimizer->lr))
        return fail(CORF_INVALID, "optimizer.lr is %g; it must be finite and not negative",
                    optimizer->lr);
    for (const optimizer_setting *setting = optimizer_settings; setting->name; setting++) {
        if (setting->range != SETTING_FRACTION && setting->range != SETTING_MAGNITUDE)
            continue;
        double value = optimizer_get(optimizer, setting);
        double limit = setting->range == SETTING_FRACTION ? 1 : FLT_MAX;
        if (value != 0 && optimizer_get(&type->takes, setting) == 0)
            return fail(CORF_INVALID, "optimizer.%s is %g, but %s has no such setting",
                        setting->name, value, type->name);
        if (!(value >= 0 && value < limit))
            return fail(CORF_INVALID, "optimizer.%s is %g; it must be at least 0 and below %g",
                        setting->name, value, limit);
    }
    if (!(optimizer->min_weight < optimizer->max_weight) || optimizer->min_weight > FLT_MAX ||
        optimizer->max_weight < -FLT_MAX)
        return fail(CORF_INVALID,
                    "optimizer.min_weight (%g) must be below optimizer.max_weight (%g), with a "
                    "float32 between them; corf_sgd() and its like set them to no bounds",
                    optimizer->min_weight, optimizer->max_weight);
    for (size_t i = 0; i < COUNT_OF(optimizer->reserved); i++)
        if (optimizer->reserved[i] != 0)
            return fail(CORF_INVALID, "optimizer.reserved must be 0");
    return CORF_OK;
}

corf_status optimizer_check(const corf_optimizer *optimizer, bool dense)
{
    if ((unsigned)optimizer->kind >= COUNT_OF(types_by_kind))
        return fail(CORF_INVALID, "optimizer.kind %d is unknown", (int)optimizer->kind);
    const optimizer_type *type = optimizer_type_of(optimizer->kind);
    TRY(check_numbers(optimizer, type));
    /* With neither setting, a gradient of 0 on a new row would give 0 / 0. */
    if (type->takes.eps != 0 && optimizer->eps < FLT_MIN &&
        optimizer->initial_accumulator < FLT_MIN)
        return fail(CORF_INVALID, "optimizer.eps is %g; %s needs at least %g", optimizer->eps,
                    type->name, FLT_MIN);
    if (type->check)
        TRY(type->check(optimizer));
    if (optimizer->nesterov && (!type->takes.nesterov || optimizer->momentum == 0))
        return fail(CORF_INVALID, "optimizer.nesterov needs SGD with momentum");
    if (optimizer->decoupled && !type->takes.decoupled)
        return fail(CORF_INVALID, "optimizer.decoupled is for Adam, not %s", type->name);
    if (dense && type->is_row_wise)
        return fail(CORF_INVALID, "optimizer %s works on rows, and a dense table has none",
                    type->name);
    return CORF_OK;
}
