#include "kvstore/table.h"

#include <stdlib.h>
#include <string.h>

#include "kvstore/eviction.h"
#include "kvstore/spill.h"
#include "kvstore/view.h"

enum { INSERT_AHEAD = 48, FEW_ROWS = 32 };

corf_status table_new(store *store, const table_spec *spec, store_table **made)
{
    store_table *table = calloc(1, sizeof *table);
    if (!table)
        return fail_no_memory();
    const corf_table_options *options = &spec->options;
    table->store = store;
    table->spec = *spec;
    table->account.parent = &store->account;
    account_add(&table->account, sizeof *table);
    table->admits = table_spec_admits(spec);
    table->evicts = options->evict_after != 0 || options->max_rows != 0;
    if (store->config.tier)
        table->space = store->config.tier->new_space(store->config.tier);
    table->dim = options->dim;
    table->row_bytes = (table->dim + table_spec_state_floats(spec)) * sizeof(float);
    table->header_bytes = sizeof(row_header) + (options->clicks ? 2 * sizeof(float) : 0) +
                          (table->evicts ? sizeof(row_node) : 0);
    table->record_bytes =
        table->header_bytes + divide_up(table->row_bytes, sizeof(uint64_t)) * sizeof(uint64_t);

    corf_status status = rule_new(spec, &table->rule);
    if (status == CORF_OK)
        status = index_init(&table->index, &table->records, table->record_bytes, &table->account);
    if (status != CORF_OK) {
        table_free(table);
        return status;
    }
    *made = table;
    return CORF_OK;
}

void table_free(store_table *table)
{
    account *account = &table->account;
    for (size_t place = 0; place < table->partition_count; place++) {
        partition *partition = partition_at(table, place);
        sightings_free(&partition->sightings, account);
        slab_free(&partition->removals, account);
        account_free(account, partition, sizeof *partition);
    }
    const store_config *config = &table->store->config;
    if (table->spilled)
        config->tier->erase(config->tier, table->space);
    account_free(account, table->places, config->partitions * sizeof *table->places);
    account_free(account, table->partition_rows, config->partitions * sizeof(uint64_t));
    slab *slabs[] = {&table->records, &table->dead, &table->partitions, &table->nodes,
                     &table->doomed};
    for (size_t i = 0; i < COUNT_OF(slabs); i++)
        slab_free(slabs[i], account);
    if (table->index.account)
        index_free(&table->index);
    rule_free(table->rule);
    account_subtract(account, sizeof *table);
    free(table);
}

corf_status table_find_resident(store_table *table, const uint64_t *keys, size_t count,
                                uint32_t **rows, size_t *missing)
{
    store *store = table->store;
    store_finish(store);
    if (count > CORF_MAX_KEYS)
        return fail(CORF_LIMIT, "%zu keys in one call; the limit is 2^28", count);
    if (store->found.size > MIB)
        slab_trim(&store->found, count * sizeof **rows, &store->account);
    if (!slab_reserve(&store->found, count * sizeof **rows, &store->account))
        return fail_no_memory();
    *rows = store->found.bytes;
    index_guess_all(&table->index, keys, count, *rows);
    *missing = index_correct_all(&table->index, keys, count, *rows, table->count);
    return CORF_OK;
}

corf_status table_find(store_table *table, const uint64_t *keys, size_t count, uint32_t **rows,
                       size_t *missing)
{
    TRY(table_find_resident(table, keys, count, rows, missing));
    if (!table->spilled)
        return CORF_OK;
    *missing = 0;
    return fetch_now(table, keys, count, *rows);
}

static corf_status grow_records(store_table *table, size_t size)
{
    if (!slab_grow(&table->records, size, &table->account))
        return fail_no_memory();
    const store_config *config = &table->store->config;
    bool tells = config->will_need && config->budget == 0;
    for (void *page; tells && (page = slab_foresee(&table->records, &size));)
        config->will_need(config->context, page, size);
    return CORF_OK;
}

static corf_status add_ghost(store_table *table, uint64_t key, uint32_t *row)
{
    size_t count = (size_t)table->count + 1;
    if (count == NO_ROW)
        return fail(CORF_LIMIT, "a server thread holds at most 2^32 rows of a table in memory");
    if (count * table->record_bytes > table->records.size)
        TRY(grow_records(table, count * table->record_bytes));
    TRY(index_insert(&table->index, key, table->count));
    *row = table->count++;
    *header_at(table, *row) = (row_header){.key = key, .flags = ROW_GHOST};
    return CORF_OK;
}

/* A tiny table would be mostly counters, so its rows are counted when someone asks. */
static corf_status keep_counts(store_table *table, size_t more)
{
    const store_config *config = &table->store->config;
    if (table->partition_rows || (table->count + more <= FEW_ROWS && !config->tier))
        return CORF_OK;
    uint64_t *counts = account_allocate(&table->account, config->partitions * sizeof *counts);
    if (!counts)
        return fail_no_memory();
    for (uint32_t row = 0; row < table->count; row++)
        counts[partition_of_key(header_at(table, row)->key, config->partitions)] +=
            is_stored(table, row);
    table->partition_rows = counts;
    return CORF_OK;
}

corf_status table_add_ghosts(store_table *table, const uint64_t *keys, size_t count, uint32_t *rows)
{
    TRY(keep_counts(table, count));
    for (size_t i = 0; i < count; i++) {
        if (i + INSERT_AHEAD < count && rows[i + INSERT_AHEAD] == NO_ROW)
            index_prefetch(&table->index, keys[i + INSERT_AHEAD]);
        if (rows[i] == NO_ROW)
            rows[i] = index_find(&table->index, keys[i]); /* a repeat, or newer than `rows` */
        if (rows[i] == NO_ROW)
            TRY(add_ghost(table, keys[i], &rows[i]));
    }
    return CORF_OK;
}

void table_drop(store_table *table, uint32_t row)
{
    index_remove(&table->index, header_at(table, row)->key, row);
    uint32_t last = --table->count;
    table->drops++;
    if (row == last)
        return;
    index_move(&table->index, header_at(table, last)->key, last, row);
    memcpy(header_at(table, row), header_at(table, last),
           is_stored(table, last) ? table->record_bytes : table->header_bytes);
}

void table_trim(store_table *table)
{
    slab_trim(&table->records, table->count * table->record_bytes, &table->account);
}

void table_tidy(store_table *table, uint32_t first_new)
{
    if (table->spilled)
        return;
    uint32_t before = table->count;
    for (uint32_t row = table->count; row-- > first_new;)
        if (!is_stored(table, row))
            table_drop(table, row);
    const uint32_t *dead = table->dead.bytes;
    for (size_t i = 0; i < table->dead_count; i++) {
        /* Only stored rows may move, or the numbers of the dead would not hold. */
        while (table->count > 0 && !is_stored(table, table->count - 1))
            table_drop(table, table->count - 1);
        if (dead[i] < table->count && !is_stored(table, dead[i]))
            table_drop(table, dead[i]);
    }
    table->dead_count = 0;
    slab_trim(&table->dead, 0, &table->account);
    if (table->count < before)
        table_trim(table);
}

void table_remove_row(store_table *table, partition *partition, uint32_t row)
{
    row_header *header = header_at(table, row);
    row_will_change(table, row);
    header->flags |= ROW_GHOST;
    table_count_row(table, header->key, -1);
    if (table->evicts)
        eviction_unlink(table, partition, node_of(table, header)->number);
    if (table->store->lists_removals)
        views_list_removal(table, partition, header->key);
    /* A ghost that cannot be listed stays, and costs only its memory. */
    size_t listed = (table->dead_count + 1) * sizeof row;
    if (!table->spilled && slab_reserve(&table->dead, listed, &table->account))
        ((uint32_t *)table->dead.bytes)[table->dead_count++] = row;
}

static partition *partition_new(store_table *table, uint32_t number)
{
    account *account = &table->account;
    if (!table->places)
        table->places =
            account_allocate(account, table->store->config.partitions * sizeof *table->places);
    if (!table->places ||
        !slab_reserve(&table->partitions, (table->partition_count + 1) * sizeof(partition *),
                      account))
        return NULL;
    partition *made = account_allocate(account, sizeof *made);
    if (!made)
        return NULL;
    made->number = number;
    ((partition **)table->partitions.bytes)[table->partition_count++] = made;
    table->places[number] = (uint16_t)table->partition_count;
    return made;
}

partition *partition_open(store_table *table, uint32_t number)
{
    partition *partition = partition_find(table, number);
    if (partition && partition->epoch == table->store->epoch)
        return partition;
    views_preserve_partition(table, number);
    if (!partition)
        partition = partition_new(table, number);
    if (partition)
        partition->epoch = table->store->epoch;
    return partition;
}

void partition_reset(store_table *table, partition *partition)
{
    sightings_free(&partition->sightings, &table->account);
    slab_free(&partition->removals, &table->account);
    table->removal_count -= partition->removal_count;
    *partition = (struct partition){
        .number = partition->number, .epoch = partition->epoch, .unlisted_epoch = partition->epoch};
}

uint64_t partition_first_hash(uint32_t number, uint32_t partitions)
{
    return divide_up((uint64_t)number << 32, partitions) << 32;
}

uint64_t partition_last_hash(uint32_t number, uint32_t partitions)
{
    return partition_first_hash(number + 1, partitions) - 1;
}
