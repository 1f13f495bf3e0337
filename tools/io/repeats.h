/* Noticing that a file's keys repeat, in constant memory. Each key is compared with the one before
 * it and with the first REMEMBERED_KEYS distinct ones, so past those the count is a lower bound. */
#ifndef CORF_TOOLS_IO_REPEATS_H
#define CORF_TOOLS_IO_REPEATS_H

#include "common/base.h"

enum { REMEMBERED_KEYS = 100000 };

typedef struct repeats repeats;

/* NULL without memory. The caller gives it to free(). */
repeats *repeats_new(void);

/* How many of these keys are known to have come before. */
size_t repeats_count(repeats *self, const uint64_t *keys, size_t count);

#endif
