#include "tests/unit/kvstore/stores.h"

#include <glob.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "kvstore/memory/hash_sort.h"
#include "kvstore/tier/tier_rocksdb.h"

enum { BUDGET = 1 << 20, DIM = 128, ROWS = 10 * BUDGET / (4 * DIM), BATCH = 128 };
enum { RECORD_BYTES = 16 + 4 * DIM };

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

/* A compaction may have begun just after room was made. */
static void assert_within_budget(const store *store)
{
    assert_true(store_memory(store) <= BUDGET + BUDGET / 16);
}

static void push_all(store *store, store_table *table)
{
    for (size_t done = 0; done < ROWS; done += BATCH) {
        MUST(write_range(table, WRITE_PUSH, done, BATCH, 1, 0));
        assert_within_budget(store);
    }
}

static int set_up_empty(void **state)
{
    fixture *fixture = *state = calloc(1, sizeof *fixture);
    sem_init(&fixture->woken, 0, 0);
    fixture->fake = fake_tier_new();
    return 0;
}

/* A table of ten times the budget, all ones. Its first keys are in the tier. */
static int set_up(void **state)
{
    set_up_empty(state);
    fixture *fixture = *state;
    fixture->table = open_table(config_of(fixture, &fixture->fake->tier),
                                sparse_options(DIM, corf_sum()), &fixture->store);
    push_all(fixture->store, fixture->table);
    return 0;
}

/* Its store has no threads, so it does the same on every run. */
static void open_alone(fixture *fixture, corf_table_options options)
{
    fixture->table = open_table((store_config){16, BUDGET, .tier = &fixture->fake->tier}, options,
                                &fixture->store);
}

static int tear_down(void **state)
{
    fixture *fixture = *state;
    fixture->fake->hold_prefetches = false;
    store_free(fixture->store);
    size_t litter = fixture->fake->bytes;
    fixture->fake->tier.close(&fixture->fake->tier);
    free(fixture);
    return litter == 0 ? 0 : -1;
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

static void items_are_sorted_however_their_hashes_lie(void **state)
{
    (void)state;
    enum { COUNT = 5000 };
    static hashed_item items[COUNT];
    uint64_t random = 1;
    for (int bits = 0; bits <= 60; bits += 4) {
        for (size_t i = 0; i < COUNT; i++) {
            uint64_t hash = random_below(&random, UINT64_C(1) << bits);
            items[i] = (hashed_item){i % 3 == 0 ? ~hash : hash, i};
        }
        uint64_t sum = 0;
        for (size_t i = 0; i < COUNT; i++)
            sum += hash_key(items[i].hash + hash_key(items[i].value));
        hash_sort(items, COUNT);
        for (size_t i = 0; i < COUNT; i++) {
            assert_true(i == 0 || items[i - 1].hash <= items[i].hash);
            sum -= hash_key(items[i].hash + hash_key(items[i].value));
        }
        assert_int_equal(sum, 0);
    }
}

static void others_are_served_while_a_fetch_is_out(void **state)
{
    fixture *fixture = *state;
    assert_true(fixture->fake->own_reads < ROWS / 20); /* new keys needed hardly any */
    assert_range(fixture->table, ROWS - 10, 10, true, 1);
    size_t own_reads = fixture->fake->own_reads;
    fixture->fake->hold_prefetches = true;
    uint64_t fetch = fetch_range(fixture, 3000, 50);
    assert_int_equal(fetch_range(fixture, 3000, 10), fetch);
    assert_int_equal(fetch_range(fixture, ROWS - 10, 10), 0);
    assert_range(fixture->table, ROWS - 10, 10, true, 1);
    assert_false(store_fetched(fixture->store, fetch));
    fixture->fake->hold_prefetches = false;
    await(fixture, fetch);
    assert_range(fixture->table, 3000, 50, true, 1);
    assert_int_equal(fixture->fake->own_reads, own_reads);
}

static void a_slow_fetch_does_not_bring_back_an_old_value(void **state)
{
    fixture *fixture = *state;
    fixture->fake->hold_prefetches = true;
    fetch_range(fixture, 3000, 50);
    while (fixture->fake->prefetches == 0)
        sched_yield();
    push_all(fixture->store, fixture->table);
    uint64_t again = fetch_range(fixture, 3000, 50);
    assert_int_not_equal(again, 0);
    fixture->fake->hold_prefetches = false;
    await(fixture, again);
    assert_range(fixture->table, 0, ROWS, true, 2);
}

static void *release_prefetches_soon(void *fake)
{
    usleep(100000);
    ((fake_tier *)fake)->hold_prefetches = false;
    return NULL;
}

static void prefetches_that_fill_memory_are_waited_for_and_refuse_nothing(void **state)
{
    fixture *fixture = *state;
    uint64_t rooms[2];
    MUST(store_reserve(fixture->table, NULL, 0, BUDGET / 2 - KIB, &rooms[0]));
    fixture->fake->hold_prefetches = true;
    pthread_t releaser;
    assert_int_equal(pthread_create(&releaser, NULL, release_prefetches_soon, fixture->fake), 0);
    fetch_range(fixture, 3000, 100);
    fetch_range(fixture, 4000, 180);
    corf_status status = store_reserve(fixture->table, &(uint64_t){5000}, 1, 1, &rooms[1]);
    pthread_join(releaser, NULL);
    MUST(status);
    store_release(fixture->store, rooms[0] + rooms[1]);
}

static void rows_in_use_stay_in_memory(void **state)
{
    fixture *fixture = *state;
    size_t misses = 0;
    for (size_t round = 0; round < 100; round++) {
        size_t reads = fixture->fake->own_reads;
        MUST(write_range(fixture->table, WRITE_PUSH, 0, 500, 1, 0));
        misses += round > 0 ? fixture->fake->own_reads - reads : 0;
        assert_range(fixture->table, 1000 + 100 * round, 100, true, 1);
    }
    assert_true(misses < 100 * 500 / 20);
}

static void neither_a_scan_nor_new_keys_push_out_the_rows_that_are_used_often(void **state)
{
    enum { HOT = 200 };
    fixture *fixture = *state;
    open_alone(fixture, sparse_options(DIM, corf_sum()));
    push_all(fixture->store, fixture->table);
    for (int use = 0; use < 8; use++)
        assert_range(fixture->table, 0, HOT, true, 1);
    for (uint64_t first = HOT; first < 2 * (uint64_t)ROWS; first += BATCH) {
        fetch_range(fixture, first, BATCH);
        float values[BATCH * DIM];
        uint64_t *keys = key_range(first, BATCH);
        MUST(store_pull(fixture->table, keys, BATCH, values, NULL));
        MUST(write_range(fixture->table, WRITE_PUSH, first, BATCH, 1, 0));
        free(keys);
    }
    const tier *tier = &fixture->fake->tier;
    uint64_t hits = tier->hits;
    uint64_t misses = tier->misses;
    assert_true(misses > ROWS * 9 / 10);
    assert_range(fixture->table, 0, HOT, true, 1);
    assert_int_equal(tier->hits + tier->misses, hits + misses + HOT);
    assert_in_range(tier->misses - misses, 0, HOT / 20);
}

static void a_row_that_has_not_changed_is_not_written_again(void **state)
{
    fixture *fixture = *state;
    open_alone(fixture, sparse_options(DIM, corf_sum()));
    push_all(fixture->store, fixture->table);
    assert_range(fixture->table, 0, ROWS, true, 1);
    size_t written = fixture->fake->written_bytes;
    assert_range(fixture->table, 0, ROWS, true, 1);
    assert_int_equal(fixture->fake->written_bytes, written);
}

static void overwrites_keep_the_disk_within_its_bound_at_a_bounded_cost(void **state)
{
    enum { PASSES = 5 };
    fixture *fixture = *state;
    open_alone(fixture, sparse_options(DIM, corf_sum()));
    push_all(fixture->store, fixture->table);
    uint64_t random = 1;
    for (size_t done = 0; done < (size_t)PASSES * ROWS; done += 8) {
        MUST(write_range(fixture->table, WRITE_PUSH, random_below(&random, ROWS - 8), 8, 0, 0));
        assert_within_budget(fixture->store);
    }
    size_t table_bytes = (size_t)ROWS * RECORD_BYTES;
    assert_in_range(fixture->fake->most_bytes, table_bytes, table_bytes * 24 / 10);
    assert_in_range(fixture->fake->written_bytes, 0, table_bytes * (1 + PASSES) * 22 / 10);
    assert_range(fixture->table, 0, ROWS, true, 1);
}

/* A record takes 24 bytes, so the budget has 2.4 for each row, where an index entry takes 20. */
static void the_narrowest_rows_reach_ten_times_the_budget(void **state)
{
    enum { SMALL = BUDGET / 2, MANY = 10 * SMALL / 24 / 1000 * 1000 };
    fixture *fixture = *state;
    fixture->table = open_table((store_config){16, SMALL, .tier = &fixture->fake->tier},
                                sparse_options(1, corf_sum()), &fixture->store);
    for (size_t done = 0; done < MANY; done += 1000) {
        MUST(write_range(fixture->table, WRITE_PUSH, done, 1000, 1, 0));
        assert_true(store_memory(fixture->store) <= SMALL + SMALL / 8);
    }
    assert_int_equal(store_rows(fixture->table), MANY);
    assert_range(fixture->table, 0, MANY, true, 1);
}

static void a_narrow_table_that_evicts_does_too_with_the_same_bits(void **state)
{
    enum { NARROW = 16, MANY = 10 * BUDGET / (8 + 4 * NARROW), KEYS = 1000 };
    fixture *fixture = *state;
    corf_table_options options = sparse_options(NARROW, corf_sum());
    options.max_rows = MANY;
    options.evict_after = 200;
    open_alone(fixture, options);
    store *stores[2] = {fixture->store};
    store_table *tables[2] = {fixture->table,
                              open_table((store_config){.partitions = 16}, options, &stores[1])};
    uint64_t random = 1;
    for (uint64_t step = 0; step < 240; step++) {
        uint64_t old = random_below(&random, step * KEYS + 1);
        for (size_t i = 0; i < 2; i++) {
            MUST(write_range(tables[i], WRITE_PUSH, step * KEYS, KEYS, 1, step));
            MUST(write_range(tables[i], WRITE_PUSH, old, KEYS / 10, 1, step));
        }
        assert_within_budget(stores[0]);
    }
    assert_int_equal(store_rows(tables[0]), MANY);
    for (size_t i = 0; i < 2; i++)
        MUST(store_advance(tables[i], NULL, 380));
    assert_in_range(store_rows(tables[0]), 1, MANY / 2);
    for (uint32_t partition = 0; partition < 16; partition++)
        assert_int_equal(partition_digest(stores[0], partition),
                         partition_digest(stores[1], partition));
    store_free(stores[1]);
}

static void a_delta_reads_only_the_rows_that_have_changed(void **state)
{
    enum { CHANGED = 20 };
    fixture *fixture = *state;
    snapshot *base;
    MUST(snapshot_take(fixture->store, &(snapshot_request){.as_base = true}, &base));
    saved all = {0};
    while (save_some(base, &all))
        continue;
    MUST(write_range(fixture->table, WRITE_PUSH, 3000, CHANGED, 1, 0));
    assert_range(fixture->table, 5000, ROWS - 5000, true, 1); /* which sends them to disk */
    size_t reads = fixture->fake->own_reads;
    saved delta = save_all(fixture->store, (snapshot_request){.base = base});
    assert_true(all.rows == ROWS && delta.rows == CHANGED);
    assert_in_range(fixture->fake->own_reads - reads, 1, CHANGED);
    saved_free(&all);
    saved_free(&delta);
}

static void frequent_deltas_stay_cheap_while_an_old_base_is_kept(void **state)
{
    enum { CHANGED = 100, DELTAS = ROWS / CHANGED / 3 };
    fixture *fixture = *state;
    snapshot *old, *base;
    MUST(snapshot_take(fixture->store, &(snapshot_request){.as_base = true}, &old));
    MUST(snapshot_take(fixture->store, &(snapshot_request){.as_base = true}, &base));
    for (saved all = {0}; save_some(old, &all) | save_some(base, &all);)
        saved_free(&all);
    for (uint64_t i = 0; i < DELTAS; i++) {
        MUST(write_range(fixture->table, WRITE_PUSH, i * CHANGED, CHANGED, 1, 0));
        snapshot *next;
        MUST(snapshot_take(fixture->store, &(snapshot_request){.base = base, .as_base = true},
                           &next));
        snapshot_free(base);
        base = next;
        size_t reads = fixture->fake->own_reads;
        saved delta = {0};
        while (save_some(next, &delta))
            continue;
        assert_int_equal(delta.rows, CHANGED);
        assert_in_range(fixture->fake->own_reads - reads, 0, CHANGED);
        saved_free(&delta);
    }
    saved delta = save_all(fixture->store, (snapshot_request){.base = old});
    assert_int_equal(delta.rows, DELTAS * CHANGED);
    saved_free(&delta);
}

static void a_clear_in_a_delta_brings_no_evicted_row_back(void **state)
{
    enum { KEPT = ROWS / 4, WRITTEN = KEPT + 1000 };
    fixture *fixture = *state;
    corf_table_options options = sparse_options(DIM, corf_sum());
    options.max_rows = KEPT;
    open_alone(fixture, options);
    MUST(write_range(fixture->table, WRITE_PUSH, 0, WRITTEN, 1, 0));

    store *source;
    store_table *table = open_table((store_config){.partitions = 16}, options, &source);
    MUST(write_range(table, WRITE_PUSH, 0, 1000, 1, 0));
    snapshot *base;
    MUST(snapshot_take(source, &(snapshot_request){.as_base = true}, &base));
    for (uint32_t partition = 0; partition < 16; partition++)
        MUST(store_clear(table, partition));
    saved delta = save_all(source, (snapshot_request){.base = base});
    saved_load(&delta, fixture->table, NULL);
    MUST(snapshot_load_end(fixture->store, NULL));
    assert_range(fixture->table, 0, WRITTEN, false, 0);
    saved_free(&delta);
    store_free(source);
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
    open_alone(fixture, sparse_options(DIM, corf_sum()));
    push_all(fixture->store, fixture->table);
    MUST(write_range(fixture->table, WRITE_REMOVE, 0, ROWS - 1000, 0, 0));
    corf_table_options options = sparse_options(DIM, corf_sum());
    options.max_rows = 4000;
    table_spec spec = spec_of(options);
    store_table *second;
    MUST(store_add_table(fixture->store, &spec, &second));
    push_all(fixture->store, second);
    assert_in_range(store_bytes(fixture->table), 0, BUDGET / 5); /* its index, and no rows */
    assert_in_range(fixture->fake->bytes / RECORD_BYTES, 3000, 5000 * 5 / 2);
    assert_range(second, 0, 1000, false, 0);
    assert_range(fixture->table, ROWS - 1000, 1000, true, 1);
}

/* ---- RocksDB ---- */

static tier *open_database(char *path)
{
#ifdef __SANITIZE_THREAD__
    skip(); /* RocksDB is not instrumented, so the atomics that order its threads are unseen */
#endif
    assert_non_null(mkdtemp(path));
    tier *tier;
    MUST(tier_rocksdb_open(path, TIER_ROCKSDB_MIN_MEMORY, &tier));
    return tier;
}

static glob_t list_files(const char *path)
{
    char pattern[64];
    glob_t found;
    snprintf(pattern, sizeof pattern, "%s/rocksdb/*.sst", path);
    glob(pattern, 0, NULL, &found);
    return found;
}

static size_t bytes_in_files(const char *path)
{
    glob_t found = list_files(path);
    size_t bytes = 0;
    struct stat file;
    for (size_t i = 0; i < found.gl_pathc; i++)
        bytes += stat(found.gl_pathv[i], &file) == 0 ? (size_t)file.st_size : 0;
    globfree(&found);
    return bytes;
}

static void rocksdb_holds_ten_budgets_and_a_snapshot_of_them(void **state)
{
    fixture *fixture = *state;
    char path[] = "tier-XXXXXX";
    tier *tier = open_database(path);
    struct tier *second;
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
    tier->reclaim(tier);
    assert_in_range(bytes_in_files(path), 0, 7 * MIB); /* the newest, which are in level 0 */
    tier->close(tier);
    assert_int_equal(access(path, F_OK), -1);
}

static void files_that_a_few_pages_keep_alive_are_rewritten(void **state)
{
    fixture *fixture = *state;
    char path[] = "tier-XXXXXX";
    tier *tier = open_database(path);
    store *stores[2];
    store_table *tables[2];
    for (size_t i = 0; i < 2; i++)
        tables[i] =
            open_table(config_of(fixture, tier), sparse_options(DIM, corf_sum()), &stores[i]);
    for (size_t batch = 0; batch < 2 * ROWS / BATCH; batch++) {
        MUST(write_range(tables[0], WRITE_PUSH, batch * BATCH, BATCH, 1, 0));
        MUST(write_range(tables[1], WRITE_PUSH, batch * BATCH / 4, BATCH / 4, 1, 0));
    }
    assert_true(bytes_in_files(path) > 20 * MIB);
    store_free(stores[0]);
    assert_range(tables[1], 0, ROWS / 2, true, 1);
    for (int tries = 0; bytes_in_files(path) > 11 * MIB; tries++) {
        assert_true(tries < 30000);
        store_poll(stores[1]);
        usleep(1000);
    }
    assert_range(tables[1], 0, ROWS / 2, true, 1);
    store_free(stores[1]);
    tier->close(tier);
}

/* This tier is examined whenever RocksDB syncs a file on this thread. */
static _Thread_local tier *watched_tier;
static size_t syncs, watched_syncs;

__attribute__((visibility("default"))) int fdatasync(int fildes)
{
    if (watched_tier) {
        tier_health health;
        watched_tier->examine(watched_tier, &health);
        syncs++;
        watched_syncs += health.stalled > 0;
    }
    return (int)syscall(SYS_fdatasync, fildes);
}

static void a_disk_that_hangs_while_garbage_is_removed_would_be_named(void **state)
{
    fixture *fixture = *state;
    char path[] = "tier-XXXXXX";
    tier *tier = open_database(path);
    /* One of RocksDB's own threads may do the syncing, if it has a change to record as well. */
    for (int tries = 0; tries < 10 && syncs == 0; tries++) {
        store *store;
        store_table *table =
            open_table(config_of(fixture, tier), sparse_options(DIM, corf_sum()), &store);
        push_all(store, table);
        store_free(store);
        watched_tier = tier;
        tier->reclaim(tier);
        watched_tier = NULL;
    }
    tier->close(tier);
    assert_true(syncs > 0);
    assert_int_equal(watched_syncs, syncs);
}

static void a_damaged_page_is_named_and_the_others_are_served(void **state)
{
    fixture *fixture = *state;
    char path[] = "tier-XXXXXX";
    tier *tier = open_database(path);
    store *store;
    store_table *table =
        open_table(config_of(fixture, tier), sparse_options(DIM, corf_sum()), &store);
    push_all(store, table);
    glob_t found = list_files(path);
    assert_true(found.gl_pathc > 5);
    FILE *file = fopen(found.gl_pathv[2], "r+e");
    assert_true(fseek(file, 100000, SEEK_SET) == 0 && fputc(0x55, file) >= 0 && fclose(file) == 0);
    globfree(&found);

    size_t damaged = 0;
    for (uint64_t key = 0; key < ROWS; key++) {
        float values[DIM];
        corf_status status = store_pull(table, &key, 1, values, NULL);
        if (status == CORF_OK) {
            assert_true(values[0] == 1 && values[DIM - 1] == 1);
            continue;
        }
        damaged++;
        assert_fails(status, CORF_CORRUPT, " is damaged: ");
        assert_contains(error_text(), path);
        assert_contains(error_text(), ": page ");
    }
    assert_in_range(damaged, 1, 4096 / RECORD_BYTES);
    tier_health health;
    tier->examine(tier, &health);
    assert_int_equal(health.failure.status, CORF_CORRUPT);
    assert_true(health.reads > ROWS / 2 && health.bytes > (uint64_t)BUDGET * 9);
    store_free(store);
    tier->close(tier);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
#define TEST_EMPTY(name) cmocka_unit_test_setup_teardown(name, set_up_empty, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(items_are_sorted_however_their_hashes_lie),
        TEST(others_are_served_while_a_fetch_is_out),
        TEST(a_slow_fetch_does_not_bring_back_an_old_value),
        TEST(prefetches_that_fill_memory_are_waited_for_and_refuse_nothing),
        TEST(rows_in_use_stay_in_memory),
        TEST_EMPTY(neither_a_scan_nor_new_keys_push_out_the_rows_that_are_used_often),
        TEST_EMPTY(a_row_that_has_not_changed_is_not_written_again),
        TEST_EMPTY(overwrites_keep_the_disk_within_its_bound_at_a_bounded_cost),
        TEST_EMPTY(the_narrowest_rows_reach_ten_times_the_budget),
        TEST_EMPTY(a_narrow_table_that_evicts_does_too_with_the_same_bits),
        TEST(a_delta_reads_only_the_rows_that_have_changed),
        TEST(frequent_deltas_stay_cheap_while_an_old_base_is_kept),
        TEST_EMPTY(a_clear_in_a_delta_brings_no_evicted_row_back),
        TEST(a_broken_disk_loses_nothing),
        TEST_EMPTY(tables_take_memory_from_one_another_and_leave_no_litter),
        TEST_EMPTY(rocksdb_holds_ten_budgets_and_a_snapshot_of_them),
        TEST_EMPTY(files_that_a_few_pages_keep_alive_are_rewritten),
        TEST_EMPTY(a_disk_that_hangs_while_garbage_is_removed_would_be_named),
        TEST_EMPTY(a_damaged_page_is_named_and_the_others_are_served),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
