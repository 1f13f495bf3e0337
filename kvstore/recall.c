#include "kvstore/recall.h"

#include <string.h>

#include "kvstore/table.h"

enum { LEAST_KEYS = 256, MOST_KEYS = 96 << 10 };

past_pull *recall_begin(store_table *table, size_t count)
{
    store *store = table->store;
    if (count < LEAST_KEYS || count > MOST_KEYS || store->config.budget != 0)
        return NULL;
    recall *self = &store->recall;
    past_pull *oldest = self->pulls;
    for (past_pull *one = oldest; one < self->pulls + RECALLED_PULLS; one++)
        oldest = one->serial < oldest->serial ? one : oldest;
    if (!slab_reserve(&oldest->keys, count * sizeof(uint64_t), &store->account) ||
        !slab_reserve(&oldest->rows, count * sizeof(uint32_t), &store->account))
        return NULL;
    *oldest = (past_pull){table, oldest->keys, oldest->rows, 0, table->drops, ++self->serials};
    return oldest;
}

void recall_add(past_pull *pull, const uint64_t *keys, const uint32_t *rows, size_t count)
{
    if (!pull)
        return;
    memcpy((uint64_t *)pull->keys.bytes + pull->count, keys, count * sizeof *keys);
    memcpy((uint32_t *)pull->rows.bytes + pull->count, rows, count * sizeof *rows);
    pull->count += count;
}

static size_t count_missing(const uint32_t *rows, size_t count)
{
    size_t missing = 0;
    for (size_t i = 0; i < count; i++)
        missing += rows[i] == NO_ROW;
    return missing;
}

uint32_t *recall_take(store_table *table, const uint64_t *keys, size_t count, size_t *missing)
{
    recall *self = &table->store->recall;
    for (past_pull *one = self->pulls; one < self->pulls + RECALLED_PULLS; one++) {
        if (one->serial == 0 || one->table != table || one->count != count ||
            memcmp(one->keys.bytes, keys, count * sizeof *keys) != 0)
            continue;
        one->serial = 0;
        uint32_t *rows = one->rows.bytes;
        /* Where some rows have moved, most are still a good guess. */
        *missing = one->drops == table->drops
                       ? count_missing(rows, count)
                       : index_correct_all(&table->index, keys, count, rows, table->count);
        return rows;
    }
    return NULL;
}

void recall_free(store *store)
{
    for (size_t i = 0; i < RECALLED_PULLS; i++) {
        slab_free(&store->recall.pulls[i].keys, &store->account);
        slab_free(&store->recall.pulls[i].rows, &store->account);
    }
}
