/* The allocations that test_no_memory.c cannot reach: those of the real thread and transports. */
#include "tests/support/checks.h"
#include "tests/support/failing_allocator.h"

#include <limits.h>

static corf_status train(corf_comm *comm, uint64_t key)
{
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.dim = 1;
    options.optimizer = corf_sum();
    corf_table *table;
    float value;
    TRY(corf_sparse_table(comm, "table", &options, &table));
    TRY(corf_push_sparse(table, &key, 1, &(float){3}));
    TRY(corf_flush(comm));
    TRY(corf_pull_sparse(table, &key, 1, &value));
    TRY(value == 3 ? CORF_OK : corf_set_error(CORF_CORRUPT, "the push did not count once"));
    TRY(corf_allreduce(comm, &value, &value, 1, CORF_FLOAT32, CORF_OP_MAX)); /* it listens */
    return corf_stop(comm);
}

/* Returns whether it got as far as that allocation. */
static bool live_without(long nth)
{
    static const bool always = true;
    static uint64_t key;
    await(count_listed("trainers") == 0);
    corf_options options = member_options(CORF_ASYNC, CORF_TRAINER);
    corf_comm *comm;
    long blocks = failing_allocator_blocks();
    failing_allocator_begin(nth, false, &always);
    corf_status status = corf_start(&options, &comm);
    if (status == CORF_OK)
        status = train(comm, ++key);
    corf_free(comm);
    bool has_failed = failing_allocator_end();
    if (status != CORF_OK)
        assert_fails(status, has_failed ? CORF_NO_MEMORY : CORF_OK, "memory");
    if (nth != LONG_MAX)
        assert_int_equal(failing_allocator_blocks(), blocks);
    return has_failed;
}

static void assert_job_bears(const char *transport)
{
    assert_ends(shell("corf secret secret"), 0, "");
    char path[512];
    snprintf(path, sizeof path, "%s/secret", cluster.folder);
    setenv("CORF_SECRET_FILE", path, 1);
    setenv("CORF_NO_ENCRYPT", "1", 1);
    setenv("CORF_TRANSPORT", transport, 1);
    start_cluster(1, "--partitions 2");
    live_without(LONG_MAX); /* what a process allocates once and keeps is no leak */
    long trials = 0;
    for (long nth = 1; live_without(nth); nth += failing_allocator_stride())
        trials++;
    print_message("%ld allocations failed\n", trials);
    assert_true(trials * failing_allocator_stride() > 30);
}

static void over_tcp(void)
{
    assert_job_bears("tcp");
}

static void over_shared_memory(void)
{
    assert_job_bears("auto");
}

int main(int argc, char **argv)
{
    const scenario scenarios[] = {ONCE(over_tcp), ONCE(over_shared_memory)};
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
