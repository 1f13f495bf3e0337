/* Snapshots of one table that a communicator reads, portion by portion. */
#include "server/state.h"

enum { PORTION_BYTES = 1 << 20, MOST_READS = 16 };

static void drop_portion(scan *of)
{
    slice_drop(&of->keys);
    slice_drop(&of->rows);
}

void scans_close(shard *self, uint64_t of_writer, uint64_t up_to_serial)
{
    for (size_t i = self->scans.count; i-- > 0;) {
        scan *one = &self->scans.items[i];
        if ((of_writer != 0 && one->writer != of_writer) || one->serial > up_to_serial)
            continue;
        snapshot_free(one->snapshot);
        drop_portion(one);
        list_remove(&self->scans, i, 1);
    }
}

/* A sealed table is scanned to be replaced, and pushes that are staged would be left behind. */
static corf_status check_settled(const shard *self, const shard_table *table)
{
    TRY(shard_check_kept(table));
    if (table->status != TABLE_SEALED)
        return CORF_OK;
    EACH (by, &self->writers)
        EACH (push, &by->staged)
            if (push->table == table->number && self->heads[push->partition] && by->retired == 0)
                return fail(CORF_CONFLICT,
                            "table '%s' has pushes that no step has committed: end the step "
                            "before its optimizer is changed",
                            table->spec.name);
    return CORF_OK;
}

corf_status scans_follow(shard *self, const Wire__Scan *record)
{
    if (record->close) {
        scans_close(self, record->writer, record->serial);
        return CORF_OK;
    }
    scan opened = {.writer = record->writer, .serial = record->serial};
    TRY(shard_find_table(self, record->table, &opened.table));
    if (!list_room(&self->scans, 1))
        return fail_no_memory();
    self->least_step = MAX(self->least_step, record->step);
    snapshot_request wanted = {.table = opened.table->rows,
                               .partitions = self->heads,
                               .rows_only = true,
                               .since_step = record->since_step};
    corf_status status = check_settled(self, opened.table);
    if (status == CORF_OK)
        status = snapshot_take(self->store, &wanted, &opened.snapshot);
    failure_keep(&opened.failed, status);
    self->scans.items[self->scans.count++] = opened;
    return CORF_OK;
}

static corf_status read_portion(shard *self, scan *from)
{
    size_t row_bytes = table_spec_row_bytes(&from->table->spec);
    size_t room = PORTION_BYTES + SNAPSHOT_MAX_PIECE;
    drop_portion(from);
    buffer *keys = buffer_take(self->out->pool, room / row_bytes * sizeof(uint64_t));
    buffer *rows = buffer_take(self->out->pool, room);
    from->keys.owner = keys;
    from->rows.owner = rows;
    if (keys == NULL || rows == NULL)
        return fail_no_memory();
    from->keys.data = keys->data;
    from->rows.data = rows->data;
    corf_status status = CORF_OK;
    for (int reads = 0; status == CORF_OK && reads < MOST_READS &&
                        from->keys.size + from->rows.size < PORTION_BYTES;
         reads++) {
        snapshot_piece piece;
        status = snapshot_read(from->snapshot, &piece);
        size_t count =
            snapshot_piece_rows(&piece, keys->data + from->keys.size, rows->data + from->rows.size);
        from->keys.size += count * sizeof(uint64_t);
        from->rows.size += count * row_bytes;
    }
    if (status == CORF_OK)
        return CORF_OK;
    snapshot_free(from->snapshot);
    from->snapshot = NULL;
    return status == CORF_DONE ? CORF_OK : status;
}

corf_status scans_read(shard *self, const Wire__Read *read, request *asked)
{
    scan *from = NULL;
    EACH (one, &self->scans)
        if (one->writer == asked->writer->incarnation && one->serial == read->scan)
            from = one;
    if (from == NULL)
        return fail(CORF_UNAVAILABLE, "it has no such scan");
    if (read->portion == from->portion + 1 && from->snapshot != NULL &&
        from->failed.status == CORF_OK) {
        from->portion++;
        failure_keep(&from->failed, read_portion(self, from));
    }
    TRY(failure_raise(&from->failed));
    if (read->portion != from->portion)
        return fail(CORF_INVALID, "that portion of the scan is not at hand");
    asked->reply.last = from->snapshot == NULL;
    asked->answer.frames[0] = slice_hold(from->keys);
    asked->answer.frames[1] = slice_hold(from->rows);
    asked->answer.frame_count = 2;
    return CORF_OK;
}
