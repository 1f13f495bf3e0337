/* The job as a checkpoint holds it: tables, state, step, batch queue and time-outs. */
#include "coordinator/job.h"

static ProtobufCBinaryData describe_definition(arena *memory, const table_spec *spec)
{
    uint8_t *bytes = array_of(memory, TABLE_SPEC_MAX_ENCODED, 1);
    return (ProtobufCBinaryData){table_spec_encode(spec, bytes), bytes};
}

/* A batch that is out counts as unfinished. Outside SYNC some of its pushes may be in the rows. */
Checkpoint__Queue *manifest_describe_queue(arena *memory, const queue *from, size_t finished)
{
    Checkpoint__Queue *told = message_of(memory, &checkpoint__queue__descriptor);
    told->epoch = from->epoch;
    told->count = from->count;
    told->cursor = from->cursor;
    told->finished = from->finished + finished;
    told->stopped = from->stopped;
    told->unfinished = array_of(memory, from->tickets.count, sizeof(Checkpoint__Batch *));
    for (size_t i = finished; i < from->tickets.count; i++) {
        const ticket *one = &from->tickets.items[i];
        Checkpoint__Batch *batch = message_of(memory, &checkpoint__batch__descriptor);
        batch->number = one->batch;
        batch->attempts = one->attempts;
        told->unfinished[told->n_unfinished++] = batch;
    }
    return told;
}

static void describe_timeouts(arena *memory, timings *from, Checkpoint__Job *told)
{
    told->first_timeout = from->first;
    told->between_timeout = from->between;
    told->sections = array_of(memory, from->count, sizeof(Checkpoint__Section *));
    for (size_t i = 0; i < from->count; i++) {
        Checkpoint__Section *section = message_of(memory, &checkpoint__section__descriptor);
        section->name = from->sections[i].name;
        section->timeout = from->sections[i].time;
        told->sections[told->n_sections++] = section;
    }
}

Checkpoint__Job *manifest_describe_job(job *self, arena *memory)
{
    Checkpoint__Job *told = message_of(memory, &checkpoint__job__descriptor);
    told->global_step = self->global_step;
    told->tables = array_of(memory, self->tables.count, sizeof(Checkpoint__Table *));
    EACH (entry, &self->tables) {
        Checkpoint__Table *table = message_of(memory, &checkpoint__table__descriptor);
        table->definition = describe_definition(memory, &(*entry)->spec);
        table->awaits_values = (*entry)->awaits_values;
        table->dropped = !table_has_name(*entry);
        told->tables[told->n_tables++] = table;
    }
    told->state = array_of(memory, self->state.count, sizeof(Checkpoint__Entry *));
    EACH (kept, &self->state) {
        Checkpoint__Entry *entry = message_of(memory, &checkpoint__entry__descriptor);
        entry->name = kept->name;
        entry->value = (ProtobufCBinaryData){kept->value.size, (uint8_t *)kept->value.data};
        told->state[told->n_state++] = entry;
    }
    told->queue = self->queue.begun ? manifest_describe_queue(memory, &self->queue, 0) : NULL;
    told->run_name = self->run.name;
    told->run_finished = self->queue.run_finished;
    describe_timeouts(memory, &self->timeouts, told);
    return told;
}

slice manifest_capture(job *self)
{
    arena memory;
    arena_init_unbounded(&memory);
    slice packed = pack_message(self, &manifest_describe_job(self, &memory)->base);
    arena_free(&memory);
    return packed;
}

/* A table that is newer than the checkpoint stays, as if it had just been made, unless an older one
 * takes its name back. Those before it have their statuses already. */
static table_status status_after(const job *self, const Checkpoint__Job *saved, size_t table)
{
    const table_entry *entry = self->tables.items[table];
    bool stays = table < saved->n_tables ? !saved->tables[table]->dropped
                                         : catalog_find(self, entry->spec.name) == table;
    return stays ? TABLE_LIVE : TABLE_DROPPED;
}

static corf_status adopt_tables(job *self, const Checkpoint__Job *saved)
{
    for (size_t i = 0; i < saved->n_tables; i++) {
        table_spec spec;
        ProtobufCBinaryData definition = saved->tables[i]->definition;
        TRY(table_spec_decode(&spec, definition.data, definition.len));
        TRY(table_spec_check_partitions(&spec, self->config.partitions));
        if (i == self->tables.count)
            catalog_add(self, &spec);
        if (!table_spec_equal(&spec, &self->tables.items[i]->spec))
            return fail(CORF_CONFLICT, "its table '%s' belongs to another job", spec.name);
    }
    for (size_t i = 0; i < self->tables.count; i++) {
        table_entry *table = self->tables.items[i];
        table->awaits_values = i < saved->n_tables ? saved->tables[i]->awaits_values
                                                   : table->spec.options.init.kind == CORF_VALUES;
        table->uploader = 0;
        table->without_values.count = 0;
        catalog_set_status(self, i, status_after(self, saved, i));
        save_table(self, i);
    }
    return CORF_OK;
}

static void adopt_state(job *self, const Checkpoint__Job *saved)
{
    state_clear(self);
    for (size_t i = 0; i < saved->n_state; i++) {
        const Checkpoint__Entry *entry = saved->state[i];
        state_store(self, entry->name, (slice){NULL, entry->value.data, entry->value.len});
    }
}

static void adopt_queue(queue *batches, const Checkpoint__Queue *saved)
{
    queue_clear(batches);
    if (saved == NULL)
        return;
    *batches = (queue){.begun = true,
                       .stopped = saved->stopped,
                       .epoch = saved->epoch,
                       .count = saved->count,
                       .cursor = saved->cursor,
                       .finished = saved->finished};
    for (size_t i = 0; i < saved->n_unfinished; i++)
        must(list_push(&batches->tickets, ((ticket){.batch = saved->unfinished[i]->number,
                                                    .attempts = saved->unfinished[i]->attempts})));
    batches->ended = queue_is_through(batches);
}

static void adopt_timeouts(timings *timeouts, const Checkpoint__Job *saved)
{
    *timeouts = (timings){.first = duration_from_wire(saved->first_timeout),
                          .between = duration_from_wire(saved->between_timeout)};
    for (size_t i = 0; i < saved->n_sections; i++) {
        nanoseconds *timeout = timings_section(timeouts, saved->sections[i]->name);
        if (timeout != NULL)
            *timeout = duration_from_wire(saved->sections[i]->timeout);
    }
}

corf_status manifest_adopt(job *self)
{
    arena memory;
    arena_init_unbounded(&memory);
    const Checkpoint__Job *saved =
        self->checkpoints.number != 0
            ? unpack_message(&memory, &checkpoint__job__descriptor, self->checkpoints.job)
            : message_of(&memory, &checkpoint__job__descriptor);
    corf_status status = adopt_tables(self, saved);
    if (status == CORF_OK) {
        self->global_step = saved->global_step;
        adopt_state(self, saved);
        adopt_queue(&self->queue, runs_continue(self, saved) ? saved->queue : NULL);
        self->queue.run_finished = self->queue.begun && saved->run_finished;
        if (self->rollbacks == 0) /* a rollback undoes training, not what was learnt of its pace */
            adopt_timeouts(&self->timeouts, saved);
    }
    arena_free(&memory);
    return status;
}

corf_status manifest_remember(job *self, slice packed)
{
    arena memory;
    arena_init_unbounded(&memory);
    const Checkpoint__Manifest *read =
        wire_unpack(&memory, &checkpoint__manifest__descriptor, packed.data, packed.size);
    bool whole = read != NULL && read->job != NULL;
    if (whole) {
        checkpoints *all = &self->checkpoints;
        slice_drop(&all->job);
        all->job = pack_message(self, &read->job->base);
        if (read->parent == 0 && read->number != all->number)
            all->has_spare = all->full_bytes > 0;
        TEXT_COPY(all->inexact, read->inexact);
        all->number = read->number;
        all->step = read->job->global_step;
        all->partitions = read->partitions;
        all->deltas = read->deltas;
        all->full_bytes = read->full_bytes;
        all->delta_bytes = read->delta_bytes;
        for (size_t i = 0; i < CORF_MAX_TABLES; i++)
            all->has_values[i] = i < read->job->n_tables && !read->job->tables[i]->awaits_values &&
                                 !read->job->tables[i]->dropped;
    }
    arena_free(&memory);
    return whole ? CORF_OK : fail(CORF_CORRUPT, "the checkpoint's manifest is damaged");
}

static Checkpoint__Part *describe_part(arena *memory, const part *from, uint64_t *bytes)
{
    Checkpoint__Part *told = unpack_message(memory, &checkpoint__part__descriptor, from->written);
    told->partitions = from->partitions.items;
    told->n_partitions = from->partitions.count;
    *bytes += told->bytes;
    return told;
}

slice manifest_make(job *self)
{
    const checkpoints *all = &self->checkpoints;
    const attempt *done = &all->attempt;
    arena memory;
    arena_init_unbounded(&memory);
    Checkpoint__Manifest made = CHECKPOINT__MANIFEST__INIT;
    made.number = all->attempted;
    made.parent = done->parent;
    made.partitions = self->config.partitions;
    made.job = unpack_message(&memory, &checkpoint__job__descriptor, done->job);
    made.parts = array_of(&memory, done->parts.count, sizeof(Checkpoint__Part *));
    uint64_t bytes = 0;
    EACH (one, &done->parts)
        made.parts[made.n_parts++] = describe_part(&memory, one, &bytes);
    bool delta = done->parent != 0;
    made.deltas = delta ? all->deltas + 1 : 0;
    made.full_bytes = delta ? all->full_bytes : bytes;
    made.delta_bytes = delta ? all->delta_bytes + bytes : 0;
    slice packed = pack_message(self, &made.base);
    arena_free(&memory);
    return packed;
}
