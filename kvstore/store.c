#include "kvstore/store.h"

#include <inttypes.h>

#include "kvstore/parts.h"

/* The most that the index takes for a row. */
enum { INDEX_BYTES = 13 };

corf_status store_new(const store_config *config, store **result)
{
    if (config->partitions == 0 || config->partitions > CORF_MAX_PARTITIONS)
        return fail(CORF_INVALID, "a job has 1 to %d partitions, not %" PRIu32, CORF_MAX_PARTITIONS,
                    config->partitions);
    tier *tier = config->tier;
    if (tier && config->budget == 0)
        return fail(CORF_INVALID, "a disk tier needs a memory budget");
    store *store = malloc(sizeof *store);
    if (!store)
        return fail_no_memory();
    *store = (struct store){
        .partitions = config->partitions,
        .tier = tier,
        .records_config = {config->partitions, tier != NULL,
                           config->budget == 0 ? config->will_need : NULL, config->context},
        .snapshots = {.generation = 1},
        .backlogs =
            {
                &store->budget,
                config->partitions,
                tier,
            },
    };
    budget_init(&store->budget, config->budget, tier != NULL);
    corf_status status =
        spill_start(&store->spiller, &store->budget, tier, config->wake, config->context);
    if (status == CORF_OK)
        *result = store;
    else
        store_free(store);
    return status;
}

static void free_table(store_table *table)
{
    change_log_forget(&table->snapshots.changes, &table->store->budget, LAST_GENERATION);
    cold_rows_free(&table->cold);
    lru_free(&table->lru);
    partition_map_free(&table->partitions);
    records_free(&table->records);
    row_updater_free(table->updater);
    ASSERT(table->account.bytes == sizeof *table);
    account_free(&table->account, table, sizeof *table);
}

void store_free(store *store)
{
    if (!store)
        return;
    while (store->snapshots.first)
        snapshot_free(store->snapshots.first);
    spill_stop(&store->spiller);
    for (size_t i = 0; i < store->tables.count; i++)
        free_table(store->tables.items[i]);
    slab_free(&store->tables.slab, NULL);
    slab_free(&store->found_rows, NULL);
    free(store);
}

/* Call free_table() even after a failure. */
static corf_status assemble_table(store_table *table, store *store, const table_spec *spec)
{
    static _Atomic uint64_t last_id;
    bool admits = table_spec_admits(spec);
    bool evicts = table_spec_evicts(spec);
    *table = (store_table){
        .store = store,
        .id = ++last_id << 32 | store->tables.count,
        .dim = spec->options.dim,
        .format = row_format_of(spec, spec->options.dtype),
        .row_overhead = INDEX_BYTES + (evicts && !store->tier ? sizeof(lru_node) : 0) +
                        (admits ? FREQUENCY_BYTES : 0),
        .admits = admits,
        .evicts = evicts,
        .account = {.parent = &store->budget.total},
        .partitions = {.account = &table->account,
                       .queues = {.parent = &table->account},
                       .count = store->partitions,
                       .max_rows = spec->options.max_rows},
        .lru = {.records = &table->records},
        .cold = {.records = &table->records,
                 .partitions = &table->partitions,
                 .context = &store->spiller.context},
        .snapshots = {.name = table->spec.name,
                      .layout = chunk_layout_of(spec),
                      .cold = &table->cold,
                      .lru = evicts ? &table->lru : NULL,
                      .pool = &store->backlogs},
        .spec = *spec,
    };
    account_add(&table->account, sizeof *table);
    TRY(records_init(&table->records, spec, &store->records_config, &table->account));
    TRY(row_updater_new_stored(spec, &table->updater));
    if (!slab_list_push(&store->tables, table, &store->budget.total))
        return fail_no_memory();
    if (spill_add_table(&store->spiller, &table->cold))
        return CORF_OK;
    store->tables.count--;
    return fail_no_memory();
}

corf_status store_add_table(store *store, const table_spec *spec, store_table **result)
{
    TRY(table_spec_check_partitions(spec, store->partitions));
    store_table *table = malloc(sizeof *table);
    if (!table)
        return fail_no_memory();
    corf_status status = assemble_table(table, store, spec);
    if (status == CORF_OK)
        *result = table;
    else
        free_table(table);
    return status;
}

uint32_t store_table_number(const store_table *table)
{
    return (uint32_t)table->id;
}

const table_spec *store_table_spec(const store_table *table)
{
    return &table->spec;
}

uint64_t store_rows(const store_table *table)
{
    return table->records.stored;
}

uint64_t store_partition_rows(const store_table *table, uint32_t partition)
{
    return records_in_partition(&table->records, partition);
}

uint64_t store_bytes(const store_table *table)
{
    return table->account.bytes;
}
