/* A row's initial values, from a counter-based random generator. They are a function of the table's
 * seed and the key, with the same bits anywhere, so a pull need not store a row. Stored tables
 * depend on that function, so it never changes. */
#pragma once

#include "common/table/table_spec.h"

void initializer_fill(const corf_init *init, uint64_t seed, uint64_t key, float *values,
                      size_t dim);
