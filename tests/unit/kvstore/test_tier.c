#include "tests/unit/kvstore/stores.h"

#include <sched.h>
#include <semaphore.h>
#include <unistd.h>

#include "kvstore/tier/tier_rocksdb.h"

enum { BUDGET = 1 << 20, DIM = 128, ROWS = 10 * BUDGET / (4 * DIM), BATCH = 128 };

typedef struct fixture {
    fake_tier *fake;
    sem_t woken;
    store *store;
    store_table *table;
} fixture;

static void wake(void *context)
{
    sem_post(&((fixture *)context)->woken);
}

static store_config config_of(fixture *fixture, tier *tier)
{
    return (store_config){16, BUDGET, tier, wake, .context = fixture};
}

static void push_all(store *store, store_table *table)
{
    for (size_t done = 0; done < ROWS; done += BATCH) {
        MUST(write_range(table, WRITE_PUSH, done, BATCH, 1, 0));
        assert_true(store_memory(store) <= BUDGET + BUDGET / 32);
    }
}

/* A table of ten times the budget, all ones. Its first keys are in the tier. */
static int set_up(void **state)
{
    fixture *fixture = *state = calloc(1, sizeof *fixture);
    sem_init(&fixture->woken, 0, 0);
    fixture->fake = fake_tier_new();
    fixture->table = open_table(config_of(fixture, &fixture->fake->tier),
                                sparse_options(DIM, corf_sum()), &fixture->store);
    push_all(fixture->store, fixture->table);
    return 0;
}

static int tear_down(void **state)
{
    fixture *fixture = *state;
    fixture->fake->hold_reads = false;
    store_free(fixture->store);
    fixture->fake->tier.close(&fixture->fake->tier);
    free(fixture);
    return 0;
}

static uint64_t fetch_range(fixture *fixture, uint64_t first, size_t count)
{
    uint64_t *keys = key_range(first, count);
    uint64_t fetch = store_fetch(fixture->table, keys, count);
    free(keys);
    return fetch;
}

static void await(fixture *fixture, uint64_t fetch)
{
    while (!store_fetched(fixture->store, fetch)) {
        sem_wait(&fixture->woken);
        store_poll(fixture->store);
    }
}

static void others_are_served_while_a_fetch_is_out(void **state)
{
    fixture *fixture = *state;
    assert_true(fixture->fake->reads < ROWS / 20); /* new keys needed hardly any */
    assert_range(fixture->table, ROWS - 10, 10, true, 1);
    size_t own_reads = fixture->fake->own_reads;
    fixture->fake->hold_reads = true;
    uint64_t fetch = fetch_range(fixture, 3000, 50);
    assert_int_equal(fetch_range(fixture, 3000, 10), fetch);
    assert_int_equal(fetch_range(fixture, ROWS - 10, 10), 0);
    assert_range(fixture->table, ROWS - 10, 10, true, 1);
    assert_false(store_fetched(fixture->store, fetch));
    fixture->fake->hold_reads = false;
    await(fixture, fetch);
    assert_range(fixture->table, 3000, 50, true, 1);
    assert_int_equal(fixture->fake->own_reads, own_reads);
}

static void a_slow_fetch_does_not_bring_back_an_old_value(void **state)
{
    fixture *fixture = *state;
    fixture->fake->hold_reads = true;
    size_t reads = fixture->fake->reads;
    fetch_range(fixture, 3000, 50);
    while (fixture->fake->reads == reads)
        sched_yield();
    push_all(fixture->store, fixture->table);
    uint64_t again = fetch_range(fixture, 3000, 50);
    assert_int_not_equal(again, 0);
    fixture->fake->hold_reads = false;
    await(fixture, again);
    assert_range(fixture->table, 0, ROWS, true, 2);
}

static void rows_in_use_stay_in_memory(void **state)
{
    fixture *fixture = *state;
    size_t misses = 0;
    for (size_t round = 0; round < 100; round++) {
        size_t reads = fixture->fake->reads;
        MUST(write_range(fixture->table, WRITE_PUSH, 0, 500, 1, 0));
        misses += round > 0 ? fixture->fake->reads - reads : 0;
        assert_range(fixture->table, 1000 + 100 * round, 100, true, 1);
    }
    assert_true(misses < 100 * 500 / 20);
}

static void a_broken_disk_loses_nothing(void **state)
{
    fixture *fixture = *state;
    fixture->fake->fail_reads = true;
    await(fixture, fetch_range(fixture, 3000, 50));
    assert_fails(write_range(fixture->table, WRITE_PUSH, 3000, 50, 1, 0), CORF_IO, "broken");
    fixture->fake->fail_reads = false;

    fixture->fake->fail_writes = true;
    size_t rows = ROWS;
    corf_status status;
    while ((status = write_range(fixture->table, WRITE_PUSH, rows, BATCH, 1, 0)) == CORF_OK)
        rows += BATCH;
    assert_fails(status, CORF_IO, "rows cannot go to disk: the disk is broken");
    assert_range(fixture->table, 0, rows, true, 1);
    assert_true(store_memory(fixture->store) < BUDGET * 1.2);
    fixture->fake->fail_writes = false;
    MUST(write_range(fixture->table, WRITE_PUSH, rows, BATCH, 1, 0));
    assert_int_equal(store_rows(fixture->table), rows + BATCH);
    assert_range(fixture->table, 0, rows + BATCH, true, 1);
}

static void tables_take_memory_from_one_another_and_leave_no_litter(void **state)
{
    fixture *fixture = *state;
    MUST(write_range(fixture->table, WRITE_REMOVE, 0, ROWS - 1000, 0, 0));
    corf_table_options options = sparse_options(DIM, corf_sum());
    options.max_rows = 4000;
    table_spec spec = spec_of(options);
    store_table *second;
    MUST(store_add_table(fixture->store, &spec, &second));
    push_all(fixture->store, second);
    assert_true(store_bytes(fixture->table) < BUDGET / 20);
    assert_in_range(fixture->fake->entries, 3000, 5500);
    assert_range(second, 0, 1000, false, 0);
    assert_range(fixture->table, ROWS - 1000, 1000, true, 1);
}

static void rocksdb_holds_ten_budgets_and_a_snapshot_of_them(void **state)
{
    fixture *fixture = *state;
#ifdef __SANITIZE_THREAD__
    skip(); /* RocksDB is not instrumented, so the atomics that order its threads are unseen */
#endif
    char path[] = "tier-XXXXXX";
    assert_non_null(mkdtemp(path));
    tier *tier;
    struct tier *second;
    MUST(tier_rocksdb_open(path, TIER_ROCKSDB_MIN_MEMORY, &tier));
    assert_fails(tier_rocksdb_open(path, TIER_ROCKSDB_MIN_MEMORY, &second), CORF_UNAVAILABLE, path);
    store *stores[2];
    store_table *tables[2];
    for (size_t i = 0; i < 2; i++)
        tables[i] =
            open_table(config_of(fixture, tier), sparse_options(DIM, corf_sum()), &stores[i]);
    push_all(stores[0], tables[0]);
    snapshot *snapshot;
    MUST(snapshot_take(stores[0], &(snapshot_request){0}, &snapshot));
    push_all(stores[0], tables[0]);
    MUST(write_range(tables[0], WRITE_REMOVE, 0, 5000, 0, 0));
    saved before = {0};
    while (save_some(snapshot, &before))
        continue;
    saved after = save_all(stores[0], (snapshot_request){0});
    assert_true(before.rows == ROWS && after.rows == ROWS - 5000);
    saved_load(&before, tables[1], NULL);
    MUST(snapshot_load_end(stores[1], NULL));
    assert_range(tables[0], 0, 5000, false, 0);
    assert_range(tables[0], 5000, ROWS - 5000, true, 2);
    assert_range(tables[1], 0, ROWS, true, 1);
    saved_free(&before);
    saved_free(&after);
    store_free(stores[0]);
    assert_range(tables[1], 0, ROWS, true, 1);
    store_free(stores[1]);
    for (uint32_t space = tier->new_space(tier); space-- > 0;) {
        size_t left = 1;
        MUST(tier->scan(tier, &(tier_entry){.space = space}, UINT64_MAX, &left));
        assert_int_equal(left, 0);
    }
    tier->close(tier);
    assert_int_equal(access(path, F_OK), -1);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(others_are_served_while_a_fetch_is_out),
        TEST(a_slow_fetch_does_not_bring_back_an_old_value),
        TEST(rows_in_use_stay_in_memory),
        TEST(a_broken_disk_loses_nothing),
        TEST(tables_take_memory_from_one_another_and_leave_no_litter),
        TEST(rocksdb_holds_ten_budgets_and_a_snapshot_of_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
