#include "communicator/rpc/write.h"

_Static_assert(sizeof(write_op) <= OPERATION_BYTES, "a write fits the room of an operation");

corf_status write_new(remote_table *table, mirror *blocks, plan *keys, Wire__Write__Kind kind,
                      write_op **result)
{
    operation *op = operation_new(table, keys, wire_write_width(kind, &table->spec), true);
    if (op == NULL)
        return fail_no_memory();
    if (operation_allocate_values(op) != CORF_OK) {
        operation_free(op);
        return CORF_NO_MEMORY;
    }
    write_op *write = *result = (write_op *)op;
    wire__write__init(&write->header);
    write->header.kind = kind;
    write->mirror = blocks;
    if (write_is_gradient(write))
        op->type = table->wire_type;
    return CORF_OK;
}

void write_pack(write_op *write, size_t least_answered_bytes)
{
    operation *op = &write->op;
    ASSERT_RULE(22, !op->is_dispatched);
    /* A push that is too large for its type has been refused already. A sum of several may still be
     * too large, and then goes as float32. */
    size_t count = op->values.size / sizeof(float);
    if (halves_find_overflow(operation_values(op), count, op->type) < count)
        op->type = CORF_FLOAT32;
    halves_pack(operation_values(op), count, op->type);
    write->header.type = op->type;
    if (write->header.kind != WIRE__WRITE__KIND__PUSH)
        return;
    key_cache_note_push(&op->table->keys);
    if (write->header.contribution == 0 && op->values.size >= least_answered_bytes)
        write->header.answer = mirror_wants_answer(write->mirror, write->header.serial);
}

Wire__Write write_encode(const rpc *request, slice *values)
{
    const write_op *write = rpc_write(request);
    const operation *op = &write->op;
    Wire__Write header = write->header;
    header.pulled_clock = request->clock;
    header.oldest_serial = (*write->node.oldest)->header.serial;
    ASSERT_RULE(6, header.oldest_serial <= header.serial);
    *values = rpc_share(request, op->values.owner, op->values.data, operation_row_bytes(op));
    return header;
}

corf_status write_decode(const rpc *request, const Wire__Reply *reply, const packet *received)
{
    write_op *write = rpc_write(request);
    if (write->header.answer)
        mirror_take_answer(write->mirror, request, received);
    if (reply->rejection == NULL || write->is_rejected)
        return CORF_OK;
    write->is_rejected = true;
    return wire_raise(reply->rejection);
}
