#include "communicator/rpc/bag_read.h"

#include "common/numeric/bags.h"
#include "common/numeric/rows.h"

/* Each RPC takes a pass over the call's keys. */
enum { MOST_SUMMING_RPCS = 16 };

typedef struct bag_sums {
    const corf_bags *bags;
    bool in_order; /* Only a shard that has all the keys may sum. */
    _Alignas(64) float values[];
} bag_sums;

static bag_sums *sums_of(const read_op *read)
{
    return (bag_sums *)read->format_state->data;
}

/* This is decided for each RPC, because a move of partitions may split one that is on its way. */
static bool shard_sums(const rpc *request)
{
    return !sums_of(rpc_read(request))->in_order ||
           request->segment_count == request->operation->segment_count;
}

/* The most that a request's frame takes: where each bag ends, and each term's place and weight. */
static size_t frame_bytes(const plan *keys, const corf_bags *bags)
{
    size_t term_bytes = sizeof(uint32_t) + (bags->weights != NULL ? sizeof(float) : 0);
    return bags->count * sizeof(uint32_t) + keys->count * term_bytes;
}

static bool encode(const rpc *request, Wire__Read *header, slice *frame)
{
    if (!shard_sums(request))
        return true;
    const corf_bags *bags = sums_of(rpc_read(request))->bags;
    const plan *keys = request->operation->plan;
    buffer *memory = buffer_take(request->operation->table->pool, frame_bytes(keys, bags));
    if (memory == NULL)
        return false;
    header->bags = (uint32_t)bags->count;
    header->weighted = bags->weights != NULL;
    header->type = CORF_FLOAT32;
    uint32_t *ends = (uint32_t *)memory->data;
    uint32_t *places = ends + bags->count;
    float *weights = (float *)(places + keys->count);
    size_t terms = 0;
    for (size_t bag = 0, i = 0; bag < bags->count; ends[bag++] = (uint32_t)terms) {
        for (; i < bags->offsets[bag + 1]; i++) {
            places[terms] = keys->places[i] - (uint32_t)request->first_key;
            if (header->weighted)
                weights[terms] = bags->weights[i];
            terms += places[terms] < request->key_count; /* A branch here would be mispredicted. */
        }
    }
    size_t weight_bytes = header->weighted ? terms * sizeof *weights : 0;
    memmove(places + terms, weights, weight_bytes);
    *frame = (slice){memory, ends, (bags->count + terms) * sizeof *ends + weight_bytes};
    return true;
}

static corf_status decode(const rpc *request, const Wire__Reply *reply, const packet *received)
{
    (void)reply;
    if (!shard_sums(request))
        return read_decode_rows(request, received);
    bag_sums *sums = sums_of(rpc_read(request));
    size_t count = sums->bags->count * request->operation->width;
    if (received->frames[0].size != count * sizeof(float))
        return fail(CORF_CORRUPT, "its reply has not one sum for each bag");
    floats_add(sums->values, received->frames[0].data, count);
    return CORF_OK;
}

static const read_format format = {encode, decode};

void bag_read_prepare(read_op *read, const corf_bags *bags, const uint32_t *heads, bool in_order)
{
    operation *op = &read->op;
    size_t rpcs = 0;
    for (size_t first = 0; first < op->segment_count; rpcs++)
        first += operation_cut(op, heads, first, 0, op->segment_count)->segment_count;
    size_t end_bytes = bags->count * sizeof(uint32_t);
    size_t term_bytes = frame_bytes(op->plan, bags) - end_bytes;
    size_t sum_bytes = bags->count * op->width * sizeof(float);
    bool is_smaller =
        term_bytes + rpcs * (end_bytes + sum_bytes) < op->plan->distinct * operation_row_bytes(op);
    bool fits = rpcs <= MOST_SUMMING_RPCS && end_bytes + term_bytes <= MAX_PAYLOAD_BYTES &&
                op->plan->count * op->width <= MAX_POOLED_VALUES;
    /* A shard sums its float32 values, where the trainer would sum rounded ones. */
    bool has_same_bits = rpcs == 1 && op->type == CORF_FLOAT32;
    if (!is_smaller || !fits || (in_order && !has_same_bits))
        return;
    bag_sums *sums = read_set_format(read, &format, sizeof *sums + sum_bytes);
    if (sums != NULL)
        *sums = (bag_sums){bags, in_order};
}

void bag_read_deliver(const read_op *read, const corf_bags *bags, float *sums, size_t stride)
{
    const operation *op = &read->op;
    bool has_sums = read->format == &format && shard_sums(op->rpcs);
    bag_terms terms = {operation_values(op), op->width, op->plan->places, bags->weights};
    for (size_t bag = 0; bag < bags->count; bag++)
        if (has_sums)
            memcpy(sums + bag * stride, sums_of(read)->values + bag * op->width,
                   op->width * sizeof *sums);
        else
            bag_sum(sums + bag * stride, &terms, bags->offsets[bag], bags->offsets[bag + 1]);
}
