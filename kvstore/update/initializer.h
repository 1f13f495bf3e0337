/* A row's first values: a function of the table's seed and the key, the same bits anywhere.
 * Stored tables depend on these functions, so they never change. */
#ifndef CORF_KVSTORE_INITIALIZER_H
#define CORF_KVSTORE_INITIALIZER_H

#include "common/table_spec.h"

void initializer_fill(const corf_init *init, uint64_t seed, uint64_t key, float *values,
                      size_t dim);

#endif
