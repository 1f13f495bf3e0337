/* A dense table's blocks as this communicator last had them.
 *
 * A pull still asks the servers about every block, so the mirror changes what travels and never
 * what is seen. It holds the frames that the blocks came in, and so costs no copy. */
#include "communicator/mirror.h"

/* A smaller table is hardly more than its versions. */
enum { LEAST_MIRRORED_VALUES = 1024, LONGEST_PAUSE = 63 };

struct mirror {
    corf_type type;          /* of the blocks */
    uint64_t answered;       /* the serial of the last push, if that asked for the new values */
    uint64_t spared, sent;   /* blocks of the pulls since that push */
    uint32_t pause, backoff; /* pushes that will not ask; how many did not after the last waste */
    uint64_t *versions;      /* in the order of the table's plan; 0: the block is not here */
    slice blocks[];
};

typedef struct held_blocks {
    size_t count;
    slice blocks[];
} held_blocks;

static mirror *mirror_new(corf_comm *comm, const operation *read)
{
    const table_spec *spec = &read->table->spec;
    uint64_t bytes = spec->blocks * read->width * sizeof(float);
    if (spec->values < LEAST_MIRRORED_VALUES || comm->mirrored + bytes > comm->options.mirror_bytes)
        return NULL;
    mirror *made = calloc(1, sizeof *made + spec->blocks * (sizeof(slice) + sizeof(uint64_t)));
    if (made == NULL)
        return NULL;
    made->versions = (uint64_t *)(made->blocks + spec->blocks);
    comm->mirrored += bytes;
    return made;
}

static void empty(table *of)
{
    for (size_t i = 0; i < of->spec.blocks; i++) {
        slice_drop(&of->mirror->blocks[i]);
        of->mirror->versions[i] = 0;
    }
}

void mirror_free(table *of)
{
    if (of->mirror != NULL)
        empty(of);
    free(of->mirror);
}

static void drop_held(void *data)
{
    held_blocks *held = data;
    for (size_t i = 0; i < held->count; i++)
        slice_drop(&held->blocks[i]);
}

/* The read holds the blocks whose versions it names, since other threads may replace them. Without
 * the memory for that, it simply asks for all. */
static void hold_blocks(buffer_pool *pool, operation *read)
{
    const mirror *self = read->table->mirror;
    size_t count = read->plan->distinct;
    buffer *memory = buffer_take(pool, sizeof(held_blocks) + count * sizeof(slice));
    read->versions = slice_copy(pool, self->versions, count * sizeof *self->versions);
    if (memory == NULL || read->versions.owner == NULL) {
        buffer_drop(memory);
        slice_drop(&read->versions);
        return;
    }
    held_blocks *held = (held_blocks *)memory->data;
    held->count = count;
    for (size_t i = 0; i < count; i++)
        held->blocks[i] = slice_hold(self->blocks[i]);
    memory->finish = drop_held;
    read->held = memory;
}

corf_status mirror_prepare_read(waiter *waiting, operation *read)
{
    table *of = read->table;
    if (of->mirror == NULL && (of->mirror = mirror_new(waiting->comm, read)) == NULL)
        return CORF_OK;
    /* Asking before the answer is in would have the same values sent twice. */
    TRY(writes_await_one(waiting, of->mirror->answered));
    if (of->mirror->type != read->type)
        empty(of);
    of->mirror->type = read->type;
    hold_blocks(waiting->comm->out.pool, read);
    return CORF_OK;
}

/* An answer is wasted if another write comes between it and the next pull. Each waste doubles the
 * pause before the next try. */
void mirror_prepare_write(corf_comm *comm, operation *write)
{
    mirror *self = write->table->mirror;
    if (self == NULL || write->write.kind != WIRE__WRITE__KIND__PUSH ||
        write->write.contribution != 0 || write->values.size < comm->least_answered)
        return;
    if (self->answered != 0) {
        bool paid = self->spared > 0 && self->sent < write->plan->distinct / 2 + 1;
        self->pause = self->backoff = paid ? 0 : MIN(2 * self->backoff + 1, LONGEST_PAUSE);
    }
    write->write.answer = self->pause == 0 && self->spared + self->sent > 0;
    self->answered = write->write.answer ? write->write.serial : 0;
    self->pause -= self->pause > 0;
    self->spared = self->sent = 0;
}

/* Takes the slice. */
static void keep(const operation *from, size_t place, slice block, uint64_t version)
{
    mirror *self = from->table->mirror;
    if (from->type != self->type)
        slice_drop(&block);
    slice_drop(&self->blocks[place]);
    self->blocks[place] = block;
    self->versions[place] = block.owner != NULL ? version : 0;
}

static slice block_in(slice frame, size_t number, size_t size)
{
    return (slice){frame.owner, (const uint8_t *)frame.data + number * size, size};
}

void mirror_take_answer(const shipment *answered, const packet *received)
{
    size_t size = operation_row_bytes(answered->of);
    slice values = received->frames[0];
    const uint64_t *versions = received->frames[1].data;
    if (values.size != answered->key_count * size ||
        received->frames[1].size != answered->key_count * sizeof *versions)
        return; /* a shard may leave it out */
    for (size_t i = 0; i < answered->key_count; i++)
        keep(answered->of, answered->first_key + i, slice_hold(block_in(values, i, size)),
             versions[i]);
}

static corf_status check_reply(const shipment *answered, const packet *received)
{
    const operation *read = answered->of;
    const slice *held = ((const held_blocks *)read->held->data)->blocks + answered->first_key;
    const uint64_t *known = (const uint64_t *)read->versions.data + answered->first_key;
    const uint64_t *present = received->frames[1].data;
    bool sound = received->frames[1].size == answered->key_count * sizeof *present;
    size_t changed = 0;
    for (size_t i = 0; sound && i < answered->key_count; i++) {
        changed += present[i] != known[i];
        sound = present[i] != known[i] || held[i].owner != NULL;
    }
    if (sound && received->frames[0].size == changed * operation_row_bytes(read))
        return CORF_OK;
    return fail(CORF_CORRUPT, "its reply has not the blocks that have changed");
}

corf_status mirror_take_reply(const shipment *answered, const packet *received, buffer_pool *pool)
{
    TRY(check_reply(answered, received));
    operation *read = answered->of;
    mirror *self = read->table->mirror;
    slice *held = ((held_blocks *)read->held->data)->blocks;
    const uint64_t *known = read->versions.data;
    const uint64_t *present = received->frames[1].data;
    size_t size = operation_row_bytes(read);
    /* A few blocks are copied, or each could keep a frame of outdated ones alive. */
    bool all = received->frames[0].size == answered->key_count * size;
    size_t changed = 0;
    for (size_t i = 0, place = answered->first_key; i < answered->key_count; i++, place++) {
        slice block = held[place];
        if (present[i] != known[place]) {
            block = block_in(received->frames[0], changed++, size);
            keep(read, place, all ? slice_hold(block) : slice_copy(pool, block.data, size),
                 present[i]);
        }
        operation_put_rows(read, place, block.data, 1, read->type);
        slice_drop(&held[place]);
    }
    self->sent += changed;
    self->spared += answered->key_count - changed;
    return CORF_OK;
}
