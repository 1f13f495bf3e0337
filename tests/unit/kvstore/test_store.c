/* The store at sizes and limits that the model does not reach. */
#include "tests/unit/kvstore/stores.h"

#include <math.h>

static const store_config unlimited = {.partitions = 256};

static void a_table_grows_and_gives_its_memory_back(void **state)
{
    (void)state;
    enum { ROWS = 800000, BATCH = 20000 };
    store *store;
    store_table *table = open_table(unlimited, sparse_options(16, corf_adagrad(1)), &store);
    for (size_t i = 0; i < ROWS / BATCH; i++) {
        MUST(write_range(table, WRITE_ASSIGN, i * BATCH, BATCH, (float)i, 0));
        assert_true(i < 5 || store_bytes(table) <= 180 * store_rows(table));
    }
    assert_in_range(store_bytes(table), 136 * ROWS, 160 * ROWS);
    for (size_t i = 0; i < ROWS / BATCH - 1; i++) {
        assert_range(table, i * BATCH, BATCH, true, (float)i);
        MUST(write_range(table, WRITE_REMOVE, i * BATCH, BATCH, 0, 0));
    }
    assert_range(table, 0, BATCH, false, 0);
    assert_range(table, ROWS - BATCH, BATCH, true, 39);
    assert_int_equal(store_rows(table), BATCH);
    assert_true(store_bytes(table) < (size_t)200 * BATCH);
    store_free(store);
}

static void all_keys_are_valid_and_a_pull_makes_no_row(void **state)
{
    (void)state;
    store *store;
    corf_table_options options = sparse_options(CORF_MAX_DIM, corf_adam(1));
    options.init = corf_constant(2);
    store_table *table = open_table(unlimited, options, &store);
    assert_range(table, UINT64_MAX, 2, false, 2);
    assert_int_equal(store_rows(table), 0);
    MUST(write_range(table, WRITE_ADD, UINT64_MAX, 2, 1, 0));
    assert_range(table, UINT64_MAX, 2, true, 3);
    saved saved = save_all(store, (snapshot_request){0});
    assert_int_equal(saved.rows, 2);
    saved_free(&saved);
    store_free(store);
}

static void thousands_of_tiny_tables_are_cheap(void **state)
{
    (void)state;
    store *store;
    MUST(store_new(&(store_config){.partitions = CORF_MAX_PARTITIONS}, &store));
    table_spec spec = spec_of(sparse_options(4, corf_adagrad(1)));
    for (size_t i = 0; i < CORF_MAX_TABLES; i++) {
        store_table *table;
        MUST(store_add_table(store, &spec, &table));
        MUST(write_range(table, WRITE_PUSH, i, 10, 1, 0));
    }
    assert_true(store_memory(store) < 2 * KIB * CORF_MAX_TABLES);
    store_free(store);
}

static void a_bad_write_is_refused_and_changes_nothing(void **state)
{
    (void)state;
    store *store;
    store_table *table = open_table(unlimited, sparse_options(1, corf_sgd(1)), &store);
    uint64_t key = 1;
    float values[2] = {1};
    store_write write = {WRITE_PUSH, &key, 1, values, NAN, 1, 0, false, false, NULL};
    assert_fails(store_apply(table, &write), CORF_INVALID, "learning rate");
    write.lr = 1;
    write.divisor = 0;
    assert_fails(store_apply(table, &write), CORF_INVALID, "divisor 0");
    assert_fails(write_range(table, WRITE_KINDS, 1, 1, 1, 0), CORF_INVALID, "kind");
    assert_fails(write_range(table, WRITE_CLICKS, 1, 1, 1, 0), CORF_INVALID,
                 "\"emb\": it keeps no");
    assert_fails(store_pull_clicks(table, &key, 1, values), CORF_INVALID, "no clicks");
    assert_fails(store_shrink(table, 0, 1, 0), CORF_INVALID, "no clicks");
    assert_int_equal(store_rows(table), 0);

    table_spec dense;
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.init = corf_values(values);
    MUST(table_spec_make(&dense, "bias", true, &options));
    MUST(store_add_table(store, &dense, &table));
    assert_fails(write_range(table, WRITE_PUSH, dense.first_key, 2, 1, 0), CORF_INVALID, "blocks");
    assert_range(table, dense.first_key, 1, false, 0);
    store_free(store);
}

static void keys_not_admitted_cost_a_few_bytes(void **state)
{
    (void)state;
    enum { KEYS = 200000 };
    store *store;
    corf_table_options options = sparse_options(16, corf_sgd(1));
    options.admit_after = 3;
    store_table *table = open_table(unlimited, options, &store);
    for (size_t done = 0; done < (size_t)2 * KEYS; done += 1000)
        MUST(write_range(table, WRITE_PUSH, done % KEYS, 1000, 1, 0));
    assert_int_equal(store_rows(table), 0);
    assert_true(store_bytes(table) < (size_t)14 * KEYS);
    MUST(write_range(table, WRITE_PUSH, 0, 1000, 1, 0));
    assert_range(table, 0, 1000, true, -1);
    store_free(store);
}

static void each_push_is_a_new_chance_of_admission(void **state)
{
    (void)state;
    store *store;
    corf_table_options options = sparse_options(1, corf_sgd(1));
    options.admit_probability = 0.25;
    store_table *table = open_table(unlimited, options, &store);
    MUST(write_range(table, WRITE_PUSH, 0, 16000, 1, 0));
    assert_in_range(store_rows(table), 3800, 4200);
    MUST(write_range(table, WRITE_PUSH, 0, 16000, 1, 0));
    assert_in_range(store_rows(table), 6750, 7250);
    store_free(store);
}

static void rows_go_by_age_and_by_count(void **state)
{
    (void)state;
    store *store;
    corf_table_options options = sparse_options(1, corf_sum());
    options.evict_after = 5;
    options.max_rows = 1000;
    store_table *table = open_table(unlimited, options, &store);
    uint64_t late = UINT64_C(1) << 40;
    MUST(write_range(table, WRITE_PUSH, 0, 20000, 1, late));
    assert_int_equal(store_rows(table), 1000);
    assert_range(table, 0, 1000, false, 0);
    MUST(write_range(table, WRITE_PUSH, 19999, 1, 1, late + 1));
    MUST(store_advance(table, NULL, late + 5));
    assert_int_equal(store_rows(table), 1000);
    MUST(store_advance(table, NULL, late + 6));
    assert_int_equal(store_rows(table), 1);
    assert_range(table, 19999, 1, true, 2);
    store_free(store);
}

/* Returns how many rows it took. */
static size_t fill_to_the_budget(store_table *table)
{
    size_t rows = 0;
    corf_status status;
    while ((status = write_range(table, WRITE_PUSH, rows, 500, 1, 0)) == CORF_OK)
        rows += 500;
    assert_fails(status, CORF_LIMIT, "--data-dir");
    return rows;
}

static void growth_past_the_budget_is_refused_and_nothing_is_lost(void **state)
{
    (void)state;
    store *store;
    store_config config = {.partitions = 256, .budget = 4 * MIB};
    store_table *table = open_table(config, sparse_options(32, corf_sum()), &store);
    size_t rows = fill_to_the_budget(table);
    assert_in_range(store_memory(store), config.budget * 9 / 10, config.budget);
    assert_int_equal(write_range(table, WRITE_PUSH, 0, rows + 500, 1, 0), CORF_LIMIT);
    assert_range(table, 0, rows, true, 1);
    assert_range(table, rows, 500, false, 0);
    MUST(write_range(table, WRITE_PUSH, 0, 500, 1, 0));
    MUST(write_range(table, WRITE_REMOVE, 0, 1000, 0, 0));
    MUST(write_range(table, WRITE_PUSH, rows, 500, 1, 0));
    store_free(store);
}

static void a_push_with_room_reserved_is_not_refused(void **state)
{
    (void)state;
    enum { STAGED = 5000 };
    store *store;
    store_config config = {.partitions = 256, .budget = 4 * MIB};
    store_table *table = open_table(config, sparse_options(32, corf_sum()), &store);
    uint64_t *keys = key_range(1000000, STAGED);
    float *values = calloc((size_t)STAGED * 32, sizeof *values);
    uint64_t room;
    uint64_t more;
    MUST(store_reserve(table, keys, STAGED, 1000, &room));
    fill_to_the_budget(table);
    assert_fails(store_reserve(table, keys, STAGED, 0, &more), CORF_LIMIT, "budget");
    MUST(store_reserve(table, &(uint64_t){0}, 1, 200000, &more)); /* old rows still train */
    store_release(store, more);
    MUST(store_apply(table,
                     &(store_write){WRITE_PUSH, keys, STAGED, values, 1, 1, 0, true, false, NULL}));
    store_release(store, room);
    assert_range(table, 1000000, STAGED, true, 0);
    assert_true(store_memory(store) <= config.budget * 1.05);
    free(keys);
    free(values);
    store_free(store);
}

static void a_begun_write_is_seen_by_whatever_comes_next(void **state)
{
    (void)state;
    enum { KEYS = 300 };
    store *store;
    corf_table_options options = sparse_options(1, corf_adagrad(1));
    options.init = corf_constant(0);
    options.evict_after = 10;
    store_table *table = open_table(unlimited, options, &store);
    uint64_t *keys = key_range(0, KEYS);
    float ones[KEYS];
    for (size_t i = 0; i < KEYS; i++)
        ones[i] = 1;
    store_write add = {WRITE_ADD, keys, KEYS, ones, 1, 1, 1, false, false, NULL};
    MUST(store_begin(table, &add));
    assert_range(table, 0, KEYS, true, 1);
    MUST(store_begin(table, &add));
    MUST(store_begin(table, &add));
    store_finish(store);
    store_finish(store);
    assert_range(table, 0, KEYS, true, 3);
    MUST(store_begin(table, &add));
    MUST(store_advance(table, NULL, 100));
    assert_range(table, 0, KEYS, false, 0);
    free(keys);
    store_free(store);
}

static void rows_that_move_between_a_pull_and_its_push_are_found(void **state)
{
    (void)state;
    enum { KEYS = 1000 };
    store *store;
    corf_table_options options = sparse_options(4, corf_adagrad(1));
    options.init = corf_constant(0);
    store_table *table = open_table(unlimited, options, &store);
    MUST(write_range(table, WRITE_ASSIGN, 0, KEYS, 1, 0));
    MUST(write_range(table, WRITE_ASSIGN, KEYS, KEYS, 10, 0));
    assert_range(table, KEYS, KEYS, true, 10);
    MUST(write_range(table, WRITE_REMOVE, 0, KEYS / 2, 0, 0)); /* the last rows fill the gap */
    MUST(write_range(table, WRITE_ASSIGN, 5000, KEYS / 4, 7, 0));
    MUST(write_range(table, WRITE_ADD, KEYS, KEYS, 1, 0));
    assert_range(table, KEYS, KEYS, true, 11);
    assert_range(table, 5000, KEYS / 4, true, 7);
    assert_int_equal(store_rows(table), KEYS + KEYS / 2 + KEYS / 4);
    store_free(store);
}

static void a_push_is_misled_by_no_earlier_pull(void **state)
{
    (void)state;
    enum { KEYS = 1000 };
    store *store;
    table_spec spec = spec_of(sparse_options(1, corf_sum()));
    store_table *table = open_table(unlimited, spec.options, &store);
    MUST(write_range(table, WRITE_ASSIGN, 0, KEYS, 1, 0));

    store_table *twin; /* of the same keys in another table */
    MUST(store_add_table(store, &spec, &twin));
    MUST(write_range(twin, WRITE_ASSIGN, 7, KEYS, 5, 0));
    assert_range(table, 7, KEYS - 7, true, 1);
    MUST(write_range(twin, WRITE_ADD, 7, KEYS - 7, 1, 0));
    assert_range(twin, 7, KEYS - 7, true, 6);

    assert_range(table, 0, KEYS, true, 1); /* of keys that differ in one place */
    uint64_t *keys = key_range(0, KEYS);
    keys[501] = 9000;
    float zeros[KEYS] = {0};
    MUST(store_apply(table,
                     &(store_write){WRITE_ASSIGN, keys, KEYS, zeros, 1, 1, 0, false, false, NULL}));
    assert_range(table, 501, 1, true, 1);
    assert_range(table, 9000, 1, true, 0);
    free(keys);

    MUST(write_range(table, WRITE_REMOVE, 0, KEYS, 0, 0)); /* of keys that got their rows since */
    float values[KEYS];
    keys = key_range(0, KEYS);
    MUST(store_pull(table, keys, KEYS, values, NULL));
    MUST(write_range(table, WRITE_ASSIGN, 0, 10, 3, 0));
    MUST(write_range(table, WRITE_ASSIGN_IF_ABSENT, 0, KEYS, 4, 0));
    assert_range(table, 0, 10, true, 3);
    assert_range(table, 10, KEYS - 10, true, 4);
    assert_int_equal(store_rows(table), KEYS + 1);
    free(keys);
    store_free(store);
}

/* Does what the server's pager does, but would crash on memory that is not the table's. */
static void touch_foreseen(void *context, void *bytes, size_t size)
{
    for (size_t at = 0; at < size; at += 4 * KIB)
        assert_int_equal(((char *)bytes)[at], 0);
    *(size_t *)context += size;
}

static void only_a_large_table_without_a_budget_asks_for_pages_ahead(void **state)
{
    (void)state;
    enum { DIM = MIB / 4 / sizeof(float), ROWS_IN_MIB = 4 };
    for (uint64_t budget = 0; budget <= 256 * MIB; budget += 256 * MIB) {
        size_t asked = 0;
        store_config config = {1, budget, .will_need = touch_foreseen, .context = &asked};
        store *store;
        store_table *table = open_table(config, sparse_options(DIM, corf_sum()), &store);
        for (size_t mib = 0; mib < 80; mib++) {
            MUST(write_range(table, WRITE_ASSIGN, mib * ROWS_IN_MIB, ROWS_IN_MIB, 1, 0));
            assert_true(mib > 60 || asked == 0);
        }
        assert_in_range(asked, budget == 0 ? 12 * MIB : 0, budget == 0 ? 22 * MIB : 0);
        store_free(store);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_table_grows_and_gives_its_memory_back),
        cmocka_unit_test(all_keys_are_valid_and_a_pull_makes_no_row),
        cmocka_unit_test(thousands_of_tiny_tables_are_cheap),
        cmocka_unit_test(a_bad_write_is_refused_and_changes_nothing),
        cmocka_unit_test(keys_not_admitted_cost_a_few_bytes),
        cmocka_unit_test(each_push_is_a_new_chance_of_admission),
        cmocka_unit_test(rows_go_by_age_and_by_count),
        cmocka_unit_test(growth_past_the_budget_is_refused_and_nothing_is_lost),
        cmocka_unit_test(a_push_with_room_reserved_is_not_refused),
        cmocka_unit_test(a_begun_write_is_seen_by_whatever_comes_next),
        cmocka_unit_test(rows_that_move_between_a_pull_and_its_push_are_found),
        cmocka_unit_test(a_push_is_misled_by_no_earlier_pull),
        cmocka_unit_test(only_a_large_table_without_a_budget_asks_for_pages_ahead),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
