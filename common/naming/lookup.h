/* An asynchronous look-up of one name, on a thread of its own. A name server or a shared folder may
 * stay silent for minutes, and the C library cannot be interrupted. So a look-up can only be
 * abandoned, and for that reason it is not an item of a work queue, which would stall behind it. */
#pragma once

#include "common/base/clock.h"
#include "common/naming/address.h"

typedef struct lookup lookup;

/* `name` is HOST:PORT or file:PATH. It rings the eventfd `bell` at the end, through a descriptor of
 * its own, so the caller may close `bell` sooner. */
corf_status lookup_begin(const char *name, int bell, lookup **result);

/* A look-up is reference-counted. Each holder drops it once, done or not. Both take NULL. */
lookup *lookup_hold(lookup *self);
void lookup_drop(lookup *self);

bool lookup_is_done(const lookup *self);

/* The look-up must be done. */
corf_status lookup_result(const lookup *self, endpoints *found);

/* As address_resolve(), but fails with CORF_UNAVAILABLE after `timeout`. */
corf_status lookup_within(const address *remote, nanoseconds timeout, endpoint *resolved);

/* Fails with CORF_INVALID if `name` is file:PATH, and that cannot be read or holds something else
 * than an address. A file that is missing, or has not been read within `timeout`, passes. */
corf_status lookup_check_file(const char *name, nanoseconds timeout);
