#include "kvstore/write.h"

#include <float.h>
#include <inttypes.h>
#include <string.h>

#include "common/optimizer_spec.h"
#include "common/rows.h"
#include "common/vector.h"
#include "kvstore/admission.h"
#include "kvstore/budget.h"
#include "kvstore/eviction.h"
#include "kvstore/spill.h"
#include "kvstore/view.h"

enum { BATCH = 32, ROWS_AHEAD = 64 };

static corf_status open_partitions(store_table *table, const uint64_t *keys, size_t count)
{
    uint32_t previous = UINT32_MAX;
    for (size_t i = 0; i < count; i++) {
        uint32_t number = partition_of_key(keys[i], table->store->config.partitions);
        if (number != previous && !partition_open(table, number))
            return fail_no_memory();
        previous = number;
    }
    return CORF_OK;
}

corf_status write_begin(store_table *table, const uint64_t *keys, size_t count, unsigned needs,
                        uint32_t **rows)
{
    size_t missing;
    *rows = needs & NEEDS_ROWS ? recall_take(table, keys, count, &missing) : NULL;
    if (!*rows)
        TRY(table_find(table, keys, count, rows, &missing));
    if (needs & NEEDS_ROWS && !(needs & NEEDS_NO_BUDGET))
        TRY(budget_check_growth(table, missing));
    if (needs & NEEDS_ROWS && missing > 0)
        TRY(table_add_ghosts(table, keys, count, *rows));
    if (needs_partitions(table) || (needs & NEEDS_REMOVALS && table->store->lists_removals))
        TRY(open_partitions(table, keys, count));
    if (needs & NEEDS_ROWS && table->evicts)
        TRY(eviction_reserve(table, count));
    if (needs & NEEDS_ADMISSION)
        TRY(admission_reserve(table, keys, *rows, count));
    return CORF_OK;
}

void write_end(store_table *table, uint32_t first_new)
{
    table_tidy(table, first_new);
    spill_settle(table->store);
}

static inline void stamp_step(row_header *header, uint64_t step)
{
    uint32_t stamp = (uint32_t)MIN(step, (uint64_t)UINT32_MAX);
    header->step = MAX(header->step, stamp);
}

/* Records a write to the row, and stores it if it is a ghost: its floats are then unset. */
static void write_row(store_table *table, partition *partition, uint32_t row, uint64_t step)
{
    row_header *header = header_at(table, row);
    row_will_change(table, row);
    if (header->flags & ROW_GHOST) {
        header->flags &= ~ROW_GHOST;
        header->step = 0;
        table_count_row(table, header->key, 1);
        if (table->spec.options.clicks)
            memset(clicks_of(header), 0, 2 * sizeof(float));
        if (table->admits)
            sightings_forget(&partition->sightings, hash_key(header->key));
        if (table->evicts)
            eviction_link(table, partition, header);
    } else if (table->evicts) {
        eviction_touch(table, partition, header);
    }
    stamp_step(header, step);
}

void write_image(store_table *table, uint32_t row, const void *image)
{
    memcpy(floats_at(table, row), image, table->row_bytes);
    rule_note_row(table->rule, floats_at(table, row));
    if (table->spec.options.clicks)
        memcpy(clicks_of(header_at(table, row)), (const char *)image + table->row_bytes,
               2 * sizeof(float));
}

/* A write under way. Arithmetic is put off and done for many rows at once. */
typedef struct writer {
    store_table *table;
    const store_write *write;
    const float *values; /* of the first key in `batch` */
    float *batch[BATCH]; /* NULL for a key with nothing to do */
    size_t batched;
} writer;

static void note_overflow(store_table *table, const float *floats)
{
    const row_header *header = (const row_header *)((const char *)floats - table->header_bytes);
    table->store->overflow = (store_overflow){table, header->key};
}

static void flush(writer *writer)
{
    const store_write *write = writer->write;
    store_table *table = writer->table;
    size_t width = store_write_floats(table, write->kind);
    /* A rule takes gradients that have nothing between them. */
    size_t count = width == table->dim ? writer->batched : 1;
    for (size_t first = 0; first < writer->batched; first += count) {
        float *const *rows = writer->batch + first;
        size_t kept = write->kind == WRITE_PUSH
                          ? rule_apply(table->rule, rows, writer->values, count, write->lr,
                                       write->divisor, write->is_small)
                          : rule_add(table->rule, rows, writer->values, count);
        if (kept < count)
            note_overflow(table, rows[kept]);
        writer->values += count * width;
    }
    writer->batched = 0;
}

/* How many pushes the next key's values stand for, in a table that has admission. */
static uint32_t next_pushes(const writer *writer)
{
    if (writer->write->kind == WRITE_PUSH)
        return 1;
    size_t dim = writer->table->dim;
    float pushes = writer->values[writer->batched * (dim + 1) + dim];
    return pushes >= 1 ? (uint32_t)MIN(pushes, (float)SIGHTING_COUNT) : 1;
}

/* Brings the key's partition to the write's step, which may evict the key's own row. */
static partition *arrive(store_table *table, uint64_t key, uint64_t *step)
{
    partition *partition = write_partition(table, key);
    if (table->evicts) {
        if (*step > partition->clock)
            eviction_advance(table, partition, *step);
        *step = partition->clock;
    }
    return partition;
}

/* The row to update, made if need be, or NULL if the key is not admitted. */
static float *row_to_update(writer *writer, uint32_t row)
{
    store_table *table = writer->table;
    const row_header *header = header_at(table, row);
    uint64_t step = writer->write->step;
    partition *partition = arrive(table, header->key, &step);
    bool is_new = header->flags & ROW_GHOST;
    if (is_new && table->admits &&
        !admission_allows(table, partition, header->key, next_pushes(writer)))
        return NULL;
    /* A row that this very write has evicted may have an update waiting, for its old life. */
    if (is_new && header->epoch == table->store->epoch)
        flush(writer);
    write_row(table, partition, row, step);
    if (is_new) {
        rule_initial_values(table->rule, header->key, floats_at(table, row));
        rule_reset_state(table->rule, floats_at(table, row));
        if (table->evicts)
            eviction_enforce_share(table, partition);
    }
    return floats_at(table, row);
}

static void update_rows(store_table *table, const store_write *write, const uint32_t *rows)
{
    writer writer;
    writer.table = table;
    writer.write = write;
    writer.values = write->values;
    writer.batched = 0;
    for (size_t i = 0; i < write->count; i++) {
        if (i + ROWS_AHEAD < write->count)
            prefetch_row(header_at(table, rows[i + ROWS_AHEAD]), table->record_bytes);
        row_header *header = header_at(table, rows[i]);
        float *floats = floats_at(table, rows[i]);
        if (table->evicts || header->flags & ROW_GHOST) {
            floats = row_to_update(&writer, rows[i]);
        } else {
            row_will_change(table, rows[i]);
            stamp_step(header, write->step);
        }
        writer.batch[writer.batched++] = floats;
        if (writer.batched == BATCH)
            flush(&writer);
    }
    flush(&writer);
}

static void set_values_alone(store_table *table, uint32_t row, const float *values)
{
    memcpy(floats_at(table, row), values, table->dim * sizeof *values);
}

static void set_values(store_table *table, uint32_t row, const float *values)
{
    set_values_alone(table, row, values);
    rule_reset_state(table->rule, floats_at(table, row));
}

static void set_image(store_table *table, uint32_t row, const float *image)
{
    write_image(table, row, image);
}

static void add_clicks(store_table *table, uint32_t row, const float *counts)
{
    float *stored = clicks_of(header_at(table, row));
    float sums[2] = {stored[0], stored[1]};
    floats_add(sums, counts, 2);
    if (floats_find_nonfinite(sums, 2) == 2)
        memcpy(stored, sums, sizeof sums);
    else
        note_overflow(table, floats_at(table, row));
}

static void change_rows(store_table *table, const store_write *write, const uint32_t *rows);

static void remove_rows(store_table *table, const store_write *write, const uint32_t *rows)
{
    for (size_t i = 0; i < write->count; i++) {
        uint64_t step = write->step;
        partition *partition = arrive(table, write->keys[i], &step);
        if (is_stored(table, rows[i]))
            table_remove_row(table, partition, rows[i]);
    }
}

enum { ONLY_ABSENT = 1, ONLY_STORED };
enum { TAKES_NOTHING, TAKES_VALUES, TAKES_CHANGE, TAKES_IMAGE, TAKES_CLICKS };

static const struct {
    void (*apply)(store_table *table, const store_write *write, const uint32_t *rows);
    unsigned needs;
    int takes;
    void (*change)(store_table *table, uint32_t row, const float *values);
    int only;
} kinds[WRITE_KINDS] = {
    [WRITE_PUSH] = {update_rows, NEEDS_ROWS | NEEDS_ADMISSION, TAKES_VALUES, NULL, 0},
    [WRITE_ADD] = {update_rows, NEEDS_ROWS | NEEDS_ADMISSION, TAKES_CHANGE, NULL, 0},
    [WRITE_ASSIGN] = {change_rows, NEEDS_ROWS, TAKES_VALUES, set_values, 0},
    [WRITE_ASSIGN_IF_ABSENT] = {change_rows, NEEDS_ROWS, TAKES_VALUES, set_values, ONLY_ABSENT},
    [WRITE_REMOVE] = {remove_rows, NEEDS_REMOVALS, TAKES_NOTHING, NULL, 0},
    [WRITE_CLICKS] = {change_rows, 0, TAKES_CLICKS, add_clicks, ONLY_STORED},
    [WRITE_ROWS] = {change_rows, NEEDS_ROWS, TAKES_IMAGE, set_image, 0},
    [WRITE_ROWS_IF_ABSENT] = {change_rows, NEEDS_ROWS, TAKES_IMAGE, set_image, ONLY_ABSENT},
    [WRITE_SET] = {change_rows, NEEDS_ROWS, TAKES_VALUES, set_values_alone, 0},
};

size_t store_write_floats(const store_table *table, write_kind kind)
{
    const size_t floats[] = {
        [TAKES_NOTHING] = 0,
        [TAKES_VALUES] = table->dim,
        [TAKES_CHANGE] = table->dim + table->admits,
        [TAKES_IMAGE] = table_spec_row_bytes(&table->spec) / sizeof(float),
        [TAKES_CLICKS] = 2,
    };
    return (unsigned)kind < WRITE_KINDS ? floats[kinds[kind].takes] : 0;
}

static void change_rows(store_table *table, const store_write *write, const uint32_t *rows)
{
    size_t width = store_write_floats(table, write->kind);
    int only = kinds[write->kind].only;
    for (size_t i = 0; i < write->count; i++) {
        if (i + ROWS_AHEAD < write->count && rows[i + ROWS_AHEAD] != NO_ROW)
            prefetch_row(header_at(table, rows[i + ROWS_AHEAD]), table->record_bytes);
        uint64_t step = write->step;
        partition *partition = arrive(table, write->keys[i], &step);
        bool is_new = !is_stored(table, rows[i]);
        if (only == (is_new ? ONLY_STORED : ONLY_ABSENT))
            continue;
        write_row(table, partition, rows[i], step);
        if (is_new && write->kind == WRITE_SET)
            rule_reset_state(table->rule, floats_at(table, rows[i]));
        kinds[write->kind].change(table, rows[i], write->values + i * width);
        if (table->evicts)
            eviction_enforce_share(table, partition);
    }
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

void store_finish(store *store)
{
    begun_write begun = store->begun;
    if (!begun.table)
        return;
    store->begun.table = NULL;
    kinds[begun.write.kind].apply(begun.table, &begun.write, begun.rows);
    write_end(begun.table, begun.first_new);
}

static corf_status begin_slice(store_table *table, const store_write *write)
{
    store_finish(table->store);
    unsigned needs = kinds[write->kind].needs | (write->reserved ? NEEDS_NO_BUDGET : 0);
    uint32_t first_new = table->count;
    uint32_t *rows;
    corf_status status = write_begin(table, write->keys, write->count, needs, &rows);
    if (status == CORF_OK)
        table->store->begun = (begun_write){table, *write, rows, first_new};
    else
        write_end(table, first_new);
    return status;
}

corf_status store_begin(store_table *table, const store_write *write)
{
    store_finish(table->store);
    corf_status status = check_write(table, write);
    if (status == CORF_OK && !write->reserved)
        status = budget_check_spilling(table, write->keys, write->count);
    store_write slice = *write;
    for (size_t done = 0; status == CORF_OK && done < write->count; done += slice.count) {
        slice.keys = write->keys + done;
        slice.count = MIN(write->count - done, budget_slice(table));
        if (write->values)
            slice.values = write->values + done * store_write_floats(table, write->kind);
        status = begin_slice(table, &slice);
    }
    return status == CORF_OK ? status : fail_within(status, "table \"%s\"", table->spec.name);
}

corf_status store_apply(store_table *table, const store_write *write)
{
    TRY(store_begin(table, write));
    store_finish(table->store);
    return CORF_OK;
}

store_overflow store_take_overflow(store *store)
{
    store_overflow last = store->overflow;
    store->overflow.table = NULL;
    return last;
}

corf_status store_advance(store_table *table, const bool *partitions, uint64_t step)
{
    if (table->spec.options.evict_after == 0 || step == 0)
        return CORF_OK;
    store_finish(table->store);
    uint32_t count = table->store->config.partitions;
    for (uint32_t number = 0; number < count; number++)
        if (mask_has(partitions, number) && !partition_find(table, number) &&
            !partition_open(table, number))
            return fail_no_memory();
    for (uint32_t number = 0; number < count; number++)
        if (mask_has(partitions, number) && partition_find(table, number)->clock < step)
            eviction_advance(table, partition_open(table, number), step);
    write_end(table, table->count);
    return CORF_OK;
}
