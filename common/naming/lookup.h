/* One look-up of a name, on a thread of its own. A name server or a shared folder may stay silent
 * for minutes, and the C library cannot be interrupted, so a look-up can only be abandoned. */
#ifndef CORF_COMMON_LOOKUP_H
#define CORF_COMMON_LOOKUP_H

#include "common/address.h"
#include "common/clock.h"

typedef struct lookup lookup;

/* `name` is HOST:PORT or file:PATH. It rings the eventfd `bell` at the end, through a descriptor of
 * its own, so the caller may close `bell` sooner. */
corf_status lookup_begin(const char *name, int bell, lookup **made);

/* Each holder drops it once, done or not. Both take NULL. */
lookup *lookup_hold(lookup *self);
void lookup_drop(lookup *self);

bool lookup_is_done(const lookup *self);

/* Only once it is done. */
corf_status lookup_result(const lookup *self, endpoints *found);

/* As address_resolve() of its first address, but fails with CORF_UNAVAILABLE after `timeout`. */
corf_status lookup_within(const address *from, nanoseconds timeout, endpoint *resolved);

#endif
