/* Making a new copy of a partition: a snapshot, then what the writers had under way at that moment,
 * then the changes since. One partition goes at a time, so that little has to be held back. */
#include "server/state.h"

enum { IDLE_WINDOW_BYTES = 2 << 20, MOST_HELD_BYTES = 32 << 20 };

/* While communicators are being served, each piece is followed by a pause of so many times its
 * round trip, which leaves them most of the servers and of the network. */
enum { PAUSE_FACTOR = 2 };
static const nanoseconds busy_for = 100 * MILLISECOND;
static const nanoseconds longest_pause = 20 * MILLISECOND;

void copying_cancel(shard *self)
{
    copying *copy = &self->copying;
    snapshot_free(copy->snapshot);
    relay_list_clear(&copy->held);
    *copy = (copying){.wanted = true, .resume_at = copy->resume_at};
}

bool copying_is_full(const shard *self)
{
    return self->copying.held_bytes > MOST_HELD_BYTES;
}

/* The bytes are copied, since they are a sliver of frames that they would keep alive. */
void copying_hold_back(shard *self, const relayed *entry)
{
    buffer_pool *pool = self->out->pool;
    relayed kept = *entry;
    slice *slices[] = {&kept.change, &kept.load.runs, &kept.load.keys, &kept.load.values};
    bool whole = list_room(&self->copying.held, 1);
    for (size_t i = 0; i < COUNT_OF(slices); i++) {
        *slices[i] = slice_copy(pool, slices[i]->data, slices[i]->size);
        whole &= slices[i]->owner != NULL;
        self->copying.held_bytes += slices[i]->size;
    }
    if (whole) {
        self->copying.held.items[self->copying.held.count++] = kept;
        return;
    }
    slice_drop(&kept.change);
    parcel_drop(&kept.load);
    shard_break(self, fail_no_memory());
}

/* Puts a portion on the list of those that follow the snapshot. It is numbered when it is sent. */
static corf_status add_portion(shard *self, const Wire__Change *change, slice keys, slice values)
{
    copying *copy = &self->copying;
    run only = {copy->partition, (uint32_t)(keys.size / sizeof(uint64_t)), 0};
    relayed entry = {.kind = change->kind,
                     .change = wire_pack(self->out->pool, &change->base),
                     .load = {{NULL, &only, sizeof only}, keys, values, 1, only.count}};
    if (entry.change.owner == NULL)
        return fail_no_memory();
    copying_hold_back(self, &entry);
    slice_drop(&entry.change);
    return failure_raise(&self->broken);
}

static corf_status add_staged(shard *self, const writer *by)
{
    EACH (part, &by->staged) {
        if (part->partition != self->copying.partition)
            continue;
        Wire__Write write = WIRE__WRITE__INIT;
        write.kind = part->kind;
        write.lr = part->lr;
        write.serial = part->serial;
        write.contribution = part->contribution;
        Wire__Change change = WIRE__CHANGE__INIT;
        change.kind = WIRE__CHANGE__KIND__STAGED;
        change.table = part->table;
        change.writer = by->incarnation;
        change.write = &write;
        TRY(add_portion(self, &change, part->keys, part->values));
    }
    return CORF_OK;
}

static Wire__Standing *describe_writer(arena *memory, const writer *by, uint32_t partition)
{
    Wire__Standing *standing = arena_allocate(memory, sizeof *standing);
    struct {
        Wire__Spent spent;
        Wire__Refusal refusal;
    } *notes = arena_allocate(memory, by->spent.count * sizeof *notes);
    Wire__Spent **pointers = arena_allocate(memory, by->spent.count * sizeof(Wire__Spent *));
    if (standing == NULL || notes == NULL || pointers == NULL)
        return NULL;
    wire__standing__init(standing);
    standing->writer = by->incarnation;
    standing->number = by->numbers[partition];
    standing->spent = pointers;
    EACH (one, &by->spent) {
        wire__spent__init(&notes->spent);
        wire__refusal__init(&notes->refusal);
        notes->spent.serial = one->serial;
        notes->spent.refusal = &notes->refusal;
        notes->refusal.status = one->status;
        notes->refusal.text = one->text;
        pointers[standing->n_spent++] = &notes++->spent;
    }
    return standing;
}

static corf_status add_ending(shard *self, arena *memory, const holding *held)
{
    Wire__Change change = WIRE__CHANGE__INIT;
    change.kind = WIRE__CHANGE__KIND__FILLED;
    change.number = held->sequence;
    change.committed = held->committed;
    change.standings = arena_allocate(memory, self->writers.count * sizeof(Wire__Standing *));
    if (change.standings == NULL)
        return fail_no_memory();
    EACH (by, &self->writers) {
        TRY(add_staged(self, by));
        Wire__Standing *standing = describe_writer(memory, by, self->copying.partition);
        if (standing == NULL)
            return fail_no_memory();
        change.standings[change.n_standings++] = standing;
    }
    return add_portion(self, &change, (slice){0}, (slice){0});
}

static corf_status begin(shard *self, uint32_t partition)
{
    copying *copy = &self->copying;
    holding *held = &self->holdings[partition];
    memset(self->chosen, 0, self->partitions * sizeof *self->chosen);
    self->chosen[partition] = true;
    copy->partition = partition;
    TRY(snapshot_take(self->store, &(snapshot_request){.partitions = self->chosen},
                      &copy->snapshot));
    held->feed = FEED_COPY;
    held->confirmed = held->sequence;
    arena memory;
    arena_init(&memory);
    corf_status status = add_ending(self, &memory, held);
    arena_free(&memory);
    return status;
}

/* A learner has only the commits that came after it. */
static bool can_begin(const shard *self, const holding *held)
{
    EACH (commit, &self->commits)
        if (commit->position > held->committed && commit->position < held->next_since)
            return false;
    return true;
}

static corf_status begin_next(shard *self)
{
    self->copying.wanted = false;
    for (uint32_t partition = 0; partition < self->partitions; partition++) {
        const holding *held = &self->holdings[partition];
        self->copying.wanted |= held->feed == FEED_LATER;
        if (held->feed == FEED_LATER && can_begin(self, held))
            return begin(self, partition);
    }
    return CORF_OK;
}

/* From here on, no write is acknowledged before the learner has it. */
static void finish(shard *self)
{
    copying *copy = &self->copying;
    holding *held = &self->holdings[copy->partition];
    held->feed = FEED_CHANGES;
    held->caught_up_at = held->sequence;
    EACH (entry, &copy->held) {
        if (entry->kind >= WIRE__CHANGE__KIND__PIECE)
            ((run *)entry->load.runs.data)->number = ++copy->portions;
        relay_send(self, held->next, entry);
    }
    copying_cancel(self);
}

static corf_status send_piece(shard *self, const snapshot_piece *piece)
{
    copying *copy = &self->copying;
    buffer_pool *pool = self->out->pool;
    Wire__Change change = WIRE__CHANGE__INIT;
    change.kind = WIRE__CHANGE__KIND__PIECE;
    change.table = shard_table_number(self, piece->table);
    run only = {copy->partition, 0, ++copy->portions};
    relayed entry = {.kind = change.kind,
                     .change = wire_pack(pool, &change.base),
                     .load = {.runs = slice_copy(pool, &only, sizeof only),
                              .values = slice_copy(pool, piece->bytes, piece->size),
                              .run_count = 1}};
    bool whole = entry.change.owner && entry.load.runs.owner && entry.load.values.owner;
    if (whole)
        relay_send(self, self->holdings[copy->partition].next, &entry);
    slice_drop(&entry.change);
    parcel_drop(&entry.load);
    copy->sent_at = self->now;
    return whole ? CORF_OK : fail_no_memory();
}

/* This copy is sound, and may be the only one. The coordinator takes the learner out of the chain.
 */
void copying_give_up(shard *self, uint32_t partition, corf_status status)
{
    self->holdings[partition].feed = FEED_FAILED;
    self->copy_failure.status = CORF_OK;
    failure_keep(&self->copy_failure, status);
    self->report_at = self->now;
    if (self->copying.partition == partition)
        copying_cancel(self);
    relay_reroute(self);
    confirming_release(self);
}

static bool is_busy(const shard *self)
{
    return self->now - self->served_at < busy_for && !copying_is_full(self);
}

void copying_confirmed(shard *self, const relayed *entry)
{
    copying *copy = &self->copying;
    if (entry->kind == WIRE__CHANGE__KIND__PIECE && is_busy(self) && copy->sent_at != 0)
        copy->resume_at =
            self->now + MIN(PAUSE_FACTOR * (self->now - copy->sent_at), longest_pause);
    if (entry->kind != WIRE__CHANGE__KIND__FILLED)
        return;
    self->holdings[parcel_runs(&entry->load)->partition].copy_confirmed = true;
    if (copy->snapshot == NULL)
        self->report_at = MIN(self->report_at, self->now + longest_pause);
}

nanoseconds copying_tick(shard *self)
{
    copying *copy = &self->copying;
    corf_status status = copy->snapshot == NULL && copy->wanted ? begin_next(self) : CORF_OK;
    if (status != CORF_OK)
        copying_give_up(self, copy->partition, status);
    if (copy->snapshot == NULL || self->broken.status != CORF_OK)
        return NEVER;
    const successor *learner = &self->successors.items[self->holdings[copy->partition].next];
    if (learner->copy_bytes > (is_busy(self) ? 0 : IDLE_WINDOW_BYTES))
        return NEVER;
    if (self->now < copy->resume_at)
        return copy->resume_at;

    snapshot_piece piece;
    status = snapshot_read(copy->snapshot, &piece);
    if (status == CORF_OK && piece.size > 0)
        status = send_piece(self, &piece);
    if (status == CORF_DONE)
        finish(self);
    else if (status != CORF_OK)
        copying_give_up(self, copy->partition, status);
    return self->now;
}
