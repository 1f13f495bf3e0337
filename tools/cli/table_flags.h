/* A table's definition on the command line. Optimizers and initialisers are written as in Python
 * and in Corf's messages, "Adagrad(lr=0.05, eps=1e-8)", or without what a shell would want quoted:
 * adagrad,lr=0.05. */
#pragma once

#include "common/base/error.h"

/* As typed; NULL or false where not given. */
typedef struct table_flags {
    const char *optimizer, *lr, *init, *seed, *reduce, *dtype;
    const char *admit_after, *admit_probability, *evict_after, *max_rows;
    bool clicks;
} table_flags;

bool table_flags_given(const table_flags *flags);

/* Changes what the flags mention. An error names the flag. */
corf_status table_flags_apply(const table_flags *flags, corf_table_options *definition);

/* Reads the value of `--name`, if it was given. */
corf_status read_integer_flag(const char *name, const char *text, uint64_t *value);
