#include "server/snapshots/scans.h"

#include "kvstore/snapshot.h"

/* One chunk of a scan is made of up to MOST_READS chunks of its snapshot. */
enum { CHUNK_BYTES = 1 << 20, MOST_READS = 16 };

static void drop_chunk(shard_scan *scan)
{
    slice_drop(&scan->keys);
    slice_drop(&scan->rows);
}

void scan_set_close(scan_set *self, uint64_t writer, uint64_t serial)
{
    for (size_t i = self->list.count; i-- > 0;) {
        shard_scan *scan = &self->list.items[i];
        if ((writer != 0 && scan->writer != writer) || scan->serial > serial)
            continue;
        snapshot_free(scan->snapshot);
        drop_chunk(scan);
        list_remove(&self->list, i, 1);
    }
}

/* A sealed table is scanned in order to be replaced, which would leave staged pushes behind. */
static corf_status check_nothing_staged(const shard_state *state, const shard_table *table)
{
    EACH (writer, &state->writers.list)
        EACH (push, &writer->staged)
            if (push->table == table && writer->retired_at == 0 &&
                staged_push_touches(push, state->replicas.heads, state->replicas.count))
                return fail(CORF_CONFLICT,
                            "table '%s' has pushes that no step has committed: end the step "
                            "before its optimizer is changed",
                            table->spec.name);
    return CORF_OK;
}

static corf_status take_snapshot(shard_state *state, shard_scan *scan, uint64_t since_step)
{
    TRY(table_check_exists(scan->table));
    if (scan->table->status == TABLE_SEALED)
        TRY(check_nothing_staged(state, scan->table));
    snapshot_request request = {.table = scan->table->rows,
                                .partitions = state->replicas.heads,
                                .rows_only = true,
                                .since_step = since_step};
    return snapshot_take(state->tables.store, &request, &scan->snapshot);
}

corf_status scan_set_open(scan_set *self, const Wire__Scan *record)
{
    shard_table *table;
    TRY(tables_find(&self->state->tables, record->table, &table));
    shard_scan scan = {.writer = record->writer, .serial = record->serial, .table = table};
    if (!list_room(&self->list, 1))
        return fail_no_memory();
    tables_raise_least_step(&self->state->tables, record->step);
    failure_keep(&scan.failed, take_snapshot(self->state, &scan, record->since_step));
    self->list.items[self->list.count++] = scan;
    return CORF_OK;
}

static corf_status read_chunk(shard_scan *scan, buffer_pool *pool)
{
    size_t row_bytes = table_spec_row_bytes(&scan->table->spec);
    size_t room = CHUNK_BYTES + SNAPSHOT_MAX_FULL_ROWS;
    drop_chunk(scan);
    buffer *keys = scan->keys.owner = buffer_take(pool, room / row_bytes * sizeof(uint64_t));
    buffer *rows = scan->rows.owner = buffer_take(pool, room);
    if (keys == NULL || rows == NULL)
        return fail_no_memory();
    scan->keys.data = keys->data;
    scan->rows.data = rows->data;
    corf_status status = CORF_OK;
    for (int reads = 0;
         status == CORF_OK && reads < MOST_READS && scan->keys.size + scan->rows.size < CHUNK_BYTES;
         reads++) {
        snapshot_chunk chunk;
        status = snapshot_read(scan->snapshot, &chunk);
        size_t count =
            snapshot_chunk_rows(&chunk, keys->data + scan->keys.size, rows->data + scan->rows.size);
        scan->keys.size += count * sizeof(uint64_t);
        scan->rows.size += count * row_bytes;
        ASSERT(scan->rows.size <= room);
    }
    if (status == CORF_OK)
        return CORF_OK;
    snapshot_free(scan->snapshot);
    scan->snapshot = NULL;
    return status == CORF_DONE ? CORF_OK : status;
}

corf_status scan_set_read(scan_set *self, uint64_t writer, const Wire__Read *read,
                          Wire__Reply *reply, packet *answer)
{
    shard_scan *scan = NULL;
    EACH (candidate, &self->list)
        if (candidate->writer == writer && candidate->serial == read->scan)
            scan = candidate;
    if (scan == NULL)
        return fail(CORF_UNAVAILABLE, "it has no such scan");
    if (read->chunk == scan->chunk + 1 && scan->snapshot != NULL &&
        scan->failed.status == CORF_OK) {
        scan->chunk++;
        failure_keep(&scan->failed, read_chunk(scan, self->state->context.out->pool));
    }
    TRY(failure_raise(&scan->failed));
    if (read->chunk != scan->chunk)
        return fail(CORF_INVALID, "that chunk of the scan is not at hand");
    reply->last = scan->snapshot == NULL;
    answer->frames[0] = slice_hold(scan->keys);
    answer->frames[1] = slice_hold(scan->rows);
    answer->frame_count = 2;
    return CORF_OK;
}
