#include "server/state.h"

static void *add_frame(shard *self, packet *answer, size_t size)
{
    buffer *memory = buffer_take(self->out->pool, size);
    if (memory == NULL)
        return NULL;
    answer->frames[answer->frame_count++] = (slice){memory, memory->data, size};
    return memory->data;
}

static corf_status add_rows(shard *self, request *asked, size_t floats, float **rows)
{
    if (floats * sizeof(float) > MAX_PARCEL_BYTES)
        return fail(CORF_LIMIT, "one read may ask for %d bytes at most", MAX_PARCEL_BYTES);
    *rows = add_frame(self, &asked->answer, floats * sizeof(float));
    return *rows != NULL ? CORF_OK : fail_no_memory();
}

static corf_status pack_values(request *asked, const uint64_t *keys)
{
    const table_spec *spec = &asked->table->spec;
    slice *frame = &asked->answer.frames[0];
    float *values = (float *)frame->data;
    size_t count = frame->size / sizeof *values;
    size_t at = halves_find_overflow(values, count, asked->type);
    if (at < count) {
        char where[VALUE_PLACE_SIZE];
        table_spec_describe_value(spec, keys[at / spec->options.dim], at % spec->options.dim,
                                  where);
        return fail(CORF_INVALID, "table '%s': %s is %g, too large for the wire type %s",
                    spec->name, where, values[at], wire_type_name(asked->type));
    }
    halves_pack(values, count, asked->type);
    frame->size = count * wire_type_size(asked->type);
    return CORF_OK;
}

corf_status reading_add_values(shard *self, request *asked, const uint64_t *keys, size_t count,
                               bool found)
{
    float *values;
    TRY(add_rows(self, asked, count * asked->table->spec.options.dim, &values));
    uint8_t *stored = found ? add_frame(self, &asked->answer, count) : NULL;
    if (found && stored == NULL)
        return fail_no_memory();
    TRY(store_pull(asked->table->rows, keys, count, values, stored));
    return pack_values(asked, keys);
}

static corf_status read_values(shard *self, const Wire__Read *read, request *asked)
{
    const parcel *load = &asked->load;
    if (read->bags != 0)
        return pooling_read(self, read, asked);
    if (!is_wire_type(read->type))
        return malformed("a read of unknown type %u", read->type);
    asked->type = (corf_type)read->type;
    if (!read->versioned)
        return reading_add_values(self, asked, load->keys.data, load->key_count, read->found);
    if (!asked->table->spec.dense || load->values.size != load->keys.size)
        return malformed("a read has not one version for each block of a dense table");
    return versions_read(self, asked, load->values.data);
}

static corf_status read_clicks(shard *self, request *asked)
{
    const table_spec *spec = &asked->table->spec;
    if (!spec->options.clicks)
        return fail(CORF_INVALID, "table '%s' keeps no click counts", spec->name);
    float *counts;
    TRY(add_rows(self, asked, 2 * asked->load.key_count, &counts));
    return store_pull_clicks(asked->table->rows, asked->load.keys.data, asked->load.key_count,
                             counts);
}

corf_status shard_read(shard *self, const Wire__Read *read, request *asked)
{
    const run *runs = parcel_runs(&asked->load);
    Wire__Reply *reply = &asked->reply;
    for (size_t i = 0; i < asked->load.run_count; i++)
        reply->again |= runs[i].number > asked->writer->numbers[runs[i].partition];
    if (reply->again)
        return CORF_OK;

    if (read->kind != WIRE__READ__KIND__SCAN) /* a snapshot outlives its table */
        TRY(shard_check_kept(asked->table));
    reply->step = self->step;
    reply->clock = asked->table->clock;
    switch (read->kind) {
    case WIRE__READ__KIND__VALUES:
        kept_keys_put(self, read, asked);
        return read_values(self, read, asked);
    case WIRE__READ__KIND__CLICKS:
        return read_clicks(self, asked);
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
