#include "server/serve/reads.h"

#include "common/numeric/bags.h"
#include "common/numeric/halves.h"

/* Adds a frame to the answer, and points `*data` at it. */
static corf_status add_frame(const shard_state *state, packet *answer, size_t size, void **data)
{
    ASSERT(answer->frame_count < MAX_FRAMES);
    if (size > MAX_PAYLOAD_BYTES)
        return fail(CORF_LIMIT, "one read may ask for %d bytes at most", MAX_PAYLOAD_BYTES);
    slice frame = slice_new(state->context.out->pool, size);
    if (frame.owner == NULL)
        return fail_no_memory();
    answer->frames[answer->frame_count++] = frame;
    *data = (void *)frame.data;
    return CORF_OK;
}

static corf_status pack_halves(slice *frame, const table_spec *spec, const uint64_t *keys,
                               corf_type type)
{
    float *values = (float *)frame->data;
    size_t count = frame->size / sizeof *values;
    size_t at = halves_find_overflow(values, count, type);
    if (at < count) {
        char where[VALUE_PLACE_SIZE];
        table_spec_describe_value(spec, keys[at / spec->options.dim], at % spec->options.dim,
                                  where);
        return fail(CORF_INVALID, "table '%s': %s is %g, too large for the wire type %s",
                    spec->name, where, values[at], wire_type_name(type));
    }
    halves_pack(values, count, type);
    frame->size = count * wire_type_size(type);
    return CORF_OK;
}

/* Answers with the values of the keys, and if asked with a frame of whether each has a row. The
 * payload's lookup is filled in, if it has one. */
static corf_status answer_values(const shard_state *state, shard_request *request,
                                 const payload *payload, corf_type type, bool wants_found)
{
    ASSERT(request->answer.frame_count == 0);
    const shard_table *table = request->table;
    size_t count = payload->key_count;
    void *values;
    void *found = NULL;
    TRY(add_frame(state, &request->answer, count * table->spec.options.dim * sizeof(float),
                  &values));
    if (wants_found)
        TRY(add_frame(state, &request->answer, count, &found));
    TRY(store_pull_with_lookup(table->rows, payload->keys.data, count, values, found,
                               (store_lookup *)payload->lookup.data));
    return pack_halves(&request->answer.frames[0], &table->spec, payload->keys.data, type);
}

corf_status reads_answer_blocks(shard_state *state, shard_request *request, const uint64_t *known,
                                corf_type type)
{
    size_t count = request->payload.key_count;
    buffer *scratch = buffer_take(state->context.out->pool, 2 * count * sizeof(uint64_t));
    if (scratch == NULL)
        return fail_no_memory();
    const uint64_t *keys = request->payload.keys.data;
    uint64_t *versions = (uint64_t *)scratch->data;
    uint64_t *changed_keys = versions + count;
    payload changed = {.keys.data = changed_keys};
    corf_status status =
        tables_read_versions(&state->tables, request->table, &request->payload, versions);
    for (size_t i = 0; status == CORF_OK && i < count; i++)
        if (known == NULL || known[i] != versions[i])
            changed_keys[changed.key_count++] = keys[i];
    if (status == CORF_OK)
        status = answer_values(state, request, &changed, type, false);
    request->answer.frames[request->answer.frame_count++] =
        (slice){scratch, versions, count * sizeof *versions};
    return status;
}

static corf_status open_bags(const shard_request *request, bag_terms *terms)
{
    const Wire__Read *read = request->read;
    slice frame = request->payload.values;
    size_t words = frame.size / sizeof(uint32_t);
    const uint32_t *ends = frame.data;
    if (frame.size % sizeof(uint32_t) != 0 || words < read->bags)
        return malformed("a read has not the ends of its %u bags", read->bags);
    size_t count = ends[read->bags - 1];
    if (words - read->bags != count * (read->weighted ? 2 : 1))
        return malformed("a read has not the %zu terms of its bags", count);
    *terms = (bag_terms){.width = request->table->spec.options.dim, .places = ends + read->bags};
    if (read->weighted)
        terms->weights = (const float *)(terms->places + count);
    if (count * terms->width > MAX_POOLED_VALUES)
        return fail(CORF_LIMIT, "one read may sum %d values at most", MAX_POOLED_VALUES);
    bool is_sound = true;
    for (size_t bag = 1; bag < read->bags; bag++)
        is_sound &= ends[bag - 1] <= ends[bag];
    for (size_t i = 0; i < count; i++)
        is_sound &= terms->places[i] < request->payload.key_count;
    return is_sound ? CORF_OK : malformed("a read's bags overlap, or have keys that it has not");
}

/* This is the pooled lookup of an embedding bag. The rows are pulled as for any read, and their
 * frame is then replaced with the sums. */
static corf_status answer_bags(const shard_state *state, shard_request *request)
{
    bag_terms terms;
    TRY(open_bags(request, &terms));
    TRY(answer_values(state, request, &request->payload, CORF_FLOAT32, false));
    slice rows = request->answer.frames[0];
    request->answer = (packet){.peer = request->answer.peer};
    terms.rows = rows.data;
    size_t bags = request->read->bags;
    const uint32_t *ends = request->payload.values.data;
    void *sums;
    corf_status status =
        add_frame(state, &request->answer, bags * terms.width * sizeof(float), &sums);
    for (size_t bag = 0; status == CORF_OK && bag < bags; bag++)
        bag_sum((float *)sums + bag * terms.width, &terms, bag > 0 ? ends[bag - 1] : 0, ends[bag]);
    slice_drop(&rows);
    return status;
}

static corf_status read_values(shard_state *state, shard_request *request)
{
    const Wire__Read *read = request->read;
    payload *payload = &request->payload;
    const cached_keys *cached = key_cache_put(&state->writers.keys, request->writer->incarnation,
                                              read, request->table, payload);
    request->reply.keys_cached = cached != NULL;
    if (cached != NULL)
        payload->lookup = cached->lookup;
    if (read->bags != 0)
        return answer_bags(state, request);
    if (!is_wire_type(read->type))
        return malformed("a read of unknown type %u", read->type);
    if (!read->versioned)
        return answer_values(state, request, payload, (corf_type)read->type, read->found);
    if (!request->table->spec.dense || payload->values.size != payload->keys.size)
        return malformed("a read has not one version for each block of a dense table");
    return reads_answer_blocks(state, request, payload->values.data, (corf_type)read->type);
}

static corf_status read_clicks(const shard_state *state, shard_request *request)
{
    const shard_table *table = request->table;
    if (!table->spec.options.clicks)
        return fail(CORF_INVALID, "table '%s' keeps no click counts", table->spec.name);
    void *counts;
    TRY(add_frame(state, &request->answer, 2 * request->payload.key_count * sizeof(float),
                  &counts));
    return store_pull_clicks(table->rows, request->payload.keys.data, request->payload.key_count,
                             counts);
}

corf_status reads_execute(shard_state *state, scan_set *scans, shard_request *request)
{
    ASSERT_RULE(4, request->rpc->position <= state->context.position);
    ASSERT_RULE(5, state_next_commit(state) == NULL);
    Wire__Reply *reply = &request->reply;
    reply->nack = payload_is_ahead(&request->payload, request->writer->sequences, 0);
    if (reply->nack)
        return CORF_OK;
    Wire__Read__Kind kind = request->read->kind;
    if (kind != WIRE__READ__KIND__SCAN) /* A snapshot outlives its table. */
        TRY(table_check_exists(request->table));
    reply->step = state->step;
    reply->clock = request->table->clock;
    switch (kind) {
    case WIRE__READ__KIND__VALUES:
        return read_values(state, request);
    case WIRE__READ__KIND__CLICKS:
        return read_clicks(state, request);
    case WIRE__READ__KIND__SIZE:
        EACH_SEGMENT (segment, &request->payload)
            reply->rows += store_partition_rows(request->table->rows, segment->partition);
        return CORF_OK;
    case WIRE__READ__KIND__WARM:
        return CORF_OK; /* The dispatcher has begun to fetch the rows from disk. */
    case WIRE__READ__KIND__SCAN:
        return scan_set_read(scans, request->writer->incarnation, request->read, reply,
                             &request->answer);
    default:
        return malformed("a read of unknown kind %d", kind);
    }
}
