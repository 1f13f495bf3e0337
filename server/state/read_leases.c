#include "server/state/read_leases.h"

/* The shard keeps a lease longer than its holder uses it, since their clocks may differ in rate. */
static const nanoseconds kept_time = READ_LEASE_TIME + READ_LEASE_TIME / 5;

static const nanoseconds refusal_time = 10 * SECOND;

bool read_leases_grant(table_leases *table, uint64_t reader, nanoseconds now)
{
    if (now < table->refused_until)
        return false;
    table->holder = now >= table->until || table->holder == reader ? reader : 0;
    table->until = now + kept_time;
    return true;
}

nanoseconds read_leases_admit_write(const read_leases *self, table_leases *table, uint64_t writer,
                                    nanoseconds now)
{
    bool is_leased = now < table->until && table->holder != writer;
    if (is_leased || now < table->refused_until)
        table->refused_until = now + refusal_time;
    return MAX(is_leased ? table->until : 0, self->held_until);
}

void read_leases_inherit(read_leases *self, nanoseconds now)
{
    self->held_until = now + kept_time;
}

void read_leases_note_drop(read_leases *self, const table_leases *table)
{
    self->held_until = MAX(self->held_until, table->until);
}
