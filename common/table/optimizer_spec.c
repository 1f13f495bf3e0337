#include "common/optimizer_spec.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum {
    MOMENTUM,
    WEIGHT_DECAY,
    ACCUMULATOR,
    EPS,
    BETA1,
    BETA2,
    L1,
    L2,
    BETA,
    MIN_WEIGHT,
    MAX_WEIGHT,
};

#define NUMBER(field) #field, offsetof(corf_optimizer, field)

static const struct {
    const char *name;
    size_t offset;
    double below; /* it runs from 0 up to this; the bounds have a check of their own */
} numbers[OPTIMIZER_NUMBERS] = {
    [MOMENTUM] = {NUMBER(momentum), 1},
    [WEIGHT_DECAY] = {NUMBER(weight_decay), FLT_MAX},
    [ACCUMULATOR] = {NUMBER(initial_accumulator), FLT_MAX},
    [EPS] = {NUMBER(eps), FLT_MAX},
    [BETA1] = {NUMBER(beta1), 1},
    [BETA2] = {NUMBER(beta2), 1},
    [L1] = {NUMBER(l1), FLT_MAX},
    [L2] = {NUMBER(l2), FLT_MAX},
    [BETA] = {NUMBER(beta), FLT_MAX},
    [MIN_WEIGHT] = {NUMBER(min_weight), 0},
    [MAX_WEIGHT] = {NUMBER(max_weight), 0},
};

static const struct {
    const char *name;
    unsigned takes;             /* a bit for each of `numbers` */
    uint32_t per_value, in_all; /* floats of state in a row */
    bool row_wise;
} kinds[OPTIMIZER_KINDS] = {
    [CORF_SGD] = {"SGD", 1 << MOMENTUM | 1 << WEIGHT_DECAY, 0, 0, false},
    [CORF_ADAGRAD] = {"Adagrad", 1 << WEIGHT_DECAY | 1 << ACCUMULATOR | 1 << EPS, 1, 0, false},
    [CORF_ROWWISE_ADAGRAD] = {"RowwiseAdagrad", 1 << ACCUMULATOR | 1 << EPS, 0, 1, true},
    [CORF_ADAM] = {"Adam", 1 << WEIGHT_DECAY | 1 << EPS | 1 << BETA1 | 1 << BETA2, 2, 2, false},
    [CORF_FTRL] = {"FTRL", 1 << ACCUMULATOR | 1 << L1 | 1 << L2 | 1 << BETA, 2, 0, false},
    [CORF_SUM] = {"Sum", 0, 0, 0, false},
    [CORF_PADDLE_ADAGRAD] = {"PaddleAdagrad", 1 << ACCUMULATOR, 0, 1, true},
};

static corf_optimizer unbounded(corf_optimizer_kind kind, double lr)
{
    return (corf_optimizer){
        .kind = kind, .lr = lr, .min_weight = -INFINITY, .max_weight = INFINITY};
}

corf_optimizer corf_sgd(double lr)
{
    return unbounded(CORF_SGD, lr);
}

corf_optimizer corf_adagrad(double lr)
{
    corf_optimizer optimizer = unbounded(CORF_ADAGRAD, lr);
    optimizer.eps = 1e-10;
    return optimizer;
}

corf_optimizer corf_rowwise_adagrad(double lr)
{
    corf_optimizer optimizer = corf_adagrad(lr);
    optimizer.kind = CORF_ROWWISE_ADAGRAD;
    return optimizer;
}

corf_optimizer corf_adam(double lr)
{
    corf_optimizer optimizer = unbounded(CORF_ADAM, lr);
    optimizer.beta1 = 0.9;
    optimizer.beta2 = 0.999;
    optimizer.eps = 1e-8;
    return optimizer;
}

corf_optimizer corf_ftrl(double lr)
{
    corf_optimizer optimizer = unbounded(CORF_FTRL, lr);
    optimizer.initial_accumulator = 0.1;
    return optimizer;
}

corf_optimizer corf_sum(void)
{
    return unbounded(CORF_SUM, 1);
}

corf_optimizer corf_paddle_adagrad(double lr)
{
    corf_optimizer optimizer = unbounded(CORF_PADDLE_ADAGRAD, lr);
    optimizer.initial_accumulator = 3;
    optimizer.min_weight = -10;
    optimizer.max_weight = 10;
    return optimizer;
}

const char *optimizer_name(const corf_optimizer *optimizer)
{
    return kinds[optimizer->kind].name;
}

uint32_t optimizer_state_floats(const corf_optimizer *optimizer, uint32_t dim)
{
    uint32_t per_value = kinds[optimizer->kind].per_value + (optimizer->momentum != 0);
    return per_value * dim + kinds[optimizer->kind].in_all;
}

const char *optimizer_number_name(size_t number)
{
    return numbers[number].name;
}

double optimizer_number(const corf_optimizer *optimizer, size_t number)
{
    double value;
    memcpy(&value, (const char *)optimizer + numbers[number].offset, sizeof value);
    return value;
}

static corf_status check_numbers(const corf_optimizer *optimizer)
{
    if (!rate_is_valid(optimizer->lr))
        return fail(CORF_INVALID, "optimizer.lr is %g; it must be finite and not negative",
                    optimizer->lr);
    for (size_t i = 0; i < MIN_WEIGHT; i++) {
        double value = optimizer_number(optimizer, i);
        if (value != 0 && !(kinds[optimizer->kind].takes >> i & 1))
            return fail(CORF_INVALID, "optimizer.%s is %g, but %s has no such setting",
                        numbers[i].name, value, optimizer_name(optimizer));
        if (!(value >= 0 && value < numbers[i].below))
            return fail(CORF_INVALID, "optimizer.%s is %g; it must be at least 0 and below %g",
                        numbers[i].name, value, numbers[i].below);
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

/* With neither setting, a gradient of 0 on a new row would give 0 / 0. */
static corf_status check_denominator(const corf_optimizer *optimizer)
{
    unsigned takes = kinds[optimizer->kind].takes;
    if (optimizer->eps >= FLT_MIN || optimizer->initial_accumulator >= FLT_MIN)
        return CORF_OK;
    if (takes & 1 << EPS)
        return fail(CORF_INVALID, "optimizer.eps is %g; %s needs at least %g", optimizer->eps,
                    optimizer_name(optimizer), FLT_MIN);
    if (optimizer->kind == CORF_PADDLE_ADAGRAD)
        return fail(CORF_INVALID, "optimizer.initial_accumulator is %g; %s needs at least %g",
                    optimizer->initial_accumulator, optimizer_name(optimizer), FLT_MIN);
    return CORF_OK;
}

corf_status optimizer_check(const corf_optimizer *optimizer, bool dense)
{
    if ((unsigned)optimizer->kind >= OPTIMIZER_KINDS)
        return fail(CORF_INVALID, "optimizer.kind %d is unknown", (int)optimizer->kind);
    TRY(check_numbers(optimizer));
    TRY(check_denominator(optimizer));
    if (optimizer->nesterov && optimizer->momentum == 0)
        return fail(CORF_INVALID, "optimizer.nesterov needs SGD with momentum");
    if (optimizer->decoupled && optimizer->kind != CORF_ADAM)
        return fail(CORF_INVALID, "optimizer.decoupled is for Adam, not %s",
                    optimizer_name(optimizer));
    if (dense && kinds[optimizer->kind].row_wise)
        return fail(CORF_INVALID, "optimizer %s works on rows, and a dense table has none",
                    optimizer_name(optimizer));
    return CORF_OK;
}
