/* A partition takes only a writer's next number, which is what makes a retry harmless. */
#include <math.h>

#include "common/rows.h"
#include "server/state.h"

_Static_assert((int)WIRE__WRITE__KIND__PUSH == WRITE_PUSH &&
                   (int)WIRE__WRITE__KIND__ADD == WRITE_ADD &&
                   (int)WIRE__WRITE__KIND__ASSIGN == WRITE_ASSIGN &&
                   (int)WIRE__WRITE__KIND__ASSIGN_IF_ABSENT == WRITE_ASSIGN_IF_ABSENT &&
                   (int)WIRE__WRITE__KIND__REMOVE == WRITE_REMOVE &&
                   (int)WIRE__WRITE__KIND__CLICKS == WRITE_CLICKS,
               "the store's kinds of write have the wire's numbers");

/* Consecutive runs of a parcel, with their keys. */
typedef struct span {
    size_t first_run, runs, first_key, keys;
} span;

static corf_status check_shape(const Wire__Write *write, const parcel *written)
{
    const table_spec *spec = &written->table->spec;
    bool counts =
        write->kind == WIRE__WRITE__KIND__CLICKS || write->kind == WIRE__WRITE__KIND__SHRINK;
    bool stageable =
        write->kind == WIRE__WRITE__KIND__PUSH || write->kind == WIRE__WRITE__KIND__CLICKS;
    if ((unsigned)write->kind > WIRE__WRITE__KIND__SHRINK || (counts && !spec->options.clicks) ||
        (write->contribution != 0 && !stageable))
        return fail(CORF_INVALID, "malformed message: table '%s' takes no such write of kind %d",
                    spec->name, write->kind);
    if (!(write->lr >= 0) || !isfinite(write->lr) || !isfinite(write->decay) ||
        !isfinite(write->min_score))
        return fail(CORF_INVALID, "malformed message: a rate is negative or not finite");
    size_t width = wire_write_width(write->kind, spec->options.dim);
    if (written->values.size != written->key_count * width * sizeof(float))
        return fail(CORF_INVALID,
                    "malformed message: %zu bytes of values for %zu keys of width %zu",
                    written->values.size, written->key_count, width);
    return CORF_OK;
}

corf_status shard_advance(shard_table *table, uint64_t step)
{
    if (step <= table->step)
        return CORF_OK;
    table->step = step;
    return store_advance(table->rows, NULL, step);
}

static corf_status shrink(const Wire__Write *write, const parcel *written, span part)
{
    for (size_t i = part.first_run; i < part.first_run + part.runs; i++)
        TRY(store_shrink(written->table->rows, written->runs[i].partition, write->decay,
                         write->min_score));
    return CORF_OK;
}

static corf_status stage(const Wire__Write *write, writer *by, slice keys, slice values)
{
    if (!list_room(&by->staged, 1))
        return fail_no_memory();
    by->staged.items[by->staged.count++] =
        (staged){write->contribution,     write->serial,    write->ticket->table,
                 (write_kind)write->kind, slice_hold(keys), slice_hold(values)};
    return CORF_OK;
}

/* A gradient's staleness is one, plus the pushes that came between its pull and it. */
static float count_push(const Wire__Write *write, const parcel *written)
{
    shard_table *table = written->table;
    if (written->writer->serial != write->serial)
        table->clock++;
    written->writer->serial = write->serial;
    bool scaled = table->spec.options.optimizer.scale_stale && table->clock > write->seen;
    return scaled ? (float)(table->clock - write->seen) : 1;
}

static slice part_of(slice whole, span part, size_t bytes_per_key)
{
    if (bytes_per_key == 0)
        return (slice){0};
    return (slice){whole.owner, (const uint8_t *)whole.data + part.first_key * bytes_per_key,
                   part.keys * bytes_per_key};
}

static corf_status apply(const Wire__Write *write, const parcel *written, span part)
{
    if (write->kind == WIRE__WRITE__KIND__SHRINK)
        return shrink(write, written, part);
    if (part.keys == 0)
        return CORF_OK;
    size_t width = wire_write_width(write->kind, written->table->spec.options.dim);
    slice keys = part_of(written->keys, part, sizeof(uint64_t));
    slice values = part_of(written->values, part, width * sizeof(float));
    if (floats_find_nonfinite(values.data, part.keys * width) < part.keys * width)
        return fail(CORF_INVALID, "it holds a NaN or an infinity");
    if (write->contribution != 0)
        return stage(write, written->writer, keys, values);

    store_write change = {.kind = (write_kind)write->kind,
                          .keys = keys.data,
                          .count = part.keys,
                          .values = values.data,
                          .lr = write->lr,
                          .divisor = 1,
                          .step = write->step};
    if (change.kind == WRITE_PUSH)
        change.divisor = count_push(write, written);
    TRY(store_apply(written->table->rows, &change));
    return shard_advance(written->table, write->step);
}

/* A write that cannot be applied uses up its numbers too, or the gap would block all after it. */
static void take(const Wire__Write *write, const parcel *written, span part)
{
    writer *by = written->writer;
    for (size_t i = part.first_run; i < part.first_run + part.runs; i++)
        by->numbers[written->runs[i].partition]++;
    corf_status status = apply(write, written, part);
    if (status == CORF_OK)
        return;
    error_prefix("a write to table '%s' was refused", written->table->spec.name);
    by->refused++;
    by->refusal = status;
    free(by->refusal_text);
    by->refusal_text = strdup(error_text());
}

static void take_new_runs(const Wire__Write *write, const parcel *written)
{
    span part = {0};
    for (size_t i = 0; i < written->run_count; i++) {
        run one = written->runs[i];
        if (one.number > written->writer->numbers[one.partition]) {
            part.runs++;
            part.keys += one.count;
            continue;
        }
        take(write, written, part);
        part = (span){.first_run = i + 1, .first_key = part.first_key + part.keys + one.count};
    }
    take(write, written, part);
}

corf_status shard_write(shard *self, const Wire__Write *write, const parcel *written,
                        Wire__Reply *reply)
{
    TRY(check_shape(write, written));
    writer *by = written->writer;
    for (size_t i = 0; i < written->run_count; i++)
        reply->again |= written->runs[i].number > by->numbers[written->runs[i].partition] + 1;
    if (reply->again)
        return CORF_OK;

    take_new_runs(write, written);
    reply->step = self->step;
    reply->refused = by->refused;
    reply->last_status = by->refusal;
    if (by->refusal_text != NULL)
        reply->last_text = by->refusal_text;
    return CORF_OK;
}
