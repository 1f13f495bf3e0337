#include "kvstore/snapshot/table_snapshot.h"

#include "kvstore/tier/walk.h"

typedef struct partition_backlog {
    backlog chunks;
    bool is_begun; /* what comes before the partition's rows has been added */
    bool is_whole; /* a delta gives all its rows, and not just the changed ones */
} partition_backlog;

void table_snapshot_open(table_snapshot *self, snapshot_scope *scope, snapshot_source *source)
{
    ASSERT(scope->generation > MAX(source->guarded_generation, scope->base_generation));
    *self = (table_snapshot){
        .scope = scope, .source = source, .next = source->open, .partition = scope->first};
    source->open = self;
    source->guarded_generation = scope->generation;
}

static void free_backlogs(table_snapshot *self)
{
    backlog_pool *pool = self->source->pool;
    size_t count = self->scope->end - self->scope->first;
    for (size_t i = 0; self->backlogs && i < count; i++)
        backlog_clear(&self->backlogs[i].chunks, pool);
    account_free(&pool->budget->total, self->backlogs, count * sizeof *self->backlogs);
    self->backlogs = NULL;
}

void table_snapshot_close(table_snapshot *self)
{
    snapshot_source *source = self->source;
    free_backlogs(self);
    slab_free(&self->changed.slab, &source->pool->budget->backlogs);
    table_snapshot **link = &source->open;
    while (*link != self)
        link = &(*link)->next;
    *link = self->next;
    source->guarded_generation = source->open ? source->open->scope->generation : 0;
}

static bool has_failed(const table_snapshot *self)
{
    return self->scope->failure.status != CORF_OK;
}

/* A failure ends the whole snapshot. Its memory is given back at once, because the lack of memory
 * is the likely cause. */
static void fail_unless_ok(table_snapshot *self, corf_status status)
{
    if (status == CORF_OK)
        return;
    failure_keep(&self->scope->failure,
                 fail_within(status, "table \"%s\": keeping a snapshot", self->source->name));
    for (size_t i = 0; i < self->scope->table_count; i++)
        free_backlogs(&self->scope->tables[i]);
}

static partition_backlog *backlog_of(const table_snapshot *self, uint32_t partition)
{
    return &self->backlogs[partition - self->scope->first];
}

/* Returns NULL if the snapshot has failed. */
static void *add_record(table_snapshot *self, uint32_t partition, chunk_kind kind)
{
    if (has_failed(self))
        return NULL;
    backlog_claim claim = self->is_reading     ? CLAIM_URGENT
                          : self->scope->paced ? CLAIM_PAST_BUDGET
                                               : CLAIM_WITHIN_BUDGET;
    void *record = NULL;
    fail_unless_ok(self,
                   backlog_append(&backlog_of(self, partition)->chunks, self->source->pool,
                                  partition, kind, chunk_record_bytes(&self->source->layout, kind),
                                  claim, &record));
    return record;
}

static void add_copy(table_snapshot *self, uint32_t partition, chunk_kind kind, const void *bytes)
{
    void *record = add_record(self, partition, kind);
    if (record)
        memcpy(record, bytes, chunk_record_bytes(&self->source->layout, kind));
}

/* Adds what comes before a partition's rows. The partition has not changed since the snapshot was
 * taken, or this would have been done then. */
static void begin_partition(table_snapshot *self, const table_partition *partition)
{
    ASSERT(partition->generation <= self->scope->generation);
    uint32_t number = partition->number;
    uint32_t base = self->scope->base_generation;
    if (base != 0 && partition->unlogged_generation > base) {
        backlog_of(self, number)->is_whole = true;
        add_record(self, number, CHUNK_CLEAR);
    } else if (base != 0) {
        for (size_t i = 0; i < partition->removals.count; i++)
            if (partition->removals.items[i].generation > base)
                add_copy(self, number, CHUNK_REMOVALS, &partition->removals.items[i].key);
    }
    const partition_counters *counters = &partition->counters;
    if (counters->clock != 0 || counters->draws != 0 || counters->sequence != 0)
        add_copy(self, number, CHUNK_COUNTERS, counters);
    for (size_t i = 0; i < partition->filter.capacity; i++)
        if (partition->filter.entries[i] != 0)
            add_copy(self, number, CHUNK_FREQUENCIES, &partition->filter.entries[i]);
}

/* Returns a partition's backlog, begun, or NULL if the snapshot has failed. */
static partition_backlog *open_backlog(table_snapshot *self, uint32_t number)
{
    const snapshot_scope *scope = self->scope;
    if (!self->backlogs && !has_failed(self)) {
        size_t bytes = (scope->end - scope->first) * sizeof *self->backlogs;
        self->backlogs = account_allocate(&self->source->pool->budget->total, bytes);
        fail_unless_ok(self, self->backlogs ? CORF_OK : fail_no_memory());
    }
    if (self->backlogs && !backlog_of(self, number)->is_begun) {
        backlog_of(self, number)->is_begun = true;
        const table_partition *partition = partition_find(self->source->cold->partitions, number);
        if (!scope->rows_only && partition && partition->generation > scope->base_generation)
            begin_partition(self, partition);
    }
    return self->backlogs ? backlog_of(self, number) : NULL;
}

/* Copies a stored row, if it belongs to the snapshot. */
static void add_row(void *context, row_header *record)
{
    table_snapshot *self = context;
    const snapshot_scope *scope = self->scope;
    const snapshot_source *source = self->source;
    const record_set *records = source->cold->records;
    if (record->generation > scope->generation ||
        (record->step < scope->since_step && record->step != UINT32_MAX))
        return;
    uint32_t partition = partition_of_key(record->key, records->config->partitions);
    const partition_backlog *backlog = open_backlog(self, partition);
    if (!backlog || (record->generation <= scope->base_generation && !backlog->is_whole))
        return;
    char *copy = add_record(self, partition, CHUNK_ROWS);
    if (!copy)
        return;
    if (source->lru) {
        lru_stamp stamp = row_stamp(source->lru, record);
        memcpy(copy, &(row_prefix){record->key, stamp.step, stamp.sequence}, sizeof(row_prefix));
    } else {
        memcpy(copy, &(row_prefix){record->key, record->step, 0}, offsetof(row_prefix, sequence));
    }
    copy += source->layout.prefix_bytes;
    memcpy(copy, record_body(records, record), records->row_bytes);
    if (records->click_bytes)
        memcpy(copy + records->row_bytes, record_clicks(record), 2 * sizeof(float));
}

static void move_cursor_past(table_snapshot *self, uint64_t hash)
{
    self->is_walked = hash == UINT64_MAX;
    self->cursor = hash + 1;
}

/* Copies the rows of the next range of hashes, which may span neighbouring partitions unless only
 * this one must be walked. */
static void walk_on(table_snapshot *self)
{
    ASSERT(!self->is_walked);
    uint32_t partitions = self->source->pool->partitions;
    uint32_t end = self->partition + 1;
    while (self->route == ROUTE_ALL_ROWS && end < self->scope->end && self->scope->partitions[end])
        end++;
    hash_range range = {MAX(self->cursor, partition_range(self->partition, partitions).first),
                        partition_range(end - 1, partitions).last};
    fail_unless_ok(self, walk_visit(self->source->cold, &range, WALK_LONG, add_row, self));
    move_cursor_past(self, range.last);
}

/* Copies the rows of the partition's next changed keys. Returns whether there were any. */
static bool visit_changed(table_snapshot *self)
{
    hash_range range = partition_range(self->partition, self->source->pool->partitions);
    const hashed_item *keys = self->changed.items;
    size_t count = self->changed.count;
    size_t first = self->changed_passed;
    while (first < count && keys[first].hash < range.first)
        first++;
    size_t most = walk_step_keys(self->source->cold);
    size_t end = first;
    while (end < count && end - first < most && keys[end].hash <= range.last)
        end++;
    if (end > first)
        fail_unless_ok(
            self, walk_visit_keys(self->source->cold, keys + first, end - first, add_row, self));
    self->changed_passed = end;
    move_cursor_past(self, end - first == most ? keys[end - 1].hash : range.last);
    return end > first;
}

/* Without memory for the keys, all rows are walked. */
static void choose_route(table_snapshot *self)
{
    const snapshot_scope *scope = self->scope;
    const uint64_t *keys;
    size_t count;
    self->route = ROUTE_ALL_ROWS;
    if (scope->base_generation == 0 ||
        !change_log_find(&self->source->changes, scope->base_generation, scope->generation, &keys,
                         &count) ||
        !slab_reserve(&self->changed.slab, slab_list_bytes(&self->changed, count),
                      &self->source->pool->budget->backlogs))
        return;
    self->route = ROUTE_CHANGED_KEYS;
    hashed_item *items = self->changed.items;
    for (size_t i = 0; i < count; i++)
        items[i] = (hashed_item){hash_key(keys[i]), keys[i]};
    hash_sort(items, count);
    for (size_t i = 0; i < count; i++)
        if (i == 0 || items[i].hash != items[i - 1].hash)
            items[self->changed.count++] = items[i];
}

/* Whether the snapshot certainly has nothing of the table, which then costs it nothing. */
static bool is_idle(const table_snapshot *self)
{
    const snapshot_source *source = self->source;
    bool has_rows = self->route == ROUTE_CHANGED_KEYS ? self->changed.count > 0
                                                      : source->cold->records->stored > 0;
    return !has_rows && !self->backlogs && !has_failed(self) &&
           source->cold->partitions->generation <= self->scope->base_generation;
}

static corf_status read_step(table_snapshot *self, queued_chunk **chunk)
{
    backlog_pool *pool = self->source->pool;
    if (self->route == ROUTE_UNKNOWN)
        choose_route(self);
    if (is_idle(self))
        return CORF_DONE;
    while (self->partition < self->scope->end) {
        if (!self->scope->partitions[self->partition]) {
            self->partition++;
            continue;
        }
        partition_backlog *backlog = open_backlog(self, self->partition);
        if (!backlog)
            return failure_raise(&self->scope->failure);
        bool is_walked = self->is_walked ||
                         self->cursor > partition_range(self->partition, pool->partitions).last;
        /* Until the partition has been walked, its last chunk may still grow. */
        if (backlog->chunks.first != (is_walked ? NULL : backlog->chunks.last))
            return backlog_take(&backlog->chunks, pool, chunk);
        if (is_walked) {
            self->partition++;
        } else if (self->route == ROUTE_ALL_ROWS || backlog->is_whole) {
            walk_on(self);
            return CORF_OK;
        } else if (visit_changed(self)) {
            return CORF_OK;
        }
    }
    return CORF_DONE;
}

corf_status table_snapshot_read(table_snapshot *self, queued_chunk **chunk)
{
    self->is_reading = true;
    corf_status status = read_step(self, chunk);
    self->is_reading = false;
    return status;
}

static bool has_yet_to_reach(const table_snapshot *self, uint64_t key)
{
    uint64_t hash = hash_key(key);
    return self->scope->partitions[partition_of_hash(hash, self->source->pool->partitions)] &&
           !self->is_walked && hash >= self->cursor && !has_failed(self);
}

void snapshots_preserve_row(snapshot_source *source, row_header *record)
{
    for (table_snapshot *self = source->open; self; self = self->next)
        if (has_yet_to_reach(self, record->key))
            add_row(self, record);
}

void snapshots_preserve_spilled(snapshot_source *source, uint64_t key)
{
    ASSERT(source->cold->records->has_spilled);
    for (table_snapshot *self = source->open; self; self = self->next)
        if (has_yet_to_reach(self, key))
            fail_unless_ok(self, walk_visit_keys(source->cold, &(hashed_item){.value = key}, 1,
                                                 add_row, self));
}

void snapshots_preserve_partition(snapshot_source *source, uint32_t partition)
{
    for (table_snapshot *self = source->open; self; self = self->next)
        if (self->scope->partitions[partition])
            open_backlog(self, partition);
}
