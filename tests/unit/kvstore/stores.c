#include "tests/unit/kvstore/stores.h"

void must_at(corf_status status, const char *call, const char *file, int line)
{
    if (status == CORF_OK)
        return;
    print_error("%s: %s: %s\n", call, status_name(status), error_text());
    fail_at(file, line);
}

uint64_t random_below(uint64_t *state, uint64_t bound)
{
    *state += UINT64_C(0x9e3779b97f4a7c15);
    return hash_key(*state) % bound;
}

float random_float(uint64_t *state)
{
    return (float)random_below(state, 1 << 24) * 0x1p-23F - 1;
}

float *random_floats(uint64_t *state, size_t count)
{
    float *values = calloc(count + 1, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = random_float(state);
    return values;
}

uint64_t *key_range(uint64_t first, size_t count)
{
    uint64_t *keys = calloc(count + 1, sizeof *keys);
    for (size_t i = 0; i < count; i++)
        keys[i] = first + i;
    return keys;
}

corf_table_options sparse_options(uint32_t dim, corf_optimizer optimizer)
{
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.dim = dim;
    options.optimizer = optimizer;
    return options;
}

table_spec spec_of(corf_table_options options)
{
    table_spec spec;
    MUST(table_spec_make(&spec, "emb", false, &options));
    return spec;
}

store_table *open_table(store_config config, corf_table_options options, store **result)
{
    table_spec spec = spec_of(options);
    store_table *table;
    MUST(store_new(&config, result));
    MUST(store_add_table(*result, &spec, &table));
    return table;
}

corf_status write_range(store_table *table, write_kind kind, uint64_t first, size_t count,
                        float value, uint64_t step)
{
    size_t floats = count * store_write_floats(table, kind);
    uint64_t *keys = key_range(first, count);
    float *values = calloc(floats + 1, sizeof *values);
    for (size_t i = 0; i < floats; i++)
        values[i] = value;
    corf_status status = store_apply(
        table, &(store_write){kind, keys, count, values, 1, 1, step, false, false, NULL});
    free(keys);
    free(values);
    return status;
}

void assert_range(store_table *table, uint64_t first, size_t count, bool stored, float value)
{
    size_t dim = store_table_spec(table)->options.dim;
    uint64_t *keys = key_range(first, count);
    float *values = calloc(count * dim, sizeof *values);
    uint8_t *found = calloc(count, 1);
    MUST(store_pull(table, keys, count, values, found));
    for (size_t i = 0; i < count; i++)
        if (found[i] != stored || values[i * dim] != value)
            fail_msg("key %zu: found %d, with %g", (size_t)keys[i], found[i], values[i * dim]);
    free(keys);
    free(values);
    free(found);
}

bool save_some(snapshot *snapshot, saved *saved)
{
    snapshot_chunk chunk;
    corf_status status = snapshot_read(snapshot, &chunk);
    if (status == CORF_DONE)
        return false;
    MUST(status);
    assert_in_range(chunk.size, 0, SNAPSHOT_MAX_CHUNK);
    if (chunk.size == 0)
        return true;
    saved->rows += snapshot_chunk_rows(&chunk, NULL, NULL);
    chunk.bytes = memcpy(malloc(chunk.size), chunk.bytes, chunk.size);
    saved->chunks = reallocarray(saved->chunks, saved->count + 1, sizeof chunk);
    saved->chunks[saved->count++] = chunk;
    return true;
}

saved save_all(store *store, snapshot_request request)
{
    saved saved = {0};
    snapshot *snapshot;
    MUST(snapshot_take(store, &request, &snapshot));
    while (save_some(snapshot, &saved))
        continue;
    snapshot_free(snapshot);
    return saved;
}

void saved_load(const saved *saved, store_table *table, const bool *owned)
{
    for (size_t i = 0; i < saved->count; i++)
        MUST(snapshot_load(table, saved->chunks[i].bytes, saved->chunks[i].size, owned));
}

void saved_free(saved *saved)
{
    for (size_t i = 0; i < saved->count; i++)
        free((void *)saved->chunks[i].bytes);
    free(saved->chunks);
    *saved = (struct saved){0};
}

uint64_t partition_digest(store *store, uint32_t partition)
{
    bool only[CORF_MAX_PARTITIONS] = {false};
    only[partition] = true;
    saved all = save_all(store, (snapshot_request){.partitions = only});
    uint64_t digest = 0;
    for (size_t i = 0; i < all.count; i++) {
        uint32_t found;
        digest += snapshot_chunk_digest(&all.chunks[i], &found);
        assert_int_equal(found, partition);
    }
    saved_free(&all);
    return digest;
}
