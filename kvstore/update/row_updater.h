/* A table's initializer and optimizer, run on rows that the caller owns: those of a store, or a
 * trainer's own in GEO. kvstore/update/row_format.h says how a row is laid out.
 *
 * Results are the same bits on every processor, whatever the caller's floating-point mode. Threads
 * may share the calls that take a const updater. */
#pragma once

#include "common/table/optimizers/optimizer.h"
#include "kvstore/update/row_format.h"

typedef struct row_updater row_updater;

/* The first is for float32 rows, whatever the table's dtype. The second is for a store's. */
corf_status row_updater_new(const table_spec *spec, row_updater **result);
corf_status row_updater_new_stored(const table_spec *spec, row_updater **result);
void row_updater_free(row_updater *updater);

/* Counts a row's values and state together. */
size_t row_updater_row_floats(const row_updater *updater);

/* Gives the `dim` values that `key` starts with, rounded to the nearest of the table's dtype. */
void row_updater_initial_values(const row_updater *updater, uint64_t key, float *values);

/* Makes the row that `key` has before its first push. */
void row_updater_create_row(row_updater *updater, uint64_t key, float *row);

/* Call this for any other new row, once its values and state are set. */
void row_updater_adopt_row(const row_updater *updater, uint64_t key, float *row);

/* Sets a row's state to that of a row that has never been pushed to. */
void row_updater_reset_state(const row_updater *updater, float *row);

/* Call this for each row whose state comes from elsewhere, before a step is taken on it. */
void row_updater_note_row(row_updater *updater, const float *row);

/* The next step or addition also prefetches these, one for each of its rows. They must last
 * until then. */
void row_updater_expect(row_updater *updater, const upcoming_records *upcoming);

/* Takes one step of the optimizer on each row that is not NULL, with gradient i / `divisor` for row
 * i. A row stays as it was if the step would put a NaN or an infinity in it, or a value beyond
 * its format's range. Returns the place of
 * such a row, or `count` if there is none. `is_small` promises that every gradient is below
 * LARGE_FLOAT, which spares a search. */
size_t row_updater_apply(row_updater *updater, float *const *rows, const float *gradients,
                         size_t count, double lr, float divisor, bool is_small);

/* Does likewise, but adds change i to row i's values, within the optimizer's bounds. */
size_t row_updater_add(row_updater *updater, float *const *rows, const float *changes,
                       size_t count);
