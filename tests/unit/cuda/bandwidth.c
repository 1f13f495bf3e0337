#include "tests/unit/cuda/bandwidth.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/clock.h"
#include "tests/unit/cuda/random.h"
#include "tests/unit/cuda/stand_in.h"

enum { ROUNDS = 7, CALLS = 10 };

typedef struct workload {
    corf_cuda *cuda;
    corf_table *sparse, *dense;
    corf_cuda_lookup *lookup;
    gpu_stream stream;
    size_t count, values;
    array keys, rows;
} workload;

static void copy_up(const workload *work)
{
    array_upload(work->rows, work->stream);
}

static void copy_down(const workload *work)
{
    array_download(work->rows, work->stream);
}

static void pull_sparse(const workload *work)
{
    MUST(corf_cuda_lookup_set(work->lookup, work->keys.device, work->count, NULL, work->stream));
    MUST(corf_cuda_pull_sparse(work->cuda, work->sparse, work->lookup, work->rows.device,
                               CORF_FLOAT32, work->stream));
}

static void push_sparse(const workload *work)
{
    MUST(corf_cuda_push_sparse(work->cuda, work->sparse, work->lookup, work->rows.device,
                               CORF_FLOAT32, work->stream));
}

static void pull_dense(const workload *work)
{
    MUST(corf_cuda_pull_dense(work->cuda, work->dense, work->rows.device, work->values,
                              CORF_FLOAT32, work->stream));
}

static void push_dense(const workload *work)
{
    MUST(corf_cuda_push_dense(work->cuda, work->dense, work->rows.device, work->values,
                              CORF_FLOAT32, work->stream));
}

static int compare_times(const void *first, const void *second)
{
    nanoseconds a = *(const nanoseconds *)first;
    nanoseconds b = *(const nanoseconds *)second;
    return (a > b) - (a < b);
}

/* In GB of the caller's array a second, from the median round. */
static double measure(const workload *work, void (*call)(const workload *))
{
    nanoseconds times[ROUNDS];
    for (size_t round = 0; round < ROUNDS; round++) {
        /* The idle stand-in's pulls leave any bits at all, which a push might refuse. */
        MUST_ON_GPU(gpu_fill(work->rows.device, 0, work->rows.size, work->stream));
        await_stream(work->stream);
        nanoseconds began = clock_now();
        for (size_t i = 0; i < CALLS; i++)
            call(work);
        MUST(corf_cuda_flush(work->cuda));
        await_stream(work->stream);
        times[round] = clock_now() - began;
    }
    qsort(times, ROUNDS, sizeof *times, compare_times);
    nanoseconds median = times[ROUNDS / 2];
    return (double)work->rows.size * CALLS / (double)median;
}

static void report_pair(const workload *work, const char *name, void (*pull)(const workload *),
                        void (*push)(const workload *))
{
    double up = measure(work, copy_up);
    double pulled = measure(work, pull);
    double down = measure(work, copy_down);
    double pushed = measure(work, push);
    printf("%-38s %8.2f %8.2f %6.2f %8.2f %8.2f %6.2f\n", name, pulled, up, pulled / up, pushed,
           down, pushed / down);
}

/* With `skewed`, each power of two of the keys is as likely as the next: Zipf's law, roughly. */
static void report_sparse(workload *work, uint32_t dim, bool skewed)
{
    uint64_t dice = 1;
    uint64_t *keys = work->keys.host;
    for (size_t i = 0; i < work->count; i++) {
        uint64_t word = skewed ? random_below(&dice, UINT64_C(2) << random_below(&dice, 20)) : i;
        keys[i] = random_next(&word);
    }
    array_upload(work->keys, work->stream);
    MUST(corf_cuda_lookup_set(work->lookup, work->keys.device, work->count, NULL, work->stream));
    const uint64_t *distinct;
    size_t count;
    MUST(corf_cuda_lookup_keys(work->lookup, &distinct, &count));
    char name[64];
    snprintf(name, sizeof name, "%zu keys, %zu distinct, dim %u", work->count, count, dim);
    report_pair(work, name, pull_sparse, push_sparse);
}

static void report_width(corf_comm *comm, workload *work, uint32_t dim)
{
    work->values = work->count * dim;
    work->sparse = new_sparse_table(comm, dim);
    work->dense = new_dense_table(comm, work->values);
    work->rows = array_new(work->values, sizeof(float));
    memset(work->rows.host, 0, work->rows.size);
    report_sparse(work, dim, true);
    report_sparse(work, dim, false);
    char name[64];
    snprintf(name, sizeof name, "dense, %zu values", work->values);
    report_pair(work, name, pull_dense, push_dense);
    array_free(work->rows);
}

void report_bandwidth(corf_comm *comm, corf_cuda *cuda, size_t keys)
{
    workload work = {.cuda = cuda, .count = keys, .keys = array_new(keys, sizeof(uint64_t))};
    MUST_ON_GPU(gpu_stream_new(&work.stream));
    MUST(corf_cuda_lookup_open(cuda, &work.lookup));
    stand_in.idle = true;
    printf("%-38s %8s %8s %6s %8s %8s %6s\n", "GB/s of the caller's float32 array", "pull", "copy",
           "ratio", "push", "copy", "ratio");
    report_width(comm, &work, 16);
    report_width(comm, &work, 128);
    stand_in.idle = false;
    MUST(corf_cuda_lookup_close(work.lookup));
    MUST_ON_GPU(gpu_stream_free(work.stream));
    array_free(work.keys);
}
