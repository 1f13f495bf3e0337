#include "communicator/rpc/correction.h"

#include "communicator/core/elements.h"

static bool encode(const piece *part, Wire__Read *header, fragment *request, slice *frame)
{
    (void)header;
    (void)frame;
    request->flags |= FRAGMENT_CORRECTS;
    request->step = *(const uint64_t *)piece_read(part)->format_state->data;
    return true;
}

/* `found` says which keys have a new row. A piece's new rows lie side by side in `values`, from the
 * place of its first key on. */
static corf_status decode(const piece *part, const Wire__Reply *reply, reply_share share)
{
    (void)reply;
    read_op *read = piece_read(part);
    operation *op = &read->op;
    const uint8_t *is_new = share.extras.data;
    size_t count = 0;
    for (size_t i = 0; i < share.extras.size; i++)
        count += is_new[i] != 0;
    if (share.extras.size != part->key_count ||
        share.values.size != count * operation_row_bytes(op))
        return fail(CORF_CORRUPT, "its reply has not the rows that have changed");
    if (piece_is_whole(part) && read->found.owner == NULL && op->type == CORF_FLOAT32) {
        op->values = slice_hold(share.values);
        read->found = slice_hold(share.extras);
        return CORF_OK;
    }
    TRY(operation_allocate_values(op));
    TRY(slice_allocate(&read->found, op->table->pool, op->plan->distinct));
    memcpy((uint8_t *)read->found.data + part->first_key, is_new, part->key_count);
    if (count > 0)
        read_put_rows(read, part->first_key, share.values.data, count, op->type);
    return CORF_OK;
}

static const read_format format = {encode, decode};

void correction_prepare(read_op *read, uint64_t since)
{
    ASSERT(read->kind == WIRE__READ__KIND__VALUES && !read->op.table->spec.dense);
    uint64_t *state = read_set_format(read, &format, sizeof since);
    if (state == NULL)
        return;
    *state = since;
    read->is_repeat = true;
}

bool read_is_correction(const read_op *read)
{
    return read->format == &format;
}

void correction_apply(const read_op *correction, read_op *earlier)
{
    const operation *op = &correction->op;
    ASSERT(op->plan == earlier->op.plan && op->unanswered == 0 && earlier->op.unanswered == 0);
    ASSERT_RULE(4, earlier->most_step <= correction->least_step);
    size_t width = op->width;
    const uint8_t *is_new = correction->found.data;
    float *rows = operation_values(&earlier->op);
    for (const piece *part = op->pieces; part != NULL; part = part->next) {
        if (part->operation == NULL)
            continue;
        size_t next = part->first_key;
        for (size_t i = part->first_key; i < part->first_key + part->key_count; i++)
            if (is_new[i] != 0)
                memcpy(rows + i * width, operation_values(op) + next++ * width,
                       width * sizeof *rows);
    }
}
