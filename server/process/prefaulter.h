/* A thread that faults in the pages that a growing table is about to use. Clearing them is
 * otherwise the largest part of a worker's time for new rows. */
#ifndef CORF_SERVER_PAGER_H
#define CORF_SERVER_PAGER_H

#include "common/error.h"

typedef struct pager pager;

corf_status pager_new(pager **made);

/* Never waits, and changes no byte. So it does no harm if the memory has gone by the time. */
void pager_ask(pager *self, void *bytes, size_t size);

/* Takes NULL. */
void pager_free(pager *self);

#endif
