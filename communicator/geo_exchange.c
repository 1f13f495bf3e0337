#include "communicator/geo_exchange.h"

#include "common/rows.h"

/* Plans those of the rows whose flags under `mask` are `wanted`. */
static corf_status plan_rows(corf_comm *comm, const geo_copy *copy, const uint32_t *places,
                             size_t count, uint8_t mask, uint8_t wanted, plan **made)
{
    buffer *scratch = buffer_take(comm->out.pool, count * sizeof(uint64_t));
    if (scratch == NULL)
        return fail_no_memory();
    uint64_t *keys = (uint64_t *)scratch->data;
    size_t chosen = 0;
    for (size_t i = 0; i < count; i++)
        if ((copy->flags.items[places[i]] & mask) == wanted)
            keys[chosen++] = copy->keys.keys[places[i]];
    corf_status status = plan_new(comm->out.pool, comm->partitions, keys, chosen, made);
    buffer_drop(scratch);
    return status;
}

corf_status exchange_new_read(corf_comm *comm, table *of, const uint32_t *places, size_t count,
                              uint8_t lacking, operation **read)
{
    plan *keys;
    TRY(plan_rows(comm, of->copy, places, count, lacking, 0, &keys));
    corf_status status = operation_new_read(comm, of, keys, WIRE__READ__KIND__VALUES, read);
    plan_drop(keys);
    if (status == CORF_OK)
        (*read)->wants_found = true;
    return status;
}

corf_status exchange_take_rows(geo_copy *copy, const operation *read,
                               void (*take)(geo_copy *, uint32_t, const float *, bool))
{
    buffer *places;
    TRY(geo_copy_locate(copy, read->plan->keys, read->plan->distinct, &places));
    for (size_t i = 0; i < read->plan->distinct; i++)
        take(copy, ((uint32_t *)places->data)[i], operation_values(read) + i * copy->dim,
             ((const uint8_t *)read->found.data)[i]);
    buffer_drop(places);
    return CORF_OK;
}

corf_status exchange_absorb(waiter *waiting, table *of, bool wait)
{
    geo_copy *copy = of->copy;
    while (wait && copy->answer != NULL && copy->answer->unanswered > 0)
        TRY(wait_more(waiting, AWAIT_SERVERS));
    operation *answer = copy->answer;
    if (answer == NULL || answer->unanswered > 0)
        return CORF_OK;
    copy->answer = NULL;
    corf_status status = read_await(waiting, answer);
    if (status == CORF_OK)
        status = exchange_take_rows(copy, answer, geo_copy_rebase);
    operation_free(answer);
    return status == CORF_NOT_FOUND ? CORF_OK : status; /* a dropped table has no news */
}

static corf_status new_changes(corf_comm *comm, table *of, operation **changes)
{
    geo_copy *copy = of->copy;
    plan *keys;
    TRY(plan_rows(comm, copy, copy->used.items, copy->used.count, ROW_CHANGED, ROW_CHANGED, &keys));
    corf_status status = operation_new_write(comm, of, keys, WIRE__WRITE__KIND__ADD, changes);
    plan_drop(keys);
    return status;
}

/* What is sent becomes part of the base at once, so that it is never sent twice. */
static void fill_changes(corf_comm *comm, table *of, operation *changes)
{
    geo_copy *copy = of->copy;
    bool mean = of->spec.options.reduce == CORF_REDUCE_MEAN;
    float divisor = mean ? (float)MAX(comm->talk.view.world_size, 1) : 1;
    size_t next = 0;
    size_t width = changes->width;
    EACH (place, &copy->used) {
        uint8_t *flags = &copy->flags.items[*place];
        if (*flags & ROW_CHANGED) {
            float *change = operation_values(changes) + changes->plan->places[next++] * width;
            floats_difference(change, geo_row(copy, *place), geo_base(copy, *place), divisor,
                              copy->dim);
            if (width > copy->dim)
                change[copy->dim] = copy->pushes.items[*place];
            memcpy(geo_base(copy, *place), geo_row(copy, *place), copy->dim * sizeof(float));
        }
        *flags &= (uint8_t) ~(ROW_USED | ROW_CHANGED);
    }
    copy->used.count = 0;
}

corf_status exchange_begin(waiter *waiting, table *of)
{
    corf_comm *comm = waiting->comm;
    geo_copy *copy = of->copy;
    TRY(exchange_absorb(waiting, of, true));
    if (copy->used.count > 0) {
        operation *changes;
        TRY(new_changes(comm, of, &changes));
        corf_status status =
            exchange_new_read(comm, of, copy->used.items, copy->used.count, 0, &copy->answer);
        if (status != CORF_OK) {
            operation_free(changes);
            return status;
        }
        fill_changes(comm, of, changes);
        writes_send(comm, changes);
        links_dispatch(comm, copy->answer);
    }
    /* Click counts have waited for the rows that the changes create. */
    writes_release(comm, of, SIZE_MAX, SIZE_MAX);
    return CORF_OK;
}
