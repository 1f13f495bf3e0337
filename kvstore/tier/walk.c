#include "kvstore/walk.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "common/vector.h"
#include "kvstore/eviction.h"
#include "kvstore/tier.h"
#include "kvstore/view.h"
#include "kvstore/write.h"

enum { WALK_BYTES = 512 << 10, AHEAD = 16 };

static size_t walk_bytes(const store *store)
{
    return store->spill ? MIN(store->config.budget / 32 + 1, (uint64_t)WALK_BYTES) : WALK_BYTES;
}

size_t walk_narrow(const store_table *table, uint64_t first, uint64_t *last, uint32_t *rows)
{
    uint64_t low;
    uint64_t high;
    size_t count = index_list_segment(&table->index, first, rows, &low, &high);
    /* Hashes are spread evenly, so a part of the range holds that part of the rows. */
    uint64_t span = (high - low) / (count * table->row_bytes / walk_bytes(table->store) + 1);
    *last = MIN(*last, first + MIN(span, high - first));
    return count;
}

corf_status walk_scan(store_table *table, uint64_t first, uint64_t *last, char **records,
                      size_t *count)
{
    *records = NULL;
    *count = 0;
    if (!table->spilled)
        return CORF_OK;
    size_t size = table->record_bytes;
    size_t most = MIN(divide_up(walk_bytes(table->store), size), (size_t)WALK_MAX_SPILLED);
    *records = malloc(most * size);
    if (!*records)
        return fail_no_memory();
    tier *tier = table->store->config.tier;
    *count = most;
    TRY(tier->scan(tier, &(tier_entry){table->space, (uint32_t)size, first, *records}, *last,
                   count));
    if (*count == most)
        *last = hash_key(record_at(table, *records, most - 1)->key);
    return CORF_OK;
}

bool walk_is_current(const store_table *table, row_header *record)
{
    uint32_t row = index_find(&table->index, record->key);
    bool superseded = row != NO_ROW && !(header_at(table, row)->flags & ROW_PENDING);
    return !superseded && !eviction_has_dropped(table, record);
}

static corf_status visit_spilled(store_table *table, uint64_t first, uint64_t *last,
                                 row_visitor *visit, void *context)
{
    char *records;
    size_t count;
    corf_status status = walk_scan(table, first, last, &records, &count);
    for (size_t i = 0; status == CORF_OK && i < count; i++) {
        row_header *record = record_at(table, records, i);
        if (walk_is_current(table, record))
            visit(context, record, record_floats(table, record));
    }
    free(records);
    return status;
}

corf_status walk_range(store_table *table, uint64_t first, uint64_t *last, row_visitor *visit,
                       void *context)
{
    uint32_t rows[SEGMENT_SLOTS];
    size_t count = walk_narrow(table, first, last, rows);
    TRY(visit_spilled(table, first, last, visit, context));

    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (i + AHEAD < count)
            prefetch_line(header_at(table, rows[i + AHEAD]));
        uint64_t hash = hash_key(header_at(table, rows[i])->key);
        if (hash >= first && hash <= *last && is_stored(table, rows[i]))
            rows[kept++] = rows[i];
    }
    for (size_t i = 0; i < kept; i++) {
        if (i + AHEAD < kept)
            prefetch_row(floats_at(table, rows[i + AHEAD]), table->row_bytes);
        visit(context, header_at(table, rows[i]), floats_at(table, rows[i]));
    }
    return CORF_OK;
}

typedef struct key_list {
    size_t count;
    uint64_t keys[WALK_MAX_ROWS];
} key_list;

static void list_key(void *context, row_header *header, const float *floats)
{
    (void)floats;
    key_list *list = context;
    list->keys[list->count++] = header->key;
}

/* Changes a row, or says that it should go. */
typedef bool row_judge(store_table *table, uint32_t row, const void *context);

static corf_status judge_rows(store_table *table, const key_list *list, row_judge *condemns,
                              const void *context)
{
    uint32_t first_new = table->count;
    uint32_t *rows;
    corf_status status = write_begin(table, list->keys, list->count, NEEDS_REMOVALS, &rows);
    for (size_t i = 0; status == CORF_OK && i < list->count; i++)
        if (is_stored(table, rows[i]) && (!condemns || condemns(table, rows[i], context)))
            table_remove_row(table, write_partition(table, list->keys[i]), rows[i]);
    write_end(table, first_new);
    return status;
}

static corf_status sweep(store_table *table, uint64_t first, uint64_t last, row_judge *condemns,
                         const void *context)
{
    key_list list;
    for (;;) {
        uint64_t reached = last;
        list.count = 0;
        TRY(walk_range(table, first, &reached, list_key, &list));
        TRY(judge_rows(table, &list, condemns, context));
        if (reached == last)
            return CORF_OK;
        first = reached + 1;
    }
}

corf_status walk_remove(store_table *table, uint64_t first, uint64_t last)
{
    return sweep(table, first, last, NULL, NULL);
}

typedef struct shrink {
    float decay, min_score;
} shrink;

NOT_INLINED static bool decay_clicks(store_table *table, uint32_t row, const void *context)
{
    const shrink *shrink = context;
    row_will_change(table, row);
    float *counts = clicks_of(header_at(table, row));
    counts[0] *= shrink->decay;
    counts[1] *= shrink->decay;
    return 0.1F * (counts[0] - counts[1]) + counts[1] < shrink->min_score;
}

corf_status store_shrink(store_table *table, uint32_t partition, float decay, float min_score)
{
    const char *name = table->spec.name;
    uint32_t partitions = table->store->config.partitions;
    if (!table->spec.options.clicks)
        return fail(CORF_INVALID, "table \"%s\": it keeps no clicks", name);
    if (partition >= partitions)
        return fail(CORF_INVALID, "there is no partition %" PRIu32, partition);
    if (!(decay >= 0 && decay <= 1) || isnan(min_score))
        return fail(CORF_INVALID,
                    "table \"%s\": a shrink needs a decay from 0 to 1 and a score, not %g and %g",
                    name, decay, min_score);
    float_mode found = float_mode_enter();
    corf_status status = sweep(table, partition_first_hash(partition, partitions),
                               partition_last_hash(partition, partitions), decay_clicks,
                               &(shrink){decay, min_score});
    float_mode_leave(found);
    return status;
}
