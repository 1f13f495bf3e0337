/* A SYNC step: the named contributions are summed in slot order, and applied once. */
#include "common/key_set.h"
#include "common/rows.h"
#include "server/state.h"

typedef struct part {
    const staged *staged;
    size_t slot, order;
} part;

typedef LIST(part) parts;

/* Gradients come before click counts, so that the counts find the rows that the step creates. */
static int by_table_and_kind(const void *first, const void *second)
{
    const part *a = first;
    const part *b = second;
    if (a->staged->table != b->staged->table)
        return a->staged->table < b->staged->table ? -1 : 1;
    if (a->staged->kind != b->staged->kind)
        return a->staged->kind < b->staged->kind ? -1 : 1;
    return a->order < b->order ? -1 : 1;
}

static corf_status gather(shard *self, const Wire__Commit *commit, parts *named)
{
    for (size_t slot = 0; slot < commit->n_slots; slot++) {
        writer *by = writers_find(self, commit->slots[slot]->writer);
        if (by == NULL)
            return fail(CORF_INVALID, "a commit names a trainer that this server does not know");
        EACH (one, &by->staged) {
            part next = {one, slot, named->count};
            if (one->contribution == commit->slots[slot]->serial && !list_push(named, next))
                return fail_no_memory();
        }
    }
    if (named->count > 1)
        qsort(named->items, named->count, sizeof(part), by_table_and_kind);
    return CORF_OK;
}

static size_t keys_in(const part *one)
{
    return one->staged->keys.size / sizeof(uint64_t);
}

static corf_status apply_each(shard_table *table, const part *group, size_t count,
                              store_write change)
{
    for (size_t i = 0; i < count; i++) {
        change.keys = group[i].staged->keys.data;
        change.count = keys_in(&group[i]);
        change.values = group[i].staged->values.data;
        TRY(store_apply(table->rows, &change));
    }
    return CORF_OK;
}

static corf_status place_keys(key_set *distinct, const part *group, size_t count, uint32_t *places)
{
    for (size_t i = 0; i < count; places += keys_in(&group[i++]))
        TRY(key_set_add(distinct, group[i].staged->keys.data, keys_in(&group[i]), places));
    return CORF_OK;
}

static buffer *sum(buffer_pool *pool, const part *group, size_t count, const uint32_t *places,
                   size_t rows, uint32_t width)
{
    buffer *sums = buffer_take(pool, rows * width * sizeof(float));
    if (sums == NULL)
        return NULL;
    memset(sums->data, 0, rows * width * sizeof(float));
    for (size_t i = 0; i < count; places += keys_in(&group[i++]))
        rows_accumulate((float *)sums->data, group[i].staged->values.data, places,
                        keys_in(&group[i]), width);
    return sums;
}

static corf_status apply_summed(shard *self, shard_table *table, const part *group, size_t count,
                                store_write change)
{
    size_t keys = 0;
    for (size_t i = 0; i < count; i++)
        keys += keys_in(&group[i]);
    buffer *places = buffer_take(self->out->pool, keys * sizeof(uint32_t));
    if (places == NULL)
        return fail_no_memory();

    key_set distinct = {.pool = self->out->pool};
    buffer *sums = NULL;
    uint32_t width = wire_write_width((Wire__Write__Kind)change.kind, table->spec.options.dim);
    corf_status status = place_keys(&distinct, group, count, (uint32_t *)places->data);
    if (status == CORF_OK) {
        sums = sum(self->out->pool, group, count, (uint32_t *)places->data, distinct.count, width);
        status = sums != NULL ? CORF_OK : fail_no_memory();
    }
    if (status == CORF_OK) {
        change.keys = distinct.keys;
        change.count = distinct.count;
        change.values = (const float *)sums->data;
        status = store_apply(table->rows, &change);
    }
    buffer_drop(sums);
    buffer_drop(places);
    key_set_clear(&distinct);
    return status;
}

static corf_status apply_group(shard *self, const Wire__Commit *commit, const part *group,
                               size_t count)
{
    const staged *first = group[0].staged;
    shard_table *table = self->tables.items[first->table];
    bool mean = table->spec.options.reduce == CORF_REDUCE_MEAN;
    store_write change = {
        .kind = first->kind, .divisor = mean ? (float)commit->n_slots : 1, .step = commit->step};
    for (size_t i = 0; i < commit->n_rates; i++)
        if (commit->rates[i]->table == first->table)
            change.lr = commit->rates[i]->lr;

    /* The keys of a single push are distinct already. */
    bool single = true;
    for (size_t i = 1; i < count; i++)
        single &= group[i].slot == group[0].slot && group[i].staged->serial == first->serial;
    if (single)
        return apply_each(table, group, count, change);
    return apply_summed(self, table, group, count, change);
}

static corf_status apply_all(shard *self, const Wire__Commit *commit, const parts *named)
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
    self->step = commit->step + 1;
    EACH (table, &self->tables)
        TRY(shard_advance(*table, self->step));
    return CORF_OK;
}

corf_status shard_commit(shard *self, const Wire__Commit *commit)
{
    parts named = {0};
    corf_status status = gather(self, commit, &named);
    if (status == CORF_OK)
        status = apply_all(self, commit, &named);
    free(named.items);
    if (status != CORF_OK)
        return fail_within(status, "cannot commit a step");

    /* Earlier contributions that the record does not name were given up. Later ones stay. */
    for (size_t slot = 0; slot < commit->n_slots; slot++)
        writer_unstage(writers_find(self, commit->slots[slot]->writer),
                       commit->slots[slot]->serial);
    return CORF_OK;
}
