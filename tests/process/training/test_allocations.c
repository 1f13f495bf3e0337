/* Steps like those of `corf bench` S and D allocate nothing, once the pools are warm. */
#include "common/base/hash.h"
#include "tests/support/allocations.h"
#include "tests/support/checks.h"

enum { KEYS = 4096, ROWS = 8192, DIM = 16, DENSE_VALUES = 1 << 20, SKIPPED = 77 };

/* A pool still grows when more is in flight than ever before, so one quiet stretch is sought. */
enum { STRETCH = 20, MOST_STRETCHES = 30 };

static float values[DENSE_VALUES];

static void take_step(corf_comm *comm, corf_table *sparse, corf_table *dense, uint64_t step)
{
    uint64_t keys[KEYS];
    for (size_t i = 0; i < KEYS; i++)
        keys[i] = hash_key(step * KEYS + i) % ROWS;
    assert_ok(corf_pull_sparse(sparse, keys, KEYS, values));
    assert_ok(corf_push_sparse(sparse, keys, KEYS, values));
    assert_ok(corf_push_dense(dense, values, DENSE_VALUES));
    assert_ok(corf_step(comm));
    assert_ok(corf_flush(comm));
    assert_ok(corf_pull_dense(dense, values, DENSE_VALUES));
}

static allocations *start_counted_server(void)
{
    char path[sizeof cluster.folder + 16];
    snprintf(path, sizeof path, "%s/server", cluster.folder);
    start_coordinator(1, "");
    assert_int_equal(setenv("CORF_TEST_ALLOCATIONS", path, 1), 0);
    snprintf(cluster.launcher, sizeof cluster.launcher,
             "LD_PRELOAD=\"$CORF_PROGRAM_DIR\"/tests/support/.libs/allocations.so");
    start_server(0);
    cluster.launcher[0] = '\0';
    unsetenv("CORF_TEST_ALLOCATIONS");
    return allocations_open(path);
}

static void the_steady_state_allocates_nothing(corf_mode mode)
{
    static allocations in_trainer;
    allocations *in_server = start_counted_server();
    allocations_count_in(&in_trainer);
    corf_comm *comm = join(member_options(mode, CORF_TRAINER));
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    corf_table_options layer = options;
    options.dim = DIM;
    options.optimizer = corf_adagrad(0.1);
    layer.axes = 1;
    layer.shape[0] = DENSE_VALUES;
    corf_table *sparse, *dense;
    assert_ok(corf_sparse_table(comm, "sparse", &options, &sparse));
    assert_ok(corf_dense_table(comm, "dense", &layer, &dense));
    assert_true(in_trainer > 0 && *in_server > 0);

    for (uint64_t step = 0; in_trainer + *in_server > 0;) {
        if (step == (uint64_t)STRETCH * MOST_STRETCHES)
            fail_msg("the trainer still allocates %d times in %d steps, and the server %d times",
                     (int)in_trainer, STRETCH, (int)*in_server);
        in_trainer = *in_server = 0;
        for (int i = 0; i < STRETCH; i++)
            take_step(comm, sparse, dense, step++);
    }
}

static void nor_does_it_over_tcp(void)
{
    assert_int_equal(setenv("CORF_TRANSPORT", "tcp", 1), 0);
    the_steady_state_allocates_nothing(CORF_ASYNC);
}

int main(int argc, char **argv)
{
    const scenario scenarios[] = {
        IN_MODE(the_steady_state_allocates_nothing, ASYNC),
        IN_MODE(the_steady_state_allocates_nothing, SYNC),
        ONCE(nor_does_it_over_tcp),
    };
    return ALLOCATIONS_ARE_COUNTED ? run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv)
                                   : SKIPPED;
}
