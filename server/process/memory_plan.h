/* How a server divides --memory among its stores, its buffers and its disk tier. */
#ifndef CORF_SERVER_MEMORY_H
#define CORF_SERVER_MEMORY_H

#include "common/base.h"
#include "common/error.h"

typedef struct memory_plan {
    uint64_t store_budget;    /* of each worker; 0: any */
    size_t idle_buffer_bytes; /* of each worker's pool */
    struct tier *tier;        /* NULL unless there are both a budget and a folder */
} memory_plan;

/* `memory` is for the whole process, 0 for any; `data_dir` may be NULL, and is created. Servers
 * may share one. This also tunes malloc(), so call it once, before the workers start. A budget too
 * small to work is CORF_INVALID. After a failure there is nothing to free. */
corf_status memory_plan_make(uint64_t memory, const char *data_dir, uint32_t threads,
                             memory_plan *plan);

/* Once the stores are freed. Takes a plan of all zeros. */
void memory_plan_free(memory_plan *plan);

#endif
