/* The kinds of initial values that a table can have. kvstore/update/initializer.h computes them. */
#pragma once

#include "common/base/error.h"

enum { INIT_KINDS = CORF_VALUES + 1 };

typedef struct init_type {
    const char *name; /* as its Python class */
    int numbers;      /* how many of corf_init's `a` and `b` it uses */
} init_type;

extern const init_type init_types[INIT_KINDS];

/* No initial value is larger than this. */
double init_reach(const corf_init *init);

/* An error names the field. */
corf_status init_check(const corf_init *init, bool dense);
