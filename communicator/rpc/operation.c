#include "communicator/rpc/operation.h"

#include "common/base/hash.h"
#include "communicator/core/elements.h"

/* Small enough that sending overlaps the server's work, and large enough for few wake-ups. */
enum { RPC_BYTES = 1 << 20 };

/* The start of an array this large has left the cache by the time that its end is written. */
enum { UNCACHED_BYTES = 16 << 20 };

static size_t keys_per_rpc(uint32_t width)
{
    return MAX(RPC_BYTES / (sizeof(uint64_t) + width * sizeof(float)), 1);
}

static void cut_segments(operation *op)
{
    const plan *keys = op->plan;
    uint32_t partitions = op->table->partitions;
    for (uint32_t partition = 0; keys == NULL && partition < partitions; partition++)
        op->segments[op->segment_count++] = (segment){.partition = partition};
    size_t most = keys_per_rpc(op->width);
    for (size_t at = 0, count; keys != NULL && at < keys->distinct; at += count) {
        uint32_t partition = partition_of_key(keys->keys[at], partitions);
        count = MIN(keys->starts[partition + 1] - at, most);
        op->segments[op->segment_count++] =
            (segment){.partition = partition, .count = (uint32_t)count};
    }
}

operation *operation_new(remote_table *table, plan *keys, uint32_t width, bool is_write)
{
    size_t most_segments = table->partitions;
    if (keys != NULL)
        most_segments = MIN(keys->distinct, most_segments) + keys->distinct / keys_per_rpc(width);
    buffer *memory =
        buffer_take(table->pool, OPERATION_BYTES + most_segments * (sizeof(rpc) + sizeof(segment)));
    if (memory == NULL)
        return NULL;
    operation *op = memset(memory->data, 0, OPERATION_BYTES);
    *op = (operation){.owner = memory,
                      .table = table,
                      .plan = plan_hold(keys),
                      .width = width,
                      .is_write = is_write,
                      .segments = (segment *)(memory->data + OPERATION_BYTES)};
    op->rpcs = (rpc *)(op->segments + most_segments);
    cut_segments(op);
    ASSERT(op->segment_count <= most_segments);
    return op;
}

void operation_free(operation *op)
{
    ASSERT(op->unanswered == 0);
    plan_drop(op->plan);
    slice_drop(&op->values);
    buffer_drop(op->owner);
}

corf_status operation_allocate_values(operation *op)
{
    size_t keys = op->plan != NULL ? op->plan->distinct : 0;
    return slice_allocate(&op->values, op->table->pool, keys * op->width * sizeof(float));
}

void operation_end_with_partition(operation *op, size_t index, uint32_t partition)
{
    ASSERT(op->plan == NULL && !op->is_dispatched && index < op->table->partitions);
    op->segments[index].partition = partition;
    op->segment_count = index + 1;
}

void operation_number(operation *op, uint64_t *sequences, uint64_t write_index, nanoseconds now)
{
    ASSERT(op->unanswered == 0);
    ASSERT_RULE(22, !(op->is_write && op->is_dispatched));
    op->is_dispatched = true;
    op->dispatched_at = now;
    op->write_index = write_index;
    for (segment *part = op->segments; part < op->segments + op->segment_count; part++)
        part->sequence = sequences[part->partition] += op->is_write;
}

rpc *operation_cut(operation *op, const uint32_t *heads, size_t first_segment, size_t first_key,
                   size_t end)
{
    size_t most = keys_per_rpc(op->width);
    segment *next = &op->segments[first_segment];
    rpc *request = &op->rpcs[first_segment];
    *request = (rpc){
        .operation = op, .link = heads[next->partition], .first_key = first_key, .segments = next};
    for (; next < op->segments + end && heads[next->partition] == request->link &&
           request->key_count + next->count <= most;
         next++) {
        request->segment_count++;
        request->key_count += next->count;
    }
    ASSERT(request->segment_count > 0);
    return request;
}

void dense_copy(const table_spec *spec, float *to, const float *from, size_t count)
{
    if (spec->values * sizeof(float) >= UNCACHED_BYTES)
        copy_past_cache(to, from, count * sizeof(float));
    else
        memcpy(to, from, count * sizeof(float));
}
