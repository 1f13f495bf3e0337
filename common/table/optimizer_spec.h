/* The optimizers that exist and the settings that they can have. The optimizers themselves are in
 * common/table/optimizers/. */
#pragma once

#include <float.h>

#include "common/table/optimizers/optimizer.h"

/* All optimizers, in the order in which messages list them, and then NULL. */
extern const optimizer_type *const optimizer_types[];

/* The kind must be known, as it is once optimizer_check() has passed. */
const optimizer_type *optimizer_type_of(corf_optimizer_kind kind);

typedef enum setting_range {
    SETTING_RATE,      /* see rate_is_valid() */
    SETTING_FRACTION,  /* at least 0 and below 1 */
    SETTING_MAGNITUDE, /* at least 0 and below FLT_MAX */
    SETTING_BOUND,     /* infinite if there is none */
    SETTING_SWITCH,    /* a bool; all others are doubles */
} setting_range;

/* Each is a field of corf_optimizer, and one of the same name in table.proto. */
#define EACH_OPTIMIZER_SETTING(X)                                                                  \
    X(lr, SETTING_RATE)                                                                            \
    X(momentum, SETTING_FRACTION)                                                                  \
    X(weight_decay, SETTING_MAGNITUDE)                                                             \
    X(initial_accumulator, SETTING_MAGNITUDE)                                                      \
    X(eps, SETTING_MAGNITUDE)                                                                      \
    X(beta1, SETTING_FRACTION)                                                                     \
    X(beta2, SETTING_FRACTION)                                                                     \
    X(l1, SETTING_MAGNITUDE)                                                                       \
    X(l2, SETTING_MAGNITUDE)                                                                       \
    X(beta, SETTING_MAGNITUDE)                                                                     \
    X(min_weight, SETTING_BOUND)                                                                   \
    X(max_weight, SETTING_BOUND)                                                                   \
    X(nesterov, SETTING_SWITCH)                                                                    \
    X(decoupled, SETTING_SWITCH)                                                                   \
    X(scale_stale, SETTING_SWITCH)

typedef struct optimizer_setting {
    const char *name;
    size_t offset; /* in corf_optimizer */
    setting_range range;
} optimizer_setting;

/* The same as a table. A NULL name ends it. */
extern const optimizer_setting optimizer_settings[];

/* A switch gives 0 or 1. */
double optimizer_get(const corf_optimizer *optimizer, const optimizer_setting *setting);

/* The one test of a learning rate, so that no server refuses a rate that a call has accepted. */
static inline bool rate_is_valid(double lr)
{
    return lr >= 0 && lr <= FLT_MAX;
}

/* An error names the field. */
corf_status optimizer_check(const corf_optimizer *optimizer, bool dense);
