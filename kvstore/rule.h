/* A table's arithmetic on rows that the caller owns. A row is `dim` values, then the optimizer's
 * state. Results are the same bits on every processor, whatever the caller's floating-point
 * mode. Threads may share the calls that take a const rule. */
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

/* Must be told of each row whose state it has not made itself. */
void rule_note_row(rule *rule, const float *row);

/* One step of the optimizer on each row, with gradient i / `divisor` for row i. A row stays as
 * it was if the step would put a NaN or an infinity in it. Returns the place of such a row, or
 * `count` if there is none. `is_small` spares a search: every gradient is below LARGE_FLOAT. */
size_t rule_apply(rule *rule, float *const *rows, const float *gradients, size_t count, double lr,
                  float divisor, bool is_small);

/* Adds change i to row i's values, within the optimizer's bounds, and otherwise likewise. Here and
 * in rule_apply(), a NULL in `rows` is skipped. */
size_t rule_add(rule *rule, float *const *rows, const float *changes, size_t count);

/* Sets the `dim` values that `key` starts with. */
void rule_initial_values(const rule *rule, uint64_t key, float *values);

#endif
