/* The documented limits. A refusal must come before the work or the memory that it spares, so this
 * process and its daemons run under caps, and what is too large lies where it cannot be read. */
#include "tests/support/checks.h"

#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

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

static corf_status declare_dense(corf_comm *comm, const char *name, uint64_t values)
{
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.axes = 1;
    options.shape[0] = values;
    options.optimizer = corf_adagrad(1);
    return corf_dense_table(comm, name, &options, &(corf_table *){NULL});
}

static void dense_tables_that_the_servers_cannot_hold(void)
{
    strcpy(cluster.server_options, "--memory 100M");
    start_cluster(2, "--partitions 4 --replicas 2");
    corf_comm *comm = join(member_options(CORF_ASYNC, CORF_TRAINER));
    assert_fails(declare_dense(comm, "a", CORF_MAX_DENSE_VALUES), CORF_LIMIT,
                 "allow 200 MiB in all");
    assert_ok(declare_dense(comm, "a", 8 << 20));
    assert_fails(declare_dense(comm, "b", 8 << 20), CORF_LIMIT, "'b' needs 128 MiB");
    assert_int_equal(count_listed("tables"), 1);
    snprintf(cluster.server_options, sizeof cluster.server_options, "--memory 100M --data-dir %s",
             cluster.folder);
    start_server(2);
    await(count_listed("servers") == 3);
    assert_ok(declare_dense(comm, "b", 1 << 30));
}

/* In SYNC the pushes are staged, so that the server would run out while it receives them. */
static void a_server_at_its_cap_refuses_and_goes_on(corf_mode mode)
{
#if defined __SANITIZE_ADDRESS__ || defined __SANITIZE_THREAD__
    skip();
#endif
    strcpy(cluster.launcher, "prlimit --data=200000000");
    start_server(0);
    cluster.coordinator =
        process_start("corf-coordinator --listen %s --partitions 2", cluster.address);
    corf_comm *comm = join(member_options(mode, CORF_TRAINER));
    assert_fails(declare_dense(comm, "dense", CORF_MAX_DENSE_VALUES), CORF_LIMIT, "allow 191 MiB");

    static float row[CORF_MAX_DIM];
    corf_table *table;
    corf_table_options options = of_width(CORF_MAX_DIM);
    assert_ok(corf_sparse_table(comm, "wide", &options, &table));
    corf_status status = CORF_OK;
    for (uint64_t key = 0; status == CORF_OK && key < 800; key++)
        status = corf_push_sparse(table, &key, 1, row);
    if (status == CORF_OK)
        status = mode == CORF_SYNC ? corf_step(comm) : corf_flush(comm);
    assert_fails(status, CORF_NO_MEMORY,
                 mode == CORF_SYNC ? "190 MiB that its `ulimit -d` allows" : "memory");
    comm = join(member_options(mode, CORF_CLIENT));
    assert_ok(corf_open_table(comm, "wide", 0, &table));
    assert_ok(corf_pull_sparse(table, &(uint64_t){0}, 1, row));
    assert_ok(corf_remove(table, &(uint64_t){0}, 1));

    strcpy(cluster.server_options, "--memory 1G");
    start_server(1);
    await(process_has_said(cluster.servers[1], "--memory is more than the 190 MiB"));
}

static void limit_descriptors(pid_t process, rlim_t most)
{
    struct rlimit files;
    assert_int_equal(prlimit(process, RLIMIT_NOFILE, NULL, &files), 0);
    files.rlim_cur = MIN(most, files.rlim_max);
    assert_int_equal(prlimit(process, RLIMIT_NOFILE, &files, NULL), 0);
}

static void a_process_out_of_descriptors_says_so(void)
{
    start_cluster(1, "--partitions 2");
    corf_options options = member_options(CORF_ASYNC, CORF_TRAINER);
    options.timeout = 2;
    corf_table *table;
    corf_table_options definition = of_width(1);
    assert_ok(corf_sparse_table(join(options), "table", &definition, &table));

    enum { FEW = 256 };
    int taken[FEW];
    size_t count = 0;
    limit_descriptors(getpid(), FEW);
    while (count < FEW && (taken[count] = eventfd(0, EFD_CLOEXEC)) >= 0)
        count++;
    corf_status status = corf_pull_sparse(table, &(uint64_t){1}, 1, &(float){0});
    while (count > 0)
        close(taken[--count]);
    limit_descriptors(getpid(), RLIM_INFINITY);
    assert_fails(status, CORF_TIMEOUT, "this process has used all its 256 descriptors");

    process *daemons[] = {cluster.servers[0], cluster.coordinator};
    for (size_t i = 0; i < COUNT_OF(daemons); i++) {
        limit_descriptors(process_id(daemons[i]), 8);
        await(process_has_said(daemons[i], "all 8 descriptors are in use"));
        limit_descriptors(process_id(daemons[i]), RLIM_INFINITY);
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
    static char most[CORF_MAX_STATE];
    corf_comm *comm = join_small_job();
    assert_fails(corf_state_set(comm, "a", forbidden, CORF_MAX_STATE + 1), CORF_LIMIT, "16 MiB");
    assert_ok(corf_state_set(comm, "a", most, sizeof most));
    assert_fails(corf_state_set(comm, "b", most, 1), CORF_LIMIT, "16 MiB: 'b' has 1 bytes");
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
        ONCE(rows_and_dense_tables),
        ONCE(keys_in_one_call),
        ONCE(tables_and_their_names),
        ONCE(state_and_messages),
        ONCE(trainers_and_servers),
        ONCE(dense_tables_that_the_servers_cannot_hold),
        IN_MODE(a_server_at_its_cap_refuses_and_goes_on, SYNC),
        IN_MODE(a_server_at_its_cap_refuses_and_goes_on, ASYNC),
        ONCE(a_process_out_of_descriptors_says_so),
    };
    return capped ? run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv) : EXIT_FAILURE;
}
