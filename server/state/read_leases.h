/* Read leases, as in Gray and Cheriton's caches. A trainer that has read rows ahead may give them
 * to its program without asking again, for as long as its lease lasts. It hears of commits and of
 * its own writes by itself. So only another member's write outside the steps, such as an
 * assignment, has to wait for the lease to run out (rule 25 of docs/design.md).
 *
 * A table for which a write has had to wait gives no leases until such writes have ceased for a
 * while. So a stream of them is held up once. */
#pragma once

#include "common/protocol/wire.h"

/* One table's. Both kinds of struct begin zeroed. */
typedef struct table_leases {
    nanoseconds until;
    uint64_t holder; /* An incarnation, or 0 if there may be several. */
    nanoseconds refused_until;
} table_leases;

typedef struct read_leases {
    nanoseconds held_until; /* Leases that no table here knows of may last this long. */
} read_leases;

/* Returns whether the reader has a lease for READ_LEASE_TIME from now. */
bool read_leases_grant(table_leases *table, uint64_t reader, nanoseconds now);

/* A write outside the steps has come. Returns the time before which it must not be applied. */
nanoseconds read_leases_admit_write(const read_leases *self, table_leases *table, uint64_t writer,
                                    nanoseconds now);

/* The shard has become the head of a partition, whose last head may have given leases. */
void read_leases_inherit(read_leases *self, nanoseconds now);

/* A table has been dropped, and its leases must outlast it, since another may take its name. */
void read_leases_note_drop(read_leases *self, const table_leases *table);
