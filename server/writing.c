/* A partition takes only a writer's next number, which is what makes a retry harmless. Its head
 * decides what becomes of the write, and the other copies do the same. */
#include <math.h>

#include "common/optimizer_spec.h"
#include "common/rows.h"
#include "server/state.h"

_Static_assert((int)WIRE__WRITE__KIND__PUSH == WRITE_PUSH &&
                   (int)WIRE__WRITE__KIND__ADD == WRITE_ADD &&
                   (int)WIRE__WRITE__KIND__ASSIGN == WRITE_ASSIGN &&
                   (int)WIRE__WRITE__KIND__ASSIGN_IF_ABSENT == WRITE_ASSIGN_IF_ABSENT &&
                   (int)WIRE__WRITE__KIND__REMOVE == WRITE_REMOVE &&
                   (int)WIRE__WRITE__KIND__CLICKS == WRITE_CLICKS &&
                   (int)WIRE__WRITE__KIND__ROWS == WRITE_ROWS &&
                   (int)WIRE__WRITE__KIND__ROWS_IF_ABSENT == WRITE_ROWS_IF_ABSENT &&
                   (int)WIRE__WRITE__KIND__SET == WRITE_SET,
               "the store's kinds of write have the wire's numbers");

corf_status write_check(const Wire__Write *write, const shard_table *table, const parcel *load)
{
    const table_spec *spec = &table->spec;
    if (write == NULL)
        return malformed("a change has no write");
    bool counts =
        write->kind == WIRE__WRITE__KIND__CLICKS || write->kind == WIRE__WRITE__KIND__SHRINK;
    bool stageable =
        write->kind == WIRE__WRITE__KIND__PUSH || write->kind == WIRE__WRITE__KIND__CLICKS;
    if ((unsigned)write->kind > WIRE__WRITE__KIND__CLEAR || (counts && !spec->options.clicks) ||
        (write->contribution != 0 && !stageable))
        return malformed("table '%s' takes no such write of kind %d", spec->name, write->kind);
    if (!rate_is_valid(write->lr) || !isfinite(write->decay) || !isfinite(write->min_score))
        return malformed("a rate is negative or not finite");
    size_t width = wire_write_width(write->kind, spec);
    if (load->values.size != load->key_count * width * sizeof(float))
        return malformed("%zu bytes of values for %zu keys of width %zu", load->values.size,
                         load->key_count, width);
    return CORF_OK;
}

static corf_status stage(shard *self, writer *by, const Wire__Change *change, const parcel *part,
                         bool decided)
{
    store_table *rows = self->tables.items[change->table]->rows;
    size_t bytes = part->keys.size + part->values.size;
    uint64_t room = 0;
    if (decided)
        room = store_reserve_anyway(rows, part->keys.data, part->key_count, bytes);
    else
        TRY(store_reserve(rows, part->keys.data, part->key_count, bytes, &room));
    corf_status status = writer_stage(by, change->write, change->table, *part, room);
    if (status != CORF_OK && room != 0)
        store_release(self->store, room);
    return status;
}

static bool is_passed_on(const shard *self, const parcel *part)
{
    for (size_t i = 0; i < part->run_count; i++)
        if (self->holdings[parcel_runs(part)[i].partition].feed >= FEED_COPY)
            return true;
    return false;
}

/* A disk can fail in the middle of a write, and a refusal would leave this copy unlike the others.
 * So only the budget may refuse, beforehand. After a failure the next copy takes over. */
static corf_status apply_or_break(shard *self, store_table *rows, store_write taken)
{
    uint64_t room;
    TRY(store_reserve(rows, taken.keys, taken.count, 0, &room));
    taken.reserved = true;
    shard_break(self, store_apply(rows, &taken));
    store_release(self->store, room);
    return CORF_OK;
}

/* The acknowledgement, and the change for the next copy, leave while the optimizer runs. */
static corf_status begin_applying(shard *self, store_table *rows, const store_write *taken,
                                  const parcel *part)
{
    TRY(store_begin(rows, taken));
    self->applying = parcel_hold(part);
    return CORF_OK;
}

void write_finish(shard *self)
{
    if (self->store != NULL) {
        store_finish(self->store);
        store_overflow found = store_take_overflow(self->store);
        if (found.table != NULL)
            writer_note_overflow(self, writers_find(self, self->applying_for), found);
    }
    parcel_drop(&self->applying);
}

/* Once the head has `decided` for a write, no budget may refuse it. */
static corf_status apply(shard *self, writer *by, const Wire__Change *change, const parcel *part,
                         bool decided)
{
    write_finish(self);
    const Wire__Write *write = change->write;
    store_table *rows = self->tables.items[change->table]->rows;
    if (self->tables.items[change->table]->status == TABLE_DROPPED)
        return CORF_OK;
    if (write->contribution != 0)
        return by != NULL ? stage(self, by, change, part, decided) : CORF_OK;
    self->changed = true;
    self->applying_for = change->writer;
    if (write->kind == WIRE__WRITE__KIND__SHRINK) {
        /* Half of a shrink could be neither undone nor passed on. */
        for (size_t i = 0; i < part->run_count; i++)
            shard_break(self, store_shrink(rows, parcel_runs(part)[i].partition, write->decay,
                                           write->min_score));
        return CORF_OK;
    }
    if (write->kind == WIRE__WRITE__KIND__CLEAR) {
        versions_forget(self);
        for (size_t i = 0; i < part->run_count; i++)
            shard_break(self, store_clear(rows, parcel_runs(part)[i].partition));
        return CORF_OK;
    }
    store_write taken = {.kind = (write_kind)write->kind,
                         .keys = part->keys.data,
                         .count = part->key_count,
                         .values = part->values.data,
                         .lr = write->lr,
                         .divisor = change->divisor,
                         .step = write->step,
                         .reserved = decided,
                         .is_small = change->is_small};
    if (taken.count == 0)
        return CORF_OK;
    versions_outdate(self->tables.items[change->table], taken.keys, taken.count);
    if (!decided && self->config.store.tier != NULL && is_passed_on(self, part))
        return apply_or_break(self, rows, taken);
    return decided ? store_apply(rows, &taken) : begin_applying(self, rows, &taken, part);
}

/* A write that is refused uses up its numbers too, or the gap would block all after it. */
static corf_status use_numbers(writer *by, const Wire__Change *change, const parcel *part)
{
    for (size_t i = 0; i < part->run_count; i++)
        by->numbers[parcel_runs(part)[i].partition]++;
    writer_forget_spent(by, change->write->oldest);
    return writer_spend(by, change->write->serial, change->refusal);
}

/* The writer may have been retired here since the head took its write. */
corf_status write_obey(shard *self, const Wire__Change *change, const parcel *part)
{
    writer *by = writers_find(self, change->writer);
    if (by != NULL)
        TRY(use_numbers(by, change, part));
    return change->refusal == NULL ? apply(self, by, change, part, true) : CORF_OK;
}

/* A gradient's staleness is one, plus the pushes that came between its pull and it. */
static float count_push(shard *self, const Wire__Write *write, request *asked)
{
    shard_table *table = asked->table;
    if (write->kind != WIRE__WRITE__KIND__PUSH || write->contribution != 0)
        return 1;
    if (asked->writer->serial != write->serial)
        table->clock++;
    asked->writer->serial = write->serial;
    if (write->seen < table->clock) {
        self->counters[COUNT_STALENESS_SAMPLES]++;
        self->counters[COUNT_STALENESS_SUM] += table->clock - write->seen;
    }
    bool scaled = table->spec.options.optimizer.scale_stale && table->clock > write->seen;
    return scaled ? (float)(table->clock - write->seen) : 1;
}

static corf_status check_finite(const parcel *part, bool *is_small)
{
    size_t count = part->values.size / sizeof(float);
    *is_small = floats_find_large(part->values.data, count) == count;
    if (*is_small || floats_find_nonfinite(part->values.data, count) == count)
        return CORF_OK;
    return fail(CORF_INVALID, "it holds a NaN or an infinity");
}

static corf_status check_writable(const shard_table *table)
{
    if (table->status == TABLE_SEALED)
        return fail(CORF_CONFLICT, "another member is changing its optimizer");
    return shard_check_kept(table);
}

static corf_status ask_machine(const shard *self, size_t bytes)
{
    return self->config.check_room(self->config.store.context, bytes, store_reserved(self->store),
                                   self->now);
}

corf_status shard_check_room(shard *self, size_t bytes)
{
    corf_status status = self->config.check_room != NULL ? ask_machine(self, bytes) : CORF_OK;
    if (status != CORF_OK && self->config.store.budget == 0 && writers_recount(self))
        return ask_machine(self, bytes);
    return status;
}

/* A machine that is short while a checkpoint is written may get its memory back. The shard then
 * slows its own writers, and so every trainer, in place of a refusal. */
uint64_t write_room(shard *self, const parcel *part)
{
    if (self->saving.phase != SAVE_READING &&
        shard_check_room(self, part->keys.size + part->values.size) != CORF_OK)
        return 0;
    return MIN(store_room(self->store), relay_room(self, part));
}

/* The other copies cannot refuse, so the head does that for them. `*growth` is what it has used of
 * their room. */
static corf_status decide(shard *self, writer *by, const Wire__Change *change, const parcel *part,
                          uint64_t *growth)
{
    uint64_t room = relay_room(self, part);
    store_allow(self->store, room);
    corf_status status = apply(self, by, change, part, false);
    uint64_t left = store_allow(self->store, UINT64_MAX);
    *growth = status == CORF_OK ? room - left : 0;
    return status;
}

static corf_status take(shard *self, Wire__Write *write, request *asked, const parcel *part)
{
    Wire__Change change = WIRE__CHANGE__INIT;
    change.table = asked->table->number;
    change.writer = asked->writer->incarnation;
    change.write = write;
    change.divisor = count_push(self, write, asked);
    bool is_small = false;
    corf_status status = check_writable(asked->table);
    if (status == CORF_OK)
        status = check_finite(part, &is_small);
    change.is_small = is_small;
    /* Removing rows is the way out of a shortage, and has no values. */
    if (status == CORF_OK && part->values.size != 0)
        status = shard_check_room(self, part->keys.size + part->values.size);
    uint64_t growth = 0;
    if (status == CORF_OK)
        status = decide(self, asked->writer, &change, part, &growth);
    Wire__Refusal refusal;
    if (status != CORF_OK) {
        refusal = wire_refusal(
            fail_within(status, "a write to table '%s' was refused", asked->table->spec.name));
        change.refusal = &refusal;
    }
    TRY(use_numbers(asked->writer, &change, part));
    change_pass_on(self, &change, part, growth);
    return CORF_OK;
}

/* Rows expire also in the partitions that the write does not touch. */
static corf_status advance(shard *self, shard_table *table, uint64_t step)
{
    if (table->spec.options.evict_after == 0 || step <= table->step)
        return CORF_OK;
    table->step = step;
    Wire__Change change = WIRE__CHANGE__INIT;
    change.kind = WIRE__CHANGE__KIND__ADVANCE;
    change.table = table->number;
    change.number = step;
    for (uint32_t partition = 0; partition < self->partitions; partition++)
        self->chosen[partition] = self->heads[partition] && !self->holdings[partition].frozen;
    return change_make(self, &change, self->chosen);
}

static bool is_new(const writer *by, const run *one)
{
    return one->number > by->numbers[one->partition];
}

static corf_status take_new_runs(shard *self, const Wire__Write *given, request *asked)
{
    Wire__Write write = *given;
    write.ticket = NULL;
    write.answer = false;
    write.read = write.slot = 0;
    write.type = CORF_FLOAT32;
    write.step = MAX(write.step, self->least_step);
    for (parcel rest = asked->load; rest.run_count > 0;) {
        const run *runs = parcel_runs(&rest);
        bool fresh = is_new(asked->writer, runs);
        size_t alike = 1;
        while (alike < rest.run_count && is_new(asked->writer, &runs[alike]) == fresh)
            alike++;
        parcel part = parcel_take(&rest, alike);
        if (fresh)
            TRY(take(self, &write, asked, &part));
    }
    return write.contribution == 0 ? advance(self, asked->table, write.step) : CORF_OK;
}

static corf_status write_floats(shard *self, const Wire__Write *write, request *asked)
{
    TRY(write_check(write, asked->table, &asked->load));
    const run *runs = parcel_runs(&asked->load);
    for (size_t i = 0; i < asked->load.run_count; i++)
        asked->reply.again |= runs[i].number > asked->writer->numbers[runs[i].partition] + 1;
    if (asked->reply.again)
        return CORF_OK;

    shard_break(self, take_new_runs(self, write, asked));
    const spent *refused = writer_find_spent(asked->writer, write->serial);
    if (refused != NULL) {
        asked->spent = (Wire__Refusal)WIRE__REFUSAL__INIT;
        asked->spent.status = refused->status;
        asked->spent.text = refused->text;
        asked->reply.spent = &asked->spent;
    }
    /* The write stands without its answer, and the next pull will meet whatever was in the way. */
    if (write->answer && asked->table->spec.dense && versions_read(self, asked, NULL) != CORF_OK)
        packet_drop(&asked->answer);
    asked->confirms = true;
    return CORF_OK;
}

/* Halves go no further than this: what is staged, applied and relayed is float32. */
corf_status shard_write(shard *self, const Wire__Write *write, request *asked)
{
    if (write->type == CORF_FLOAT32)
        return write_floats(self, write, asked);
    slice halves = asked->load.values;
    if (!is_wire_type(write->type) || halves.size % sizeof(uint16_t) != 0)
        return malformed("%zu bytes of values of type %u", halves.size, write->type);
    asked->type = (corf_type)write->type;
    size_t count = halves.size / sizeof(uint16_t);
    buffer *floats = buffer_take(self->out->pool, count * sizeof(float));
    if (floats == NULL)
        return fail_no_memory();
    halves_unpack((float *)floats->data, halves.data, count, asked->type);
    asked->load.values = (slice){floats, floats->data, count * sizeof(float)};
    corf_status status = write_floats(self, write, asked);
    asked->load.values = halves;
    buffer_drop(floats);
    return status;
}
