#include "communicator/tables/write_queue.h"

#include "common/numeric/rows.h"

/* An answer only pays if it overlaps the rest of its push, so that must be several messages. */
enum { LEAST_ANSWERED_BYTES = 2 << 20 };

typedef LIST(write_op *) write_list;

void write_queue_init(write_queue *writes, router *routes)
{
    *writes = (write_queue){.router = routes, .least_answered_bytes = LEAST_ANSWERED_BYTES};
}

static size_t memory_of(const write_op *write)
{
    const operation *op = &write->op;
    return op->owner->capacity + (op->plan ? op->plan->owner->capacity : 0) + op->values.size;
}

static void insert(write_queue *writes, table_queue *queue, write_op *write, write_op *older)
{
    write_op *newer = older != NULL ? older->node.newer : writes->oldest;
    write->node = (queue_node){older, newer, &writes->oldest, queue, NULL};
    *(older != NULL ? &older->node.newer : &writes->oldest) = write;
    *(newer != NULL ? &newer->node.older : &writes->newest) = write;
    writes->bytes += memory_of(write);
}

static void discard(write_queue *writes, write_op *write)
{
    const queue_node *node = &write->node;
    ASSERT_RULE(6, write->op.unanswered == 0);
    *(node->older != NULL ? &node->older->node.newer : &writes->oldest) = node->newer;
    *(node->newer != NULL ? &node->newer->node.older : &writes->newest) = node->older;
    node->table_queue->in_flight -= write->op.is_dispatched;
    writes->in_flight -= write->op.is_dispatched;
    writes->bytes -= memory_of(write);
    operation_free(&write->op);
    ASSERT(writes->oldest != NULL || (writes->bytes == 0 && writes->in_flight == 0));
}

static void admit(write_queue *writes, table_queue *queue, write_op *write)
{
    ASSERT_LOCKED(writes->router->core);
    write->serial = ++writes->last_serial;
    write->step = core_global_step(writes->router->core);
    insert(writes, queue, write, writes->newest);
}

static void dispatch(write_queue *writes, write_op *write)
{
    if (operation_is_empty(&write->op)) {
        discard(writes, write);
        return;
    }
    write->node.table_queue->in_flight++;
    writes->in_flight++;
    write_pack(write, writes->least_answered_bytes);
    router_send_write(writes->router, write);
}

void write_queue_send(write_queue *writes, table_queue *queue, write_op *write)
{
    admit(writes, queue, write);
    dispatch(writes, write);
}

void write_queue_hold(write_queue *writes, table_queue *queue, write_op *write)
{
    ASSERT(write_is_update(write) && write->header.contribution == 0);
    admit(writes, queue, write);
    *(queue->first != NULL ? &queue->last->node.next_queued : &queue->first) = write;
    queue->last = write;
    if (queue->is_listed)
        return;
    queue->is_listed = true;
    queue->next_listed = writes->listed;
    writes->listed = queue;
}

/* ---- Merging ---- */

/* Merging may move a gradient ahead of queued click counts. That is safe, because the counts only
 * need their rows to exist by then. They never pass a gradient, which may create those rows. */
static bool choose_parts(write_op *first, size_t most, write_list *parts)
{
    for (write_op *write = first; write && parts->count < most; write = write->node.next_queued) {
        ASSERT_RULE(22, !write->op.is_dispatched);
        if (write->header.kind == first->header.kind && write->rate == first->rate &&
            write->op.type == first->op.type) {
            if (!list_push(parts, write))
                return false;
        } else if (write->header.kind == WIRE__WRITE__KIND__PUSH) {
            break;
        }
    }
    return true;
}

static corf_status plan_union(const write_list *parts, plan **result)
{
    const remote_table *table = parts->items[0]->op.table;
    size_t count = 0;
    EACH (part, parts)
        count += (*part)->op.plan->distinct;
    buffer *scratch = buffer_take(table->pool, count * sizeof(uint64_t));
    if (scratch == NULL)
        return fail_no_memory();
    uint8_t *end = scratch->data;
    EACH (part, parts)
        end = mempcpy(end, (*part)->op.plan->keys, (*part)->op.plan->distinct * sizeof(uint64_t));
    key_list keys = {(uint64_t *)scratch->data, count, 1};
    corf_status status = plan_new(table->pool, table->partitions, keys, result);
    buffer_drop(scratch);
    return status;
}

static corf_status sum_parts(const write_list *parts, write_op **result)
{
    const write_op *first = parts->items[0];
    plan *keys;
    TRY(plan_union(parts, &keys));
    corf_status status =
        write_new(first->op.table, first->mirror, keys, first->header.kind, result);
    plan_drop(keys);
    TRY(status);
    write_op *sum = *result;
    sum->header = first->header;
    sum->serial = first->serial;
    sum->step = first->step;
    sum->lr = first->lr;
    sum->rate = first->rate;
    sum->op.type = first->op.type;
    memset(operation_values(&sum->op), 0, sum->op.values.size);
    const uint32_t *places = sum->op.plan->places;
    EACH (part, parts) {
        rows_accumulate(operation_values(&sum->op), operation_values(&(*part)->op), places,
                        (*part)->op.plan->distinct, sum->op.width);
        places += (*part)->op.plan->distinct;
    }
    return CORF_OK;
}

/* Puts the sum where the first of its parts stood, in both lists, and frees the parts. */
static void replace_parts(write_queue *writes, const write_list *parts, write_op *sum)
{
    write_op *first = parts->items[0];
    table_queue *queue = first->node.table_queue;
    insert(writes, queue, sum, first);
    sum->node.next_queued = first->node.next_queued;
    first->node.next_queued = sum;
    size_t next = 0;
    for (write_op **at = &queue->first, *write; (write = *at) != NULL;) {
        if (next < parts->count && write == parts->items[next]) {
            *at = write->node.next_queued;
            discard(writes, parts->items[next++]);
        } else {
            queue->last = write;
            at = &write->node.next_queued;
        }
    }
    ASSERT(next == parts->count);
}

/* Returns the write that stands in the place of `first` afterwards. Without the memory to merge,
 * the writes simply go one by one. */
static write_op *merge(write_queue *writes, write_op *first, size_t most)
{
    write_list parts = {0};
    write_op *sum;
    bool merges = first->node.next_queued != NULL && choose_parts(first, most, &parts) &&
                  parts.count > 1 && sum_parts(&parts, &sum) == CORF_OK;
    if (merges)
        replace_parts(writes, &parts, sum);
    free(parts.items);
    return merges ? sum : first;
}

void write_queue_release(write_queue *writes, table_queue *queue, size_t most_merged,
                         size_t most_in_flight)
{
    while (queue->first != NULL && queue->in_flight < most_in_flight) {
        write_op *write = merge(writes, queue->first, most_merged);
        queue->first = write->node.next_queued;
        dispatch(writes, write);
    }
}

void write_queue_release_all(write_queue *writes)
{
    /* The list is reversed first, so that the tables go in the order of their pushes. */
    table_queue *queue = NULL;
    while (writes->listed != NULL) {
        table_queue *newest = writes->listed;
        writes->listed = newest->next_listed;
        newest->next_listed = queue;
        queue = newest;
    }
    for (; queue != NULL; queue = queue->next_listed) {
        queue->is_listed = false;
        write_queue_release(writes, queue, SIZE_MAX, SIZE_MAX);
    }
}

corf_status write_queue_make_room(write_queue *writes, waiter *waiting, write_group group)
{
    size_t bytes = 0;
    EACH (write, &group)
        bytes += memory_of(*write);
    while (writes->bytes + bytes > waiting->core->options.queue_bytes) {
        if (writes->in_flight > 0) {
            TRY(router_wait(writes->router, waiting));
            continue;
        }
        /* The rest wait for the step to end. Summing shrinks them to their distinct rows. */
        for (write_op *queued = writes->oldest; queued != NULL; queued = queued->node.newer)
            queued = merge(writes, queued, SIZE_MAX);
        break;
    }
    return CORF_OK;
}

/* ---- Finishing ---- */

void write_queue_retire(write_queue *writes, write_op *write)
{
    ASSERT(write->op.is_dispatched);
    discard(writes, write);
}

void write_queue_drop_held(write_queue *writes)
{
    for (write_op *write = writes->oldest, *newer; write != NULL; write = newer) {
        newer = write->node.newer;
        if (write->op.is_dispatched)
            continue;
        write->node.table_queue->first = NULL;
        discard(writes, write);
    }
}

void write_queue_drop_all(write_queue *writes)
{
    write_queue_drop_held(writes);
    while (writes->oldest != NULL)
        discard(writes, writes->oldest);
}

bool write_queue_is_done(const write_queue *writes, uint64_t serial)
{
    return writes->oldest == NULL || writes->oldest->serial > serial;
}

corf_status write_queue_await(const write_queue *writes, waiter *waiting, uint64_t serial)
{
    while (!write_queue_is_done(writes, serial))
        TRY(router_wait(writes->router, waiting));
    return CORF_OK;
}

corf_status write_queue_await_only(const write_queue *writes, waiter *waiting, uint64_t serial)
{
    for (;;) {
        const write_op *write = writes->newest;
        while (write != NULL && write->serial > serial)
            write = write->node.older;
        if (write == NULL || write->serial != serial)
            return CORF_OK;
        TRY(router_wait(writes->router, waiting));
    }
}
