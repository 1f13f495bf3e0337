/* A thread that faults in the pages that a growing table is about to use. Clearing them is
 * otherwise the largest part of a worker's time for new rows. */
#pragma once

#include "common/base/error.h"

typedef struct prefaulter prefaulter;

corf_status prefaulter_new(prefaulter **result);

/* Never waits, and changes no byte. So it does no harm if the memory has been freed meanwhile. */
void prefaulter_submit(prefaulter *self, void *bytes, size_t size);

/* Takes NULL. */
void prefaulter_free(prefaulter *self);
