#include "communicator/rpc/bag_read.h"

#include "common/numeric/bags.h"
#include "common/numeric/rows.h"

/* Each piece takes a pass over the call's keys. */
enum { MOST_SUMMING_PIECES = 16 };

typedef struct bag_sums {
    const corf_bags *bags;
    bool in_order; /* Only a shard that has all the keys may sum. */
    bool has_rows; /* The shards have sent rows after all. */
    _Alignas(64) float values[];
} bag_sums;

static bag_sums *sums_of(const read_op *read)
{
    return (bag_sums *)read->format_state->data;
}

/* This is decided for each piece, because a move of partitions may split one that is on its way. */
static bool shard_sums(const piece *part)
{
    return !sums_of(piece_read(part))->in_order || piece_is_whole(part);
}

/* The most that a request's frame takes: where each bag ends, and each term's place and weight. */
static size_t frame_bytes(const plan *keys, const corf_bags *bags)
{
    size_t term_bytes = sizeof(uint32_t) + (bags->weights != NULL ? sizeof(float) : 0);
    return bags->count * sizeof(uint32_t) + keys->count * term_bytes;
}

static bool encode(const piece *part, Wire__Read *header, fragment *request, slice *frame)
{
    (void)header;
    if (!shard_sums(part))
        return true;
    const corf_bags *bags = sums_of(piece_read(part))->bags;
    const plan *keys = part->operation->plan;
    buffer *memory = buffer_take(part->operation->table->pool, frame_bytes(keys, bags));
    if (memory == NULL)
        return false;
    bool is_weighted = bags->weights != NULL;
    request->bags = (uint32_t)bags->count;
    request->flags |= is_weighted ? FRAGMENT_WEIGHTED : 0;
    uint32_t *ends = (uint32_t *)memory->data;
    uint32_t *places = ends + bags->count;
    float *weights = (float *)(places + keys->count);
    size_t terms = 0;
    for (size_t bag = 0, i = 0; bag < bags->count; ends[bag++] = (uint32_t)terms) {
        for (; i < bags->offsets[bag + 1]; i++) {
            places[terms] = keys->places[i] - (uint32_t)part->first_key;
            if (is_weighted)
                weights[terms] = bags->weights[i];
            terms += places[terms] < part->key_count; /* A branch here would be mispredicted. */
        }
    }
    size_t weight_bytes = is_weighted ? terms * sizeof *weights : 0;
    memmove(places + terms, weights, weight_bytes);
    *frame = (slice){memory, ends, (bags->count + terms) * sizeof *ends + weight_bytes};
    return true;
}

static corf_status decode(const piece *part, const Wire__Reply *reply, reply_share share)
{
    (void)reply;
    bag_sums *sums = sums_of(piece_read(part));
    sums->has_rows = !shard_sums(part);
    if (sums->has_rows)
        return read_decode_rows(part, share);
    size_t count = sums->bags->count * part->operation->width;
    if (share.values.size != count * sizeof(float))
        return fail(CORF_CORRUPT, "its reply has not one sum for each bag");
    floats_add(sums->values, share.values.data, count);
    return CORF_OK;
}

static const read_format format = {encode, decode};

void bag_read_prepare(read_op *read, const corf_bags *bags, const run_list *runs, bool in_order)
{
    operation *op = &read->op;
    size_t pieces = 0;
    EACH (run, runs)
        pieces += operation_count_pieces(op, run);
    size_t end_bytes = bags->count * sizeof(uint32_t);
    size_t term_bytes = frame_bytes(op->plan, bags) - end_bytes;
    size_t sum_bytes = bags->count * op->width * sizeof(float);
    size_t pooled = op->plan->count * op->width;
    bool is_smaller = term_bytes + pieces * (end_bytes + sum_bytes) <
                      op->plan->distinct * operation_row_bytes(op);
    bool fits = pieces <= MOST_SUMMING_PIECES && end_bytes + term_bytes <= MAX_PAYLOAD_BYTES &&
                pooled <= MAX_POOLED_VALUES;
    /* A shard sums its float32 values, where the trainer would sum rounded ones. */
    bool has_same_bits = pieces == 1 && op->type == CORF_FLOAT32;
    if (!is_smaller || !fits || (in_order && !has_same_bits))
        return;
    bag_sums *sums = read_set_format(read, &format, sizeof *sums + sum_bytes);
    if (sums == NULL)
        return;
    *sums = (bag_sums){.bags = bags, .in_order = in_order};
    /* Reads that share an RPC must stay within the shard's limits together. */
    op->extra_bytes =
        end_bytes + term_bytes + sum_bytes + divide_up(pooled, MAX_POOLED_VALUES / RPC_BYTES);
}

void bag_read_deliver(const read_op *read, const corf_bags *bags, float *sums, size_t stride)
{
    const operation *op = &read->op;
    bool has_sums = read->format == &format && !sums_of(read)->has_rows;
    bag_terms terms = {operation_values(op), op->width, op->plan->places, bags->weights};
    for (size_t bag = 0; bag < bags->count; bag++)
        if (has_sums)
            memcpy(sums + bag * stride, sums_of(read)->values + bag * op->width,
                   op->width * sizeof *sums);
        else
            bag_sum(sums + bag * stride, &terms, bags->offsets[bag], bags->offsets[bag + 1]);
}
