#include "server/serve/reads.h"

#include "common/numeric/bags.h"
#include "common/numeric/halves.h"

/* Versions may follow the terms of bags in a frame, and so be aligned only as those are. */
typedef uint64_t __attribute__((aligned(4), may_alias)) block_version;

enum { VALUES, EXTRAS };

/* One fragment of a read, while it is being answered. */
typedef struct table_read {
    shard_state *state;
    packet *answer;
    shard_table *table;
    table_payload part;
    corf_type type;
    size_t sizes[2]; /* Of its shares of the answer's frames. */
} table_read;

/* Gives the answer its two frames, empty and with so much room. The values may be on loan to their
 * reader, who can change them, so the shard may never take them back as state. */
static corf_status open_answer(const shard_state *state, packet *answer, size_t value_bytes,
                               size_t extra_bytes)
{
    ASSERT(answer->frame_count == 0);
    if (value_bytes > MAX_PAYLOAD_BYTES)
        return fail(CORF_LIMIT, "one read may ask for %d bytes at most", MAX_PAYLOAD_BYTES);
    size_t room[] = {value_bytes, extra_bytes};
    const shard_config *config = &state->context.config;
    for (size_t i = 0; i < (extra_bytes > 0 ? 2 : 1); i++) {
        slice frame = {0};
        if (i == VALUES && config->lend != NULL)
            frame = config->lend(config->store.context, answer->peer, room[i]);
        if (frame.owner == NULL)
            frame = slice_new(state->context.out->pool, room[i]);
        if (frame.owner == NULL)
            return fail_no_memory();
        answer->frames[answer->frame_count++] = (slice){frame.owner, frame.data, 0};
    }
    return CORF_OK;
}

/* Where the fragment's share of a frame begins. It may use more room there than it then keeps. */
static void *begin_share(const table_read *self, size_t which)
{
    const slice *frame = &self->answer->frames[which];
    if (frame->owner == NULL)
        return NULL;
    /* The padding travels, so it must not show what the buffer held before. */
    size_t start = wire_align_share(frame->size);
    uint8_t *bytes = (uint8_t *)frame->data;
    memset(bytes + frame->size, 0, start - frame->size);
    return bytes + start;
}

static void end_share(table_read *self, size_t which, size_t size)
{
    slice *frame = &self->answer->frames[which];
    self->sizes[which] = size;
    if (size == 0)
        return;
    frame->size = wire_align_share(frame->size) + size;
    ASSERT(frame->size <=
           (frame->data == frame->owner->data ? frame->owner->capacity : MAX_PAYLOAD_BYTES));
}

/* Answers with the values of these keys, rounded to the read's type. */
static corf_status answer_rows(table_read *self, const uint64_t *keys, size_t count, uint8_t *found)
{
    const table_spec *spec = &self->table->spec;
    float *values = begin_share(self, VALUES);
    TRY(store_pull_with_lookup(self->table->rows, keys, count, values, found,
                               (store_lookup *)self->part.lookup.data));
    size_t total = count * spec->options.dim;
    size_t at = halves_find_overflow(values, total, self->type);
    if (at < total) {
        char where[VALUE_PLACE_SIZE];
        table_spec_describe_value(spec, keys[at / spec->options.dim], at % spec->options.dim,
                                  where);
        return fail(CORF_INVALID, "table '%s': %s is %g, too large for the wire type %s",
                    spec->name, where, values[at], wire_type_name(self->type));
    }
    halves_pack(values, total, self->type);
    end_share(self, VALUES, total * wire_type_size(self->type));
    return CORF_OK;
}

static corf_status answer_values(table_read *self)
{
    const fragment *asked = self->part.fragment;
    bool wants_found = asked->flags & FRAGMENT_FOUND;
    TRY(answer_rows(self, self->part.keys.data, asked->count,
                    wants_found ? begin_share(self, EXTRAS) : NULL));
    end_share(self, EXTRAS, wants_found ? asked->count : 0);
    return CORF_OK;
}

/* Answers with the blocks whose versions are not the `known` ones, or with NULL all of them, and
 * with the version of each. */
static corf_status answer_blocks(table_read *self, const block_version *known)
{
    size_t count = self->part.fragment->count;
    const uint64_t *keys = self->part.keys.data;
    uint64_t *versions = begin_share(self, EXTRAS);
    TRY(tables_read_versions(&self->state->tables, self->table, keys, count, versions));
    end_share(self, EXTRAS, count * sizeof *versions);
    buffer *scratch = buffer_take(self->state->context.out->pool, count * sizeof *keys);
    if (scratch == NULL)
        return fail_no_memory();
    uint64_t *changed = (uint64_t *)scratch->data;
    size_t changed_count = 0;
    for (size_t i = 0; i < count; i++)
        if (known == NULL || known[i] != versions[i])
            changed[changed_count++] = keys[i];
    self->part.lookup = (slice){0}; /* It is for all the keys. */
    corf_status status = answer_rows(self, changed, changed_count, NULL);
    buffer_drop(scratch);
    return status;
}

/* Answers with the rows that may have been written since the fragment's step, and says which. */
static corf_status answer_written_rows(table_read *self)
{
    const fragment *asked = self->part.fragment;
    buffer *scratch = buffer_take(self->state->context.out->pool, self->part.keys.size);
    if (scratch == NULL)
        return fail_no_memory();
    uint64_t *written = (uint64_t *)scratch->data;
    size_t count = write_filter_select(&self->table->written, asked->step, self->part.keys.data,
                                       asked->count, begin_share(self, EXTRAS), written);
    end_share(self, EXTRAS, asked->count);
    self->part.lookup = (slice){0}; /* It is for all the keys. */
    corf_status status = answer_rows(self, written, count, NULL);
    buffer_drop(scratch);
    return status;
}

corf_status reads_answer_blocks(shard_state *state, shard_request *request, corf_type type)
{
    table_read self = {.state = state, .answer = &request->answer, .type = type};
    if (request->payload.fragment_count != 1 ||
        !payload_next_fragment(&request->payload, &self.part))
        return malformed("only a write to one table can be answered");
    self.table = tables_at(&state->tables, self.part.fragment->table);
    if (!self.table->spec.dense)
        return malformed("only a write to a dense table can be answered");
    size_t count = self.part.fragment->count;
    TRY(open_answer(state, self.answer, count * self.table->spec.options.dim * sizeof(float),
                    count * sizeof(uint64_t)));
    return answer_blocks(&self, NULL);
}

static corf_status open_bags(const table_read *self, bag_terms *terms)
{
    const fragment *asked = self->part.fragment;
    bool is_weighted = asked->flags & FRAGMENT_WEIGHTED;
    size_t words = asked->size / sizeof(uint32_t);
    const uint32_t *ends = self->part.values.data;
    if (words < asked->bags)
        return malformed("a read has not the ends of its %u bags", asked->bags);
    size_t count = ends[asked->bags - 1];
    if (words - asked->bags != count * (is_weighted ? 2 : 1))
        return malformed("a read has not the %zu terms of its bags", count);
    *terms = (bag_terms){.width = self->table->spec.options.dim, .places = ends + asked->bags};
    if (is_weighted)
        terms->weights = (const float *)(terms->places + count);
    bool is_sound = true;
    for (size_t bag = 1; bag < asked->bags; bag++)
        is_sound &= ends[bag - 1] <= ends[bag];
    for (size_t i = 0; i < count; i++)
        is_sound &= terms->places[i] < asked->count;
    return is_sound ? CORF_OK : malformed("a read's bags overlap, or have keys that it has not");
}

/* This is the pooled lookup of an embedding bag. */
static corf_status answer_bags(table_read *self)
{
    const fragment *asked = self->part.fragment;
    bag_terms terms;
    TRY(open_bags(self, &terms));
    buffer *rows =
        buffer_take(self->state->context.out->pool, asked->count * terms.width * sizeof(float));
    if (rows == NULL)
        return fail_no_memory();
    corf_status status =
        store_pull_with_lookup(self->table->rows, self->part.keys.data, asked->count,
                               (float *)rows->data, NULL, (store_lookup *)self->part.lookup.data);
    terms.rows = (const float *)rows->data;
    const uint32_t *ends = self->part.values.data;
    float *sums = begin_share(self, VALUES);
    for (size_t bag = 0; status == CORF_OK && bag < asked->bags; bag++)
        bag_sum(sums + bag * terms.width, &terms, bag > 0 ? ends[bag - 1] : 0, ends[bag]);
    end_share(self, VALUES, asked->bags * terms.width * sizeof(float));
    buffer_drop(rows);
    return status;
}

static corf_status read_values(table_read *self)
{
    const fragment *asked = self->part.fragment;
    if (asked->bags != 0)
        return answer_bags(self);
    if (asked->flags & FRAGMENT_CORRECTS)
        return answer_written_rows(self);
    if (!(asked->flags & FRAGMENT_VERSIONED))
        return answer_values(self);
    if (!self->table->spec.dense || self->part.values.size != self->part.keys.size)
        return malformed("a read has not one version for each block of a dense table");
    return answer_blocks(self, self->part.values.data);
}

static corf_status read_clicks(table_read *self)
{
    const shard_table *table = self->table;
    if (!table->spec.options.clicks)
        return fail(CORF_INVALID, "table '%s' keeps no click counts", table->spec.name);
    size_t count = self->part.fragment->count;
    TRY(store_pull_clicks(table->rows, self->part.keys.data, count, begin_share(self, VALUES)));
    end_share(self, VALUES, 2 * count * sizeof(float));
    return CORF_OK;
}

/* Makes room for the most that the fragments may need, and bounds the work that they ask for. */
static corf_status open_answer_for(const shard_state *state, shard_request *request)
{
    size_t value_bytes = 0;
    size_t extra_bytes = 0;
    size_t pooled = 0;
    EACH_FRAGMENT (part, &request->payload) {
        const fragment *asked = part.fragment;
        if (asked->size % sizeof(uint32_t) != 0)
            return malformed("a read has a fragment of %u bytes", asked->size);
        size_t width = request->read->kind == WIRE__READ__KIND__CLICKS
                           ? 2
                           : tables_at(&state->tables, asked->table)->spec.options.dim;
        value_bytes += wire_align_share(MAX(asked->count, asked->bags) * width * sizeof(float));
        if (asked->flags & (FRAGMENT_FOUND | FRAGMENT_VERSIONED | FRAGMENT_CORRECTS))
            extra_bytes += asked->count * sizeof(uint64_t);
        size_t words = asked->size / sizeof(uint32_t);
        if (asked->bags != 0 && words > asked->bags)
            pooled += (words - asked->bags) / (asked->flags & FRAGMENT_WEIGHTED ? 2 : 1) * width;
    }
    if (pooled > MAX_POOLED_VALUES)
        return fail(CORF_LIMIT, "one read may sum %d values at most", MAX_POOLED_VALUES);
    return open_answer(state, &request->answer, value_bytes, extra_bytes);
}

/* Refuses one fragment, for the reason in this thread's error message. */
static corf_status refuse_fragment(shard_request *request, size_t index, corf_status status)
{
    Wire__Reply *reply = &request->reply;
    size_t count = request->payload.fragment_count;
    if (count == 1)
        return status;
    if (reply->refused == NULL)
        reply->refused = arena_allocate(request->memory, count * sizeof(Wire__RefusedFragment *));
    Wire__RefusedFragment *refused = arena_allocate(request->memory, sizeof *refused);
    Wire__Refusal *reason = wire_keep_refusal(request->memory, status);
    if (reply->refused == NULL || refused == NULL || reason == NULL)
        return fail_no_memory();
    wire__refused_fragment__init(refused);
    refused->index = (uint32_t)index;
    refused->reason = reason;
    reply->refused[reply->n_refused++] = refused;
    return CORF_OK;
}

/* The fragments may be for different calls, so the failure of one must not spread. */
static corf_status read_fragment(table_read *self, shard_request *request, size_t index,
                                 corf_status (*read_table)(table_read *))
{
    slice *frames = self->answer->frames;
    size_t ends[] = {frames[VALUES].size, frames[EXTRAS].size};
    corf_status status = table_check_exists(self->table);
    if (status == CORF_OK)
        status = read_table(self);
    if (status != CORF_OK) {
        frames[VALUES].size = ends[VALUES];
        frames[EXTRAS].size = ends[EXTRAS];
        return refuse_fragment(request, index, status);
    }
    request->reply.value_bytes[index] = (uint32_t)self->sizes[VALUES];
    request->reply.extra_bytes[index] = (uint32_t)self->sizes[EXTRAS];
    return CORF_OK;
}

static corf_status read_tables(shard_state *state, shard_request *request,
                               corf_status (*read_table)(table_read *))
{
    const Wire__Read *read = request->read;
    Wire__Reply *reply = &request->reply;
    if (!is_wire_type(read->type))
        return malformed("a read of unknown type %u", read->type);
    TRY(open_answer_for(state, request));
    const cached_keys *cached = key_cache_put(&state->writers.keys, request->writer->incarnation,
                                              read, &state->tables, &request->payload);
    reply->keys_cached = cached != NULL;
    size_t index = 0;
    EACH_FRAGMENT (part, &request->payload) {
        table_read self = {
            state, &request->answer,      tables_at(&state->tables, part.fragment->table),
            part,  (corf_type)read->type, {0}};
        if (cached != NULL)
            self.part.lookup = cached_keys_lookup(cached, index);
        TRY(read_fragment(&self, request, index++, read_table));
    }
    return CORF_OK;
}

/* Gives the reply its lists, with each table's clock and no bytes yet. */
static corf_status list_tables(const shard_state *state, shard_request *request)
{
    Wire__Reply *reply = &request->reply;
    size_t count = request->payload.fragment_count;
    size_t size = count * (sizeof(uint64_t) + 2 * sizeof(uint32_t));
    request->lists = slice_new(state->context.out->pool, size);
    if (request->lists.owner == NULL)
        return fail_no_memory();
    reply->n_clocks = reply->n_value_bytes = reply->n_extra_bytes = count;
    reply->clocks = memset(request->lists.owner->data, 0, size);
    reply->value_bytes = (uint32_t *)(reply->clocks + count);
    reply->extra_bytes = reply->value_bytes + count;
    const fragment *asked = payload_fragments(&request->payload);
    for (size_t i = 0; i < count; i++)
        reply->clocks[i] = tables_at(&state->tables, asked[i].table)->clock;
    return CORF_OK;
}

/* Prepares to correct rows that are being read ahead, and gives their reader a lease. A head that
 * is about to hand over gives none, since its successor waits only for those from before. */
static void serve_ahead(shard_state *state, shard_request *request)
{
    nanoseconds now = state->context.now;
    bool is_leased = !replicas_are_frozen(&state->replicas, &request->payload);
    EACH_FRAGMENT (part, &request->payload) {
        shard_table *table = tables_at(&state->tables, part.fragment->table);
        if (wire_can_correct(&table->spec))
            write_filter_open(&table->written, part.fragment->count);
        is_leased &= read_leases_grant(&table->leases, request->writer->incarnation, now);
    }
    request->reply.lease = is_leased ? now - request->wait.arrived_at + READ_LEASE_TIME : 0;
}

static corf_status read_size(const shard_state *state, shard_request *request)
{
    const payload *payload = &request->payload;
    const shard_table *table = tables_at(&state->tables, payload_fragments(payload)->table);
    TRY(table_check_exists(table));
    EACH_SEGMENT (segment, payload)
        request->reply.rows += store_partition_rows(table->rows, segment->partition);
    return CORF_OK;
}

/* A snapshot outlives its table, which may therefore have been dropped. */
static corf_status read_scan(scan_set *scans, shard_request *request)
{
    Wire__Reply *reply = &request->reply;
    TRY(scan_set_read(scans, request->writer->incarnation, request->read, reply, &request->answer));
    reply->value_bytes[0] = (uint32_t)request->answer.frames[VALUES].size;
    reply->extra_bytes[0] = (uint32_t)request->answer.frames[EXTRAS].size;
    return CORF_OK;
}

corf_status reads_execute(shard_state *state, scan_set *scans, shard_request *request)
{
    ASSERT_RULE(4, request->rpc->position <= state->context.position);
    ASSERT_RULE(4, request->read->awaited_step <= state->step);
    ASSERT_RULE(5, state_next_commit(state) == NULL);
    Wire__Reply *reply = &request->reply;
    reply->nack = payload_is_ahead(&request->payload, request->writer->sequences, 0);
    if (reply->nack)
        return CORF_OK;
    Wire__Read__Kind kind = request->read->kind;
    if ((kind == WIRE__READ__KIND__SIZE || kind == WIRE__READ__KIND__SCAN) &&
        request->payload.fragment_count != 1)
        return malformed("a read of kind %d is not of one table", kind);
    TRY(list_tables(state, request));
    reply->step = state->step;
    switch (kind) {
    case WIRE__READ__KIND__VALUES:
        if (request->read->is_ahead)
            serve_ahead(state, request);
        return read_tables(state, request, read_values);
    case WIRE__READ__KIND__CLICKS:
        return read_tables(state, request, read_clicks);
    case WIRE__READ__KIND__SIZE:
        return read_size(state, request);
    case WIRE__READ__KIND__WARM:
        return CORF_OK; /* The dispatcher has begun to fetch the rows from disk. */
    case WIRE__READ__KIND__SCAN:
        return read_scan(scans, request);
    default:
        return malformed("a read of unknown kind %d", kind);
    }
}
