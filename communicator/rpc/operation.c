#include "communicator/rpc/operation.h"

#include "communicator/core/elements.h"

/* The start of an array this large has left the cache by the time that its end is written. */
enum { UNCACHED_BYTES = 16 << 20 };

operation *operation_new(remote_table *table, plan *keys, uint32_t width, bool is_write)
{
    size_t mask_bytes = keys == NULL ? table->partitions * sizeof(bool) : 0;
    buffer *memory = buffer_take(table->pool, OPERATION_BYTES + mask_bytes);
    if (memory == NULL)
        return NULL;
    operation *op = memset(memory->data, 0, OPERATION_BYTES + mask_bytes);
    *op = (operation){.owner = memory,
                      .table = table,
                      .plan = plan_hold(keys),
                      .width = width,
                      .is_write = is_write};
    return op;
}

static void drop_pieces(operation *op)
{
    ASSERT(op->unanswered == 0);
    while (op->pieces != NULL) {
        buffer *memory = op->pieces->owner;
        op->pieces = op->pieces->next;
        buffer_drop(memory);
    }
}

void operation_free(operation *op)
{
    drop_pieces(op);
    plan_drop(op->plan);
    slice_drop(&op->values);
    buffer_drop(op->owner);
}

corf_status operation_allocate_values(operation *op)
{
    size_t keys = op->plan != NULL ? op->plan->distinct : 0;
    return slice_allocate(&op->values, op->table->pool, keys * op->width * sizeof(float));
}

void operation_add_target(operation *op, uint32_t partition)
{
    ASSERT(op->plan == NULL && !op->is_dispatched && partition < op->table->partitions);
    op->targets = (bool *)(op->owner->data + OPERATION_BYTES);
    op->targets[partition] = true;
}

void operation_dispatch(operation *op, uint64_t write_index, nanoseconds now)
{
    ASSERT_RULE(22, !(op->is_write && op->is_dispatched));
    drop_pieces(op);
    op->is_dispatched = true;
    op->dispatched_at = now;
    op->write_index = write_index;
}

size_t operation_count_pieces(const operation *op, const partition_run *run)
{
    size_t count = op->plan->starts[run->end] - op->plan->starts[run->first];
    size_t key_bytes = operation_key_bytes(op);
    if (count * key_bytes <= RPC_BYTES)
        return count > 0;
    return divide_up(count, MAX(RPC_BYTES / key_bytes, 1));
}

void dense_copy(const table_spec *spec, float *to, const float *from, size_t count)
{
    if (spec->values * sizeof(float) >= UNCACHED_BYTES)
        copy_past_cache(to, from, count * sizeof(float));
    else
        memcpy(to, from, count * sizeof(float));
}
