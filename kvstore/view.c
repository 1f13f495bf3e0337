#include "kvstore/view.h"

#include <stdlib.h>
#include <string.h>

#include "kvstore/eviction.h"
#include "kvstore/tier.h"
#include "kvstore/walk.h"

/* A table may list this many removals, or as many as it has rows. */
enum { MIN_REMOVALS = 4096 };

void view_open(view *view, snapshot *snapshot, store_table *table)
{
    *view = (struct view){
        .snapshot = snapshot, .table = table, .next = table->views, .partition = snapshot->first};
    table->views = view;
    table->guarded_epoch = snapshot->epoch;
}

static size_t backlog_count(const view *view)
{
    return view->snapshot->end - view->snapshot->first;
}

static backlog *backlog_of(const view *view, uint32_t partition)
{
    return &view->backlogs[partition - view->snapshot->first];
}

static void free_backlogs(view *view)
{
    store *store = view->table->store;
    for (size_t i = 0; view->backlogs && i < backlog_count(view); i++)
        backlog_clear(&view->backlogs[i], store);
    account_free(&store->account, view->backlogs, backlog_count(view) * sizeof(backlog));
    view->backlogs = NULL;
}

void view_close(view *view)
{
    store_table *table = view->table;
    free_backlogs(view);
    struct view **link = &table->views;
    while (*link != view)
        link = &(*link)->next;
    *link = view->next;
    table->guarded_epoch = table->views ? table->views->snapshot->epoch : 0; /* the newest */
}

static bool has_failed(const view *view)
{
    return view->snapshot->failure.status != CORF_OK;
}

/* Its memory is given back at once, because the lack of it is the likely cause. */
static void give_up(view *view, corf_status status)
{
    snapshot *snapshot = view->snapshot;
    failure_keep(&snapshot->failure,
                 fail_within(status, "table \"%s\": keeping a snapshot", view->table->spec.name));
    for (size_t i = snapshot->views_read; i < snapshot->view_count; i++)
        free_backlogs(&snapshot->views[i]);
}

/* NULL if the snapshot has failed. */
static void *add_record(view *view, uint32_t partition, piece_kind kind)
{
    void *record = NULL;
    if (has_failed(view))
        return NULL;
    record_claim claim = view->snapshot->reading         ? CLAIM_URGENT
                         : view->snapshot->request.paced ? CLAIM_PAST_BUDGET
                                                         : CLAIM_WITHIN_BUDGET;
    corf_status status =
        backlog_append(backlog_of(view, partition), view->table, partition, kind, claim, &record);
    if (status != CORF_OK)
        give_up(view, status);
    return record;
}

static void add_copy(view *view, uint32_t partition, piece_kind kind, const void *from)
{
    void *record = add_record(view, partition, kind);
    if (record)
        memcpy(record, from, record_bytes(view->table, kind));
}

static void add_removals(view *view, const partition *partition)
{
    uint32_t base_epoch = view->snapshot->base_epoch;
    if (partition->unlisted_epoch > base_epoch) {
        backlog_of(view, partition->number)->whole = true;
        add_record(view, partition->number, PIECE_CLEAR);
        return;
    }
    const removal *removals = partition->removals.bytes;
    for (size_t i = 0; i < partition->removal_count; i++)
        if (removals[i].epoch > base_epoch)
            add_copy(view, partition->number, PIECE_REMOVALS, &removals[i].key);
}

/* The partition has not changed since the snapshot was taken, or this would have been done. */
static void begin_partition(view *view, uint32_t number)
{
    const snapshot *snapshot = view->snapshot;
    const partition *partition = partition_find(view->table, number);
    backlog_of(view, number)->begun = true;
    if (snapshot->request.rows_only || !partition || partition->epoch <= snapshot->base_epoch)
        return;
    if (snapshot->base_epoch != 0 && !has_failed(view))
        add_removals(view, partition);
    partition_state state = {partition->clock, partition->draws, partition->sequence};
    if (state.clock != 0 || state.draws != 0 || state.sequence != 0)
        add_copy(view, number, PIECE_STATE, &state);
    for (size_t i = 0; i < partition->sightings.capacity; i++)
        if (partition->sightings.slots[i] != 0)
            add_copy(view, number, PIECE_SIGHTINGS, &partition->sightings.slots[i]);
}

backlog *view_backlog(view *view, uint32_t partition)
{
    store *store = view->table->store;
    if (!view->backlogs && !has_failed(view)) {
        view->backlogs = account_allocate(&store->account, backlog_count(view) * sizeof(backlog));
        if (!view->backlogs)
            give_up(view, fail_no_memory());
    }
    if (view->backlogs && !backlog_of(view, partition)->begun)
        begin_partition(view, partition);
    return view->backlogs ? backlog_of(view, partition) : NULL;
}

static void add_row(void *context, row_header *header, const float *floats)
{
    view *view = context;
    const store_table *table = view->table;
    const snapshot *snapshot = view->snapshot;
    row_prefix prefix = {header->key, header->step, 0};
    if (header->epoch > snapshot->epoch ||
        (prefix.step < snapshot->request.since_step && prefix.step != UINT32_MAX))
        return;
    uint32_t partition = partition_of_key(header->key, table->store->config.partitions);
    const backlog *backlog = view_backlog(view, partition);
    if (!backlog || (header->epoch <= snapshot->base_epoch && !backlog->whole))
        return;
    char *record = add_record(view, partition, PIECE_ROWS);
    if (!record)
        return;
    if (table->evicts) {
        const node *node = node_at(table, node_of(table, header)->number);
        prefix.step = node->step;
        prefix.sequence = node->sequence;
        memcpy(record, &prefix, sizeof prefix);
    } else {
        memcpy(record, &prefix, offsetof(row_prefix, sequence));
    }
    record += row_prefix_bytes(table);
    memcpy(record, floats, table->row_bytes);
    if (table->spec.options.clicks)
        memcpy(record + table->row_bytes, clicks_of(header), 2 * sizeof(float));
}

void view_walk(view *view)
{
    uint32_t partitions = view->table->store->config.partitions;
    uint32_t end = view->partition + 1;
    while (end < view->snapshot->end && view->snapshot->request.partitions[end])
        end++;
    view->cursor = MAX(view->cursor, partition_first_hash(view->partition, partitions));
    uint64_t last = partition_last_hash(end - 1, partitions);
    corf_status status = walk_range(view->table, view->cursor, &last, add_row, view);
    if (status != CORF_OK)
        give_up(view, status);
    view->walked = last == UINT64_MAX;
    view->cursor = last + 1;
}

static bool has_yet_to_reach(const view *view, uint64_t key)
{
    uint64_t hash = hash_key(key);
    uint32_t partition = partition_of_hash(hash, view->table->store->config.partitions);
    return view->snapshot->request.partitions[partition] && !view->walked && hash >= view->cursor &&
           !has_failed(view);
}

void views_preserve_row(store_table *table, row_header *header, const float *floats)
{
    for (view *view = table->views; view; view = view->next)
        if (has_yet_to_reach(view, header->key))
            add_row(view, header, floats);
}

static corf_status preserve_spilled(view *view, uint64_t key)
{
    store_table *table = view->table;
    tier *tier = table->store->config.tier;
    char *record = malloc(table->record_bytes);
    if (!record)
        return fail_no_memory();
    tier_entry entry = {table->space, (uint32_t)table->record_bytes, hash_key(key), record};
    corf_status status = tier->read(tier, &entry, 1);
    if (status == CORF_OK && !entry.value)
        status = fail(CORF_CORRUPT, "the disk tier has lost a row");
    if (status == CORF_OK)
        add_row(view, entry.value, (const void *)(record + table->header_bytes));
    free(record);
    return status;
}

void views_preserve_spilled(store_table *table, uint64_t key)
{
    for (view *view = table->views; view; view = view->next) {
        corf_status status = has_yet_to_reach(view, key) ? preserve_spilled(view, key) : CORF_OK;
        if (status != CORF_OK)
            give_up(view, status);
    }
}

void views_preserve_partition(store_table *table, uint32_t partition)
{
    for (view *view = table->views; view; view = view->next)
        if (view->snapshot->request.partitions[partition])
            view_backlog(view, partition);
}

void views_list_removal(store_table *table, partition *partition, uint64_t key)
{
    store *store = table->store;
    size_t size = (partition->removal_count + 1) * sizeof(removal);
    /* Past that many, the whole partition is the smaller delta. */
    if (partition->unlisted_epoch == store->epoch ||
        table->removal_count >= MAX(table->stored, (uint64_t)MIN_REMOVALS) ||
        (store->config.budget != 0 &&
         table->removal_count * sizeof(removal) > store->config.budget / 32) ||
        !slab_reserve(&partition->removals, size, &table->account)) {
        partition->unlisted_epoch = store->epoch;
        return;
    }
    ((removal *)partition->removals.bytes)[partition->removal_count++] =
        (removal){key, store->epoch};
    table->removal_count++;
}

void views_forget_removals(store_table *table, uint32_t epoch)
{
    for (size_t place = 0; table->removal_count > 0 && place < table->partition_count; place++) {
        partition *partition = partition_at(table, place);
        removal *removals = partition->removals.bytes;
        size_t old = 0;
        while (old < partition->removal_count && removals[old].epoch <= epoch)
            old++;
        if (old == 0)
            continue;
        partition->removal_count -= old;
        table->removal_count -= old;
        memmove(removals, removals + old, partition->removal_count * sizeof *removals);
        if (partition->removal_count == 0)
            slab_free(&partition->removals, &table->account);
    }
}
