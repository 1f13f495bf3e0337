/* The test and the benchmark for a real GPU. build-on-gpu builds it with nvcc alone. */
#include <stdio.h>
#include <stdlib.h>

#include "tests/unit/cuda/bandwidth.h"
#include "tests/unit/cuda/compare.h"

enum { EXIT_SKIPPED = 77, BATCH_KEYS = 4096 * 26 };

static size_t count_failures(corf_comm *comm, corf_cuda *cuda, bool (*list)(size_t, trial *),
                             const char *kind)
{
    size_t failures = 0;
    size_t number = 0;
    for (trial next; list(number, &next); number++)
        failures += !paths_agree(comm, cuda, next, number);
    printf("%zu of %zu %s trials have the CPU path's bits\n", number - failures, number, kind);
    return failures;
}

static int test_and_measure(corf_comm *comm, corf_cuda *cuda)
{
    char gpu[320];
    MUST_ON_GPU(gpu_describe(gpu, sizeof gpu));
    printf("on the %s\n", gpu);
    size_t failures = count_failures(comm, cuda, awkward_trial, "awkward");
    failures += count_failures(comm, cuda, large_trial, "large");
    failures += !bad_gradients_are_refused(comm, cuda);
    if (failures == 0)
        report_bandwidth(comm, cuda, BATCH_KEYS);
    MUST(corf_cuda_close(cuda));
    puts(failures == 0 ? "PASS" : "FAIL");
    return failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(void)
{
    corf_comm *comm;
    MUST(corf_start(NULL, &comm));
    corf_cuda *cuda;
    corf_status opened = corf_cuda_open(comm, NULL, &cuda);
    int result = opened == CORF_UNAVAILABLE ? EXIT_SKIPPED : EXIT_FAILURE;
    if (opened == CORF_OK)
        result = test_and_measure(comm, cuda);
    else
        printf("%s: %s\n", result == EXIT_SKIPPED ? "SKIP" : "FAIL", corf_last_error());
    corf_free(comm);
    return result;
}
