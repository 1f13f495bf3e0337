#include "server/state.h"

static void *add_frame(shard *self, packet *answer, size_t size)
{
    buffer *memory = buffer_take(self->out->pool, size);
    if (memory == NULL)
        return NULL;
    answer->frames[answer->frame_count++] = (slice){memory, memory->data, size};
    return memory->data;
}

static corf_status read_rows(shard *self, const Wire__Read *read, request *asked)
{
    const table_spec *spec = &asked->table->spec;
    const uint64_t *keys = asked->load.keys.data;
    size_t count = asked->load.key_count;
    bool clicks = read->kind == WIRE__READ__KIND__CLICKS;
    if (clicks && !spec->options.clicks)
        return fail(CORF_INVALID, "table '%s' keeps no click counts", spec->name);
    size_t size = count * (clicks ? 2 : spec->options.dim) * sizeof(float);
    if (size > MAX_PARCEL_BYTES)
        return fail(CORF_LIMIT, "one read may ask for %d bytes at most", MAX_PARCEL_BYTES);

    float *values = add_frame(self, &asked->answer, size);
    if (values == NULL)
        return fail_no_memory();
    if (clicks)
        return store_pull_clicks(asked->table->rows, keys, count, values);
    uint8_t *found = read->found ? add_frame(self, &asked->answer, count) : NULL;
    if (read->found && found == NULL)
        return fail_no_memory();
    return store_pull(asked->table->rows, keys, count, values, found);
}

corf_status shard_read(shard *self, const Wire__Read *read, request *asked)
{
    const run *runs = parcel_runs(&asked->load);
    Wire__Reply *reply = &asked->reply;
    for (size_t i = 0; i < asked->load.run_count; i++)
        reply->again |= runs[i].number > asked->writer->numbers[runs[i].partition];
    if (reply->again)
        return CORF_OK;

    reply->step = self->step;
    reply->clock = asked->table->clock;
    switch (read->kind) {
    case WIRE__READ__KIND__VALUES:
    case WIRE__READ__KIND__CLICKS:
        return read_rows(self, read, asked);
    case WIRE__READ__KIND__SIZE:
        for (size_t i = 0; i < asked->load.run_count; i++)
            reply->rows += store_partition_rows(asked->table->rows, runs[i].partition);
        return CORF_OK;
    case WIRE__READ__KIND__WARM:
        return CORF_OK; /* the rows are on their way from disk */
    case WIRE__READ__KIND__SCAN:
        return scans_read(self, read, asked);
    default:
        return malformed("a read of unknown kind %d", read->kind);
    }
}
