#include "common/numeric/partitioning.h"

#include "common/base/hash.h"
#include "common/numeric/vector.h"

typedef struct partitioning_job {
    uint32_t *out;
    const uint64_t *keys;
    size_t count;
    uint32_t partitions;
} partitioning_job;

KERNEL void assign(const partitioning_job *arguments)
{
    partitioning_job job = *arguments;
    EACH_LANE
    for (size_t i = 0; i < job.count; i++)
        job.out[i] = partition_of_key(job.keys[i], job.partitions);
}
COMPILE_FOR_EACH_UNIT(assign_kernels, assign, const partitioning_job *);

void partitions_of_keys(uint32_t *out, const uint64_t *keys, size_t count, uint32_t partitions)
{
    assign_kernels[vector_unit_best()](&(partitioning_job){out, keys, count, partitions});
}
