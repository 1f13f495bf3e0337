/* Each partition's changes are numbered, and a copy takes only the next. So every copy has a prefix
 * of what the one before it has, whichever others are taken out of the chain. */
#include <math.h>

#include "server/history.h"
#include "server/state.h"

static corf_status apply(shard *self, const Wire__Change *change, const parcel *part)
{
    switch (change->kind) {
    case WIRE__CHANGE__KIND__WRITE:
        return write_obey(self, change, part);
    case WIRE__CHANGE__KIND__COMMIT:
        return commit_apply(self, change->number, part);
    case WIRE__CHANGE__KIND__ADVANCE:
        if (self->tables.items[change->table]->status == TABLE_DROPPED)
            return CORF_OK;
        return store_advance(self->tables.items[change->table]->rows, parcel_mask(self, part),
                             change->number);
    default:
        return audit_add(self, change->number, part);
    }
}

static corf_status relay(shard *self, const Wire__Change *change, const parcel *part,
                         uint64_t growth)
{
    relayed entry = {.kind = change->kind,
                     .change = wire_pack(self->out->pool, &change->base),
                     .load = *part,
                     .growth = growth};
    entry.load.runs = slice_copy(self->out->pool, part->runs.data, part->runs.size);
    bool packed = entry.change.owner != NULL && entry.load.runs.owner != NULL;
    run *runs = (run *)entry.load.runs.data;
    for (size_t i = 0; packed && i < part->run_count; i++)
        runs[i].number = self->holdings[runs[i].partition].sequence;
    if (packed)
        relay_route(self, &entry);
    slice_drop(&entry.change);
    slice_drop(&entry.load.runs);
    return packed ? CORF_OK : fail_no_memory();
}

void change_pass_on(shard *self, const Wire__Change *change, const parcel *part, uint64_t growth)
{
    if (change->kind == WIRE__CHANGE__KIND__WRITE && change->write->contribution == 0 &&
        change->refusal == NULL)
        history_note_change(self, change->table, self->position + 1);
    bool followed = false;
    for (size_t i = 0; i < part->run_count; i++) {
        holding *held = &self->holdings[parcel_runs(part)[i].partition];
        held->sequence++;
        followed |= held->feed >= FEED_COPY;
    }
    if (followed)
        shard_break(self, relay(self, change, part, growth));
}

corf_status change_make(shard *self, const Wire__Change *change, const bool *mask)
{
    parcel part;
    TRY(parcel_of_mask(self, mask, &part));
    corf_status status = part.run_count > 0 ? apply(self, change, &part) : CORF_OK;
    if (status == CORF_OK)
        change_pass_on(self, change, &part, 0);
    parcel_drop(&part);
    return status;
}

static corf_status check(const shard *self, const Wire__Change *change, const parcel *load)
{
    Wire__Change__Kind kind = change->kind;
    if ((unsigned)kind > WIRE__CHANGE__KIND__FILLED ||
        (kind >= WIRE__CHANGE__KIND__PIECE && load->run_count != 1))
        return malformed("there is no such change of kind %d", kind);
    if (kind == WIRE__CHANGE__KIND__COMMIT || kind == WIRE__CHANGE__KIND__AUDIT ||
        kind == WIRE__CHANGE__KIND__FILLED)
        return CORF_OK;
    shard_table *table;
    TRY(shard_find_table(self, change->table, &table));
    bool writes = kind == WIRE__CHANGE__KIND__WRITE || kind == WIRE__CHANGE__KIND__STAGED;
    if (kind == WIRE__CHANGE__KIND__WRITE && !(change->divisor > 0 && isfinite(change->divisor)))
        return malformed("a write has the divisor %g", change->divisor);
    return writes ? write_check(change->write, table, load) : CORF_OK;
}

static bool is_new(const shard *self, const run *one)
{
    return one->number > self->holdings[one->partition].sequence;
}

static corf_status take_new_runs(shard *self, const Wire__Change *change, parcel rest)
{
    while (rest.run_count > 0) {
        const run *runs = parcel_runs(&rest);
        bool fresh = is_new(self, runs);
        size_t alike = 1;
        while (alike < rest.run_count && is_new(self, &runs[alike]) == fresh)
            alike++;
        parcel part = parcel_take(&rest, alike);
        if (!fresh)
            continue;
        TRY(apply(self, change, &part));
        change_pass_on(self, change, &part, 0);
    }
    return CORF_OK;
}

/* A learner that has no room refuses. The copies that it has already are none the worse. */
static corf_status receive_portion(shard *self, const Wire__Change *change, request *asked)
{
    const run *only = parcel_runs(&asked->load);
    holding *held = &self->holdings[only->partition];
    if (held->tenure != ARRIVING || only->number <= held->portions)
        return CORF_OK;
    asked->reply.again = only->number > held->portions + 1;
    if (asked->reply.again)
        return CORF_OK;
    TRY(arriving_take(self, change, &asked->load));
    held->portions++;
    return CORF_OK;
}

corf_status changes_receive(shard *self, const Wire__Change *change, request *asked)
{
    TRY(check(self, change, &asked->load));
    if (change->kind >= WIRE__CHANGE__KIND__PIECE)
        return receive_portion(self, change, asked);
    for (size_t i = 0; i < asked->load.run_count; i++) {
        run one = parcel_runs(&asked->load)[i];
        const holding *held = &self->holdings[one.partition];
        asked->reply.again |= held->tenure != HELD || one.number > held->sequence + 1;
    }
    if (asked->reply.again)
        return CORF_OK;
    shard_break(self, take_new_runs(self, change, asked->load));
    asked->reply.room = write_room(self, &asked->load) + 1;
    asked->confirms = true;
    return CORF_OK;
}
