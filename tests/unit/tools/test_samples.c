/* The files in tests/samples/formats must read the same for ever. None is ever written again: a
 * new version of a format gets a new sample. */
#include "tests/unit/tools/memory_table.h"

static memory_table load_sample(const char *name, const corf_io_options *options)
{
    char path[64];
    snprintf(path, sizeof path, "tests/samples/formats/%s", name);
    memory_table table = {0};
    assert_ok(load(&table, path_under("CORF_SOURCE_DIR", path), options));
    return table;
}

static memory_table sample_rows(uint64_t first, uint64_t second)
{
    memory_table table = sparse_table(3);
    table_add(&table, first, (float[]){0.5F, -1.25F, 3, 1, 2, 3}, 6);
    table_add(&table, second, (float[]){0.1F, -0.0F, 1e-05F, 4, 5, 6}, 6);
    return table;
}

static void assert_samples_hold(memory_table expected, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        memory_table table = load_sample(names[i], NULL);
        bool exact = strstr(names[i], ".corf") != NULL;
        assert_same_rows(&expected, &table, exact);
        assert_true(!exact || table_spec_equal(&expected.spec, &table.spec));
        table_free(&table);
    }
    table_free(&expected);
}

static void sparse_samples_hold_their_rows(void **state)
{
    (void)state;
    const char *numbered[] = {"sparse-1.corf", "sparse.safetensors", "sparse.npy", "sparse.npz",
                              "sparse.csv",    "sparse.csv.gz",      "sparse.tsv"};
    const char *worded[] = {"words.txt", "words.vec", "words.glove", "words.bin"};
    assert_samples_hold(sample_rows(7, UINT64_MAX), numbered, COUNT_OF(numbered));
    assert_samples_hold(sample_rows(key_of("the"), key_of("caf\u00e9")), worded, COUNT_OF(worded));
}

static void dense_samples_hold_their_values(void **state)
{
    (void)state;
    const char *names[] = {"dense-1.corf", "dense.safetensors"};
    memory_table expected = dense_table(2, (uint64_t[]){2, 2});
    table_add(&expected, 0, (float[]){0.5F, -1.25F, 3, 0.1F, 1, 2, 3, 4}, 8);
    assert_samples_hold(expected, names, COUNT_OF(names));
}

static void paddles_sample_has_zeros_where_nothing_was_allocated(void **state)
{
    (void)state;
    memory_table expected = sparse_table(3);
    table_add(&expected, 7, (float[]){0.5F, -1.25F, 3}, 3);
    table_add(&expected, UINT64_MAX, (float[]){0.1F, 0, 0}, 3);
    memory_table table =
        load_sample("paddle", IO_OPTIONS(.paddle_rule = "adagrad", .paddle_dim = 2));
    assert_same_rows(&expected, &table, false);
    table_free(&expected);
    table_free(&table);
}

static void what_is_written_today_is_the_sample_byte_for_byte(void **state)
{
    (void)state;
    const char *names[] = {"sparse-1.corf", "sparse.safetensors", "sparse.npy", "sparse.csv",
                           "sparse.tsv"};
    memory_table table = sample_rows(7, UINT64_MAX);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        char path[64];
        size_t sizes[2];
        snprintf(path, sizeof path, "tests/samples/formats/%s", names[i]);
        assert_ok(save(&table, names[i], NULL));
        char *written = read_file(names[i], &sizes[0]);
        char *sample = read_file(path_under("CORF_SOURCE_DIR", path), &sizes[1]);
        assert_int_equal(sizes[0], sizes[1]);
        assert_memory_equal(written, sample, sizes[0]);
        free(written);
        free(sample);
    }
    table_free(&table);
}

static void arrays_of_other_types_and_orders_are_converted(void **state)
{
    (void)state;
    const char *names[] = {"float16-fortran.npy", "float64-big-endian.npy", "bfloat16.safetensors"};
    memory_table expected = sparse_table(3);
    table_add(&expected, 0, (float[]){0.5F, -1.25F, 3}, 3);
    table_add(&expected, 1, (float[]){0x1p-20F, -0.0F, 1024}, 3);
    assert_samples_hold(expected, names, COUNT_OF(names));
    assert_samples_hold(sample_rows(key_of("the"), key_of("caf\u00e9")),
                        (const char *[]){"words-compressed.npz"}, 1);
    assert_samples_hold(sample_rows(7, UINT64_MAX), (const char *[]){"int16-keys.safetensors"}, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sparse_samples_hold_their_rows),
        cmocka_unit_test(dense_samples_hold_their_values),
        cmocka_unit_test(paddles_sample_has_zeros_where_nothing_was_allocated),
        cmocka_unit_test(what_is_written_today_is_the_sample_byte_for_byte),
        cmocka_unit_test(arrays_of_other_types_and_orders_are_converted),
    };
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
