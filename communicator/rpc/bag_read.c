/* A sum of floats depends on its order. The trainer adds a bag's rows in the order given, and so
 * does a shard that has them all. Sums of several shards' sums have other bits, so SYNC has none.
 */
#include "communicator/pooling.h"

#include <inttypes.h>

#include "common/bags.h"
#include "common/rows.h"

/* Each takes a pass over the call's keys. */
enum { MOST_POOLED_SHIPMENTS = 16 };

corf_status pooling_check(const corf_pull_request *request, const corf_bags *bags)
{
    const table_spec *spec = &request->table->table->spec;
    if (spec->dense || request->found != NULL)
        return fail(CORF_INVALID, "table '%s': bags need a sparse table, and no `found`",
                    spec->name);
    if (request->values == NULL && bags->count > 0)
        return fail(CORF_INVALID, "table '%s': the array to pull into is NULL", spec->name);
    if (bags->offsets[0] != 0 || bags->offsets[bags->count] != request->count)
        return fail(CORF_INVALID,
                    "table '%s': offsets must run from 0 to the %zu keys, not from %" PRIu64
                    " to %" PRIu64,
                    spec->name, request->count, bags->offsets[0], bags->offsets[bags->count]);
    for (size_t bag = 0; bag < bags->count; bag++)
        if (bags->offsets[bag] > bags->offsets[bag + 1])
            return fail(CORF_INVALID, "table '%s': offsets must not fall, as they do at bag %zu",
                        spec->name, bag);
    size_t weights = bags->weights != NULL ? request->count : 0;
    size_t bad = floats_find_nonfinite(bags->weights, weights);
    if (bad < weights)
        return fail(CORF_INVALID, "table '%s': weights must be finite, and number %zu is %g",
                    spec->name, bad, bags->weights[bad]);
    return CORF_OK;
}

static size_t count_shipments(const corf_comm *comm, operation *read)
{
    size_t count = 0;
    for (size_t first = 0; first < read->run_count; count++)
        first += operation_cut(comm, read, first, 0, read->run_count)->run_count;
    return count;
}

static size_t bytes_of_terms(const operation *read, const corf_bags *bags)
{
    return read->plan->count * (sizeof(uint32_t) + (bags->weights != NULL ? sizeof(float) : 0));
}

void pooling_prepare(corf_comm *comm, operation *read, const corf_bags *bags)
{
    size_t shipments = count_shipments(comm, read);
    size_t ends = bags->count * sizeof(uint32_t);
    size_t sums = bags->count * read->width * sizeof(float);
    size_t terms = bytes_of_terms(read, bags);
    bool smaller =
        terms + shipments * (ends + sums) < read->plan->distinct * operation_row_bytes(read);
    bool fits = shipments <= MOST_POOLED_SHIPMENTS && ends + terms <= MAX_PARCEL_BYTES &&
                read->plan->count * read->width <= MAX_POOLED_VALUES;
    /* A shard sums its float32 values, where the trainer would sum rounded ones. */
    read->sums_in_order = comm->talk.view.sync;
    bool same_bits = shipments == 1 && read->type == CORF_FLOAT32;
    if (!smaller || !fits || (read->sums_in_order && !same_bits))
        return;
    read->sums = buffer_take(comm->out.pool, sums);
    if (read->sums == NULL)
        return;
    memset(read->sums->data, 0, sums);
    read->bags = bags;
}

/* A move may split a shipment that is on its way. */
bool pooling_is_asked(const shipment *one)
{
    const operation *read = one->of;
    return read->bags != NULL && (!read->sums_in_order || one->run_count == read->run_count);
}

slice pooling_ask(const shipment *one, Wire__Read *read, buffer_pool *pool)
{
    const corf_bags *bags = one->of->bags;
    const plan *keys = one->of->plan;
    buffer *frame =
        buffer_take(pool, bags->count * sizeof(uint32_t) + bytes_of_terms(one->of, bags));
    if (frame == NULL)
        return (slice){0};
    read->bags = (uint32_t)bags->count;
    read->weighted = bags->weights != NULL;
    read->type = CORF_FLOAT32;
    uint32_t *ends = (uint32_t *)frame->data;
    uint32_t *places = ends + bags->count;
    float *weights = (float *)(places + keys->count);
    size_t terms = 0;
    for (size_t bag = 0, i = 0; bag < bags->count; ends[bag++] = (uint32_t)terms) {
        for (; i < bags->offsets[bag + 1]; i++) {
            places[terms] = keys->places[i] - (uint32_t)one->first_key;
            if (read->weighted)
                weights[terms] = bags->weights[i];
            terms += places[terms] < one->key_count; /* a branch would be a toss of a coin */
        }
    }
    size_t weight_bytes = read->weighted ? terms * sizeof *weights : 0;
    memmove(places + terms, weights, weight_bytes);
    return (slice){frame, ends, (bags->count + terms) * sizeof *ends + weight_bytes};
}

corf_status pooling_take_reply(const shipment *answered, const packet *received)
{
    const operation *read = answered->of;
    size_t count = read->bags->count * read->width;
    if (received->frames[0].size != count * sizeof(float))
        return fail(CORF_CORRUPT, "its reply has not one sum for each bag");
    floats_add((float *)read->sums->data, received->frames[0].data, count);
    return CORF_OK;
}

void pooling_deliver(const operation *read, const corf_bags *bags, float *sums)
{
    if (read->bags != NULL && pooling_is_asked(read->shipments)) {
        memcpy(sums, read->sums->data, bags->count * read->width * sizeof *sums);
        return;
    }
    bag_terms terms = {operation_values(read), read->width, read->plan->places, bags->weights};
    for (size_t bag = 0; bag < bags->count; bag++)
        bag_sum(sums + bag * read->width, &terms, bags->offsets[bag], bags->offsets[bag + 1]);
}
