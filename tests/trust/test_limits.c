/* The documented limits. A refusal must come before the work or the memory that it spares, so this
 * process and its daemons run under caps, and what is too large lies where it cannot be read. */
#include "tests/support/checks.h"

#include <sys/mman.h>
#include <sys/resource.h>

enum { MOST_MEMORY = 512 << 20, MOST_CPU_SECONDS = 60 };

static void *forbidden;

static corf_comm *join_small_job(void)
{
    cluster.coordinator =
        process_start("corf-coordinator --listen %s --partitions 2", cluster.address);
    start_server(0);
    return join(member_options(CORF_ASYNC, CORF_TRAINER));
}

static corf_table_options of_width(uint32_t dim)
{
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.dim = dim;
    options.clicks = dim == 1;
    return options;
}

static void rows_and_dense_tables(void)
{
    static float row[CORF_MAX_DIM];
    corf_comm *comm = join_small_job();
    corf_table *table;
    corf_table_options options = of_width(CORF_MAX_DIM + 1);
    assert_fails(corf_sparse_table(comm, "wide", &options, &table), CORF_LIMIT, "65536");
    options = of_width(CORF_MAX_DIM);
    assert_ok(corf_sparse_table(comm, "wide", &options, &table));
    row[CORF_MAX_DIM - 1] = 7;
    assert_ok(corf_assign_sparse(table, &(uint64_t){1}, 1, row, false));
    row[CORF_MAX_DIM - 1] = 0;
    assert_ok(corf_pull_sparse(table, &(uint64_t){1}, 1, row));
    assert_true(row[CORF_MAX_DIM - 1] == 7);

    const uint64_t shapes[][2] = {{CORF_MAX_DENSE_VALUES + 1, 1},
                                  {1 << 18, (1 << 18) + 1},
                                  {UINT64_C(1) << 32, UINT64_C(1) << 32}};
    options = of_width(0);
    options.axes = 2;
    options.init = corf_values(forbidden);
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        memcpy(options.shape, shapes[i], sizeof shapes[i]);
        assert_fails(corf_dense_table(comm, "large", &options, &table), CORF_LIMIT, "2^36");
    }
}

#define assert_too_many(call) assert_fails(call, CORF_LIMIT, "2^28")

static void keys_in_one_call(void)
{
    corf_comm *comm = join_small_job();
    corf_table *table;
    corf_table_options options = of_width(1);
    assert_ok(corf_sparse_table(comm, "table", &options, &table));
    const size_t counts[] = {CORF_MAX_KEYS + 1, (size_t)1 << 61, SIZE_MAX};
    for (const size_t *count = counts; count < counts + COUNT_OF(counts); count++) {
        corf_pull_request request = {table, forbidden, *count, forbidden, forbidden};
        assert_too_many(corf_pull(comm, &request, 1));
        assert_too_many(corf_pull_sparse(table, forbidden, *count, forbidden));
        assert_too_many(corf_prefetch(table, forbidden, *count));
        assert_too_many(corf_push_sparse(table, forbidden, *count, forbidden));
        assert_too_many(corf_assign_sparse(table, forbidden, *count, forbidden, false));
        assert_too_many(corf_remove(table, forbidden, *count));
        assert_too_many(corf_push_clicks(table, forbidden, *count, forbidden));
        assert_too_many(corf_pull_clicks(table, forbidden, *count, forbidden));
        assert_too_many(corf_set_rows(table, forbidden, *count, forbidden, CORF_WHOLE_ROWS, false));
    }
    assert_ok(corf_step(comm));
}

static void tables_and_their_names(void)
{
    corf_comm *comm = join_small_job();
    corf_table *table;
    corf_table_options options = of_width(2);
    char name[CORF_MAX_NAME + 2] = "";
    memset(name, 'n', CORF_MAX_NAME + 1);
    assert_fails(corf_sparse_table(comm, name, &options, &table), CORF_LIMIT, "255 bytes");
    assert_fails(corf_open_table(comm, name, 0, &table), CORF_LIMIT, "255 bytes");
    for (int i = 0; i < CORF_MAX_TABLES; i++) {
        snprintf(name, sizeof name, "%0*d", CORF_MAX_NAME, i);
        assert_ok(corf_sparse_table(comm, name, &options, &table));
    }
    assert_fails(corf_sparse_table(comm, "more", &options, &table), CORF_LIMIT, "4096 tables");
    assert_ok(corf_open_table(comm, name, 0, &table));
    assert_ok(corf_push_sparse(table, &(uint64_t){1}, 1, (float[]){1, 1}));
    assert_ok(corf_flush(comm));
    assert_int_equal(count_listed("tables"), CORF_MAX_TABLES);
}

static void state_and_messages(void)
{
    static char most[CORF_MAX_STATE - 1024];
    corf_comm *comm = join_small_job();
    assert_fails(corf_state_set(comm, "a", forbidden, CORF_MAX_STATE + 1), CORF_LIMIT, "16 MiB");
    assert_ok(corf_state_set(comm, "a", most, sizeof most));
    assert_fails(corf_state_set(comm, "b", most, 1025), CORF_LIMIT, "16 MiB");
    assert_ok(corf_state_set(comm, "a", most, 1));
    assert_ok(corf_state_set(comm, "b", most, 1025));
    assert_fails(corf_send(comm, 0, forbidden, CORF_MAX_MESSAGE + 1, 0), CORF_LIMIT, "1 GiB");
    assert_fails(corf_send(comm, 0, forbidden, SIZE_MAX, 0), CORF_LIMIT, "1 GiB");
}

static void trainers_and_servers(void)
{
    assert_ends(shell("corf-coordinator --trainers 1:8193"), 2, "8192");
    assert_ends(shell("corf run --trainers 8193 -- true"), 2, "8192");
    assert_ends(shell("corf-coordinator --partitions 4097"), 2, "4096");
    assert_ends(shell("corf-coordinator --servers 4097"), 2, "4096");
    assert_ends(shell("corf-coordinator --servers 3 --partitions 2"), 2, "as many --partitions");
    corf_comm *comm = join_small_job();
    corf_options options = member_options(CORF_ASYNC, CORF_TRAINER);
    options.rank = CORF_MAX_TRAINERS;
    assert_fails(corf_start(&options, &(corf_comm *){NULL}), CORF_LIMIT, "8192 trainers");
    start_server(1);
    await(count_listed("servers") == 2);
    start_server(2);
    assert_ends(cluster.servers[2], 1, "as many servers as partitions, 2");
    assert_ok(corf_step(comm));
}

int main(int argc, char **argv)
{
    forbidden = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    setenv("CORF_SERVER_THREADS", "1", 1);
    bool capped = setrlimit(RLIMIT_CPU, &(struct rlimit){MOST_CPU_SECONDS, MOST_CPU_SECONDS}) == 0;
#if !defined __SANITIZE_ADDRESS__ && !defined __SANITIZE_THREAD__ /* these map terabytes */
    capped &= setrlimit(RLIMIT_DATA, &(struct rlimit){MOST_MEMORY, MOST_MEMORY}) == 0;
#endif
    const scenario scenarios[] = {
        ONCE(rows_and_dense_tables), ONCE(keys_in_one_call),     ONCE(tables_and_their_names),
        ONCE(state_and_messages),    ONCE(trainers_and_servers),
    };
    return capped ? run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv) : EXIT_FAILURE;
}
