/* A table's arithmetic on rows that the caller owns. A row is `dim` values, then the optimizer's
 * state. Results are the same bits on every processor, whatever the caller's floating-point
 * mode. A rule does not change once made, so threads may share it. */
#ifndef CORF_KVSTORE_RULE_H
#define CORF_KVSTORE_RULE_H

#include "common/table_spec.h"

typedef struct rule rule;

corf_status rule_new(const table_spec *spec, rule **made);
void rule_free(rule *rule);

/* Values and state together. */
size_t rule_row_floats(const rule *rule);

/* Sets a row's state as for a row never pushed. */
void rule_reset_state(const rule *rule, float *row);

/* One step of the optimizer on each row, with gradient i / `divisor` for row i. */
void rule_apply(const rule *rule, float *const *rows, const float *gradients, size_t count,
                double lr, float divisor);

#endif
