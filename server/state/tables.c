#include "server/state/tables.h"

#include "common/base/hash.h"

corf_status tables_reset(shard_tables *self, uint32_t partitions)
{
    ASSERT(!self->is_writing);
    tables_forget_versions(self);
    store_free(self->store);
    self->store = NULL;
    self->partitions = partitions;
    self->least_step = 0;
    self->is_unsaved = false;
    memset(self->changed_at, 0, sizeof self->changed_at);
    store_config config = self->context->config.store;
    config.partitions = partitions;
    TRY(store_new(&config, &self->store));
    EACH (table, &self->list) {
        (*table)->clock = (*table)->step = 0;
        TRY(store_add_table(self->store, &(*table)->spec, &(*table)->rows));
        ASSERT_RULE(23, store_rows((*table)->rows) == 0);
    }
    return CORF_OK;
}

void tables_free(shard_tables *self)
{
    tables_forget_versions(self);
    store_free(self->store);
    EACH (table, &self->list)
        free(*table);
    free(self->list.items);
    free(self->expiring.items);
}

static corf_status add(shard_tables *self, const Wire__NewTable *record)
{
    shard_table *table = calloc(1, sizeof *table);
    if (table == NULL || !list_push(&self->list, table)) {
        free(table);
        return fail_no_memory();
    }
    table->number = record->table;
    table->written.step = &self->open_step;
    table->status = (table_status)record->status;
    TRY(table_spec_decode(&table->spec, record->definition.data, record->definition.len));
    if (table->spec.options.evict_after != 0 && !list_push(&self->expiring, table))
        return fail_no_memory();
    return store_add_table(self->store, &table->spec, &table->rows);
}

corf_status tables_define(shard_tables *self, const Wire__NewTable *record, bool *has_dropped)
{
    *has_dropped = false;
    if (record->status >= TABLE_STATUSES)
        return malformed("a table has the status %u", record->status);
    if (record->table > self->list.count)
        return fail(CORF_INVALID, "table %u is out of order", record->table);
    if (record->table == self->list.count)
        return add(self, record);
    shard_table *table = self->list.items[record->table];
    *has_dropped = record->status == TABLE_DROPPED && table->status != TABLE_DROPPED;
    table->status = (table_status)record->status;
    for (uint32_t partition = 0; *has_dropped && partition < self->partitions; partition++)
        TRY(store_clear(table->rows, partition));
    self->is_unsaved |= *has_dropped;
    if (*has_dropped) {
        write_filter_forget(&table->written);
        read_leases_note_drop(&self->leases, &table->leases);
    }
    return CORF_OK;
}

corf_status tables_find(const shard_tables *self, uint32_t number, shard_table **table)
{
    if (number >= self->list.count)
        return fail(CORF_NOT_FOUND, "there is no table number %u", number);
    *table = self->list.items[number];
    return CORF_OK;
}

shard_table *tables_owner(const shard_tables *self, const store_table *rows)
{
    shard_table *table = self->list.items[store_table_number(rows)];
    ASSERT(table->rows == rows);
    return table;
}

corf_status table_check_exists(const shard_table *table)
{
    if (table->status != TABLE_DROPPED)
        return CORF_OK;
    return fail(CORF_NOT_FOUND, "table '%s' was dropped, or given another optimizer, meanwhile",
                table->spec.name);
}

corf_status tables_begin_write(shard_tables *self, shard_table *table, const store_write *write)
{
    ASSERT(!self->is_writing);
    TRY(store_begin(table->rows, write));
    self->is_writing = true;
    return CORF_OK;
}

void tables_finish_write(shard_tables *self)
{
    store_finish(self->store);
    self->is_writing = false;
}

uint64_t tables_count_push(shard_tables *self, shard_table *table, uint64_t pulled_clock,
                           bool is_new_call)
{
    table->clock += is_new_call;
    if (pulled_clock >= table->clock)
        return 1;
    self->counters[COUNT_STALENESS_SAMPLES]++;
    self->counters[COUNT_STALENESS_SUM] += table->clock - pulled_clock;
    return table->clock - pulled_clock;
}

bool table_advance(shard_table *table, uint64_t step)
{
    if (table->spec.options.evict_after == 0 || step <= table->step)
        return false;
    table->step = step;
    return true;
}

void tables_raise_least_step(shard_tables *self, uint64_t step)
{
    self->least_step = MAX(self->least_step, step);
}

void tables_open_step(shard_tables *self, uint64_t step)
{
    self->open_step = step;
}

void tables_set_unsaved(shard_tables *self, bool is_unsaved)
{
    self->is_unsaved = is_unsaved;
}

void tables_note_change(shard_tables *self, const shard_table *table, uint64_t position)
{
    if (table->number < CORF_MAX_TABLES)
        self->changed_at[table->number] = MAX(self->changed_at[table->number], position);
}

corf_status tables_read_versions(shard_tables *self, shard_table *table, const uint64_t *keys,
                                 size_t count, uint64_t *versions)
{
    ASSERT(table->spec.dense);
    if (table->versions == NULL)
        table->versions = calloc(table->spec.blocks, sizeof *table->versions);
    if (table->versions == NULL)
        return fail_no_memory();
    if (self->last_version == 0)
        self->last_version =
            hash_key(hash_key(self->context->out->incarnation) + self->context->config.worker) >> 1;
    for (size_t i = 0; i < count; i++) {
        uint64_t *version = &table->versions[keys[i] - table->spec.first_key];
        if (*version == 0)
            *version = ++self->last_version;
        versions[i] = *version;
    }
    return CORF_OK;
}

void table_outdate_versions(shard_table *table, const uint64_t *keys, size_t count)
{
    for (size_t i = 0; table->versions != NULL && i < count; i++)
        table->versions[keys[i] - table->spec.first_key] = 0;
    write_filter_note(&table->written, keys, count);
}

void tables_forget_versions(shard_tables *self)
{
    EACH (table, &self->list) {
        free((*table)->versions);
        (*table)->versions = NULL;
        write_filter_forget(&(*table)->written);
    }
}
