/* A SYNC step: the named contributions are summed in slot order, and applied once. */
#include "common/key_set.h"
#include "common/rows.h"
#include "server/history.h"
#include "server/state.h"

/* Staged rows that lie together. */
typedef struct part {
    const staged *staged; /* the first of them */
    size_t count, slot, order;
} part;

typedef LIST(part) parts;

/* The contribution that a commit names for a slot. */
typedef struct naming {
    writer *by;
    uint64_t serial;
    size_t slot;
} naming;

/* Gradients come before click counts, so that the counts find the rows that the step creates. */
static int by_table_and_kind(const void *first, const void *second)
{
    const part *a = first;
    const part *b = second;
    if (a->staged->table != b->staged->table)
        return a->staged->table < b->staged->table ? -1 : 1;
    if (a->staged->kind != b->staged->kind)
        return a->staged->kind < b->staged->kind ? -1 : 1;
    if (a->slot != b->slot)
        return a->slot < b->slot ? -1 : 1;
    return a->order < b->order ? -1 : 1;
}

static bool continues(const part *last, const staged *next, size_t slot)
{
    const staged *first = last->staged;
    return last->slot == slot && first->serial == next->serial &&
           first->keys.owner == next->keys.owner &&
           (const uint64_t *)first->keys.data + last->count == next->keys.data;
}

static int by_serial(const void *first, const void *second)
{
    const naming *a = first;
    const naming *b = second;
    return (a->serial > b->serial) - (a->serial < b->serial);
}

static int by_writer_and_serial(const void *first, const void *second)
{
    const naming *a = first;
    const naming *b = second;
    return a->by != b->by ? (a->by < b->by ? -1 : 1) : by_serial(a, b);
}

/* A trainer may have any number of slots. Sorted, they need one pass over what it has staged. */
static corf_status sort_slots(shard *self, const Wire__Commit *commit, naming *slots)
{
    for (size_t i = 0; i < commit->n_slots; i++) {
        slots[i] =
            (naming){writers_find(self, commit->slots[i]->writer), commit->slots[i]->serial, i};
        if (slots[i].by == NULL)
            return fail(CORF_INVALID, "a commit names a trainer that this server does not know");
    }
    qsort(slots, commit->n_slots, sizeof *slots, by_writer_and_serial);
    return CORF_OK;
}

static bool is_writers_last(const naming *slots, size_t count, size_t at)
{
    return at + 1 == count || slots[at + 1].by != slots[at].by;
}

/* The slots are those of one writer. */
static corf_status gather_from(const naming *slots, size_t count, const bool *mask, parts *named)
{
    EACH (one, &slots->by->staged) {
        if (!mask[one->partition] || one->keys.size == 0)
            continue;
        const naming *found =
            bsearch(&(naming){.serial = one->contribution}, slots, count, sizeof *slots, by_serial);
        if (found == NULL)
            continue;
        part next = {one, one->keys.size / sizeof(uint64_t), found->slot, named->count};
        if (named->count > 0 && continues(&named->items[named->count - 1], one, next.slot))
            named->items[named->count - 1].count += next.count;
        else if (!list_push(named, next))
            return fail_no_memory();
    }
    return CORF_OK;
}

static corf_status gather(const naming *slots, size_t count, const bool *mask, parts *named)
{
    for (size_t first = 0, last = 0; last < count; last++) {
        if (!is_writers_last(slots, count, last))
            continue;
        TRY(gather_from(&slots[first], last + 1 - first, mask, named));
        first = last + 1;
    }
    if (named->count > 1)
        qsort(named->items, named->count, sizeof(part), by_table_and_kind);
    return CORF_OK;
}

static corf_status apply_each(shard_table *table, const part *group, size_t count,
                              store_write change)
{
    for (size_t i = 0; i < count; i++) {
        change.keys = group[i].staged->keys.data;
        change.count = group[i].count;
        change.values = group[i].staged->values.data;
        TRY(store_apply(table->rows, &change));
    }
    return CORF_OK;
}

static corf_status place_keys(key_set *distinct, const part *group, size_t count, uint32_t *places)
{
    for (size_t i = 0; i < count; places += group[i++].count)
        TRY(key_set_add(distinct, group[i].staged->keys.data, group[i].count, places));
    return CORF_OK;
}

/* The pushes of one step may have different learning rates. A row is still stepped once, at the
 * mean rate of those that have it, which is exact where they agree. */
typedef struct row_rate {
    double mean;
    uint32_t pushes;
} row_rate;

static bool has_one_rate(const part *group, size_t count)
{
    for (size_t i = 1; i < count; i++)
        if (group[i].staged->lr != group[0].staged->lr)
            return group->staged->kind != WIRE__WRITE__KIND__PUSH;
    return true;
}

static buffer *mean_rates(buffer_pool *pool, const part *group, size_t count,
                          const uint32_t *places, size_t rows)
{
    buffer *made = buffer_take(pool, rows * sizeof(row_rate));
    if (made == NULL)
        return NULL;
    row_rate *rates = memset(made->data, 0, rows * sizeof(row_rate));
    for (size_t i = 0; i < count; places += group[i++].count)
        for (size_t key = 0; key < group[i].count; key++) {
            row_rate *rate = &rates[places[key]];
            rate->mean += (group[i].staged->lr - rate->mean) / ++rate->pushes;
        }
    return made;
}

/* Weighs each gradient by its own rate over its row's, so that the row moves by each at its own. */
static void accumulate_weighed(float *sums, const part *from, const uint32_t *places,
                               const row_rate *rates, uint32_t width)
{
    const float *gradient = from->staged->values.data;
    for (size_t key = 0; key < from->count; key++, gradient += width) {
        double mean = rates[places[key]].mean;
        float weight = mean > 0 ? (float)(from->staged->lr / mean) : 1;
        for (size_t column = 0; column < width; column++)
            sums[(size_t)places[key] * width + column] += weight * gradient[column];
    }
}

/* `rates` is NULL unless the gradients are to be weighed by them. */
static buffer *sum(buffer_pool *pool, const part *group, size_t count, const uint32_t *places,
                   size_t rows, uint32_t width, const row_rate *rates)
{
    buffer *sums = buffer_take(pool, rows * width * sizeof(float));
    if (sums == NULL)
        return NULL;
    memset(sums->data, 0, rows * width * sizeof(float));
    for (size_t i = 0; i < count; places += group[i++].count)
        if (rates != NULL)
            accumulate_weighed((float *)sums->data, &group[i], places, rates, width);
        else
            rows_accumulate((float *)sums->data, group[i].staged->values.data, places,
                            group[i].count, width);
    return sums;
}

/* Only there is a step the rate times the gradient. Other optimizers keep gradients in their state.
 */
static bool is_plain_sgd(const shard_table *table)
{
    const corf_optimizer *optimizer = &table->spec.options.optimizer;
    return optimizer->kind == CORF_SGD && optimizer->momentum == 0;
}

static corf_status apply_at_rates(shard_table *table, store_write change, const row_rate *rates)
{
    for (size_t left = change.count; left > 0; left -= change.count) {
        change.lr = rates->mean;
        change.count = 1;
        while (change.count < left && rates[change.count].mean == change.lr)
            change.count++;
        TRY(store_apply(table->rows, &change));
        change.keys += change.count;
        change.values += change.count * table->spec.options.dim;
        rates += change.count;
    }
    return CORF_OK;
}

static corf_status apply_placed(buffer_pool *pool, shard_table *table, const part *group,
                                size_t count, const uint32_t *places, store_write change)
{
    buffer *means = NULL;
    if (!has_one_rate(group, count) &&
        (means = mean_rates(pool, group, count, places, change.count)) == NULL)
        return fail_no_memory();
    const row_rate *rates = means != NULL ? (const row_rate *)means->data : NULL;
    uint32_t width = wire_write_width(group->staged->kind, &table->spec);
    buffer *sums =
        sum(pool, group, count, places, change.count, width, is_plain_sgd(table) ? rates : NULL);
    corf_status status = sums != NULL ? CORF_OK : fail_no_memory();
    if (status == CORF_OK) {
        change.values = (const float *)sums->data;
        status = rates != NULL ? apply_at_rates(table, change, rates)
                               : store_apply(table->rows, &change);
    }
    buffer_drop(sums);
    buffer_drop(means);
    return status;
}

static corf_status apply_summed(shard *self, shard_table *table, const part *group, size_t count,
                                store_write change)
{
    size_t keys = 0;
    for (size_t i = 0; i < count; i++)
        keys += group[i].count;
    buffer *places = buffer_take(self->out->pool, keys * sizeof(uint32_t));
    if (places == NULL)
        return fail_no_memory();

    key_set distinct = {.pool = self->out->pool};
    corf_status status = place_keys(&distinct, group, count, (uint32_t *)places->data);
    change.keys = distinct.keys;
    change.count = distinct.count;
    if (status == CORF_OK)
        status =
            apply_placed(self->out->pool, table, group, count, (uint32_t *)places->data, change);
    buffer_drop(places);
    key_set_clear(&distinct);
    return status;
}

static corf_status apply_group(shard *self, const Wire__Commit *commit, const part *group,
                               size_t count)
{
    const staged *first = group[0].staged;
    shard_table *table = self->tables.items[first->table];
    if (table->status == TABLE_DROPPED)
        return CORF_OK;
    bool mean = table->spec.options.reduce == CORF_REDUCE_MEAN;
    uint64_t weight = commit->weight != 0 ? commit->weight : commit->n_slots;
    store_write change = {.kind = (write_kind)first->kind,
                          .lr = first->lr,
                          .divisor = mean ? (float)weight : 1,
                          .step = commit->step,
                          .reserved = true};

    for (size_t i = 0; i < count; i++)
        versions_outdate(table, group[i].staged->keys.data, group[i].count);

    /* The keys of a single push are distinct already. */
    bool single = true;
    for (size_t i = 1; i < count; i++)
        single &= group[i].slot == group[0].slot && group[i].staged->serial == first->serial;
    if (single)
        return apply_each(table, group, count, change);
    return apply_summed(self, table, group, count, change);
}

static corf_status apply_all(shard *self, const Wire__Commit *commit, const bool *mask,
                             const parts *named)
{
    size_t first = 0;
    for (size_t end = 1; end <= named->count; end++) {
        const staged *head = named->items[first].staged;
        if (end < named->count && named->items[end].staged->table == head->table &&
            named->items[end].staged->kind == head->kind)
            continue;
        TRY(apply_group(self, commit, &named->items[first], end - first));
        first = end;
    }
    EACH (table, &self->tables)
        if ((*table)->spec.options.evict_after != 0 && (*table)->number < commit->tables &&
            (*table)->status != TABLE_DROPPED)
            TRY(store_advance((*table)->rows, mask, commit->step + 1));
    return CORF_OK;
}

/* Earlier contributions that the record does not name were given up. Later ones stay. */
static void unstage(shard *self, const Wire__Commit *commit, const naming *slots, const bool *mask)
{
    for (size_t i = 0; i < commit->n_slots; i++)
        if (is_writers_last(slots, commit->n_slots, i))
            writer_unstage(self, slots[i].by, slots[i].serial, mask);
    for (size_t i = 0; i < commit->n_refused; i++) {
        writer *by = writers_find(self, commit->refused[i]->writer);
        if (by != NULL)
            writer_unstage(self, by, commit->refused[i]->serial, mask);
    }
}

static void forget_applied(shard *self)
{
    uint64_t applied = UINT64_MAX;
    for (const holding *held = self->holdings; held < self->holdings + self->partitions; held++)
        if (held->tenure != ABSENT)
            applied = MIN(applied, held->committed);
    size_t done = 0;
    while (done < self->commits.count && self->commits.items[done].position <= applied)
        slice_drop(&self->commits.items[done++].packed);
    list_remove(&self->commits, 0, done);
    writers_purge(self);
}

static corf_status apply_kept(shard *self, uint64_t position, const bool *mask, arena *memory,
                              parts *named)
{
    const Wire__Commit *commit = NULL;
    EACH (kept, &self->commits)
        if (kept->position == position)
            commit = wire_unpack(memory, &wire__commit__descriptor, kept->packed.data,
                                 kept->packed.size);
    if (commit == NULL)
        return fail(CORF_CORRUPT, "this server does not have its record");
    naming *slots = arena_allocate(memory, commit->n_slots * sizeof *slots);
    if (slots == NULL)
        return fail_no_memory();
    TRY(sort_slots(self, commit, slots));
    TRY(gather(slots, commit->n_slots, mask, named));
    TRY(apply_all(self, commit, mask, named));
    EACH (one, named)
        history_note_change(self, one->staged->table, position);
    store_overflow found = store_take_overflow(self->store);
    for (size_t i = 0; i < commit->n_slots; i++)
        if (is_writers_last(slots, commit->n_slots, i))
            writer_note_overflow(self, slots[i].by, found);
    unstage(self, commit, slots, mask);
    return CORF_OK;
}

corf_status commit_apply(shard *self, uint64_t position, const parcel *where)
{
    write_finish(self);
    arena memory;
    arena_init(&memory);
    parts named = {self->commit_parts, 0, self->commit_room};
    corf_status status = apply_kept(self, position, parcel_mask(self, where), &memory, &named);
    self->commit_parts = named.items;
    self->commit_room = named.capacity;
    arena_free(&memory);
    if (status != CORF_OK)
        return fail_within(status, "cannot commit a step");
    for (size_t i = 0; i < where->run_count; i++)
        self->holdings[parcel_runs(where)[i].partition].committed = position;
    self->changed = true;
    forget_applied(self);
    return CORF_OK;
}

/* A copy that is no head waits to be told where among its other changes the commit comes. */
corf_status commits_keep(shard *self, const Wire__Commit *commit)
{
    kept_commit kept = {self->position, wire_pack(self->out->pool, &commit->base)};
    if (kept.packed.owner == NULL || !list_push(&self->commits, kept)) {
        slice_drop(&kept.packed);
        return fail_no_memory();
    }
    self->step = commit->step + 1;
    return history_note_commit(self, commit);
}

/* The oldest kept commit that some head lacks, or 0. */
static uint64_t oldest_lacking(const shard *self)
{
    uint64_t applied = UINT64_MAX;
    for (uint32_t partition = 0; partition < self->partitions; partition++)
        if (self->heads[partition])
            applied = MIN(applied, self->holdings[partition].committed);
    uint64_t oldest = 0;
    for (size_t i = self->commits.count; i-- > 0 && self->commits.items[i].position > applied;)
        oldest = self->commits.items[i].position;
    return oldest;
}

corf_status commits_catch_up(shard *self)
{
    Wire__Change change = WIRE__CHANGE__INIT;
    change.kind = WIRE__CHANGE__KIND__COMMIT;
    while ((change.number = oldest_lacking(self)) != 0) {
        for (uint32_t partition = 0; partition < self->partitions; partition++)
            self->chosen[partition] =
                self->heads[partition] && self->holdings[partition].committed < change.number;
        TRY(change_make(self, &change, self->chosen));
    }
    forget_applied(self);
    return CORF_OK;
}
