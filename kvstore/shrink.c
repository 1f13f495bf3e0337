#include "kvstore/shrink.h"

#include <inttypes.h>
#include <math.h>

#include "common/numeric/vector.h"
#include "kvstore/access.h"
#include "kvstore/tier/walk.h"
#include "kvstore/write.h"

typedef struct shrink_rule {
    float decay, min_score;
} shrink_rule;

typedef struct walked_keys {
    size_t count;
    uint64_t keys[WALK_MOST_ROWS];
} walked_keys;

static void list_key(void *context, row_header *record)
{
    walked_keys *list = context;
    list->keys[list->count++] = record->key;
}

/* Decays a row's shows and clicks, and returns whether its score is then too low. */
NOT_INLINED static bool decay_clicks(store_table *table, row_header *record,
                                     const shrink_rule *rule)
{
    open_row(table, record);
    float *counts = record_clicks(record);
    counts[0] *= rule->decay;
    counts[1] *= rule->decay;
    return 0.1F * (counts[0] - counts[1]) + counts[1] < rule->min_score;
}

static corf_status shrink_keys(store_table *table, const walked_keys *list, const shrink_rule *rule)
{
    const record_set *records = &table->records;
    uint32_t first_new = records->count;
    uint32_t *rows;
    corf_status status = change_begin(table, list->keys, list->count, NEEDS_REMOVALS, NULL, &rows);
    for (size_t i = 0; status == CORF_OK && i < list->count; i++)
        if (row_is_stored(records, rows[i]) &&
            (!rule || decay_clicks(table, record_at(records, rows[i]), rule)))
            remove_row(table, partition_for_key(&table->partitions, list->keys[i]), rows[i]);
    change_end(table, first_new);
    return status;
}

/* Without a rule, every row goes. */
static corf_status shrink_range(store_table *table, hash_range whole, const shrink_rule *rule)
{
    store_finish(table->store);
    walked_keys list;
    for (hash_range part = whole;; part = (hash_range){part.last + 1, whole.last}) {
        list.count = 0;
        TRY(walk_visit(&table->cold, &part, WALK_SHORT, list_key, &list));
        TRY(shrink_keys(table, &list, rule));
        if (part.last == whole.last)
            return CORF_OK;
    }
}

corf_status store_remove_range(store_table *table, hash_range range)
{
    return shrink_range(table, range, NULL);
}

corf_status store_shrink(store_table *table, uint32_t partition, float decay, float min_score)
{
    uint32_t partitions = table->partitions.count;
    if (!table->spec.options.clicks)
        return in_table(table, fail(CORF_INVALID, "it keeps no clicks"));
    if (partition >= partitions)
        return fail(CORF_INVALID, "there is no partition %" PRIu32, partition);
    if (!(decay >= 0 && decay <= 1) || isnan(min_score))
        return fail(CORF_INVALID,
                    "table \"%s\": a shrink needs a decay from 0 to 1 and a score, not %g and %g",
                    table->spec.name, decay, min_score);
    float_mode saved_mode = float_mode_enter();
    corf_status status = shrink_range(table, partition_range(partition, partitions),
                                      &(shrink_rule){decay, min_score});
    float_mode_leave(saved_mode);
    return status;
}
