/* corf dump, corf restore and libcorf-io against real daemons. */
#include "tests/support/cluster.h"

#include "corf_io.h"

#include <limits.h>
#include <unistd.h>

enum { DIM = 4, KEYS = 3000 };

static uint64_t keys[KEYS];

static const char *in_folder(const char *name)
{
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", cluster.folder, name);
    return path;
}

static corf_comm *start_job(int servers, const char *options)
{
    start_cluster(servers, options);
    for (size_t i = 0; i < KEYS; i++)
        keys[i] = i * UINT64_C(0x9e3779b97f4a7c15);
    return join(member_options(CORF_SYNC, CORF_TRAINER));
}

static corf_table_options adam_table(void)
{
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.dim = DIM;
    options.optimizer = corf_adam(0.01);
    options.init = corf_uniform(-1, 1);
    return options;
}

static corf_table *open_table(corf_comm *comm, const char *name)
{
    corf_table *table;
    assert_ok(corf_open_table(comm, name, 0, &table));
    return table;
}

static void pull(corf_table *table, size_t count, float *values)
{
    assert_ok(corf_table_is_dense(table) ? corf_pull_dense(table, values, count * DIM)
                                         : corf_pull_sparse(table, keys, count, values));
}

/* One step in which the gradients are the values. */
static void train(corf_comm *comm, corf_table *table, size_t count)
{
    static float values[KEYS * DIM];
    pull(table, count, values);
    assert_ok(corf_table_is_dense(table) ? corf_push_dense(table, values, count * DIM)
                                         : corf_push_sparse(table, keys, count, values));
    assert_ok(corf_step(comm));
}

static corf_table *trained_table(corf_comm *comm, const char *name, size_t count)
{
    corf_table_options options = adam_table();
    corf_table *table;
    assert_ok(corf_sparse_table(comm, name, &options, &table));
    train(comm, table, count);
    train(comm, table, count);
    return table;
}

static void assert_same_values(corf_table *a, corf_table *b)
{
    static float values[2][KEYS * DIM];
    uint64_t sizes[2];
    pull(a, KEYS, values[0]);
    pull(b, KEYS, values[1]);
    assert_memory_equal(values[0], values[1], sizeof values[0]);
    assert_ok(corf_table_size(a, &sizes[0]));
    assert_ok(corf_table_size(b, &sizes[1]));
    assert_int_equal(sizes[0], sizes[1]);
}

static void assert_copy_trains_alike(corf_comm *comm, corf_table *table)
{
    assert_ends(shell("corf dump %s - | corf restore copy -", corf_table_name(table)), 0,
                "created copy");
    corf_table *copy = open_table(comm, "copy");
    train(comm, table, KEYS);
    train(comm, copy, KEYS);
    assert_same_values(table, copy);
}

static void a_sparse_table_restored_from_corfs_format_trains_on_to_the_same_bits(void)
{
    corf_comm *comm = start_job(2, "");
    assert_copy_trains_alike(comm, trained_table(comm, "emb", KEYS / 2));
}

static void so_does_a_dense_table_that_began_as_an_array(void)
{
    corf_comm *comm = start_job(2, "");
    static float values[KEYS * DIM];
    for (size_t i = 0; i < COUNT_OF(values); i++)
        values[i] = (float)i;
    corf_table_options options = adam_table();
    options.axes = 2;
    options.shape[0] = KEYS;
    options.shape[1] = DIM;
    options.init = corf_values(values);
    corf_table *table;
    assert_ok(corf_dense_table(comm, "weights", &options, &table));
    train(comm, table, KEYS);
    assert_copy_trains_alike(comm, table);
    assert_ends(shell("corf dump weights w.csv && corf restore plain w.csv --dense"), 0,
                "restored 12000 values");
    assert_same_values(table, open_table(comm, "plain"));
}

static void flags_make_the_definition_that_a_trainer_declares(void)
{
    corf_comm *comm = start_job(1, "");
    assert_ends(
        shell("echo 0,1,2,3,4 > t.csv && corf restore emb t.csv --init uniform:-1:1 --clicks "
              "--optimizer 'Adam(lr=0.5, betas=(0.8, 0.99), decoupled=True)' --admit-after 2"),
        0, "restored 1 row of emb from csv");
    corf_table_options options = adam_table();
    options.optimizer.beta1 = 0.8;
    options.optimizer.beta2 = 0.99;
    options.optimizer.decoupled = true;
    options.clicks = true;
    options.admit_after = 2;
    corf_table *table;
    float row[DIM];
    assert_ok(corf_sparse_table(comm, "emb", &options, &table));
    pull(table, 1, row);
    assert_memory_equal(row, ((float[]){1, 2, 3, 4}), sizeof row);
    assert_true(corf_table_lr(open_table(comm, "emb")) == 0.5);
    assert_ends(shell("corf restore emb t.csv --optimizer adagrad"), 1, "Adagrad(");
}

static void if_absent_leaves_trained_rows(void)
{
    corf_comm *comm = start_job(1, "");
    corf_table *table = trained_table(comm, "emb", 1);
    float before[DIM];
    float after[2 * DIM];
    pull(table, 1, before);
    assert_ends(shell("printf '0 5 5 5 5\\n1 6 6 6 6' | corf restore emb - --if-absent"), 0,
                "2 rows");
    assert_ok(corf_pull_sparse(table, (uint64_t[]){0, 1}, 2, after));
    assert_memory_equal(before, after, sizeof before);
    assert_true(after[DIM] == 6);
}

static void dumps_since_the_last_keep_a_copy_up_to_date(void)
{
    corf_comm *comm = start_job(2, "");
    corf_table *table = trained_table(comm, "emb", KEYS);
    long step = process_await_number(shell("corf dump emb all.npz"), "at step ");
    train(comm, table, 10);
    assert_ends(shell("corf dump emb new.npz --since-step %ld", step), 0, "dumped 10 rows");
    assert_ends(shell("corf restore served all.npz && corf restore served new.npz"), 0,
                "restored 10 rows");
    assert_same_values(table, open_table(comm, "served"));
}

static void a_bad_file_creates_no_table(void)
{
    corf_comm *comm = start_job(1, "");
    assert_ends(shell("printf '1,0.5\\n2,\\033[31m' > t.csv; corf restore emb t.csv"), 1,
                "corf restore: t.csv: line 2: \"\\x1b[31m\" is not a number");
    assert_ends(shell("corf dump emb out.csv"), 1, "corf dump: there is no table");
    corf_table *table;
    assert_fails(corf_open_table(comm, "emb", 0, &table), CORF_NOT_FOUND, "emb");
    assert_int_equal(access(in_folder("out.csv"), F_OK), -1);
}

static void a_file_is_named_in_its_own_errors_and_warnings_only(void)
{
    start_job(1, "");
    assert_ends(shell("printf '1,0.5\\n2,1.5' > t.csv; corf restore emb t.csv"), 0,
                "warning: t.csv: the last line has no line end");
    assert_ends(shell("printf '1,0.5\\n1,0.7\\n' | corf restore emb -"), 0,
                "warning: standard input: keys repeat, in at least 1 of the 2 rows");
    assert_ends(shell("echo 1,2,3 > wide.csv; corf restore emb wide.csv"), 1,
                "wide.csv: the file's rows");
    assert_ends(shell("corf dump emb none/out.csv"), 1, "corf dump: none/out.csv: ");
    const char *others[] = {"restore emb t.csv --optimizer adagrad", "restore '' t.csv",
                            "dump --from . emb t.csv"};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        process *command = shell("corf %s", others[i]);
        assert_ends(command, 1, "corf ");
        assert_false(process_has_said(command, "t.csv"));
    }
}

static void bad_usage_is_found_without_a_job(void)
{
    const char *cases[][2] = {
        {"dump emb", "give a table and a file"},
        {"dump emb f", "--coordinator"},
        {"dump emb f --format xls", "no format is called \"xls\""},
        {"dump emb f --since-step -1", "--since-step must be a whole number"},
        {"restore emb f --keys words", "auto, int, text, mixed or none"},
        {"restore emb f --decimal x", "--decimal must be"},
        {"restore emb f --optimizer adamw", "\"adamw\" is not SGD"},
        {"restore emb f --optimizer sgd,rate=1", "no setting is called \"rate\""},
        {"restore emb f --optimizer adagrad,momentum=0.5", "momentum"},
        {"restore emb f --init uniform:1", "--init: a number is missing"},
        {"restore emb f --reduce max", "neither mean nor sum"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_ends(process_start("corf %s", cases[i][0]), 2, cases[i][1]);
}

static void a_terminal_shows_progress_and_gets_no_binary_data(void)
{
    trained_table(start_job(1, ""), "emb", KEYS);
    assert_ends(shell("script -qec 'corf dump emb t.corf' /dev/null"), 0, "\rsaving: 0 of ");
    assert_ends(shell("script -qec 'corf dump emb -' /dev/null"), 1, "binary data to a terminal");
    process *piped = shell("corf restore emb t.corf");
    assert_ends(piped, 0, "restored 3000 rows");
    assert_false(process_has_said(piped, "\r"));
}

static void the_library_saves_loads_and_restores(void)
{
    corf_comm *comm = start_job(1, "");
    corf_table *table = trained_table(comm, "emb", KEYS);
    corf_io_options options = CORF_IO_OPTIONS_INIT;
    corf_io_report report;
    options.format = "tsv.gz";
    assert_ok(corf_save(table, in_folder("t"), &options, &report));
    assert_int_equal(report.rows, KEYS);

    corf_table_options definition = adam_table();
    assert_ok(corf_restore(comm, "restored", &definition, in_folder("t"), NULL, &report));
    assert_string_equal(report.format, "csv");
    corf_table *other;
    assert_ok(corf_sparse_table(comm, "restored", &definition, &other));
    assert_same_values(table, other);

    train(comm, table, KEYS);
    assert_ok(corf_save(table, in_folder("t.corf"), NULL, NULL));
    assert_ok(corf_load(other, in_folder("t.corf"), NULL, NULL));
    assert_same_values(table, other);
    assert_fails(corf_load(other, in_folder("none"), NULL, NULL), CORF_IO, "none: cannot open");
    assert_fails(corf_load(NULL, "t", NULL, NULL), CORF_INVALID, "NULL");
}

int main(int argc, char **argv)
{
    const scenario scenarios[] = {
        ONCE(a_sparse_table_restored_from_corfs_format_trains_on_to_the_same_bits),
        ONCE(so_does_a_dense_table_that_began_as_an_array),
        ONCE(flags_make_the_definition_that_a_trainer_declares),
        ONCE(if_absent_leaves_trained_rows),
        ONCE(dumps_since_the_last_keep_a_copy_up_to_date),
        ONCE(a_bad_file_creates_no_table),
        ONCE(a_file_is_named_in_its_own_errors_and_warnings_only),
        ONCE(bad_usage_is_found_without_a_job),
        ONCE(a_terminal_shows_progress_and_gets_no_binary_data),
        ONCE(the_library_saves_loads_and_restores),
    };
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
