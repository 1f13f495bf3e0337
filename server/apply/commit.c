#include "server/apply/commit.h"

/* The contribution that a commit names for a slot. */
typedef struct named_slot {
    writer *writer;
    uint64_t contribution;
    size_t slot;
} named_slot;

typedef struct step_commit {
    shard_state *state;
    const Wire__Commit *record;
    const bool *mask;
    named_slot *slots; /* Sorted by writer and contribution. */
    addend_list *addends;
} step_commit;

static int compare(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static int by_writer_and_contribution(const void *first, const void *second)
{
    const named_slot *a = first;
    const named_slot *b = second;
    return a->writer != b->writer ? compare(a->writer->incarnation, b->writer->incarnation)
                                  : compare(a->contribution, b->contribution);
}

/* Gradients come before click counts, so that the counts find the rows that the step creates. */
static int by_table_and_kind(const addend *a, const addend *b)
{
    return a->push->table != b->push->table
               ? compare(a->push->table->number, b->push->table->number)
               : compare(a->push->kind, b->push->kind);
}

static int by_order_of_summing(const void *first, const void *second)
{
    const addend *a = first;
    const addend *b = second;
    int order = by_table_and_kind(a, b);
    if (order != 0)
        return order;
    return a->slot != b->slot ? compare(a->slot, b->slot) : compare(a->order, b->order);
}

/* A trainer may have any number of slots. Sorted, they need one pass over what it has staged. */
static corf_status sort_slots(step_commit *self, arena *memory)
{
    const Wire__Commit *record = self->record;
    self->slots = arena_allocate(memory, record->n_slots * sizeof *self->slots);
    if (self->slots == NULL)
        return fail_no_memory();
    for (size_t i = 0; i < record->n_slots; i++) {
        writer *writer = writers_find(&self->state->writers, record->slots[i]->writer);
        if (writer == NULL)
            return fail(CORF_INVALID, "a commit names a trainer that this server does not know");
        self->slots[i] = (named_slot){writer, record->slots[i]->serial, i};
    }
    qsort(self->slots, record->n_slots, sizeof *self->slots, by_writer_and_contribution);
    return CORF_OK;
}

static bool is_writers_last(const step_commit *self, size_t place)
{
    return place + 1 == self->record->n_slots ||
           self->slots[place + 1].writer != self->slots[place].writer;
}

/* The slots are all those of one writer. */
static corf_status gather_writer(step_commit *self, const named_slot *slots, size_t count)
{
    addend_list *addends = self->addends;
    TRY(writers_divide_staged(&self->state->writers, slots->writer, self->mask));
    EACH (push, &slots->writer->staged) {
        if (!self->mask[push->first_partition])
            continue;
        named_slot key = {.writer = slots->writer, .contribution = push->contribution};
        const named_slot *named =
            bsearch(&key, slots, count, sizeof key, by_writer_and_contribution);
        if (named == NULL)
            continue;
        ASSERT_RULE(2, self->record->slots[named->slot]->serial == push->contribution);
        addend next = {push, push->keys.size / sizeof(uint64_t), named->slot, addends->count};
        if (!list_push(addends, next))
            return fail_no_memory();
    }
    return CORF_OK;
}

static corf_status gather(step_commit *self)
{
    self->addends->count = 0;
    for (size_t first = 0, last = 0; last < self->record->n_slots; last++) {
        if (!is_writers_last(self, last))
            continue;
        TRY(gather_writer(self, &self->slots[first], last + 1 - first));
        first = last + 1;
    }
    addend *addends = self->addends->items;
    size_t sorted = 1;
    while (sorted < self->addends->count &&
           by_order_of_summing(&addends[sorted - 1], &addends[sorted]) < 0)
        sorted++;
    if (sorted < self->addends->count)
        qsort(addends, self->addends->count, sizeof *addends, by_order_of_summing);
    return CORF_OK;
}

static corf_status update_tables(const step_commit *self, uint64_t position)
{
    shard_tables *tables = &self->state->tables;
    const addend *addends = self->addends->items;
    for (size_t first = 0, end = 1; end <= self->addends->count; end++) {
        if (end < self->addends->count && by_table_and_kind(&addends[first], &addends[end]) == 0)
            continue;
        const shard_table *table = addends[first].push->table;
        if (table->status != TABLE_DROPPED)
            TRY(reduce_apply(self->state->context.out->pool, self->record, &addends[first],
                             end - first));
        tables_note_change(tables, table, position);
        first = end;
    }
    EACH (table, &tables->expiring)
        if ((*table)->number < self->record->tables && (*table)->status != TABLE_DROPPED)
            TRY(store_advance((*table)->rows, self->mask, self->record->step + 1));
    return CORF_OK;
}

/* A writer's earlier contributions that the record does not name were given up. Its later ones stay
 * (rule 3). An overflow of the sum cannot be traced to one writer, so each is told of it. */
static corf_status release_writers(const step_commit *self)
{
    writer_set *writers = &self->state->writers;
    store_overflow overflow = store_take_overflow(self->state->tables.store);
    for (size_t i = 0; i < self->record->n_slots; i++) {
        if (!is_writers_last(self, i))
            continue;
        state_note_overflow(self->state, self->slots[i].writer, overflow);
        writers_unstage(writers, self->slots[i].writer, self->slots[i].contribution, self->mask);
    }
    for (size_t i = 0; i < self->record->n_refused; i++) {
        writer *writer = writers_find(writers, self->record->refused[i]->writer);
        if (writer == NULL)
            continue;
        TRY(writers_divide_staged(writers, writer, self->mask));
        writers_unstage(writers, writer, self->record->refused[i]->serial, self->mask);
    }
    return CORF_OK;
}

static corf_status apply_record(step_commit *self, uint64_t position, arena *memory)
{
    const logged_commit *logged = state_commit_after(self->state, position - 1);
    if (logged != NULL && logged->position == position)
        self->record = wire_unpack(memory, &wire__commit__descriptor, logged->packed.data,
                                   logged->packed.size);
    if (self->record == NULL)
        return fail(CORF_CORRUPT, "this server does not have its record");
    TRY(sort_slots(self, memory));
    TRY(gather(self));
    TRY(update_tables(self, position));
    return release_writers(self);
}

corf_status commit_apply(shard_state *state, uint64_t position, const payload *payload,
                         addend_list *scratch)
{
    ASSERT(!state->tables.is_writing);
    partition_mask mask;
    memset(mask, 0, state->replicas.count * sizeof *mask);
    step_commit self = {.state = state, .mask = payload_mark(payload, mask), .addends = scratch};
    arena memory;
    arena_init(&memory);
    corf_status status = apply_record(&self, position, &memory);
    arena_free(&memory);
    TRY(fail_within(status, "cannot commit a step"));
    replicas_count_commit(&state->replicas, payload, position);
    tables_set_unsaved(&state->tables, true);
    state_trim_commits(state);
    return CORF_OK;
}
