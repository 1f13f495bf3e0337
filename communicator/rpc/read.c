#include "communicator/rpc/read.h"

#include "communicator/core/elements.h"

_Static_assert(sizeof(read_op) <= OPERATION_BYTES, "a read fits the room of an operation");

corf_status read_new(remote_table *table, plan *keys, Wire__Read__Kind kind, read_op **result)
{
    uint32_t width = kind == WIRE__READ__KIND__VALUES ? table->spec.options.dim : 0;
    read_op *read = *result =
        (read_op *)operation_new(table, keys, kind == WIRE__READ__KIND__CLICKS ? 2 : width, false);
    if (read == NULL)
        return fail_no_memory();
    read->kind = kind;
    if (kind == WIRE__READ__KIND__VALUES)
        read->op.type = table->wire_type;
    return CORF_OK;
}

void read_free(read_op *read)
{
    if (read == NULL)
        return;
    slice_drop(&read->found);
    slice_drop(&read->error_message);
    buffer_drop(read->format_state);
    operation_free(&read->op);
}

void *read_set_format(read_op *read, const read_format *format, size_t state_size)
{
    ASSERT(read->format == NULL && !read->op.is_dispatched);
    read->format_state = buffer_take(read->op.table->pool, state_size);
    if (read->format_state == NULL)
        return NULL;
    read->format = format;
    return memset(read->format_state->data, 0, state_size);
}

void read_begin(read_op *read, uint64_t flush_count, bool follows_updates)
{
    remote_table *table = read->op.table;
    read->caches_keys = read->kind == WIRE__READ__KIND__VALUES && !table->spec.dense &&
                        !read->is_repeat && key_cache_note_read(&table->keys);
    read->follows_updates = follows_updates;
    read->flush_count = flush_count;
    read->rows = read->most_step = 0;
    read->least_step = UINT64_MAX;
    read->leased_until = NEVER;
}

void read_list_for_restart(read_op *read, read_op **list)
{
    if (!read->op.is_dispatched)
        return;
    read->op.is_dispatched = false;
    read->next_restarted = *list;
    *list = read;
}

bool read_encode(const piece *part, Wire__Read *header, fragment *request, slice *frame)
{
    const read_op *read = piece_read(part);
    header->kind = read->kind;
    header->type = read->op.type;
    header->is_ahead = read->is_ahead;
    header->awaited_step = read->awaited_step;
    request->flags |= read->wants_found ? FRAGMENT_FOUND : 0;
    return read->format == NULL || read->format->encode(part, header, request, frame);
}

corf_status read_decode(const piece *part, const Wire__Reply *reply, reply_share share)
{
    read_op *read = piece_read(part);
    read->rows += reply->rows;
    read->least_step = MIN(read->least_step, reply->step);
    read->most_step = MAX(read->most_step, reply->step);
    /* The shard counts from the read's arrival, which was later, on a clock that may run fast. */
    nanoseconds lease = duration_from_wire(reply->lease);
    read->leased_until = MIN(read->leased_until, read->op.dispatched_at + lease - lease / 64);
    if (read->format != NULL)
        return read->format->decode(part, reply, share);
    return read->op.width > 0 ? read_decode_rows(part, share) : CORF_OK;
}

corf_status read_decode_rows(const piece *part, reply_share share)
{
    read_op *read = piece_read(part);
    operation *op = &read->op;
    slice values = share.values;
    slice found = share.extras;
    if (values.size != part->key_count * operation_row_bytes(op) ||
        found.size != (read->wants_found ? part->key_count : 0))
        return fail(CORF_CORRUPT, "its reply is not of the size asked for");

    /* A reply that has the whole result needs no copy. */
    if (piece_is_whole(part) && read->dense_out == NULL && op->values.owner == NULL &&
        op->type == CORF_FLOAT32) {
        op->values = slice_hold(values);
        read->found = read->wants_found ? slice_hold(found) : (slice){0};
        return CORF_OK;
    }
    TRY(read_allocate(read));
    read_put_rows(read, part->first_key, values.data, part->key_count, op->type);
    if (read->wants_found)
        memcpy((uint8_t *)read->found.data + part->first_key, found.data, found.size);
    return CORF_OK;
}

void read_fail(read_op *read, corf_status status)
{
    if (read->status != CORF_OK)
        return;
    read->status = status;
    read->error_message = slice_copy(read->op.table->pool, error_text(), strlen(error_text()) + 1);
}

corf_status read_result(const read_op *read)
{
    ASSERT(read->op.is_dispatched && read->op.unanswered == 0);
    const char *text = read->error_message.owner ? read->error_message.data : "out of memory";
    return read->status != CORF_OK ? fail(read->status, "%s", text) : CORF_OK;
}

void read_deliver_blocks(read_op *read, float *values)
{
    ASSERT(read->op.table->spec.dense && read->dense_out == NULL && read->op.unanswered == 0);
    read->dense_out = values;
    read_put_rows(read, 0, operation_values(&read->op), read->op.plan->distinct, CORF_FLOAT32);
}

corf_status read_allocate(read_op *read)
{
    operation *op = &read->op;
    if (read->dense_out == NULL)
        TRY(operation_allocate_values(op));
    return read->wants_found ? slice_allocate(&read->found, op->table->pool, op->plan->distinct)
                             : CORF_OK;
}

void read_put_rows(read_op *read, size_t first, const void *rows, size_t count, corf_type type)
{
    size_t width = read->op.width;
    if (read->dense_out == NULL) {
        halves_unpack(operation_values(&read->op) + first * width, rows, count * width, type);
        return;
    }
    const table_spec *spec = &read->op.table->spec;
    for (size_t i = 0; i < count; i++) {
        size_t at = (read->op.plan->keys[first + i] - spec->first_key) * width;
        size_t values = MIN(width, spec->values - at);
        const void *block = (const uint8_t *)rows + i * width * wire_type_size(type);
        if (type == CORF_FLOAT32)
            dense_copy(spec, read->dense_out + at, block, values);
        else
            halves_unpack(read->dense_out + at, block, values, type);
    }
}
