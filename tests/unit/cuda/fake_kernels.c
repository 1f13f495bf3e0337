/* Each launch runs the kernel's own body for every thread of the grid. CUB has no bodies for the
 * host, so the sort and the scan are stand-ins. */
#include <stdlib.h>

#include "communicator/cuda/bodies.h"
#include "tests/unit/cuda/fake_gpu.h"
#include "tests/unit/cuda/random.h"

static void check_key_index(const key_index *index)
{
    fake_gpu_check_reach(index->sorted, index->count * sizeof *index->sorted);
    fake_gpu_check_reach(index->summary, sizeof *index->summary);
    fake_gpu_check_reach(index->distinct, index->count * sizeof *index->distinct);
}

static void check_row_job(const row_job *job)
{
    check_key_index(&job->index);
    fake_gpu_check_reach(job->values, 0);
    fake_gpu_check_reach(job->gradients, 0);
    fake_gpu_check_reach(job->rows, 0);
    fake_gpu_check_reach(job->verdict, sizeof *job->verdict);
}

/* Threads must not depend on one another, so a launch goes through them either way. */
static bool next_is_downwards(void)
{
    static uint64_t dice;
    return random_below(&dice, 2) == 0;
}

#define DEFINE_FAKE(name, job_type)                                                                \
    static void run_##name(const fake_work *work)                                                  \
    {                                                                                              \
        check_##job_type(&work->job.job_type);                                                     \
        uint32_t threads = grid_blocks(work->count) * BLOCK_THREADS;                               \
        bool downwards = next_is_downwards();                                                      \
        for (uint32_t turn = 0; turn < threads; turn++) {                                          \
            uint32_t thread = downwards ? threads - 1 - turn : turn;                               \
            name##_thread(&work->job.job_type, work->count, thread / BLOCK_THREADS,                \
                          thread % BLOCK_THREADS);                                                 \
        }                                                                                          \
    }                                                                                              \
                                                                                                   \
    corf_status launch_##name(const job_type *job, size_t items, gpu_stream stream)                \
    {                                                                                              \
        fake_work work = {.run = run_##name, .job.job_type = *job, .count = items};                \
        return items == 0 ? CORF_OK : fake_gpu_queue(work, stream);                                \
    }
EACH_KERNEL(DEFINE_FAKE)

corf_status kernels_check(void)
{
    return fake_gpu_call(__func__);
}

typedef struct pair {
    uint64_t key;
    uint32_t position, value;
} pair;

corf_status kernels_scratch_size(uint32_t count, size_t *size)
{
    *size = count * sizeof(pair);
    return fake_gpu_call(__func__);
}

static int compare_pairs(const void *first, const void *second)
{
    const pair *a = first;
    const pair *b = second;
    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    return (a->position > b->position) - (a->position < b->position);
}

static void sort(const fake_work *work)
{
    const key_index *index = &work->job.key_index;
    const uint64_t *keys = work->from;
    pair *pairs = work->to;
    fake_gpu_check_reach(keys, index->count * sizeof *keys);
    fake_gpu_check_reach(pairs, index->count * sizeof *pairs);
    for (uint32_t i = 0; i < index->count; i++)
        pairs[i] = (pair){keys[i], i, index->firsts[i]};
    qsort(pairs, index->count, sizeof *pairs, compare_pairs);
    for (uint32_t i = 0; i < index->count; i++) {
        index->sorted[i] = pairs[i].key;
        index->sources[i] = pairs[i].value;
    }
}

corf_status launch_sort(const key_index *index, const uint64_t *keys, scratch room,
                        gpu_stream stream)
{
    fake_work work = {.run = sort, .job.key_index = *index, .to = room.memory, .from = keys};
    return fake_gpu_queue(work, stream);
}

static void scan(const fake_work *work)
{
    const key_index *index = &work->job.key_index;
    fake_gpu_check_reach(work->to, work->count);
    for (uint32_t i = 0, sum = 0; i < index->count; i++) {
        index->ranks[i] = sum;
        sum += index->firsts[i];
    }
}

corf_status launch_scan(const key_index *index, scratch room, gpu_stream stream)
{
    fake_work work = {.run = scan, .job.key_index = *index, .to = room.memory, .count = room.size};
    return fake_gpu_queue(work, stream);
}
