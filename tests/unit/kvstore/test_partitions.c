/* Partitions that come and go, in what the model does not reach: costs, limits and failures. */
#include "tests/unit/kvstore/stores.h"

enum { PARTITIONS = 4, ROWS = 200000 };

static const store_config unlimited = {.partitions = PARTITIONS};

static corf_table_options lively(void)
{
    corf_table_options options = sparse_options(8, corf_sum());
    options.admit_after = 3;
    options.evict_after = 100;
    return options;
}

/* Returns the number of calls. */
static size_t purge(store *store, uint32_t partition)
{
    size_t calls = 1;
    corf_status status;
    for (; (status = store_purge(store, partition)) == CORF_OK; calls++)
        continue;
    assert_int_equal(status, CORF_DONE);
    return calls;
}

static void purging_goes_in_small_steps_and_gives_memory_back(void **state)
{
    (void)state;
    store *store;
    store_table *tables[2] = {open_table(unlimited, lively(), &store)};
    table_spec plain = spec_of(sparse_options(8, corf_sum()));
    MUST(store_add_table(store, &plain, &tables[1]));
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        MUST(write_range(tables[i], WRITE_ASSIGN, 0, ROWS, 1, 0));
    MUST(write_range(tables[0], WRITE_PUSH, ROWS, ROWS, 1, 0));
    uint64_t full = store_bytes(tables[0]) + store_bytes(tables[1]);
    uint64_t kept = partition_digest(store, 3);
    for (uint32_t partition = 0; partition < 3; partition++)
        assert_true(purge(store, partition) > 2 * ROWS / PARTITIONS / 4000);
    assert_true(store_bytes(tables[0]) + store_bytes(tables[1]) < full * 0.3);
    assert_int_equal(partition_digest(store, 3), kept);
    purge(store, 3);
    assert_true(store_bytes(tables[0]) + store_bytes(tables[1]) < full * 0.03);
    assert_fails(store_purge(store, PARTITIONS), CORF_INVALID, "no partition 4");
    store_free(store);
}

static void a_delta_follows_a_partition_that_left_and_began_again(void **state)
{
    (void)state;
    store *stores[2];
    store_table *table = open_table(unlimited, lively(), &stores[0]);
    MUST(write_range(table, WRITE_ASSIGN, 0, 1000, 1, 50));
    MUST(write_range(table, WRITE_PUSH, 1000, 1000, 1, 50));
    snapshot *base;
    MUST(snapshot_take(stores[0], &(snapshot_request){.as_base = true}, &base));
    purge(stores[0], 1);
    purge(stores[0], 2);
    MUST(store_advance(table, (bool[PARTITIONS]){false, true}, 7));
    saved chain[2] = {{0}, save_all(stores[0], (snapshot_request){.base = base})};
    while (save_some(base, &chain[0]))
        continue;
    assert_int_equal(chain[0].rows, 1000);
    table = open_table(unlimited, lively(), &stores[1]);
    for (size_t i = 0; i < COUNT_OF(chain); i++) {
        saved_load(&chain[i], table, NULL);
        saved_free(&chain[i]);
    }
    MUST(snapshot_load_end(stores[1], NULL));
    for (uint32_t i = 0; i < PARTITIONS; i++)
        assert_int_equal(partition_digest(stores[1], i), partition_digest(stores[0], i));
    store_free(stores[0]);
    store_free(stores[1]);
}

static void a_store_that_only_advanced_a_partition_does_not_undo_its_frequencies(void **state)
{
    (void)state;
    store *stores[3];
    store_table *tables[3];
    for (size_t i = 0; i < 3; i++)
        tables[i] = open_table(unlimited, lively(), &stores[i]);
    MUST(write_range(tables[0], WRITE_PUSH, 0, 100, 1, 5));
    MUST(store_advance(tables[1], NULL, 5));
    for (size_t i = 0; i < 2; i++) {
        saved all = save_all(stores[i], (snapshot_request){0});
        saved_load(&all, tables[2], NULL);
        saved_free(&all);
    }
    MUST(snapshot_load_end(stores[2], NULL));
    assert_int_equal(partition_digest(stores[2], 0), partition_digest(stores[0], 0));
    for (size_t i = 0; i < 3; i++)
        store_free(stores[i]);
}

/* Of a short history, or of one that differs from it in one respect. */
static uint64_t digest_of_variant(int variant)
{
    store *store;
    store_table *tables[2] = {open_table((store_config){.partitions = 1}, lively(), &store)};
    table_spec twin;
    corf_table_options options = lively();
    MUST(table_spec_make(&twin, "twin", false, &options));
    MUST(store_add_table(store, &twin, &tables[1]));
    store_table *table = tables[variant == 1];
    MUST(write_range(table, WRITE_ASSIGN, variant == 2, 1, 1, 0));
    MUST(write_range(table, WRITE_ASSIGN, variant != 2, 1, 1, 0));
    MUST(write_range(table, WRITE_ASSIGN, 2, 1, variant == 3 ? -0.0F : 0, variant == 4));
    MUST(write_range(table, WRITE_PUSH, variant == 5 ? 8 : 9, 1, 1, 0));
    MUST(store_advance(table, NULL, variant == 6 ? 3 : 2));
    uint64_t digest = partition_digest(store, 0);
    store_free(store);
    return digest;
}

static void a_digest_tells_every_kind_of_difference(void **state)
{
    (void)state;
    assert_int_equal(digest_of_variant(0), digest_of_variant(0));
    for (int variant = 1; variant <= 6; variant++)
        assert_int_not_equal(digest_of_variant(variant), digest_of_variant(0));
}

static void a_snapshot_of_one_partition_costs_as_much_as_that(void **state)
{
    (void)state;
    store *store;
    store_config config = {.partitions = 256};
    store_table *table = open_table(config, sparse_options(8, corf_sum()), &store);
    MUST(write_range(table, WRITE_PUSH, 0, ROWS, 1, 0));
    uint64_t before = store_memory(store);
    bool only[256] = {[200] = true};
    snapshot *snapshot;
    MUST(snapshot_take(store, &(snapshot_request){.partitions = only}, &snapshot));
    memset(only, true, sizeof only);
    MUST(write_range(table, WRITE_PUSH, 0, ROWS, 1, 0));
    assert_true(store_memory(store) - before < before / 100);
    saved read = {0};
    size_t calls = 0;
    while (save_some(snapshot, &read))
        calls++;
    assert_in_range(calls, 1, 2);
    assert_int_equal(read.rows, store_partition_rows(table, 200));
    saved_free(&read);
    store_free(store);
}

static void a_replica_is_not_refused_by_its_budget(void **state)
{
    (void)state;
    static const float values[1000 * 9] = {0};
    fake_tier *broken = fake_tier_new();
    broken->fail_writes = true;
    tier *tiers[] = {NULL, &broken->tier};
    for (size_t i = 0; i < COUNT_OF(tiers); i++) {
        store *store;
        store_config config = {PARTITIONS, 64 * KIB, .tier = tiers[i]};
        store_table *table = open_table(config, lively(), &store);
        for (write_kind kind = 0; kind < WRITE_KINDS; kind++) {
            uint64_t *keys = key_range(UINT64_C(1000) * kind, 1000);
            for (int again = 0; again < 3 && kind != WRITE_CLICKS; again++)
                MUST(store_apply(
                    table, &(store_write){kind, keys, 1000, values, 1, 1, 0, true, false, NULL}));
            free(keys);
        }
        assert_int_equal(store_rows(table), 7000);
        assert_int_not_equal(write_range(table, WRITE_ASSIGN, ROWS, 1, 1, 0), CORF_OK);
        store_free(store);
    }
    broken->tier.close(&broken->tier);
}

static void purging_empties_the_tier_and_outlasts_its_failures(void **state)
{
    (void)state;
    fake_tier *fake = fake_tier_new();
    store *store;
    store_config config = {PARTITIONS, 256 * KIB, .tier = &fake->tier};
    store_table *table = open_table(config, sparse_options(32, corf_sum()), &store);
    MUST(write_range(table, WRITE_PUSH, 0, 20000, 1, 0));
    uint64_t digest = partition_digest(store, 0);
    fake->fail_reads = true;
    assert_fails(store_purge(store, 0), CORF_IO, "table \"emb\": the disk is broken");
    fake->fail_reads = false;
    assert_int_equal(partition_digest(store, 0), digest);
    fake->fail_writes = true; /* a purge needs none */
    purge(store, 0);
    fake->fail_writes = false;
    MUST(write_range(table, WRITE_PUSH, 20000, 1000, 1, 0));
    for (uint32_t partition = 0; partition < PARTITIONS; partition++)
        purge(store, partition);
    for (int compactions = 0; fake->bytes > 0; compactions++) {
        assert_true(compactions < 1000);
        store_poll(store);
    }
    assert_range(table, 0, 20000, false, 0);
    store_free(store);
    fake->tier.close(&fake->tier);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(purging_goes_in_small_steps_and_gives_memory_back),
        cmocka_unit_test(a_delta_follows_a_partition_that_left_and_began_again),
        cmocka_unit_test(a_store_that_only_advanced_a_partition_does_not_undo_its_frequencies),
        cmocka_unit_test(a_digest_tells_every_kind_of_difference),
        cmocka_unit_test(a_snapshot_of_one_partition_costs_as_much_as_that),
        cmocka_unit_test(a_replica_is_not_refused_by_its_budget),
        cmocka_unit_test(purging_empties_the_tier_and_outlasts_its_failures),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
