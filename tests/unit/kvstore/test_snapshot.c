/* The format of chunks, and what the model does not reach: other partitions, damage, limits. */
#include "tests/unit/kvstore/stores.h"

static const store_config seven = {.partitions = 7};

static corf_table_options lively(void)
{
    corf_table_options options = sparse_options(1, corf_adagrad(1));
    options.admit_after = 2;
    options.evict_after = 100;
    options.clicks = true;
    return options;
}

#define CHUNK(text)                                                                                \
    {                                                                                              \
        NULL, text, sizeof(text) - 1                                                               \
    }
#define HEAD(kind) "\1\0" kind "\0\0\0\0\0\1\0\0\0\1\0\0\0"
#define SMALL(byte) byte "\0\0\0\0\0\0\0"

/* One partition, advanced to step 3. Key 5 was pushed twice in step 4, and key 0 once. */
static snapshot_chunk version_1[] = {
    CHUNK(HEAD("\3") SMALL("\4") SMALL("\3") SMALL("\2")),
    CHUNK(HEAD("\4") "\1\x80\0\0\0\0\0\0"),
    CHUNK(HEAD("\0") SMALL("\5") SMALL("\4")
              SMALL("\2") "\0\0\x80\xbf\0\0\x80\x40\0\0\0\x3f\0\0\0\x3f"),
};

static void version_1_is_written_and_read_as_ever(void **state)
{
    (void)state;
    store *store;
    store_table *table = open_table((store_config){.partitions = 1}, lively(), &store);
    MUST(store_advance(table, NULL, 3));
    MUST(write_range(table, WRITE_PUSH, 0, 1, 2, 4));
    MUST(write_range(table, WRITE_PUSH, 5, 1, 2, 4));
    MUST(write_range(table, WRITE_PUSH, 5, 1, 2, 4));
    MUST(write_range(table, WRITE_CLICKS, 5, 1, 0.5F, 4));
    saved written = save_all(store, (snapshot_request){0});
    assert_int_equal(written.count, COUNT_OF(version_1));
    for (size_t i = 0; i < written.count; i++) {
        assert_int_equal(written.chunks[i].size, version_1[i].size);
        assert_memory_equal(written.chunks[i].bytes, version_1[i].bytes, version_1[i].size);
    }
    saved_free(&written);
    store_free(store);

    table = open_table(seven, lively(), &store);
    saved_load(&(saved){version_1, COUNT_OF(version_1), 1}, table, NULL);
    MUST(snapshot_load_end(store, NULL));
    assert_range(table, 5, 1, true, -1);
    MUST(write_range(table, WRITE_PUSH, 0, 1, 2, 4));
    assert_range(table, 0, 1, true, -1);
    store_free(store);
}

static void a_damaged_chunk_is_refused_or_harmless(void **state)
{
    (void)state;
    uint64_t random = 3;
    size_t refused = 0;
    for (int round = 0; round < 3000; round++) {
        store *store;
        store_table *table = open_table(seven, lively(), &store);
        const snapshot_chunk *chunk = &version_1[round % COUNT_OF(version_1)];
        size_t size = round % 5 ? chunk->size : 1 + random_below(&random, chunk->size);
        uint8_t *bytes = memcpy(malloc(size), chunk->bytes, size);
        bytes[random_below(&random, size)] ^= 1 << random_below(&random, 8);
        corf_status status = snapshot_load(table, bytes, size, NULL);
        if (status != CORF_OK) {
            assert_fails(status, CORF_CORRUPT, "table \"emb\": a chunk");
            assert_int_equal(store_rows(table), 0);
            refused++;
        }
        MUST(snapshot_load_end(store, NULL));
        MUST(write_range(table, WRITE_PUSH, 0, 10, 1, 200));
        free(bytes);
        store_free(store);
    }
    assert_true(refused > 1000);
}

/* Loads a chain into a store that owns every other partition. */
static uint64_t load_half(const saved *chain, size_t length, uint32_t partitions, uint32_t half)
{
    store *store;
    store_table *table = open_table((store_config){.partitions = partitions}, lively(), &store);
    bool owned[CORF_MAX_PARTITIONS];
    for (uint32_t i = 0; i < partitions; i++)
        owned[i] = i % 2 == half;
    for (const saved *link = chain; link < chain + length; link++)
        for (const snapshot_chunk *at = link->chunks; at < link->chunks + link->count; at++)
            MUST(snapshot_load(table, at->bytes, at->size, owned));
    MUST(snapshot_load_end(store, NULL));
    uint64_t rows = store_rows(table);
    for (uint64_t key = 0; key < 22000; key += 7) {
        if (!owned[partition_of_key(key, partitions)])
            continue;
        assert_range(table, key, 1, key >= 15000 && key < 20000,
                     key >= 15000 && key < 20000 ? 3 : 0);
        MUST(write_range(table, WRITE_ADD, key, 1, 1, 60));
        assert_range(table, key, 1, key >= 15000, key < 15000 ? 0 : key < 20000 ? 4 : 1);
    }
    MUST(store_advance(table, NULL, 161));
    assert_int_equal(store_rows(table), 0);
    store_free(store);
    return rows;
}

static void a_base_and_a_delta_load_on_any_number_of_partitions(void **state)
{
    (void)state;
    store *store;
    store_table *table = open_table(seven, lively(), &store);
    MUST(write_range(table, WRITE_ASSIGN, 0, 20000, 3, 50));
    snapshot *base;
    MUST(snapshot_take(store, &(snapshot_request){.as_base = true}, &base));
    MUST(write_range(table, WRITE_REMOVE, 0, 15000, 0, 51)); /* too many to list */
    MUST(write_range(table, WRITE_PUSH, 20000, 2000, 1, 52));
    saved chain[2] = {{0}, save_all(store, (snapshot_request){.base = base})};
    while (save_some(base, &chain[0]))
        continue;
    assert_true(chain[0].rows == 20000 && chain[1].rows == 5000);
    const uint32_t counts[] = {1, 3, 7, 256};
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        assert_int_equal(load_half(chain, 2, counts[i], 0) + load_half(chain, 2, counts[i], 1),
                         5000);
    saved_free(&chain[0]);
    saved_free(&chain[1]);
    store_free(store);
}

static void a_delta_holds_only_what_changed_in_each_table(void **state)
{
    (void)state;
    store *store;
    store_table *first = open_table(seven, sparse_options(4, corf_sum()), &store);
    MUST(write_range(first, WRITE_PUSH, 0, 10000, 1, 0));
    uint64_t before = store_memory(store);
    snapshot *base;
    MUST(snapshot_take(store, &(snapshot_request){.as_base = true}, &base));
    assert_true(store_memory(store) < before + 4 * KIB);
    store_table *later;
    MUST(store_add_table(store, store_table_spec(first), &later));
    MUST(write_range(later, WRITE_PUSH, 0, 1, 1, 0));
    MUST(write_range(first, WRITE_PUSH, 0, 1, 1, 0));
    MUST(write_range(first, WRITE_REMOVE, 1, 1, 0, 0));
    saved delta = save_all(store, (snapshot_request){.base = base});
    assert_true(delta.count == 3 && delta.rows == 2);
    assert_true(delta.chunks[0].table == first && delta.chunks[2].table == later);
    snapshot *refused;
    assert_fails(snapshot_take(store, &(snapshot_request){first, .base = base}, &refused),
                 CORF_INVALID, "same tables");
    saved_free(&delta);
    store_free(store);
}

static void without_room_the_snapshot_fails_and_the_write_does_not(void **state)
{
    (void)state;
    store *store;
    store_config config = {.partitions = 7, .budget = 2 * MIB};
    store_table *table = open_table(config, sparse_options(32, corf_sum()), &store);
    MUST(write_range(table, WRITE_PUSH, 0, 10000, 1, 0));
    uint64_t before = store_memory(store);
    snapshot *snapshot;
    MUST(snapshot_take(store, &(snapshot_request){0}, &snapshot));
    MUST(write_range(table, WRITE_PUSH, 0, 10000, 1, 0));
    assert_range(table, 0, 10000, true, 2);
    snapshot_chunk chunk;
    assert_fails(snapshot_read(snapshot, &chunk), CORF_LIMIT, "keeping a snapshot: the memory");
    snapshot_free(snapshot);
    assert_int_equal(store_memory(store), before);
    store_free(store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(version_1_is_written_and_read_as_ever),
        cmocka_unit_test(a_damaged_chunk_is_refused_or_harmless),
        cmocka_unit_test(a_base_and_a_delta_load_on_any_number_of_partitions),
        cmocka_unit_test(a_delta_holds_only_what_changed_in_each_table),
        cmocka_unit_test(without_room_the_snapshot_fails_and_the_write_does_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
