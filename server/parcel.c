/* Nothing in a frame is used before it has been checked here. */
#include <inttypes.h>

#include "common/hash.h"
#include "server/state.h"

#define malformed(...) fail(CORF_INVALID, "malformed message: " __VA_ARGS__)

static corf_status check_runs(const shard *self, const parcel *opened)
{
    const uint64_t *keys = opened->keys.data;
    size_t first = 0;
    for (size_t i = 0; i < opened->run_count; i++) {
        run one = opened->runs[i];
        if (one.partition >= self->partitions || !self->owned[one.partition])
            return malformed("partition %u is not on this server", one.partition);
        if (i > 0 && one.partition <= opened->runs[i - 1].partition)
            return malformed("its partitions are out of order");
        if (one.count > opened->key_count - first)
            return malformed("its runs have more keys than it has");
        uint32_t strays = 0;
        for (size_t k = first; k < first + one.count; k++)
            strays |= partition_of_key(keys[k], self->partitions) ^ one.partition;
        if (strays != 0)
            return malformed("a key is not of partition %u", one.partition);
        first += one.count;
    }
    return first == opened->key_count ? CORF_OK : malformed("it has keys beyond its runs");
}

static corf_status check_blocks(const table_spec *spec, const parcel *opened)
{
    const uint64_t *keys = opened->keys.data;
    for (size_t i = 0; spec->dense && i < opened->key_count; i++)
        if (keys[i] - spec->first_key >= spec->blocks)
            return malformed("table '%s' has no block with key %" PRIu64, spec->name, keys[i]);
    return CORF_OK;
}

corf_status parcel_open(shard *self, const Wire__Envelope *envelope, const Wire__Ticket *ticket,
                        const packet *received, parcel *opened)
{
    writer *sender = writers_find(self, envelope->from);
    if (sender == NULL)
        return fail(CORF_EVICTED, "the sender is not a member of the job, or no longer one");
    if (ticket->table >= self->tables.count)
        return fail(CORF_NOT_FOUND, "there is no table number %u", ticket->table);
    slice runs = received->frames[0];
    slice keys = received->frames[1];
    if (received->frame_count < 2 || runs.size % sizeof(run) != 0 ||
        keys.size % sizeof(uint64_t) != 0)
        return malformed("its frames are not whole runs and whole keys");

    *opened = (parcel){.table = self->tables.items[ticket->table],
                       .writer = sender,
                       .runs = runs.data,
                       .run_count = runs.size / sizeof(run),
                       .keys = keys,
                       .key_count = keys.size / sizeof(uint64_t),
                       .values = received->frames[2]};
    TRY(check_runs(self, opened));
    return check_blocks(&opened->table->spec, opened);
}
