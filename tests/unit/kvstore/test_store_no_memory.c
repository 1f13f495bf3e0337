/* Allocations are made to fail. The linker sends the store's calls here. */
#include "tests/unit/kvstore/stores.h"

/* While `armed`, the allocation at which the countdown reaches 0 fails, and any too large. */
static long countdown;
static size_t largest = SIZE_MAX;
static bool armed;

static bool fails(size_t size)
{
    return armed && (--countdown == 0 || size > largest);
}

#define WRAP(name, parameters, arguments)                                                          \
    void *__real_##name parameters;                                                                \
    void *__wrap_##name parameters;                                                                \
    void *__wrap_##name parameters                                                                 \
    {                                                                                              \
        return fails(size) ? NULL : __real_##name arguments;                                       \
    }

WRAP(malloc, (size_t size), (size))
WRAP(calloc, (size_t count, size_t size), (count, size))
WRAP(realloc, (void *memory, size_t size), (memory, size))
WRAP(aligned_alloc, (size_t alignment, size_t size), (alignment, size))

enum { KEYS = 300, DIM = 2 };

/* Of the rows and all the state, in whatever order they come. */
static uint64_t digest_of(const saved *saved)
{
    uint64_t digest = 0;
    for (size_t i = 0; i < saved->count; i++) {
        const uint32_t *words = saved->chunks[i].bytes;
        for (size_t at = 4; at < saved->chunks[i].size / sizeof *words; at++)
            digest += hash_key(words[at]);
    }
    return digest;
}

static void write_until_taken(store_table *table, write_kind kind, uint64_t first, uint64_t step)
{
    static const float values[KEYS * DIM] = {1, 2, 3};
    uint64_t *keys = key_range(first, KEYS);
    store_write write = {kind, keys, KEYS, values, 1, 1, step, false, false, NULL};
    uint64_t rows = store_rows(table);
    float pulled[KEYS * DIM];
    size_t lookup_size = store_lookup_size(table, KEYS);
    write.lookup = lookup_size > 0 ? malloc(lookup_size) : NULL;
    armed = true;
    corf_status status = store_pull_with_lookup(table, keys, KEYS, pulled, NULL, write.lookup);
    if (status == CORF_OK)
        status = store_apply(table, &write);
    armed = false;
    if (status != CORF_OK) {
        assert_fails(status, CORF_NO_MEMORY, "out of memory");
        assert_int_equal(store_rows(table), rows);
        MUST(store_apply(table, &write));
    }
    free(write.lookup);
    free(keys);
}

static uint64_t run(void)
{
    store *store;
    corf_table_options options = sparse_options(DIM, corf_adam(1));
    options.admit_after = 2;
    options.max_rows = 400;
    options.init = corf_uniform(0, 1);
    store_table *table = open_table((store_config){.partitions = 2}, options, &store);
    write_until_taken(table, WRITE_PUSH, 0, 1);
    write_until_taken(table, WRITE_PUSH, 100, 2);
    snapshot *open;
    MUST(snapshot_take(store, &(snapshot_request){.as_base = true}, &open));
    write_until_taken(table, WRITE_ASSIGN, 1000, 3);
    write_until_taken(table, WRITE_PUSH, 200, 4);
    write_until_taken(table, WRITE_REMOVE, 900, 5);

    size_t rows = 0;
    snapshot_chunk chunk;
    corf_status status;
    armed = true;
    while ((status = snapshot_read(open, &chunk)) == CORF_OK)
        rows += snapshot_chunk_rows(&chunk, NULL, NULL);
    armed = false;
    assert_true(status == CORF_DONE ? rows == 200 : status == CORF_NO_MEMORY);

    saved saved = save_all(store, (snapshot_request){0});
    uint64_t digest = digest_of(&saved);
    saved_free(&saved);
    store_free(store);
    return digest;
}

static void a_write_without_memory_changes_nothing(void **state)
{
    (void)state;
    uint64_t expected = run();
    long allocations = -countdown;
    assert_true(allocations > 50);
    for (long failing = 1; failing <= allocations; failing++) {
        countdown = failing;
        assert_int_equal(run(), expected);
    }
}

/* A thread of a large job has few partitions, so the queue of one can be a large part of all. */
static void finding_the_oldest_rows_on_disk_takes_a_small_part_of_the_budget(void **state)
{
    (void)state;
    enum { BUDGET = 1 << 20, ROWS = 40000, BATCH = 200 };
    corf_table_options options = sparse_options(16, corf_sum());
    options.max_rows = ROWS;
    fake_tier *fake = fake_tier_new();
    store *store;
    store_table *table =
        open_table((store_config){1, BUDGET, .tier = &fake->tier}, options, &store);
    countdown = 0;
    largest = BUDGET / 7;
    armed = true;
    for (uint64_t first = 0; first < ROWS * 3 / 2; first += BATCH)
        MUST(write_range(table, WRITE_PUSH, first, BATCH, 1, 0));
    armed = false;
    largest = SIZE_MAX;
    assert_range(table, 0, ROWS / 2, false, 0);
    assert_range(table, ROWS / 2, ROWS, true, 1);
    store_free(store);
    fake->tier.close(&fake->tier);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_write_without_memory_changes_nothing),
        cmocka_unit_test(finding_the_oldest_rows_on_disk_takes_a_small_part_of_the_budget),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
