/* The kernels' bodies, on the fake GPU and real servers, against the CPU path. */
#include "tests/support/cluster.h"
#include "tests/unit/cuda/compare.h"
#include "tests/unit/cuda/fake_gpu.h"

static corf_comm *comm;
static corf_cuda *cuda;

static void begin(uint64_t seed)
{
    start_cluster(2, "--trainers 1");
    comm = join(member_options(CORF_SYNC, CORF_TRAINER));
    fake_gpu_begin(seed);
    corf_cuda_options options = CORF_CUDA_OPTIONS_INIT;
    options.buffer_bytes = 0; /* so that the guard page is never far */
    assert_ok(corf_cuda_open(comm, &options, &cuda));
}

static void end(void)
{
    assert_ok(corf_cuda_close(cuda));
    assert_int_equal(fake_gpu.live, 0);
    fake_gpu_end();
}

static void awkward_sizes_give_the_bits_of_the_cpu_path(void)
{
    begin(2);
    size_t number = 0;
    for (trial next; awkward_trial(number, &next); number++)
        assert_true(paths_agree(comm, cuda, next, number));
    assert_int_equal(number, 288);
    end();
}

/* Not those with a million keys, for which the stand-in for CUB's sort takes too long. */
static void threads_go_round_when_the_grid_is_full(void)
{
    begin(3);
    for (size_t number = 0; number < 3; number++) {
        trial next;
        assert_true(large_trial(number, &next) && paths_agree(comm, cuda, next, number));
    }
    end();
}

static void bad_gradients_are_named_and_change_nothing(void)
{
    begin(WALLED_SEED);
    assert_true(bad_gradients_are_refused(comm, cuda));
    end();
}

int main(int argc, char **argv)
{
    const scenario scenarios[] = {
        ONCE(awkward_sizes_give_the_bits_of_the_cpu_path),
        ONCE(threads_go_round_when_the_grid_is_full),
        ONCE(bad_gradients_are_named_and_change_nothing),
    };
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
