/* Damaged files are refused with a place, and change nothing. */
#include "tests/unit/tools/memory_table.h"

#include <math.h>

/* A save replaces what is not finite. While this is set it overlooks that, and so writes such a
 * file as other programs may. */
static bool overlooks_nonfinite;

/* NOLINTBEGIN(bugprone-reserved-identifier) */
size_t __real_floats_find_nonfinite(const float *floats, size_t count);
size_t __wrap_floats_find_nonfinite(const float *floats, size_t count);

size_t __wrap_floats_find_nonfinite(const float *floats, size_t count)
{
    return overlooks_nonfinite ? count : __real_floats_find_nonfinite(floats, count);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static char *saved_bytes(const char *path, size_t *size)
{
    memory_table table = sparse_table(3);
    table_randomise(&table, 3, 1);
    assert_ok(save(&table, path, NULL));
    table_free(&table);
    return read_file(path, size);
}

static void assert_refused(const char *path, const corf_io_options *options, const char *message)
{
    memory_table table = {0};
    assert_int_not_equal(load(&table, path, options), CORF_OK);
    assert_contains(error_text(), path);
    assert_contains(error_text(), message);
    assert_int_equal(table.count, 0);
}

static void a_binary_file_cut_anywhere_is_refused_with_an_offset(void **state)
{
    (void)state;
    const char *paths[] = {"t.corf", "t.safetensors", "t.npy", "t.npz", "t.bin", "t.csv.gz"};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        size_t size;
        char *bytes = saved_bytes(paths[i], &size);
        /* The last byte of word2vec's file is an optional line feed. */
        for (size_t cut = 9; cut < size - (strcmp(paths[i], "t.bin") == 0); cut++) {
            write_file(paths[i], bytes, cut);
            assert_refused(paths[i], NULL, "offset");
        }
        free(bytes);
    }
}

static void any_flipped_bit_in_corfs_own_format_is_found(void **state)
{
    (void)state;
    size_t size;
    char *bytes = saved_bytes("t.corf", &size);
    for (size_t bit = 0; bit < 8 * size; bit++) {
        bytes[bit / 8] ^= (char)(1 << bit % 8);
        write_file("t.corf", bytes, size);
        assert_refused("t.corf", NULL, "offset");
        bytes[bit / 8] ^= (char)(1 << bit % 8);
    }
    write_file("t.corf", bytes, size + 1);
    assert_refused("t.corf", NULL, "more follows its end");
    free(bytes);
}

static void a_fault_in_the_last_row_of_a_large_file_changes_nothing(void **state)
{
    (void)state;
    const char *cases[][2] = {{"t.corf", "the row of key"},
                              {"t.safetensors", "value 63 of row 17999 is NaN"},
                              {"t.npz", "array \"values\": offset 4608252"},
                              {"t.npy", "is NaN"},
                              {"t.bin", "has a NaN"},
                              {"t.csv", "line 18001"}};
    memory_table table = sparse_table(64);
    float row[64] = {0};
    for (uint64_t key = 0; key < 18000; key++) {
        row[63] = key == 17999 ? NAN : 1;
        table_add(&table, key, row, 64);
    }
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        overlooks_nonfinite = true;
        assert_ok(save(&table, cases[i][0], NULL));
        overlooks_nonfinite = false;
        assert_refused(cases[i][0], NULL, cases[i][1]);
    }
    table_free(&table);
}

static void random_damage_is_survived_in_every_format(void **state)
{
    (void)state;
    const char *paths[] = {"t.safetensors", "t.npy", "t.npz",   "t.bin",   "t.csv",
                           "t.tsv",         "t.txt", "t.glove", "t.txt.gz"};
    static const char likely[] = "0123456789 ,;\t\n\r\"'()[]{}-.e#";
    uint64_t seed = 7;
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        size_t refused = 0;
        size_t size;
        char *good = saved_bytes(paths[i], &size);
        char *bytes = malloc(size);
        for (int trial = 0; trial < 300; trial++) {
            memcpy(bytes, good, size);
            for (int change = 0; change <= trial % 4; change++) {
                uint64_t pick = next_random(&seed);
                bytes[(pick >> 16) % size] =
                    pick & 0x100 ? (char)pick : likely[(pick & 0xff) % sizeof likely];
            }
            write_file("damaged", bytes, size);
            memory_table table = {0};
            bool loaded = load(&table, "damaged", NULL) == CORF_OK;
            assert_true(loaded || table.count == 0);
            refused += !loaded;
            table_free(&table);
        }
        assert_true(refused > 0);
        free(bytes);
        free(good);
    }
}

static void write_safetensors(const char *header)
{
    char bytes[512] = {(char)strlen(header)};
    snprintf(bytes + 8, sizeof bytes - 8, "%s", header);
    write_file("t", bytes, 8 + strlen(header) + 32);
}

#define TENSOR(name, dtype, shape, offsets)                                                        \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":" shape ",\"data_offsets\":" offsets "}"

static void tensors_that_cannot_be_a_table_are_explained(void **state)
{
    (void)state;
    const char *cases[][2] = {
        {"{" TENSOR("a", "F32", "[2,2]", "[0,16]") "," TENSOR("b", "F32", "[2,2]", "[16,32]") "}",
         "say with --tensor which array has the values (it holds \"a\", \"b\")"},
        {"{" TENSOR("values", "F32", "[4,1]", "[0,16]") "," TENSOR("keys", "I64", "[2]",
                                                                   "[16,32]") "}",
         "2 keys but 4 rows"},
        {"{" TENSOR("values", "F32", "[4,1]", "[0,16]") "," TENSOR("keys", "F32", "[4]",
                                                                   "[16,32]") "}",
         "the keys are neither integers nor strings"},
        {"{" TENSOR("w", "F32", "[2,2]", "[0,16]") "," TENSOR(
             "a", "I32", "[2]", "[16,24]") "," TENSOR("b", "I32", "[2]", "[24,32]") "}",
         "--key-tensor"},
        {"{" TENSOR("values", "I8", "[4,8]", "[0,32]") "}",
         "not float16, bfloat16, float32 or float64"},
        {"{" TENSOR("a", "F32", "[4611686018427387906,4]", "[0,32]") "}", "its shape disagrees"},
        {"{" TENSOR("a", "F32", "[4,0]", "[0,0]") "}", "the rows have no values"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_safetensors(cases[i][0]);
        assert_refused("t", NULL, cases[i][1]);
    }
    write_safetensors(cases[1][0]);
    assert_refused("t", IO_OPTIONS(.keys = CORF_KEYS_TEXT), "the keys are stored as numbers");
    write_safetensors(cases[0][0]);
    assert_refused("t", IO_OPTIONS(.tensor = "c"), "no array is named \"c\"");
    memory_table table = {0};
    assert_ok(load(&table, "t", IO_OPTIONS(.tensor = "b")));
    assert_int_equal(table.count, 2);
    table_free(&table);
}

static bool give_up(void *context, const char *stage, uint64_t done, uint64_t total)
{
    (void)stage;
    (void)done;
    (void)total;
    return (*(int *)context)-- != 0;
}

static void an_interruption_at_any_point_is_reported(void **state)
{
    (void)state;
    const char *paths[] = {"t.corf", "t.npz", "t.csv.gz", "t.bin"};
    for (size_t i = 0; i < 2 * COUNT_OF(paths); i++) {
        memory_table table = sparse_table(2);
        table_randomise(&table, 3, 1);
        int left = -1;
        for (int calls = 0; left < 0; calls++) {
            left = calls;
            corf_status status = (i % 2 == 0 ? save : load)(
                &table, paths[i / 2], IO_OPTIONS(.progress = give_up, .context = &left));
            assert_int_equal(status, left < 0 ? CORF_INTERRUPTED : CORF_OK);
            assert_true(left < 0 || calls > 0);
        }
        table_free(&table);
    }
}

static void mistaken_names_and_options_say_what_to_do(void **state)
{
    (void)state;
    assert_refused("missing.csv", NULL, "No such file");
    write_file("noise", "\x80\x02\0\0\x01\x02", 6);
    assert_refused("noise", NULL, "not the start of a format that Corf reads");
    assert_refused("noise", IO_OPTIONS(.format = "parquet"), "there are: corf npy");
    memory_table table = sparse_table(2);
    assert_int_equal(save(&table, "t.parquet", NULL), CORF_INVALID);
    assert_contains(error_text(), "--format");
    assert_int_equal(save(&table, "t", IO_OPTIONS(.format = "paddle")), CORF_INVALID);
    assert_int_equal(save(&table, "t.npz", IO_OPTIONS(.vocab = "noise")), CORF_INVALID);
    assert_int_equal(save(&table, "no/folder.csv", NULL), CORF_IO);
    assert_int_equal(save(&table, "t.csv", &(corf_io_options){0}), CORF_INVALID);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_binary_file_cut_anywhere_is_refused_with_an_offset),
        cmocka_unit_test(any_flipped_bit_in_corfs_own_format_is_found),
        cmocka_unit_test(a_fault_in_the_last_row_of_a_large_file_changes_nothing),
        cmocka_unit_test(random_damage_is_survived_in_every_format),
        cmocka_unit_test(tensors_that_cannot_be_a_table_are_explained),
        cmocka_unit_test(an_interruption_at_any_point_is_reported),
        cmocka_unit_test(mistaken_names_and_options_say_what_to_do),
    };
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
