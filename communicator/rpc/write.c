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
        write->header.answer = mirror_wants_answer(write->mirror, write->serial);
}

Wire__Write write_header(const write_op *write)
{
    Wire__Write header = write->header;
    header.oldest_serial = (*write->node.oldest)->serial;
    return header;
}

slice write_encode(const piece *part, fragment *request)
{
    const write_op *write = piece_write(part);
    const operation *op = &write->op;
    ASSERT_RULE(6, (*write->node.oldest)->serial <= write->serial);
    request->flags |= part->continues ? FRAGMENT_CONTINUES : 0;
    request->serial = write->serial;
    request->step = write->step;
    request->pulled_clock = part->clock;
    request->lr = write->lr;
    return piece_share(part, op->values.owner, op->values.data, operation_row_bytes(op));
}

corf_status write_decode(const piece *part, const Wire__Reply *reply, const packet *received)
{
    write_op *write = piece_write(part);
    if (write->header.answer)
        mirror_take_answer(write->mirror, part,
                           (reply_share){received->frames[0], received->frames[1], false});
    for (size_t i = 0; i < reply->n_rejections && !write->is_rejected; i++) {
        const Wire__RejectedWrite *rejection = reply->rejections[i];
        write->is_rejected = rejection->serial == write->serial && rejection->reason != NULL;
        if (write->is_rejected)
            return wire_raise(rejection->reason);
    }
    return CORF_OK;
}
