/* A write may be merged only while it is queued. Once it is numbered it is never changed or given
 * up, or its repeat would differ from it, or its gap block all later ones. */
#include "common/rows.h"
#include "communicator/mirror.h"
#include "communicator/mode.h"

static size_t bytes_of(const operation *write)
{
    size_t plan_bytes = write->plan != NULL ? write->plan->owner->capacity : 0;
    return write->owner->capacity + plan_bytes + write->values.size;
}

static void enlist(corf_comm *comm, operation *write, operation *older)
{
    write->older = older;
    write->newer = older != NULL ? older->newer : comm->oldest;
    *(older != NULL ? &older->newer : &comm->oldest) = write;
    *(write->newer != NULL ? &write->newer->older : &comm->newest) = write;
    comm->queued_bytes += bytes_of(write);
}

static void discard(corf_comm *comm, operation *write)
{
    *(write->older != NULL ? &write->older->newer : &comm->oldest) = write->newer;
    *(write->newer != NULL ? &write->newer->older : &comm->newest) = write->older;
    comm->queued_bytes -= bytes_of(write);
    operation_free(write);
}

static void accept_write(corf_comm *comm, operation *write)
{
    write->write.serial = ++comm->writes;
    write->write.step = comm_global_step(comm);
    enlist(comm, write, comm->newest);
}

static void dispatch(corf_comm *comm, operation *write)
{
    if (write->run_count == 0) {
        discard(comm, write);
        return;
    }
    write->table->in_flight++;
    comm->writes_in_flight++;
    operation_pack(write);
    mirror_prepare_write(comm, write);
    links_dispatch(comm, write);
}

void writes_send(corf_comm *comm, operation *write)
{
    accept_write(comm, write);
    dispatch(comm, write);
}

void writes_queue(corf_comm *comm, operation *write)
{
    accept_write(comm, write);
    table *of = write->table;
    *(of->first_queued != NULL ? &of->last_queued->next_queued : &of->first_queued) = write;
    of->last_queued = write;
}

typedef LIST(operation *) group;

/* Gradients may pass click counts, which only need their rows to exist by then. */
static bool choose(operation *first, size_t most, group *chosen)
{
    for (operation *one = first; one != NULL && chosen->count < most; one = one->next_queued) {
        if (one->write.kind == first->write.kind && one->rate == first->rate &&
            one->type == first->type) {
            if (!list_push(chosen, one))
                return false;
        } else if (one->write.kind == WIRE__WRITE__KIND__PUSH) {
            break;
        }
    }
    return true;
}

static corf_status plan_all(corf_comm *comm, const group *parts, plan **all)
{
    size_t count = 0;
    EACH (part, parts)
        count += (*part)->plan->distinct;
    buffer *scratch = buffer_take(comm->out.pool, count * sizeof(uint64_t));
    if (scratch == NULL)
        return fail_no_memory();
    uint8_t *end = scratch->data;
    EACH (part, parts)
        end = mempcpy(end, (*part)->plan->keys, (*part)->plan->distinct * sizeof(uint64_t));
    corf_status status =
        plan_new(comm->out.pool, comm->partitions, (uint64_t *)scratch->data, count, all);
    buffer_drop(scratch);
    return status;
}

static corf_status sum(corf_comm *comm, const group *parts, operation **total)
{
    const operation *first = parts->items[0];
    plan *all;
    TRY(plan_all(comm, parts, &all));
    corf_status status = operation_new_write(comm, first->table, all, first->write.kind, total);
    plan_drop(all);
    TRY(status);
    (*total)->write = first->write;
    (*total)->rate = first->rate;
    (*total)->type = first->type;
    memset(operation_values(*total), 0, (*total)->values.size);
    const uint32_t *places = (*total)->plan->places;
    EACH (part, parts) {
        rows_accumulate(operation_values(*total), operation_values(*part), places,
                        (*part)->plan->distinct, first->width);
        places += (*part)->plan->distinct;
    }
    return CORF_OK;
}

/* Puts the sum where the first of its parts stood, in the queue and among the unacknowledged. */
static void replace(corf_comm *comm, operation **at, const group *parts, operation *total)
{
    table *of = total->table;
    enlist(comm, total, parts->items[0]);
    total->next_queued = *at;
    *at = of->last_queued = total;
    size_t next = 0;
    while (of->last_queued->next_queued != NULL) {
        operation *one = of->last_queued->next_queued;
        if (next < parts->count && one == parts->items[next]) {
            of->last_queued->next_queued = one->next_queued;
            discard(comm, one);
            next++;
        } else {
            of->last_queued = one;
        }
    }
}

/* Without the memory to merge, the writes simply go one by one. */
static void merge(corf_comm *comm, operation **at, size_t most)
{
    if ((*at)->next_queued == NULL)
        return;
    group parts = {0};
    operation *total;
    if (choose(*at, most, &parts) && parts.count > 1 && sum(comm, &parts, &total) == CORF_OK)
        replace(comm, at, &parts, total);
    free(parts.items);
}

void writes_release(corf_comm *comm, table *of, size_t most, size_t in_flight)
{
    while (of->first_queued != NULL && of->in_flight < in_flight) {
        merge(comm, &of->first_queued, most);
        operation *write = of->first_queued;
        of->first_queued = write->next_queued;
        dispatch(comm, write);
    }
}

void writes_drop_queued(corf_comm *comm)
{
    EACH (of, &comm->tables) {
        while ((*of)->first_queued != NULL) {
            operation *write = (*of)->first_queued;
            (*of)->first_queued = write->next_queued;
            discard(comm, write);
        }
    }
}

void writes_drop_all(corf_comm *comm)
{
    while (comm->oldest != NULL)
        discard(comm, comm->oldest);
    comm->writes_in_flight = 0;
    EACH (of, &comm->tables) {
        (*of)->first_queued = NULL;
        (*of)->in_flight = 0;
    }
}

corf_status writes_make_room(waiter *waiting, const operation *next)
{
    corf_comm *comm = waiting->comm;
    while (comm->queued_bytes + bytes_of(next) > comm->options.queue_bytes) {
        if (comm->writes_in_flight > 0) {
            TRY(wait_more(waiting, AWAIT_SERVERS));
            continue;
        }
        /* What is left waits for the step to end. Summed, it is no larger than its distinct rows.
         */
        EACH (of, &comm->tables)
            for (operation **at = &(*of)->first_queued; *at != NULL; at = &(*at)->next_queued)
                merge(comm, at, SIZE_MAX);
        break;
    }
    return CORF_OK;
}

void writes_acknowledged(corf_comm *comm, operation *write)
{
    table *of = write->table;
    of->in_flight--;
    comm->writes_in_flight--;
    of->acknowledged = MAX(of->acknowledged, write->order);
    discard(comm, write);
    if (comm->mode->acknowledged != NULL)
        comm->mode->acknowledged(comm, of);
}

void writes_refused(corf_comm *comm, operation *write, corf_status status)
{
    if (write->refused)
        return;
    write->refused = true;
    failure_keep(&comm->background, status);
    comm->refusal.status = CORF_OK;
    failure_keep(&comm->refusal, status);
    comm->refusals++;
    comm->spoiled = MAX(comm->spoiled, write->write.contribution);
}

bool writes_done(const corf_comm *comm, uint64_t serial)
{
    return comm->oldest == NULL || comm->oldest->write.serial > serial;
}

corf_status writes_await(waiter *waiting, uint64_t serial)
{
    while (!writes_done(waiting->comm, serial))
        TRY(wait_more(waiting, AWAIT_SERVERS));
    return CORF_OK;
}

static bool is_unacknowledged(const corf_comm *comm, uint64_t serial)
{
    const operation *write = comm->newest;
    while (write != NULL && write->write.serial > serial)
        write = write->older;
    return write != NULL && write->write.serial == serial;
}

corf_status writes_await_one(waiter *waiting, uint64_t serial)
{
    while (is_unacknowledged(waiting->comm, serial))
        TRY(wait_more(waiting, AWAIT_SERVERS));
    return CORF_OK;
}

corf_status writes_perform(waiter *waiting, operation *write)
{
    corf_comm *comm = waiting->comm;
    if (wait_was_rolled_back(waiting)) {
        operation_free(write);
        return rollback_announce(comm);
    }
    writes_send(comm, write);
    TRY(writes_await_one(waiting, comm->writes));
    return wait_was_rolled_back(waiting) ? rollback_announce(comm) : comm_take_background(comm);
}
