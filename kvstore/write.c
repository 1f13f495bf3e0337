#include "kvstore/write.h"

#include <inttypes.h>

#include "common/numeric/rows.h"
#include "common/numeric/vector.h"
#include "common/table/optimizer_spec.h"
#include "kvstore/access.h"
#include "kvstore/eviction.h"

enum { BATCH = 32, ROWS_AHEAD = 64 };

static inline void stamp_step(row_header *record, uint64_t step)
{
    uint32_t stamp = (uint32_t)MIN(step, (uint64_t)UINT32_MAX);
    record->step = MAX(record->step, stamp);
}

/* Returns the key's partition, if it has a record. In a table that evicts, that is first brought to
 * the write's step, which may evict the key's own row. */
static table_partition *reach_step(store_table *table, uint64_t key, uint64_t step)
{
    table_partition *partition = partition_for_key(&table->partitions, key);
    if (table->evicts && step > partition->counters.clock)
        (void)evict_by_age(table, partition, step);
    return partition;
}

/* Records a write to the row. A placeholder becomes a row, whose body is then unset. */
static void touch_row(store_table *table, table_partition *partition, row_header *record,
                      uint64_t step)
{
    open_row(table, record);
    if (table->evicts) {
        partition_touch(partition, &table->lru, record);
        step = partition->counters.clock;
    }
    if (record->flags & ROW_PLACEHOLDER) {
        records_store(&table->records, record);
        if (table->admits)
            frequency_forget(&partition->filter, hash_key(record->key));
    }
    stamp_step(record, step);
}

static void note_overflow(store_table *table, const float *body)
{
    const row_header *record = (const void *)((const char *)body - table->records.header_bytes);
    table->store->overflow = (store_overflow){table, record->key};
}

/* ---- Writes that do arithmetic: WRITE_PUSH and WRITE_ADD ---- */

/* The rows whose arithmetic has been put off, so that it is done for many at once. */
typedef struct deferred_updates {
    store_table *table;
    const store_write *write;
    size_t width;        /* the floats for each key */
    const float *values; /* of the first key in `rows` */
    float *rows[BATCH];  /* NULL for a key that was not admitted */
    size_t count;
    upcoming_records upcoming; /* the rest of the write's, which have not been prefetched */
} deferred_updates;

static upcoming_records take_upcoming(deferred_updates *updates, size_t most)
{
    upcoming_records taken = updates->upcoming;
    taken.count = MIN(taken.count, most);
    updates->upcoming.numbers += taken.count;
    updates->upcoming.count -= taken.count;
    return taken;
}

static void run_updates(deferred_updates *updates)
{
    const store_write *write = updates->write;
    store_table *table = updates->table;
    /* The updater takes gradients that have nothing between them. */
    size_t count = updates->width == table->dim ? updates->count : 1;
    for (size_t first = 0; first < updates->count; first += count) {
        float *const *rows = updates->rows + first;
        upcoming_records upcoming = take_upcoming(updates, count);
        row_updater_expect(table->updater, &upcoming);
        size_t undone = write->kind == WRITE_PUSH
                            ? row_updater_apply(table->updater, rows, updates->values, count,
                                                write->lr, write->divisor, write->is_small)
                            : row_updater_add(table->updater, rows, updates->values, count);
        if (undone < count)
            note_overflow(table, rows[undone]);
        updates->values += count * updates->width;
    }
    updates->count = 0;
}

/* Returns how many pushes the next key's values stand for, in a table that has admission. */
static uint32_t next_pushes(const deferred_updates *updates)
{
    if (updates->write->kind == WRITE_PUSH)
        return 1;
    float pushes = updates->values[(updates->count + 1) * updates->width - 1];
    return pushes >= 1 ? (uint32_t)MIN(pushes, (float)FREQUENCY_COUNT) : 1;
}

/* The slow path, for new rows and for tables that evict. Returns the body to update, or NULL if
 * the key is not admitted. */
static float *admit_and_touch(deferred_updates *updates, row_header *record)
{
    store_table *table = updates->table;
    table_partition *partition = reach_step(table, record->key, updates->write->step);
    bool is_new = record->flags & ROW_PLACEHOLDER;
    if (is_new && table->admits &&
        !partition_admits(partition, &table->spec.options, record->key, next_pushes(updates)))
        return NULL;
    /* If this very write has evicted the row, an update of the old row may still be waiting. */
    if (is_new && record->generation == table->store->snapshots.generation)
        run_updates(updates);
    touch_row(table, partition, record, updates->write->step);
    float *body = record_body(&table->records, record);
    if (is_new) {
        row_updater_create_row(table->updater, record->key, body);
        if (table->evicts)
            evict_by_count(table, partition);
    }
    return body;
}

/* It is not inlined so that its loop has the registers to itself. */
NOT_INLINED static void update_rows(store_table *table, const store_write *write,
                                    const uint32_t *rows)
{
    const record_set *records = &table->records;
    deferred_updates updates; /* an initializer would also clear `rows` */
    updates.table = table;
    updates.write = write;
    updates.width = store_write_floats(table, write->kind);
    updates.values = write->values;
    updates.count = 0;
    updates.upcoming =
        (upcoming_records){records->array.bytes, records->record_bytes, rows, write->count};
    size_t first_rows = take_upcoming(&updates, ROWS_AHEAD).count;
    for (size_t i = 0; i < first_rows; i++)
        prefetch_row(record_at(records, rows[i]), records->record_bytes);
    for (size_t i = 0; i < write->count; i++) {
        row_header *record = record_at(records, rows[i]);
        float *body = record_body(records, record);
        if (table->evicts || record->flags & ROW_PLACEHOLDER) {
            body = admit_and_touch(&updates, record);
        } else {
            open_row(table, record);
            stamp_step(record, write->step);
        }
        updates.rows[updates.count++] = body;
        if (updates.count == BATCH)
            run_updates(&updates);
    }
    run_updates(&updates);
}

/* ---- The other writes ---- */

static void set_values(store_table *table, row_header *record, const void *values)
{
    row_set_values(&table->format, record_body(&table->records, record), values);
}

static void assign_values(store_table *table, row_header *record, const void *values)
{
    set_values(table, record, values);
    row_updater_reset_state(table->updater, record_body(&table->records, record));
}

static void set_full_row(store_table *table, row_header *record, const void *full_row)
{
    const row_format *format = &table->format;
    float *row = record_body(&table->records, record);
    const float *state = (const float *)full_row + format->dim;
    row_set_values(format, row, full_row);
    memcpy(row_state(format, row), state, format->state_floats * sizeof *state);
    row_updater_note_row(table->updater, row);
    if (table->records.click_bytes)
        memcpy(record_clicks(record), state + format->state_floats, 2 * sizeof(float));
}

static void add_clicks(store_table *table, row_header *record, const void *counts)
{
    float sums[2] = {record_clicks(record)[0], record_clicks(record)[1]};
    floats_add(sums, counts, 2);
    if (floats_find_nonfinite(sums, 2) == 2)
        memcpy(record_clicks(record), sums, sizeof sums);
    else
        note_overflow(table, record_body(&table->records, record));
}

static const struct {
    unsigned needs;
    enum { TAKES_NOTHING, TAKES_VALUES, TAKES_CHANGE, TAKES_FULL_ROW, TAKES_CLICKS } takes;
    void (*set)(store_table *table, row_header *record, const void *values);
    enum { ANY_KEY, ONLY_ABSENT, ONLY_STORED } only;
} kinds[WRITE_KINDS] = {
    [WRITE_PUSH] = {NEEDS_ROWS | NEEDS_ADMISSION, TAKES_VALUES, NULL, ANY_KEY},
    [WRITE_ADD] = {NEEDS_ROWS | NEEDS_ADMISSION, TAKES_CHANGE, NULL, ANY_KEY},
    [WRITE_ASSIGN] = {NEEDS_ROWS, TAKES_VALUES, assign_values, ANY_KEY},
    [WRITE_ASSIGN_IF_ABSENT] = {NEEDS_ROWS, TAKES_VALUES, assign_values, ONLY_ABSENT},
    [WRITE_REMOVE] = {NEEDS_REMOVALS, TAKES_NOTHING, NULL, ONLY_STORED},
    [WRITE_CLICKS] = {0, TAKES_CLICKS, add_clicks, ONLY_STORED},
    [WRITE_ROWS] = {NEEDS_ROWS, TAKES_FULL_ROW, set_full_row, ANY_KEY},
    [WRITE_ROWS_IF_ABSENT] = {NEEDS_ROWS, TAKES_FULL_ROW, set_full_row, ONLY_ABSENT},
    [WRITE_SET] = {NEEDS_ROWS, TAKES_VALUES, set_values, ANY_KEY},
};

size_t store_write_floats(const store_table *table, write_kind kind)
{
    const size_t floats[] = {
        [TAKES_NOTHING] = 0,
        [TAKES_VALUES] = table->dim,
        [TAKES_CHANGE] = table->dim + table->admits,
        [TAKES_FULL_ROW] =
            table->dim + table->format.state_floats + table->records.click_bytes / sizeof(float),
        [TAKES_CLICKS] = 2,
    };
    return (unsigned)kind < WRITE_KINDS ? floats[kinds[kind].takes] : 0;
}

static void set_or_remove_rows(store_table *table, const store_write *write, const uint32_t *rows)
{
    const record_set *records = &table->records;
    size_t width = store_write_floats(table, write->kind);
    for (size_t i = 0; i < write->count; i++) {
        if (i + ROWS_AHEAD < write->count && rows[i + ROWS_AHEAD] != NO_ROW)
            prefetch_row(record_at(records, rows[i + ROWS_AHEAD]), records->record_bytes);
        table_partition *partition = reach_step(table, write->keys[i], write->step);
        bool is_new = !row_is_stored(records, rows[i]);
        if (kinds[write->kind].only == (is_new ? ONLY_STORED : ONLY_ABSENT))
            continue;
        if (write->kind == WRITE_REMOVE) {
            remove_row(table, partition, rows[i]);
            continue;
        }
        row_header *record = record_at(records, rows[i]);
        touch_row(table, partition, record, write->step);
        if (is_new && write->kind == WRITE_SET)
            row_updater_reset_state(table->updater, record_body(records, record));
        kinds[write->kind].set(table, record, write->values + i * width);
        if (is_new)
            row_updater_adopt_row(table->updater, record->key, record_body(records, record));
        if (table->evicts)
            evict_by_count(table, partition);
    }
}

/* ---- The two halves of a write ---- */

void store_finish(store *store)
{
    if (!store->pending.table)
        return;
    pending_write pending = store->pending;
    store->pending.table = NULL;
    if (pending.write.kind == WRITE_PUSH || pending.write.kind == WRITE_ADD)
        update_rows(pending.table, &pending.write, pending.rows);
    else
        set_or_remove_rows(pending.table, &pending.write, pending.rows);
    change_end(pending.table, pending.first_new);
}

corf_status store_check_range(const store_table *table, const store_write *write)
{
    if (!table->format.is_float16 || !kinds[write->kind].set || write->kind == WRITE_CLICKS)
        return CORF_OK;
    return table_spec_check_range(&table->spec, write->keys, write->values, write->count,
                                  store_write_floats(table, write->kind));
}

static corf_status check_write(const store_table *table, const store_write *write)
{
    const table_spec *spec = &table->spec;
    if ((unsigned)write->kind >= WRITE_KINDS)
        return fail(CORF_INVALID, "there is no write of kind %d", (int)write->kind);
    if (write->kind == WRITE_CLICKS && !spec->options.clicks)
        return fail(CORF_INVALID, "it keeps no clicks");
    if (write->kind == WRITE_PUSH &&
        !(rate_is_valid(write->lr) && write->divisor > 0 && write->divisor <= FLT_MAX))
        return fail(CORF_INVALID, "a push has the learning rate %g and the divisor %g", write->lr,
                    write->divisor);
    for (size_t i = 0; spec->dense && i < write->count; i++)
        if (write->keys[i] - spec->first_key >= spec->blocks)
            return fail(CORF_INVALID, "none of its blocks has the key %" PRIu64, write->keys[i]);
    return CORF_OK;
}

/* Finishes the slice before this one, so only a write's last slice is left pending. */
static corf_status begin_slice(store_table *table, const store_write *write)
{
    ASSERT(write->count > 0);
    store_finish(table->store);
    unsigned needs = kinds[write->kind].needs | (write->reserved ? NEEDS_NO_BUDGET : 0);
    uint32_t first_new = table->records.count;
    uint32_t *rows;
    corf_status status =
        change_begin(table, write->keys, write->count, needs, write->lookup, &rows);
    if (status == CORF_OK)
        status = evict_prepare(table, write->keys, write->count, write->step);
    if (status == CORF_OK)
        table->store->pending = (pending_write){table, *write, rows, first_new};
    else
        change_end(table, first_new);
    return status;
}

corf_status store_begin(store_table *table, const store_write *write)
{
    store_finish(table->store);
    corf_status status = check_write(table, write);
    if (status == CORF_OK && !write->reserved)
        status =
            spill_check_room(&table->store->spiller, &table->records, write->keys, write->count);
    store_write slice = *write;
    for (size_t done = 0; status == CORF_OK && done < write->count; done += slice.count) {
        slice.keys = write->keys + done;
        slice.count = MIN(write->count - done, slice_keys(table));
        if (write->values)
            slice.values = write->values + done * store_write_floats(table, write->kind);
        status = begin_slice(table, &slice);
    }
    return in_table(table, status);
}

corf_status store_apply(store_table *table, const store_write *write)
{
    TRY(store_begin(table, write));
    store_finish(table->store);
    return CORF_OK;
}

store_overflow store_take_overflow(store *store)
{
    store_overflow overflow = store->overflow;
    store->overflow = (store_overflow){0};
    return overflow;
}

corf_status store_advance(store_table *table, const bool *partitions, uint64_t step)
{
    if (table->spec.options.evict_after == 0 || step == 0)
        return CORF_OK;
    store_finish(table->store);
    const partition_map *map = &table->partitions;
    for (uint32_t number = 0; number < map->count; number++)
        if (mask_has(partitions, number) && !partition_find(map, number) &&
            !open_partition(table, number))
            return fail_no_memory();
    corf_status status = CORF_OK;
    for (uint32_t number = 0; status == CORF_OK && number < map->count; number++)
        if (mask_has(partitions, number) && partition_find(map, number)->counters.clock < step)
            status = evict_by_age(table, open_partition(table, number), step);
    change_end(table, table->records.count);
    return in_table(table, status);
}
