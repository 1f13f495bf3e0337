/* Cutting a read or a write into shipments, and putting a read's replies together. */
#include "common/hash.h"
#include "communicator/elements.h"
#include "communicator/mirror.h"
#include "communicator/pooling.h"

/* Small enough that sending overlaps the server's work, large enough to make few wake-ups. */
enum { SHIPMENT_BYTES = 1 << 20 };

/* The start of an array this large has left the cache by the time that its end is written. */
enum { UNCACHED_BYTES = 16 << 20 };

static size_t keys_per_shipment(uint32_t width)
{
    return MAX(SHIPMENT_BYTES / (sizeof(uint64_t) + width * sizeof(float)), 1);
}

static void cut_runs(const corf_comm *comm, operation *whole)
{
    const plan *keys = whole->plan;
    for (uint32_t partition = 0; keys == NULL && partition < comm->partitions; partition++)
        whole->runs[whole->run_count++] = (run){.partition = partition};
    size_t most = keys_per_shipment(whole->width);
    for (size_t at = 0, count; keys != NULL && at < keys->distinct; at += count) {
        uint32_t partition = partition_of_key(keys->keys[at], comm->partitions);
        count = MIN(keys->starts[partition + 1] - at, most);
        whole->runs[whole->run_count++] = (run){.partition = partition, .count = (uint32_t)count};
    }
}

shipment *operation_cut(const corf_comm *comm, operation *of, size_t first_run, size_t first_key,
                        size_t end)
{
    size_t most = keys_per_shipment(of->width);
    run *next = &of->runs[first_run];
    shipment *made = &of->shipments[first_run];
    *made = (shipment){
        .of = of, .link = comm->owners[next->partition], .first_key = first_key, .runs = next};
    for (; next < of->runs + end && comm->owners[next->partition] == made->link &&
           made->key_count + next->count <= most;
         next++) {
        made->run_count++;
        made->key_count += next->count;
    }
    return made;
}

static operation *allocate(corf_comm *comm, table *of, plan *keys, uint32_t width)
{
    size_t spread = keys != NULL ? MIN(keys->distinct, comm->partitions) : comm->partitions;
    size_t runs = spread + (keys != NULL ? keys->distinct / keys_per_shipment(width) : 0);
    buffer *memory =
        buffer_take(comm->out.pool, sizeof(operation) + runs * (sizeof(shipment) + sizeof(run)));
    if (memory == NULL)
        return NULL;
    operation *made = (operation *)memory->data;
    *made = (operation){.owner = memory,
                        .table = of,
                        .plan = plan_hold(keys),
                        .width = width,
                        .runs = (run *)(made + 1)};
    made->shipments = (shipment *)(made->runs + runs);
    cut_runs(comm, made);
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
    if (kind == WIRE__READ__KIND__VALUES)
        (*made)->type = of->wire_type;
    return CORF_OK;
}

corf_status operation_new_scan(corf_comm *comm, table *of, uint32_t partition, operation **made)
{
    TRY(operation_new_read(comm, of, NULL, WIRE__READ__KIND__SCAN, made));
    (*made)->runs[0].partition = partition;
    (*made)->run_count = 1;
    return CORF_OK;
}

corf_status operation_new_write(corf_comm *comm, table *of, plan *keys, Wire__Write__Kind kind,
                                operation **made)
{
    operation *write = allocate(comm, of, keys, wire_write_width(kind, &of->spec));
    if (write == NULL || operation_make_room(write, comm->out.pool) != CORF_OK) {
        operation_free(write);
        return fail_no_memory();
    }
    write->writes = true;
    wire__write__init(&write->write);
    write->write.kind = kind;
    if (kind == WIRE__WRITE__KIND__PUSH || kind == WIRE__WRITE__KIND__ADD)
        write->type = of->wire_type;
    *made = write;
    return CORF_OK;
}

/* A push that is too large for its type has been refused. A sum of several may still be, and then
 * goes as it is. */
void operation_pack(operation *write)
{
    size_t count = write->values.size / sizeof(float);
    if (halves_find_overflow(operation_values(write), count, write->type) < count)
        write->type = CORF_FLOAT32;
    halves_pack(operation_values(write), count, write->type);
    write->write.type = write->type;
}

void operation_free(operation *freed)
{
    if (freed == NULL)
        return;
    plan_drop(freed->plan);
    slice_drop(&freed->values);
    slice_drop(&freed->found);
    slice_drop(&freed->complaint);
    slice_drop(&freed->versions);
    buffer_drop(freed->held);
    buffer_drop(freed->sums);
    buffer_drop(freed->owner);
}

void copy_of_table(const table *of, float *to, const float *from, size_t count)
{
    if (of->spec.values * sizeof(float) >= UNCACHED_BYTES)
        copy_past_cache(to, from, count * sizeof(float));
    else
        memcpy(to, from, count * sizeof(float));
}

void operation_put_rows(operation *read, size_t first, const void *rows, size_t count,
                        corf_type type)
{
    size_t width = read->width;
    if (read->dense_out == NULL) {
        halves_unpack(operation_values(read) + first * width, rows, count * width, type);
        return;
    }
    const table_spec *spec = &read->table->spec;
    for (size_t i = 0; i < count; i++) {
        size_t at = (read->plan->keys[first + i] - spec->first_key) * width;
        size_t values = MIN(width, spec->values - at);
        const void *block = (const uint8_t *)rows + i * width * wire_type_size(type);
        if (type == CORF_FLOAT32)
            copy_of_table(read->table, read->dense_out + at, block, values);
        else
            halves_unpack(read->dense_out + at, block, values, type);
    }
}

static corf_status take_portion(operation *read, const Wire__Reply *reply, const packet *received)
{
    slice keys = received->frames[0];
    slice rows = received->frames[1];
    if (keys.size % sizeof(uint64_t) != 0 ||
        rows.size != keys.size / sizeof(uint64_t) * table_spec_row_bytes(&read->table->spec))
        return fail(CORF_CORRUPT, "its reply has not one row for each key");
    read->found = slice_hold(keys);
    read->values = slice_hold(rows);
    read->last = reply->last;
    return CORF_OK;
}

corf_status operation_take_reply(shipment *answered, const Wire__Reply *reply,
                                 const packet *received, buffer_pool *pool)
{
    operation *read = answered->of;
    answered->clock = reply->clock;
    read->rows += reply->rows;
    read->least_step = MIN(read->least_step, reply->step);
    read->most_step = MAX(read->most_step, reply->step);
    if (read->read == WIRE__READ__KIND__SCAN)
        return take_portion(read, reply, received);
    if (read->width == 0)
        return CORF_OK;
    if (pooling_is_asked(answered))
        return pooling_take_reply(answered, received);
    if (read->held != NULL)
        return mirror_take_reply(answered, received, pool);

    slice values = received->frames[0];
    slice found = received->frames[1];
    if (values.size != answered->key_count * operation_row_bytes(read) ||
        found.size != (read->wants_found ? answered->key_count : 0))
        return fail(CORF_CORRUPT, "its reply is not of the size asked for");
    if (answered->run_count == read->run_count && read->dense_out == NULL &&
        read->values.owner == NULL && read->type == CORF_FLOAT32) {
        read->values = slice_hold(values);
        read->found = slice_hold(found);
        return CORF_OK;
    }
    TRY(operation_make_room(read, pool));
    operation_put_rows(read, answered->first_key, values.data, answered->key_count, read->type);
    if (read->wants_found)
        memcpy((uint8_t *)read->found.data + answered->first_key, found.data, found.size);
    return CORF_OK;
}
