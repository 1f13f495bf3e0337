#include "server/process/memory_plan.h"

#include <inttypes.h>
#include <limits.h>
#include <malloc.h>
#include <stdio.h>
#include <string.h>

#include "common/checkpoint/files.h"
#include "common/protocol/wire.h"
#include "kvstore/tier/tier_rocksdb.h"

enum {
    PROCESS_BYTES = 16 << 20, /* For code, libraries and stacks. */
    TRAFFIC_SHARE = 16,       /* Idle buffers get one such share, and those in use another. */
    LEAST_BUFFERS = 2 << 20,
    MOST_BUFFERS = 32 << 20,
    LEAST_STORE = 4 << 20,
    MOST_TIERS = 4096, /* So many servers may share one folder. */
};

/* Returns false if too little is left for the stores. */
static bool divide(uint64_t memory, bool spills, uint32_t threads, memory_plan *plan)
{
    uint64_t buffers = memory / TRAFFIC_SHARE / threads;
    plan->idle_buffer_bytes = MIN(MAX(buffers, (uint64_t)LEAST_BUFFERS), (uint64_t)MOST_BUFFERS);
    uint64_t overhead = PROCESS_BYTES + 2 * (uint64_t)threads * plan->idle_buffer_bytes +
                        (spills ? tier_rocksdb_share(memory) : 0);
    plan->store_budget = memory > overhead ? (memory - overhead) / threads : 0;
    return plan->store_budget >= LEAST_STORE;
}

static corf_status refuse(bool spills, uint32_t threads)
{
    uint64_t least = MIB;
    while (!divide(least, spills, threads, &(memory_plan){0}))
        least += MIB;
    return fail(CORF_INVALID,
                "--memory is too small: a server with %" PRIu32
                " thread%s%s needs at least %" PRIu64 " MiB",
                threads, threads == 1 ? "" : "s", spills ? " and --data-dir" : "", least / MIB);
}

static corf_status make_data_dir(const char *data_dir)
{
    if (data_dir[0] == '\0' || strlen(data_dir) > PATH_MAX - sizeof "/rows-4096")
        return fail(CORF_INVALID, "--data-dir is empty or too long");
    return fail_within(files_make_folder(data_dir), "--data-dir");
}

static corf_status open_tier(const char *data_dir, uint64_t memory, tier **result)
{
    corf_status status = CORF_UNAVAILABLE;
    for (int number = 0; status == CORF_UNAVAILABLE && number < MOST_TIERS; number++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/rows-%d", data_dir, number);
        status = tier_rocksdb_open(path, memory, result);
    }
    return fail_within(status, "--data-dir");
}

static void tune_malloc(const memory_plan *plan, uint64_t memory)
{
    if (plan->tier) {
        /* By default glibc learns to keep large blocks, once for each thread. The memtables are
         * small blocks of one thread, and keeping those saves page faults. */
        mallopt(M_MMAP_THRESHOLD, 128 << 10);
        mallopt(M_TRIM_THRESHOLD, (int)MIN(memory / 32, 128 * MIB));
        return;
    }
    /* ZeroMQ allocates each frame that it receives. Keeping that memory saves page faults. */
    mallopt(M_MMAP_THRESHOLD, 2 * MAX_PAYLOAD_BYTES);
    mallopt(M_TRIM_THRESHOLD, (int)MIN(plan->idle_buffer_bytes, 4 * (size_t)MAX_PAYLOAD_BYTES));
}

corf_status memory_plan_make(uint64_t memory, const char *data_dir, uint32_t threads,
                             memory_plan *plan)
{
    *plan = (memory_plan){.idle_buffer_bytes = MOST_BUFFERS};
    bool spills = memory != 0 && data_dir != NULL;
    if (memory != 0 && !divide(memory, spills, threads, plan))
        return refuse(spills, threads);
    if (data_dir != NULL)
        TRY(make_data_dir(data_dir));
    if (spills)
        TRY(open_tier(data_dir, tier_rocksdb_share(memory), &plan->tier));
    tune_malloc(plan, memory);
    return CORF_OK;
}

void memory_plan_free(memory_plan *plan)
{
    if (plan->tier)
        plan->tier->close(plan->tier);
    *plan = (memory_plan){0};
}
