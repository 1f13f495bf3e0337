/* A read that is answered with the sums of bags of its rows. */
#include "common/bags.h"
#include "server/state.h"

static corf_status open_terms(const Wire__Read *read, const request *asked, bag_terms *terms)
{
    slice frame = asked->load.values;
    size_t words = frame.size / sizeof(uint32_t);
    const uint32_t *ends = frame.data;
    if (frame.size % sizeof(uint32_t) != 0 || words < read->bags)
        return malformed("a read has not the ends of its %u bags", read->bags);
    size_t count = ends[read->bags - 1];
    if (words - read->bags != count * (read->weighted ? 2 : 1))
        return malformed("a read has not the %zu terms of its bags", count);
    *terms = (bag_terms){.width = asked->table->spec.options.dim, .places = ends + read->bags};
    if (read->weighted)
        terms->weights = (const float *)(terms->places + count);
    if (count * terms->width > MAX_POOLED_VALUES)
        return fail(CORF_LIMIT, "one read may sum %d values at most", MAX_POOLED_VALUES);
    bool sound = true;
    for (size_t bag = 1; bag < read->bags; bag++)
        sound &= ends[bag - 1] <= ends[bag];
    for (size_t i = 0; i < count; i++)
        sound &= terms->places[i] < asked->load.key_count;
    return sound ? CORF_OK : malformed("a read's bags overlap, or have keys that it has not");
}

corf_status pooling_read(shard *self, const Wire__Read *read, request *asked)
{
    bag_terms terms;
    TRY(open_terms(read, asked, &terms));
    size_t size = read->bags * terms.width * sizeof(float);
    if (size > MAX_PARCEL_BYTES)
        return fail(CORF_LIMIT, "one read may ask for %d bytes at most", MAX_PARCEL_BYTES);
    TRY(reading_add_values(self, asked, asked->load.keys.data, asked->load.key_count, false));
    buffer *sums = buffer_take(self->out->pool, size);
    if (sums == NULL)
        return fail_no_memory();
    slice *frame = &asked->answer.frames[0];
    const uint32_t *ends = asked->load.values.data;
    terms.rows = frame->data;
    for (size_t bag = 0; bag < read->bags; bag++)
        bag_sum((float *)sums->data + bag * terms.width, &terms, bag > 0 ? ends[bag - 1] : 0,
                ends[bag]);
    slice_drop(frame);
    *frame = (slice){sums, sums->data, size};
    return CORF_OK;
}
