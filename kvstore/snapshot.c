#include "kvstore/snapshot.h"

#include <xxhash.h>

#include "kvstore/parts.h"

/* One snapshot_read() may search so many ranges of hashes without finding a chunk. */
enum { STEPS_PER_READ = 8 };

/* A row, with its optimizer's state and its place in the index, is at most this many times the
 * bytes that write it. */
enum { MOST_GROWTH = 8 };

struct snapshot {
    store *store;
    snapshot *next;
    store_table *table; /* as requested */
    bool is_base;
    snapshot_scope scope;
    size_t tables_read;
    queued_chunk *handed_out;
    table_snapshot tables[]; /* the scope's mask follows them */
};

static size_t snapshot_bytes(const store *store, size_t tables)
{
    return sizeof(snapshot) + tables * sizeof(table_snapshot) + store->partitions * sizeof(bool);
}

static store_table *table_at(const snapshot *snapshot, size_t place)
{
    return snapshot->table ? snapshot->table : snapshot->store->tables.items[place];
}

static corf_status check_request(const store *store, const snapshot_request *request)
{
    const snapshot *base = request->base;
    if (base && (!base->is_base || base->store != store || base->table != request->table))
        return fail(CORF_INVALID,
                    "a delta needs a snapshot of the same tables that was taken as a base");
    if (request->rows_only ? base != NULL : request->since_step != 0)
        return fail(CORF_INVALID,
                    "a snapshot of rows only is no delta, and no other starts at a step");
    if (store->snapshots.generation == LAST_GENERATION)
        return fail(CORF_LIMIT, "a server takes at most %d snapshots between restarts",
                    LAST_GENERATION);
    return CORF_OK;
}

static void set_scope(snapshot *snapshot, const snapshot_request *request, size_t tables)
{
    const bool *wanted = request->base ? request->base->scope.partitions : request->partitions;
    bool *mask = (bool *)(snapshot->tables + tables);
    uint32_t first = 0;
    uint32_t end = 0;
    for (uint32_t i = 0; i < snapshot->store->partitions; i++) {
        mask[i] = mask_has(wanted, i);
        first = mask[i] && end == 0 ? i : first;
        end = mask[i] ? i + 1 : end;
    }
    snapshot->scope = (snapshot_scope){
        .partitions = mask,
        .first = first,
        .end = end,
        .generation = snapshot->store->snapshots.generation,
        .base_generation = request->base ? request->base->scope.generation : 0,
        .paced = request->paced,
        .rows_only = request->rows_only,
        .since_step = request->since_step,
        .tables = snapshot->tables,
        .table_count = tables,
    };
}

corf_status snapshot_take(store *store, const snapshot_request *request, snapshot **result)
{
    ASSERT(!store->pending.table);
    TRY(check_request(store, request));
    size_t tables = request->table ? 1 : store->tables.count;
    snapshot *snapshot = account_allocate(&store->budget.total, snapshot_bytes(store, tables));
    if (!snapshot)
        return fail_no_memory();
    snapshot_list *list = &store->snapshots;
    snapshot->store = store;
    snapshot->next = list->first;
    snapshot->table = request->table;
    snapshot->is_base = request->as_base;
    set_scope(snapshot, request, tables);
    for (size_t i = 0; i < tables; i++)
        table_snapshot_open(&snapshot->tables[i], &snapshot->scope,
                            &table_at(snapshot, i)->snapshots);
    *list = (snapshot_list){snapshot, list->generation + 1, list->has_base || request->as_base};
    *result = snapshot;
    return CORF_OK;
}

/* Keeps only the logged removals and changes that a delta can need, whether it is open or yet to be
 * taken. */
static void trim_logs(store *store)
{
    uint32_t unneeded = LAST_GENERATION;
    store->snapshots.has_base = false;
    for (const snapshot *open = store->snapshots.first; open; open = open->next) {
        if (open->scope.base_generation != 0 && open->tables_read < open->scope.table_count)
            unneeded = MIN(unneeded, open->scope.base_generation);
        if (open->is_base)
            unneeded = MIN(unneeded, open->scope.generation);
        store->snapshots.has_base |= open->is_base;
    }
    for (size_t i = 0; i < store->tables.count; i++) {
        store_table *table = store->tables.items[i];
        partition_map_forget_removals(&table->partitions, unneeded);
        change_log_forget(&table->snapshots.changes, &store->budget, unneeded);
    }
}

void snapshot_free(snapshot *snapshot)
{
    if (!snapshot)
        return;
    store *store = snapshot->store;
    for (size_t i = snapshot->tables_read; i < snapshot->scope.table_count; i++)
        table_snapshot_close(&snapshot->tables[i]);
    queued_chunk_free(snapshot->handed_out, &store->backlogs);
    struct snapshot **link = &store->snapshots.first;
    while (*link != snapshot)
        link = &(*link)->next;
    *link = snapshot->next;
    account_free(&store->budget.total, snapshot,
                 snapshot_bytes(store, snapshot->scope.table_count));
    trim_logs(store);
    ASSERT(store->snapshots.first || store->budget.backlogs.bytes == 0);
}

bool snapshot_crowds_out(const snapshot *snapshot, size_t bytes)
{
    const budget *budget = &snapshot->store->budget;
    return !budget->has_tier && !budget_allows(budget, MOST_GROWTH * bytes);
}

static corf_status find_chunk(snapshot *snapshot)
{
    for (int step = 0; step < STEPS_PER_READ && !snapshot->handed_out; step++) {
        if (snapshot->tables_read == snapshot->scope.table_count)
            return CORF_DONE;
        table_snapshot *table = &snapshot->tables[snapshot->tables_read];
        corf_status status = table_snapshot_read(table, &snapshot->handed_out);
        if (status != CORF_DONE) {
            TRY(status);
            continue;
        }
        table_snapshot_close(table);
        if (++snapshot->tables_read == snapshot->scope.table_count)
            trim_logs(snapshot->store);
    }
    return CORF_OK;
}

corf_status snapshot_read(snapshot *snapshot, snapshot_chunk *chunk)
{
    ASSERT(!snapshot->store->pending.table);
    *chunk = (snapshot_chunk){0};
    queued_chunk_free(snapshot->handed_out, &snapshot->store->backlogs);
    snapshot->handed_out = NULL;
    TRY(failure_raise(&snapshot->scope.failure));
    corf_status status = find_chunk(snapshot);
    if (status != CORF_OK && status != CORF_DONE)
        failure_keep(&snapshot->scope.failure, status);
    const queued_chunk *found = snapshot->handed_out;
    if (found)
        *chunk =
            (snapshot_chunk){table_at(snapshot, snapshot->tables_read), found->bytes, found->size};
    return status;
}

size_t snapshot_chunk_rows(const snapshot_chunk *chunk, void *keys, void *full_rows)
{
    const chunk_header *header = chunk->bytes;
    if (chunk->size == 0 || header->kind != CHUNK_ROWS)
        return 0;
    const chunk_layout *layout = &chunk->table->snapshots.layout;
    size_t record_bytes = chunk_record_bytes(layout, CHUNK_ROWS);
    size_t row_floats = table_spec_row_bytes(&chunk->table->spec) / sizeof(float);
    const char *record = (const char *)(header + 1);
    for (size_t i = 0; i < header->count; i++, record += record_bytes) {
        if (keys)
            memcpy((char *)keys + i * sizeof(uint64_t), record, sizeof(uint64_t));
        if (full_rows)
            chunk_full_row(layout, record, (float *)full_rows + i * row_floats);
    }
    return header->count;
}

uint64_t snapshot_chunk_digest(const snapshot_chunk *chunk, uint32_t *partition)
{
    const chunk_header *header = chunk->bytes;
    *partition = chunk->size > 0 ? header->partition : 0;
    if (chunk->size == 0)
        return 0;
    const char *name = chunk->table->spec.name;
    uint64_t seed = XXH3_64bits_withSeed(name, strlen(name), header->kind);
    size_t size = chunk_record_bytes(&chunk->table->snapshots.layout, header->kind);
    uint64_t sum = 0;
    for (size_t i = 0; i < header->count; i++)
        sum += hash_key(XXH3_64bits((const char *)(header + 1) + i * size, size) ^ seed);
    return sum;
}
