/* Cutting a read or a write into shipments, and putting a read's replies together. */
#include "communicator/comm.h"

/* Small enough that sending overlaps the server's work, large enough to make few wake-ups. */
enum { SHIPMENT_BYTES = 1 << 20 };

static size_t keys_per_shipment(uint32_t width)
{
    return MAX(SHIPMENT_BYTES / (sizeof(uint64_t) + width * sizeof(float)), 1);
}

static void cut(const corf_comm *comm, operation *whole, run *runs)
{
    size_t most = keys_per_shipment(whole->width);
    const uint32_t *starts = whole->plan != NULL ? whole->plan->starts : NULL;
    shipment *open = NULL;
    for (uint32_t partition = 0; partition < comm->partitions; partition++) {
        size_t next = starts != NULL ? starts[partition] : 0;
        size_t end = starts != NULL ? starts[partition + 1] : 0;
        for (bool more = starts == NULL || next < end; more; more = next < end) {
            if (open == NULL || open->shard != comm->owners[partition] || open->key_count == most) {
                open = &whole->shipments[whole->shipment_count++];
                *open = (shipment){
                    .of = whole, .shard = comm->owners[partition], .first_key = next, .runs = runs};
            }
            size_t count = MIN(end - next, most - open->key_count);
            *runs++ = (run){.partition = partition, .count = (uint32_t)count};
            open->run_count++;
            open->key_count += count;
            next += count;
        }
    }
}

static operation *allocate(corf_comm *comm, table *of, plan *keys, uint32_t width)
{
    size_t spread = keys != NULL ? MIN(keys->distinct, comm->partitions) : comm->partitions;
    size_t splits = keys != NULL ? keys->distinct / keys_per_shipment(width) : 0;
    size_t shipments = MIN(spread, comm->links.count) + splits;
    buffer *memory = buffer_take(comm->out.pool, sizeof(operation) + shipments * sizeof(shipment) +
                                                     (spread + splits) * sizeof(run));
    if (memory == NULL)
        return NULL;
    operation *made = (operation *)memory->data;
    *made = (operation){.owner = memory,
                        .table = of,
                        .plan = plan_hold(keys),
                        .width = width,
                        .shipments = (shipment *)(made + 1),
                        .least_step = UINT64_MAX};
    cut(comm, made, (run *)(made->shipments + shipments));
    return made;
}

static corf_status make_room(slice *room, buffer_pool *pool, size_t size)
{
    if (room->owner != NULL)
        return CORF_OK;
    buffer *memory = buffer_take(pool, size);
    if (memory == NULL)
        return fail_no_memory();
    *room = (slice){memory, memory->data, size};
    return CORF_OK;
}

corf_status operation_make_room(operation *of, buffer_pool *pool)
{
    size_t keys = of->plan != NULL ? of->plan->distinct : 0;
    if (of->dense_out == NULL)
        TRY(make_room(&of->values, pool, keys * of->width * sizeof(float)));
    return of->wants_found ? make_room(&of->found, pool, keys) : CORF_OK;
}

corf_status operation_new_read(corf_comm *comm, table *of, plan *keys, Wire__Read__Kind kind,
                               operation **made)
{
    uint32_t width = kind == WIRE__READ__KIND__VALUES ? of->spec.options.dim : 0;
    *made = allocate(comm, of, keys, kind == WIRE__READ__KIND__CLICKS ? 2 : width);
    if (*made == NULL)
        return fail_no_memory();
    (*made)->read = kind;
    return CORF_OK;
}

corf_status operation_new_write(corf_comm *comm, table *of, plan *keys, Wire__Write__Kind kind,
                                operation **made)
{
    operation *write = allocate(comm, of, keys, wire_write_width(kind, of->spec.options.dim));
    if (write == NULL || operation_make_room(write, comm->out.pool) != CORF_OK) {
        operation_free(write);
        return fail_no_memory();
    }
    write->writes = true;
    wire__write__init(&write->write);
    write->write.kind = kind;
    *made = write;
    return CORF_OK;
}

void operation_free(operation *freed)
{
    if (freed == NULL)
        return;
    plan_drop(freed->plan);
    slice_drop(&freed->values);
    slice_drop(&freed->found);
    buffer_drop(freed->owner);
}

void operation_put_rows(operation *read, size_t first, const float *rows, size_t count)
{
    size_t width = read->width;
    if (read->dense_out == NULL) {
        memcpy(operation_values(read) + first * width, rows, count * width * sizeof(float));
        return;
    }
    const table_spec *spec = &read->table->spec;
    for (size_t i = 0; i < count; i++) {
        size_t at = (read->plan->keys[first + i] - spec->first_key) * width;
        memcpy(read->dense_out + at, rows + i * width,
               MIN(width, spec->values - at) * sizeof(float));
    }
}

corf_status operation_take_reply(shipment *answered, const Wire__Reply *reply,
                                 const packet *received, buffer_pool *pool)
{
    operation *read = answered->of;
    answered->clock = reply->clock;
    read->rows += reply->rows;
    read->least_step = MIN(read->least_step, reply->step);
    read->most_step = MAX(read->most_step, reply->step);
    if (read->width == 0)
        return CORF_OK;

    slice values = received->frames[0];
    slice found = received->frames[1];
    if (values.size != answered->key_count * read->width * sizeof(float) ||
        found.size != (read->wants_found ? answered->key_count : 0))
        return fail(CORF_CORRUPT, "its reply is not of the size asked for");
    if (read->shipment_count == 1 && read->dense_out == NULL) {
        read->values = slice_hold(values);
        read->found = slice_hold(found);
        return CORF_OK;
    }
    TRY(operation_make_room(read, pool));
    operation_put_rows(read, answered->first_key, values.data, answered->key_count);
    if (read->wants_found)
        memcpy((uint8_t *)read->found.data + answered->first_key, found.data, found.size);
    return CORF_OK;
}
