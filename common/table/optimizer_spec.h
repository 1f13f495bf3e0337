/* What each kind of optimizer is called, which settings it takes and how much state it keeps.
 * The arithmetic is in kvstore. Only optimizer_check() takes a kind that may be unknown. */
#ifndef CORF_COMMON_OPTIMIZER_SPEC_H
#define CORF_COMMON_OPTIMIZER_SPEC_H

#include <float.h>

#include "common/base.h"
#include "common/error.h"

enum { OPTIMIZER_KINDS = CORF_PADDLE_ADAGRAD + 1, OPTIMIZER_NUMBERS = 11 };

/* The one test of a learning rate, so that what a call accepts no server refuses. */
static inline bool rate_is_valid(double lr)
{
    return lr >= 0 && lr <= FLT_MAX;
}

/* An error names the field. */
corf_status optimizer_check(const corf_optimizer *optimizer, bool dense);

const char *optimizer_name(const corf_optimizer *optimizer);
uint32_t optimizer_state_floats(const corf_optimizer *optimizer, uint32_t dim);

/* The settings that are numbers, the learning rate aside, from 0 to OPTIMIZER_NUMBERS - 1. */
const char *optimizer_number_name(size_t number);
double optimizer_number(const corf_optimizer *optimizer, size_t number);

#endif
