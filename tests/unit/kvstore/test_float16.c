/* Tables that store float16. test_store_model.c follows their bits through moves, checkpoints and
 * the tier. */
#include "tests/unit/kvstore/stores.h"

#include <math.h>
#include <xxhash.h>

#include "common/numeric/float_bits.h"
#include "common/numeric/vector.h"
#include "common/table/optimizer_spec.h"

static store_table *open_float16(corf_table_options options, store **result)
{
    options.dtype = CORF_FLOAT16;
    return open_table((store_config){.partitions = 1}, options, result);
}

static corf_status write_rows(store_table *table, write_kind kind, const uint64_t *keys,
                              size_t count, const float *values)
{
    store_write write = {kind, keys, count, values, .lr = 0.1, .divisor = 1};
    TRY(store_check_range(table, &write));
    return store_apply(table, &write);
}

static double mean_value(store_table *table, size_t count)
{
    size_t total = count * store_table_spec(table)->options.dim;
    uint64_t *keys = key_range(0, count);
    float *values = malloc(total * sizeof *values);
    MUST(store_pull(table, keys, count, values, NULL));
    double sum = 0;
    for (size_t i = 0; i < total; i++)
        sum += values[i];
    free(keys);
    free(values);
    return sum / (double)total;
}

static void every_float16_survives_an_assignment_and_an_empty_update(void **state)
{
    (void)state;
    enum { FINITE = 0x7c00, DIM = 2 * FINITE };
    static float values[DIM], zeros[DIM], pulled[DIM];
    for (uint32_t half = 1; half < FINITE; half++) {
        values[half] = float_of_float16((uint16_t)half);
        values[FINITE + half] = -values[half];
    }
    store *store;
    store_table *table = open_float16(sparse_options(DIM, corf_sum()), &store);
    MUST(write_rows(table, WRITE_ASSIGN, &(uint64_t){1}, 1, values));
    for (int i = 0; i < 20; i++)
        MUST(write_rows(table, WRITE_PUSH, &(uint64_t){1}, 1, zeros));
    assert_null(store_take_overflow(store).table);
    MUST(store_pull(table, &(uint64_t){1}, 1, pulled, NULL));
    assert_memory_equal(pulled, values, sizeof values);
    store_free(store);
}

/* Each update is a hundredth of the gap, and all have the same step. Rounding to the nearest would
 * leave every value alone. A number that came again would move a hundredth of them every time. */
static void tiny_updates_add_up_in_every_row(void **state)
{
    (void)state;
    enum { ROWS = 32, DIM = 16, UPDATES = 2000 };
    const float starts[] = {1.25F, -1.25F, 2560, 0, 0x1p-20F};
    const float gaps[] = {0x1p-10F, 0x1p-10F, 2, 0x1p-24F, -0x1p-24F};
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        corf_table_options options = sparse_options(DIM, corf_sum());
        options.init = corf_constant(starts[i]);
        store *store;
        store_table *table = open_float16(options, &store);
        for (int update = 0; update < UPDATES; update++)
            MUST(
                write_range(table, update % 2 ? WRITE_PUSH : WRITE_ADD, 0, ROWS, gaps[i] / 100, 0));
        uint64_t *keys = key_range(0, ROWS);
        float values[ROWS * DIM];
        MUST(store_pull(table, keys, ROWS, values, NULL));
        double squares = 0;
        for (size_t at = 0; at < COUNT_OF(values); at++)
            squares += pow((values[at] - starts[i]) / gaps[i] - 20, 2);
        /* Independent draws give each value a binomial count of moves: 20, with a variance of 20.
         */
        assert_true(fabs((mean_value(table, ROWS) - starts[i]) / gaps[i] - 20) < 1);
        assert_in_range((uint64_t)(squares / (ROWS * DIM)), 15, 25);
        free(keys);
        store_free(store);
    }
}

/* A program may set a row before each push, as one that clamps its weights does. */
static void a_row_that_is_set_again_meets_new_numbers(void **state)
{
    (void)state;
    for (write_kind kind = WRITE_ASSIGN; kind <= WRITE_SET; kind += WRITE_SET - WRITE_ASSIGN) {
        store *store;
        store_table *table = open_float16(sparse_options(1, corf_sum()), &store);
        int rises = 0;
        for (int i = 0; i < 1000; i++) {
            MUST(write_range(table, kind, 0, 1, 1, 0));
            MUST(write_range(table, WRITE_PUSH, 0, 1, 0x1p-12F, 0));
            rises += mean_value(table, 1) > 1;
        }
        assert_in_range(rises, 200, 300);
        store_free(store);
    }
}

enum { TRAINED_ROWS = 50, MOST_DIM = 43 };

/* Pushes the same gradients, `slice` keys to a write. Keys repeat, also within a write. */
static uint64_t train(corf_table_options options, size_t slice, float *values)
{
    enum { PUSHED = 300 };
    store *store;
    store_table *table = open_table((store_config){.partitions = 1}, options, &store);
    uint64_t random = options.dim;
    uint64_t keys[PUSHED];
    for (size_t i = 0; i < PUSHED; i++)
        keys[i] = random_below(&random, TRAINED_ROWS);
    float *gradients = random_floats(&random, (size_t)PUSHED * options.dim);
    for (size_t i = 0; i < PUSHED; i += slice)
        MUST(write_rows(table, WRITE_PUSH, keys + i, slice, gradients + i * options.dim));
    uint64_t *all = key_range(0, TRAINED_ROWS);
    MUST(store_pull(table, all, TRAINED_ROWS, values, NULL));
    uint64_t digest = partition_digest(store, 0);
    free(all);
    free(gradients);
    store_free(store);
    return digest;
}

static void each_optimizer_stays_near_float32_with_the_same_bits_on_every_unit(void **state)
{
    (void)state;
    const uint32_t dims[] = {1, 8, 16, 29, MOST_DIM};
    static float exact[TRAINED_ROWS * MOST_DIM], first[COUNT_OF(exact)], other[COUNT_OF(exact)];
    for (const optimizer_type *const *type = optimizer_types; *type; type++)
        for (size_t i = 0; i < COUNT_OF(dims); i++) {
            size_t count = (size_t)TRAINED_ROWS * dims[i];
            corf_table_options options = sparse_options(dims[i], (*type)->defaults);
            options.init = corf_normal(0, 0.1);
            train(options, 1, exact);
            options.dtype = CORF_FLOAT16;
            uint64_t digest = train(options, 1, first);
            for (size_t at = 0; at < count; at++)
                assert_true(fabsf(first[at] - exact[at]) < 0.01F);
            assert_memory_not_equal(first, exact, count * sizeof(float));
            for (vector_unit unit = VECTOR_PORTABLE; unit < VECTOR_UNITS; unit++) {
                vector_unit_limit(unit);
                assert_int_equal(train(options, 100, other), digest);
                assert_memory_equal(other, first, count * sizeof(float));
            }
        }
}

/* Checkpoints hold positions in the stream, so a job must go on alike under any later version. */
static void the_stream_never_changes(void **state)
{
    (void)state;
    float values[TRAINED_ROWS * 5];
    corf_table_options options = sparse_options(5, corf_adagrad(1));
    options.dtype = CORF_FLOAT16;
    train(options, 10, values);
    assert_int_equal(XXH3_64bits(values, sizeof values), UINT64_C(0x66fd6da053363b8f));
}

static void an_overflow_leaves_its_row_and_no_other_as_it_was(void **state)
{
    (void)state;
    const float gradients[] = {-1e6F, 1e6F, 1e30F, INFINITY, NAN};
    corf_optimizer with_momentum = corf_sgd(1);
    with_momentum.momentum = 0.5;
    for (size_t i = 0; i < COUNT_OF(gradients); i++) {
        store *store;
        corf_optimizer optimizer = i == 2 ? corf_adagrad(1) : with_momentum;
        store_table *table = open_float16(sparse_options(2, optimizer), &store);
        MUST(write_range(table, WRITE_PUSH, 0, 3, 1, 0));
        uint64_t digest = partition_digest(store, 0);
        MUST(write_rows(table, WRITE_PUSH, &(uint64_t){1}, 1, (float[]){1, gradients[i]}));
        assert_int_equal(store_take_overflow(store).key, 1);
        assert_int_equal(partition_digest(store, 0), digest);

        float values[6];
        MUST(write_rows(table, WRITE_PUSH, (uint64_t[]){0, 1, 2}, 3,
                        (float[]){1000, 1000, 1, gradients[i], 1000, 1000}));
        assert_int_equal(store_take_overflow(store).key, 1);
        MUST(store_pull(table, (uint64_t[]){0, 1, 2}, 3, values, NULL));
        assert_true(values[0] < -1.05F && values[2] == -1 && values[3] == -1 && values[5] < -1.05F);
        store_free(store);
    }
}

static void only_values_must_be_within_range(void **state)
{
    (void)state;
    store *store;
    store_table *table = open_float16(sparse_options(2, corf_adagrad(1)), &store);
    const uint64_t keys[] = {7, 9};
    MUST(write_rows(table, WRITE_ROWS, keys, 2, (float[]){1, 65519, 1e9F, 1e9F, 2, 3, 1e9F, 0}));
    assert_range(table, 9, 1, true, 2);
    assert_fails(write_rows(table, WRITE_ROWS, keys, 2, (float[]){1, 2, 1e9F, 0, 3, -65520, 0, 0}),
                 CORF_INVALID, "key 9, column 1 is -65520");
    assert_fails(write_rows(table, WRITE_SET, keys, 1, (float[]){1e5F, 0}), CORF_INVALID,
                 "float16");
    store_free(store);
}

static void rounding_never_crosses_a_bound(void **state)
{
    (void)state;
    corf_table_options options = sparse_options(16, corf_sum());
    options.optimizer.min_weight = -0.3;
    options.optimizer.max_weight = 0.1;
    store *store;
    store_table *table = open_float16(options, &store);
    MUST(write_range(table, WRITE_PUSH, 0, 50, 1, 0));
    assert_true(mean_value(table, 50) == 0x1.998p-4);
    MUST(write_range(table, WRITE_ADD, 0, 50, -1e9F, 0));
    assert_true(mean_value(table, 50) == -0x1.33p-2);
    store_free(store);
}

static void a_definition_that_float16_cannot_meet_is_refused(void **state)
{
    (void)state;
    table_spec spec;
    corf_table_options options = sparse_options(4, corf_sum());
    options.dtype = CORF_BFLOAT16;
    assert_fails(table_spec_make(&spec, "t", false, &options), CORF_INVALID, "dtype is 5");
    options.dtype = CORF_FLOAT16;
    assert_fails(table_spec_make(&spec, "t", true, &options), CORF_INVALID, "for sparse tables");
    options.init = corf_normal(0, 1e4);
    assert_fails(table_spec_make(&spec, "t", false, &options), CORF_INVALID, "init could give");
    options.init = corf_uniform(-6e4, 6e4);
    MUST(table_spec_make(&spec, "t", false, &options));
    options.optimizer.min_weight = 1.0001;
    options.optimizer.max_weight = 1.0002;
    assert_fails(table_spec_make(&spec, "t", false, &options), CORF_INVALID, "no float16 lies");
    options.reserved[2] = 1;
    assert_fails(table_spec_make(&spec, "t", false, &options), CORF_INVALID, "this version");
}

static void a_row_of_16_with_row_wise_adagrad_takes_70_bytes(void **state)
{
    (void)state;
    enum { ROWS = 300000 };
    store *store;
    store_table *table = open_float16(sparse_options(16, corf_rowwise_adagrad(1)), &store);
    MUST(write_range(table, WRITE_PUSH, 0, ROWS, 1, 0));
    assert_in_range(store_bytes(table), 56 * ROWS, 70 * ROWS);
    store_free(store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_float16_survives_an_assignment_and_an_empty_update),
        cmocka_unit_test(tiny_updates_add_up_in_every_row),
        cmocka_unit_test(a_row_that_is_set_again_meets_new_numbers),
        cmocka_unit_test(each_optimizer_stays_near_float32_with_the_same_bits_on_every_unit),
        cmocka_unit_test(the_stream_never_changes),
        cmocka_unit_test(an_overflow_leaves_its_row_and_no_other_as_it_was),
        cmocka_unit_test(only_values_must_be_within_range),
        cmocka_unit_test(rounding_never_crosses_a_bound),
        cmocka_unit_test(a_definition_that_float16_cannot_meet_is_refused),
        cmocka_unit_test(a_row_of_16_with_row_wise_adagrad_takes_70_bytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
