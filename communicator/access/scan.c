#include "communicator/access/scan.h"

#include "communicator/access/named_table.h"

/* The state of the read of one chunk of a shard's snapshot: some keys, and their full rows. */
typedef struct scan_chunk {
    uint64_t scan, number; /* The scan's serial, and the chunk's number on its shard, from 1. */
    slice keys, rows;
    bool is_last;
} scan_chunk;

struct corf_scan {
    open_scans *scans;
    comm_core *core;
    table *table;
    uint64_t serial, step;
    uint64_t map_version, rollbacks; /* When the snapshot was taken. */
    LIST(uint32_t) partitions;       /* One of each shard still to be read, the present one last. */
    uint64_t chunk_count;            /* How many that shard has been asked for. */
    read_op *current, *next;

    /* A dense block that has never been written is not stored, so its row is made here. */
    bool *has_block;
    uint64_t next_block;
    row_updater *updater;
    float *initial_row;
    LIST(uint64_t) block_numbers;
};

uint64_t corf_scan_step(const corf_scan *scan)
{
    return scan != NULL ? scan->step : 0;
}

void scan_free(corf_scan *scan)
{
    open_scans *scans = scan->scans;
    uint64_t closed = scans->last_serial;
    for (size_t i = scans->list.count; i-- > 0;) {
        if (scans->list.items[i] == scan)
            list_remove(&scans->list, i, 1);
        else
            closed = MIN(closed, scans->list.items[i]->serial - 1);
    }
    scan->core->session.report.scans_closed = closed;
    router_cancel(scan->table->set->router, scan->next);
    read_free(scan->current);
    row_updater_free(scan->updater);
    free(scan->partitions.items);
    free(scan->has_block);
    free(scan->initial_row);
    free(scan->block_numbers.items);
    free(scan);
}

void open_scans_free(open_scans *scans)
{
    while (scans->list.count > 0)
        scan_free(scans->list.items[0]);
    free(scans->list.items);
}

void corf_scan_close(corf_scan *scan)
{
    if (scan == NULL || !core_lock_unless_forked(scan->core))
        return;
    comm_core *core = scan->core;
    failure earlier = {0};
    failure_keep(&earlier, CORF_INVALID); /* The caller may be about to read corf_last_error(). */
    scan_free(scan);
    if (core_check_running(core) == CORF_OK)
        session_beat(&core->session, core_now(core));
    (void)core_leave(core, failure_raise(&earlier));
}

/* Each shard's snapshot has the partitions that it headed then, so no head may change. */
static bool has_same_map(const corf_scan *scan)
{
    const session *session = &scan->core->session;
    return scan->map_version == session->report.map_version &&
           scan->map_version == session->view.map_version;
}

static corf_status take_snapshot(corf_scan *scan, waiter *waiting, uint64_t since_step)
{
    for (;;) {
        TRY(named_table_await_values(scan->table, scan->scans->training->mode, waiting));
        Wire__Scan message = WIRE__SCAN__INIT;
        message.serial = scan->serial = ++scan->scans->last_serial;
        message.table = scan->table->remote.id;
        message.since_step = since_step;
        scan->map_version = scan->core->session.report.map_version;
        scan->rollbacks = scan->core->rollbacks;
        const rpc_call *answer;
        TRY(control_call(waiting, &REQUEST(SCAN, scan, &message), &answer));
        scan->step = answer->value;
        if (answer->result == WIRE__ANSWER__RESULT__READY && has_same_map(scan))
            return CORF_OK;
        TRY(reword_timeout(wait_before_retry(waiting),
                           "timed out after %.3g s waiting for the partitions to stop moving",
                           scan->core->options.timeout));
    }
}

static corf_status prepare(corf_scan *scan, uint64_t since_step)
{
    waiter waiting = wait_for(scan->core, "a snapshot of the table");
    TRY(training_flush(scan->scans->training, &waiting));
    TRY(take_snapshot(scan, &waiting, since_step));
    const router *routes = scan->table->set->router;
    for (uint32_t link = (uint32_t)routes->links.count; link-- > 0;) {
        uint32_t partition = router_first_partition(routes, link);
        if (partition < routes->partitions && !list_push(&scan->partitions, partition))
            return fail_no_memory();
    }
    const table_spec *spec = &scan->table->remote.spec;
    if (!spec->dense || since_step > 0)
        return CORF_OK;
    scan->has_block = calloc(spec->blocks, sizeof *scan->has_block);
    scan->initial_row = calloc(1, table_spec_row_bytes(spec));
    if (scan->has_block == NULL || scan->initial_row == NULL)
        return fail_no_memory();
    return row_updater_new(spec, &scan->updater);
}

corf_status scan_open(open_scans *scans, table *source, uint64_t since_step, corf_scan **result)
{
    corf_scan *scan = malloc(sizeof *scan);
    if (scan == NULL || !list_push(&scans->list, scan)) {
        free(scan);
        return fail_no_memory();
    }
    *scan = (corf_scan){scans, source->set->core, source, .serial = scans->last_serial + 1};
    corf_status status = prepare(scan, since_step);
    if (status == CORF_OK)
        *result = scan;
    else
        scan_free(scan);
    return status;
}

static scan_chunk *chunk_of(const read_op *read)
{
    ASSERT(read->kind == WIRE__READ__KIND__SCAN);
    return (scan_chunk *)read->format_state->data;
}

static bool encode(const piece *part, Wire__Read *header, fragment *request, slice *frame)
{
    (void)request;
    (void)frame;
    header->scan = chunk_of(piece_read(part))->scan;
    header->chunk = chunk_of(piece_read(part))->number;
    return true;
}

static corf_status decode(const piece *part, const Wire__Reply *reply, reply_share share)
{
    scan_chunk *chunk = chunk_of(piece_read(part));
    slice keys = share.values;
    slice rows = share.extras;
    size_t row_bytes = table_spec_row_bytes(&part->operation->table->spec);
    if (keys.size % sizeof(uint64_t) != 0 || rows.size != keys.size / sizeof(uint64_t) * row_bytes)
        return fail(CORF_CORRUPT, "its reply has not one row for each key");
    chunk->keys = slice_hold(keys);
    chunk->rows = slice_hold(rows);
    chunk->is_last = reply->last;
    return CORF_OK;
}

static void drop_frames(void *state)
{
    slice_drop(&((scan_chunk *)state)->keys);
    slice_drop(&((scan_chunk *)state)->rows);
}

static corf_status request_chunk(corf_scan *scan)
{
    static const read_format format = {encode, decode};
    ASSERT(scan->next == NULL && scan->partitions.count > 0);
    read_op *read;
    TRY(read_new(&scan->table->remote, NULL, WIRE__READ__KIND__SCAN, &read));
    scan_chunk *chunk = read_set_format(read, &format, sizeof *chunk);
    if (chunk == NULL) {
        read_free(read);
        return fail_no_memory();
    }
    *chunk = (scan_chunk){.scan = scan->serial, .number = ++scan->chunk_count};
    read->format_state->finish = drop_frames;
    operation_add_target(&read->op, scan->partitions.items[scan->partitions.count - 1]);
    scan->next = read;
    router_send_read(scan->table->set->router, read);
    return CORF_OK;
}

static corf_status receive_chunk(corf_scan *scan)
{
    waiter waiting = wait_for(scan->core, "rows of the table");
    if (scan->next == NULL)
        TRY(request_chunk(scan));
    corf_status status = router_await_read(scan->table->set->router, &waiting, scan->next);
    if (scan->rollbacks != scan->core->rollbacks)
        return core_fail_rolled_back(scan->core);
    if (!has_same_map(scan))
        return fail(CORF_UNAVAILABLE,
                    "table '%s': a server was lost while it was being read; begin again",
                    scan->table->remote.spec.name);
    TRY(status);
    read_free(scan->current);
    scan->current = scan->next;
    scan->next = NULL;
    if (chunk_of(scan->current)->is_last) {
        scan->partitions.count--;
        scan->chunk_count = 0;
    }
    return scan->partitions.count > 0 ? request_chunk(scan) : CORF_OK;
}

static corf_status number_blocks(corf_scan *scan, const uint64_t **keys, size_t count)
{
    const table_spec *spec = &scan->table->remote.spec;
    if (!list_room(&scan->block_numbers, count))
        return fail_no_memory();
    for (size_t i = 0; i < count; i++) {
        uint64_t block = scan->block_numbers.items[i] = (*keys)[i] - spec->first_key;
        if (block >= spec->blocks)
            return fail(CORF_CORRUPT, "table '%s': a server has a block that is not one of its",
                        spec->name);
        if (scan->has_block != NULL)
            scan->has_block[block] = true;
    }
    *keys = scan->block_numbers.items;
    return CORF_OK;
}

/* Makes the row of the next block that no shard had, and returns whether there is one. */
static bool make_missing_block(corf_scan *scan)
{
    const table_spec *spec = &scan->table->remote.spec;
    while (scan->next_block < spec->blocks && scan->has_block[scan->next_block])
        scan->next_block++;
    if (scan->next_block == spec->blocks)
        return false;
    scan->has_block[scan->next_block] = true;
    row_updater_initial_values(scan->updater, spec->first_key + scan->next_block,
                               scan->initial_row);
    row_updater_reset_state(scan->updater, scan->initial_row);
    return true;
}

corf_status scan_next(corf_scan *scan, const uint64_t **keys, const void **rows, size_t *count)
{
    while (scan->partitions.count > 0) {
        TRY(receive_chunk(scan));
        const scan_chunk *chunk = chunk_of(scan->current);
        *keys = chunk->keys.data;
        *rows = chunk->rows.data;
        *count = chunk->keys.size / sizeof **keys;
        if (*count > 0)
            return scan->table->remote.spec.dense ? number_blocks(scan, keys, *count) : CORF_OK;
    }
    if (scan->has_block == NULL || !make_missing_block(scan))
        return fail(CORF_DONE, "the scan has no more rows");
    *keys = &scan->next_block;
    *rows = scan->initial_row;
    *count = 1;
    return CORF_OK;
}

corf_status corf_scan_next(corf_scan *scan, const uint64_t **keys, const void **rows, size_t *count)
{
    REQUIRE(scan);
    REQUIRE(keys);
    REQUIRE(rows);
    REQUIRE(count);
    *count = 0;
    TRY(core_enter(scan->core));
    return core_leave(scan->core, scan_next(scan, keys, rows, count));
}

corf_status corf_scan_mark_saved(corf_scan *scan)
{
    REQUIRE(scan);
    comm_core *core = scan->core;
    TRY(core_enter(core));
    if (scan->partitions.count > 0)
        return core_leave(core, fail(CORF_INVALID, "the scan has not been read to its end"));
    Wire__Scan message = WIRE__SCAN__INIT;
    message.serial = scan->serial;
    message.table = scan->table->remote.id;
    message.saved = true;
    return core_leave(core, control_ask(core, "the coordinator", &REQUEST(SCAN, scan, &message)));
}
