#include "communicator/rpc/mirror.h"

/* A smaller table is hardly more than its versions. */
enum { LEAST_MIRRORED_VALUES = 1024 };

enum { LONGEST_PAUSE = 63 };

/* A read holds the blocks whose versions it names, because other threads may replace them. */
typedef struct mirrored_read {
    mirror *mirror;
    size_t count;
    slice versions;
    slice blocks[];
} mirrored_read;

bool mirror_open(mirror *self, const table_spec *spec, uint64_t *budget)
{
    uint64_t bytes = spec->blocks * spec->options.dim * sizeof(float);
    if (self->blocks == NULL && spec->values >= LEAST_MIRRORED_VALUES && bytes <= *budget &&
        (self->blocks = calloc(spec->blocks, sizeof(slice) + sizeof(uint64_t))) != NULL) {
        self->count = spec->blocks;
        self->versions = (uint64_t *)(self->blocks + spec->blocks);
        *budget -= bytes;
    }
    return self->blocks != NULL;
}

/* Takes the slice, which may be empty. */
static void set_block(mirror *self, size_t place, slice block, corf_type type, uint64_t version)
{
    if (type != self->type)
        slice_drop(&block);
    slice_drop(&self->blocks[place]);
    self->blocks[place] = block;
    self->versions[place] = block.owner != NULL ? version : 0;
}

static void empty(mirror *self)
{
    for (size_t place = 0; place < self->count; place++)
        set_block(self, place, (slice){0}, self->type, 0);
}

void mirror_free(mirror *self)
{
    empty(self);
    free(self->blocks);
}

static slice block_in(slice frame, size_t number, size_t size)
{
    return (slice){frame.owner, (const uint8_t *)frame.data + number * size, size};
}

static mirrored_read *state_of(const piece *part)
{
    return (mirrored_read *)piece_read(part)->format_state->data;
}

static bool encode(const piece *part, Wire__Read *header, fragment *request, slice *frame)
{
    (void)header;
    slice versions = state_of(part)->versions;
    request->flags |= FRAGMENT_VERSIONED;
    *frame = slice_hold(piece_share(part, versions.owner, versions.data, sizeof(uint64_t)));
    return true;
}

static bool has_changed_blocks(const piece *part, reply_share share)
{
    const mirrored_read *state = state_of(part);
    const uint64_t *known = state->versions.data;
    const uint64_t *present = share.extras.data;
    if (share.extras.size != part->key_count * sizeof *present)
        return false;
    size_t changed = 0;
    for (size_t i = 0, place = part->first_key; i < part->key_count; i++, place++) {
        if (present[i] != known[place])
            changed++;
        else if (state->blocks[place].owner == NULL)
            return false;
    }
    return share.values.size == changed * operation_row_bytes(part->operation);
}

static corf_status decode(const piece *part, const Wire__Reply *reply, reply_share share)
{
    (void)reply;
    if (!has_changed_blocks(part, share))
        return fail(CORF_CORRUPT, "its reply has not the blocks that have changed");
    mirrored_read *state = state_of(part);
    const operation *op = part->operation;
    const uint64_t *known = state->versions.data;
    const uint64_t *present = share.extras.data;
    size_t size = operation_row_bytes(op);
    /* Blocks that are only some of their frame are copied, or each could keep much else alive. */
    bool is_full = share.values.size == part->key_count * size && !share.is_shared;
    size_t changed = 0;
    for (size_t i = 0, place = part->first_key; i < part->key_count; i++, place++) {
        slice block = state->blocks[place];
        if (present[i] != known[place]) {
            block = block_in(share.values, changed++, size);
            set_block(state->mirror, place,
                      is_full ? slice_hold(block) : slice_copy(op->table->pool, block.data, size),
                      op->type, present[i]);
        }
        read_put_rows(piece_read(part), place, block.data, 1, op->type);
        slice_drop(&state->blocks[place]);
    }
    state->mirror->sent += changed;
    state->mirror->spared += part->key_count - changed;
    return CORF_OK;
}

static void drop_blocks(void *data)
{
    mirrored_read *state = data;
    for (size_t place = 0; place < state->count; place++)
        slice_drop(&state->blocks[place]);
    slice_drop(&state->versions);
}

void mirror_prepare_read(mirror *self, read_op *read)
{
    static const read_format format = {encode, decode};
    ASSERT(read->op.plan->distinct == self->count);
    ASSERT(read->dense_out != NULL || read->op.values.owner != NULL);
    if (self->type != read->op.type)
        empty(self);
    self->type = read->op.type;

    /* Without the memory for this, the read simply asks for all blocks. */
    slice versions =
        slice_copy(read->op.table->pool, self->versions, self->count * sizeof(uint64_t));
    size_t size = sizeof(mirrored_read) + self->count * sizeof(slice);
    mirrored_read *state = versions.owner != NULL ? read_set_format(read, &format, size) : NULL;
    if (state == NULL) {
        slice_drop(&versions);
        return;
    }
    *state = (mirrored_read){self, self->count, versions};
    for (size_t place = 0; place < self->count; place++)
        state->blocks[place] = slice_hold(self->blocks[place]);
    read->format_state->finish = drop_blocks;
}

/* An answer is wasted if another write comes between it and the next pull. Each waste doubles the
 * pause before the next try. */
bool mirror_wants_answer(mirror *self, uint64_t serial)
{
    if (self->answered_push != 0) {
        bool has_paid = self->spared > 0 && self->sent < self->count / 2 + 1;
        self->pause = self->backoff = has_paid ? 0 : MIN(2 * self->backoff + 1, LONGEST_PAUSE);
    }
    bool asks = self->pause == 0 && self->spared + self->sent > 0;
    self->answered_push = asks ? serial : 0;
    self->pause -= self->pause > 0;
    self->spared = self->sent = 0;
    return asks;
}

void mirror_take_answer(mirror *self, const piece *part, reply_share share)
{
    ASSERT(part->first_key + part->key_count <= self->count);
    size_t size = operation_row_bytes(part->operation);
    slice values = share.values;
    const uint64_t *versions = share.extras.data;
    if (values.size != part->key_count * size ||
        share.extras.size != part->key_count * sizeof *versions)
        return; /* A shard may leave the answer out. */
    for (size_t i = 0; i < part->key_count; i++)
        set_block(self, part->first_key + i, slice_hold(block_in(values, i, size)),
                  part->operation->type, versions[i]);
}
