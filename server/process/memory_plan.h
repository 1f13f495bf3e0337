/* How a server divides --memory among its stores, its buffers and its disk tier. */
#pragma once

#include "common/base/base.h"
#include "common/base/error.h"

typedef struct memory_plan {
    uint64_t store_budget;    /* For each worker; 0 means no limit. */
    size_t idle_buffer_bytes; /* For each worker's pool. */
    struct tier *tier;        /* NULL unless there are both a budget and a folder. */
} memory_plan;

/* `memory` is for the whole process, and 0 means no limit. `data_dir` is created unless it is NULL,
 * and servers may share one. This also tunes malloc(), so call it once, before the workers start. A
 * budget too small to work is CORF_INVALID. After a failure there is nothing to free. */
corf_status memory_plan_make(uint64_t memory, const char *data_dir, uint32_t threads,
                             memory_plan *plan);

/* Call it once the stores are freed. Takes a plan of all zeros. */
void memory_plan_free(memory_plan *plan);
