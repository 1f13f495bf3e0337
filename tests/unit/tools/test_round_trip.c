#include "tests/unit/tools/memory_table.h"

#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *const names[] = {"t.corf",   "t.safetensors", "t.npy",    "t.npz",   "t.csv",
                                    "t.tsv",    "t.txt",         "t.vec",    "t.glove", "t.bin",
                                    "T.CSV.GZ", "t.bin.gz",      "t.corf.gz"};

static void assert_loads_as(const memory_table *saved, const char *path, memory_table loaded)
{
    assert_ok(load(&loaded, path, NULL));
    assert_same_rows(saved, &loaded, false);
    assert_int_equal(loaded.report.rows, saved->report.rows);
    table_free(&loaded);
}

static void sparse_rows_survive_every_format_under_any_name(void **state)
{
    (void)state;
    const struct {
        uint32_t dim;
        size_t count;
    } sizes[] = {{1, 1}, {1, 7}, {2, 1}, {3, 5}, {16, 17000}, {CORF_MAX_DIM, 2}};
    for (size_t size = 0; size < COUNT_OF(sizes); size++) {
        memory_table saved = sparse_table(sizes[size].dim);
        table_randomise(&saved, sizes[size].count, size);
        for (size_t i = 0; i < COUNT_OF(names); i++) {
            assert_ok(save(&saved, names[i], NULL));
            assert_int_equal(saved.report.rows, saved.count);
            if (saved.count < 100)
                assert_loads_as(&saved, names[i], (memory_table){0});
            assert_int_equal(rename(names[i], "nameless"), 0);
            assert_loads_as(&saved, "nameless", (memory_table){0});
        }
        table_free(&saved);
    }
}

static void dense_values_survive_every_format(void **state)
{
    (void)state;
    const struct {
        uint32_t axes;
        uint64_t shape[3];
    } shapes[] = {{0, {0}}, {1, {5}}, {2, {3, 4}}, {2, {4, 1}}, {3, {7, 31, 43}}, {2, {1, 70001}}};
    for (size_t s = 0; s < COUNT_OF(shapes); s++) {
        memory_table saved = dense_table(shapes[s].axes, shapes[s].shape);
        table_randomise(&saved, 0, s);
        for (size_t i = 0; i < COUNT_OF(names); i++) {
            assert_ok(save(&saved, names[i], NULL));
            assert_loads_as(&saved, names[i], dense_table(shapes[s].axes, shapes[s].shape));
        }
        assert_loads_as(&saved, "t.safetensors", (memory_table){0});
        table_free(&saved);
    }
}

static void tables_larger_than_a_write_survive(void **state)
{
    (void)state;
    memory_table tables[] = {sparse_table(7), dense_table(2, (uint64_t[]){1001, 1203})};
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        table_randomise(&tables[i], 130000, i);
        const char *paths[] = {"t.corf", "t.safetensors"};
        for (size_t j = 0; j < COUNT_OF(paths); j++) {
            assert_ok(save(&tables[i], paths[j], NULL));
            assert_loads_as(&tables[i], paths[j], (memory_table){0});
        }
        table_free(&tables[i]);
    }
}

static void an_empty_table_keeps_its_width(void **state)
{
    (void)state;
    memory_table saved = sparse_table(3);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        assert_ok(save(&saved, names[i], NULL));
        if (strcmp(names[i], "t.glove") != 0) /* which has no header to say it in */
            assert_loads_as(&saved, names[i], (memory_table){0});
    }
}

static void corfs_own_format_keeps_the_definition_and_the_state(void **state)
{
    (void)state;
    memory_table tables[] = {sparse_table(5), dense_table(2, (uint64_t[]){100, 90})};
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        memory_table loaded = {0};
        table_randomise(&tables[i], 2500, i);
        assert_ok(save(&tables[i], "t.corf", NULL));
        assert_ok(load(&loaded, "t.corf", NULL));
        assert_true(table_spec_equal(&tables[i].spec, &loaded.spec));
        assert_true(loaded.spec.options.optimizer.lr == 0.05);
        assert_same_rows(&tables[i], &loaded, true);

        loaded.count = 0;
        loaded.spec.options.optimizer = corf_sgd(0.1);
        assert_int_equal(load(&loaded, "t.corf", NULL), CORF_CONFLICT);
        assert_contains(error_text(), "--values-only");
        assert_ok(load(&loaded, "t.corf", IO_OPTIONS(.values_only = true)));
        assert_same_rows(&tables[i], &loaded, false);
        table_free(&tables[i]);
        table_free(&loaded);
    }
}

static void every_format_goes_through_a_pipe(void **state)
{
    (void)state;
    const char *formats[] = {"corf", "safetensors", "npy", "npz", "csv.gz", "word2vec-binary"};
    memory_table saved = sparse_table(4);
    table_randomise(&saved, 9000, 1);
    saved.report.rows = saved.count;
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        int ends[2];
        assert_int_equal(pipe(ends), 0);
        pid_t writer = fork();
        dup2(ends[writer == 0], writer == 0 ? STDOUT_FILENO : STDIN_FILENO);
        close(ends[0]);
        close(ends[1]);
        if (writer == 0)
            _exit(save(&saved, "-", IO_OPTIONS(.format = formats[i])));
        assert_loads_as(&saved, "-", (memory_table){0});
        int status;
        assert_int_equal(waitpid(writer, &status, 0), writer);
        assert_int_equal(status, 0);
    }
    table_free(&saved);
}

static void the_callers_rounding_mode_changes_nothing(void **state)
{
    (void)state;
    memory_table saved = sparse_table(8);
    table_randomise(&saved, 500, 2);
    fesetround(FE_UPWARD);
    assert_ok(save(&saved, "t.csv", NULL));
    assert_loads_as(&saved, "t.csv", (memory_table){0});
    assert_int_equal(fegetround(), FE_UPWARD);
    fesetround(FE_TONEAREST);
    table_free(&saved);
}

static void what_is_not_finite_is_dumped_as_zero_and_counted(void **state)
{
    (void)state;
    memory_table saved = sparse_table(2);
    memory_table expected = sparse_table(2);
    table_add(&saved, 1, (float[]){0.5F, 2, 3, 4}, 4);
    table_add(&saved, 2, (float[]){3, 4, 1, INFINITY}, 4);
    table_add(&saved, 3, (float[]){NAN, 4, 1, 1}, 4);
    table_add(&expected, 1, (float[]){0.5F, 2, 3, 4}, 4);
    table_add(&expected, 2, (float[]){3, 4, 0, 0}, 4);
    table_add(&expected, 3, (float[]){0, 4, 0, 0}, 4);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        bool has_state = strstr(names[i], ".corf") != NULL;
        memory_table loaded = {0};
        assert_ok(save(&saved, names[i], NULL));
        assert_int_equal(saved.report.zeroed_rows, has_state ? 2 : 1);
        assert_int_equal(saved.report.first_zeroed_key, has_state ? 2 : 3);
        assert_ok(load(&loaded, names[i], NULL));
        assert_same_rows(&expected, &loaded, has_state);
        table_free(&loaded);
    }
    table_free(&saved);
    table_free(&expected);
}

/* Corf 0.1.0 has written these samples. */
static void values_outlive_a_state_that_has_overflowed(void **state)
{
    (void)state;
    memory_table loaded = {0};
    const char *path = path_under("CORF_SOURCE_DIR", "tests/samples/formats/diverged-state-1.corf");
    assert_int_equal(load(&loaded, path, NULL), CORF_INVALID);
    assert_ok(load(&loaded, path, IO_OPTIONS(.values_only = true)));
    assert_memory_equal(row_of(&loaded, 1), ((float[]){0.5F, 2}), 2 * sizeof(float));
    assert_memory_equal(row_of(&loaded, 2), ((float[]){3, 4}), 2 * sizeof(float));

    path = path_under("CORF_SOURCE_DIR", "tests/samples/formats/diverged-values-1.corf");
    assert_int_equal(load(&loaded, path, IO_OPTIONS(.values_only = true)), CORF_INVALID);
    assert_contains(error_text(), "the row of key 3");
    table_free(&loaded);
}

static void a_vocabulary_gives_words_back(void **state)
{
    (void)state;
    const char *words[] = {
        "the",   "1984", "caf\xe9", "\xd0\xb8", "=SUM(A1)",       "'-", "'", "\"",
        "a,b;c", "#",    "nan",     "key",      "\xef\xbb\xbfthe"};
    memory_table saved = sparse_table(2);
    FILE *list = fopen("words", "w");
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        fprintf(list, i % 2 == 0 ? "%s\r\n" : "%s 17\r\n", words[i]);
        table_add(&saved, key_of(words[i]), (float[]){(float)i, 0.5F}, 2);
    }
    fclose(list);
    const char *paths[] = {"t.txt", "t.glove", "t.bin", "t.tsv", "t.csv"};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        assert_ok(save(&saved, paths[i], IO_OPTIONS(.vocab = "words")));
        assert_int_equal(saved.report.unnamed_keys, 0);
        assert_loads_as(&saved, paths[i], (memory_table){0});
    }
    size_t size;
    char *text = read_file("t.csv", &size);
    assert_contains(text, "key,v0,v1\nthe,0.0,0.5\n");
    assert_contains(text, "\n'=SUM(A1),4.0,0.5\n");
    free(text);
    table_free(&saved);
}

static void keys_without_words_are_counted_and_can_be_read_back(void **state)
{
    (void)state;
    memory_table saved = sparse_table(1);
    memory_table loaded = {0};
    table_add(&saved, key_of("new york"), (float[]){1}, 1);
    table_add(&saved, 77, (float[]){2}, 1);
    write_file("words", "new york\n", 9);
    assert_int_equal(save(&saved, "t.txt", IO_OPTIONS(.vocab = "words")), CORF_INVALID);
    assert_contains(error_text(), "\"new york\" has a blank");
    assert_ok(save(&saved, "t.csv", IO_OPTIONS(.vocab = "words")));
    assert_int_equal(saved.report.unnamed_keys, 1);
    assert_ok(load(&loaded, "t.csv", IO_OPTIONS(.keys = CORF_KEYS_MIXED)));
    assert_same_rows(&saved, &loaded, false);
    table_free(&saved);
    table_free(&loaded);
}

static void assert_only_the_older_file_is_in(const char *path)
{
    size_t size;
    char *text = read_file(path, &size);
    assert_string_equal(text, "older");
    free(text);
    assert_int_equal(unlink(path), 0);
    assert_int_equal(rmdir("folder"), 0);
}

static void put_older_file(const char *name, char path[64])
{
    snprintf(path, 64, "folder/%s", name);
    assert_int_equal(mkdir("folder", 0700), 0);
    write_file(path, "older", 5);
}

static bool kill_midway(void *context, const char *stage, uint64_t done, uint64_t total)
{
    (void)context;
    (void)stage;
    (void)total;
    return done < 100000 || raise(SIGKILL) == 0;
}

static void a_failed_dump_leaves_the_older_file_and_nothing_else(void **state)
{
    (void)state;
    memory_table saved = sparse_table(16);
    table_randomise(&saved, 3000, 3);
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    signal(SIGXFSZ, SIG_IGN);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        char path[64];
        put_older_file(names[i], path);
        saved.fail_after = 2000;
        assert_int_equal(save(&saved, path, NULL), CORF_UNAVAILABLE);
        saved.fail_after = 0;

        /* More than the values alone, so that the last stage of a format is the one to fail. */
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){200000, before.rlim_max});
        corf_status status = save(&saved, path, NULL);
        setrlimit(RLIMIT_FSIZE, &before);
        assert_int_equal(status, CORF_IO);
        assert_contains(error_text(), "File too large");
        assert_only_the_older_file_is_in(path);
    }
    table_free(&saved);
}

static void a_killed_dump_leaves_nothing_either(void **state)
{
    (void)state;
    int nameless = open(".", O_TMPFILE | O_WRONLY, 0600);
    if (nameless < 0)
        skip();
    close(nameless);
    char path[64];
    put_older_file("t.csv", path);
    pid_t child = fork();
    if (child == 0) {
        memory_table saved = sparse_table(16);
        table_randomise(&saved, 3000, 3);
        _exit(save(&saved, path, IO_OPTIONS(.progress = kill_midway)));
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status));
    assert_only_the_older_file_is_in(path);
}

static void replacing_a_file_keeps_its_mode_and_links_to_it(void **state)
{
    (void)state;
    memory_table saved = sparse_table(1);
    table_randomise(&saved, 3, 4);
    write_file("private", "older", 5);
    assert_int_equal(chmod("private", 0600) | symlink("private", "link.csv"), 0);
    assert_ok(save(&saved, "link.csv", NULL));
    assert_loads_as(&saved, "private", (memory_table){0});
    struct stat info;
    assert_int_equal(stat("private", &info), 0);
    assert_int_equal(info.st_mode & ACCESSPERMS, 0600);
    table_free(&saved);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sparse_rows_survive_every_format_under_any_name),
        cmocka_unit_test(dense_values_survive_every_format),
        cmocka_unit_test(tables_larger_than_a_write_survive),
        cmocka_unit_test(an_empty_table_keeps_its_width),
        cmocka_unit_test(corfs_own_format_keeps_the_definition_and_the_state),
        cmocka_unit_test(every_format_goes_through_a_pipe),
        cmocka_unit_test(the_callers_rounding_mode_changes_nothing),
        cmocka_unit_test(what_is_not_finite_is_dumped_as_zero_and_counted),
        cmocka_unit_test(values_outlive_a_state_that_has_overflowed),
        cmocka_unit_test(a_vocabulary_gives_words_back),
        cmocka_unit_test(keys_without_words_are_counted_and_can_be_read_back),
        cmocka_unit_test(a_failed_dump_leaves_the_older_file_and_nothing_else),
        cmocka_unit_test(a_killed_dump_leaves_nothing_either),
        cmocka_unit_test(replacing_a_file_keeps_its_mode_and_links_to_it),
    };
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
