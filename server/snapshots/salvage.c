/* A shard's side of a rescue: it saves every whole copy that it holds, and says how far each has
 * got. It cannot know which of the other servers are still alive. */
#include "server/history.h"
#include "server/state.h"

static bool is_worth_saving(const shard *self, uint32_t partition)
{
    const history *past = self->config.history;
    return self->broken.status == CORF_OK && self->holdings[partition].tenure == HELD &&
           !(past != NULL && past->learns[partition]);
}

corf_status shard_salvage_rows(shard *self, archive_visitor *visit, void *context)
{
    if (self->store == NULL || self->broken.status != CORF_OK)
        return CORF_OK;
    write_finish(self);
    for (uint32_t partition = 0; partition < self->partitions; partition++)
        self->chosen[partition] = is_worth_saving(self, partition);
    snapshot *rows;
    TRY(snapshot_take(self->store, &(snapshot_request){.partitions = self->chosen}, &rows));
    snapshot_piece piece;
    corf_status status = CORF_OK;
    while (status == CORF_OK && (status = snapshot_read(rows, &piece)) == CORF_OK)
        if (piece.size > 0)
            status = visit(context, shard_table_number(self, piece.table), piece.bytes, piece.size);
    snapshot_free(rows);
    return status == CORF_DONE ? CORF_OK : status;
}

/* A copy that is no head may not have been told to apply the latest commits. */
static uint64_t step_of(const shard *self, const holding *held)
{
    uint64_t lacking = 0;
    EACH (commit, &self->commits)
        lacking += commit->position > held->committed;
    return self->step - MIN(lacking, self->step);
}

static bool describe_copies(const shard *self, arena *memory, Checkpoint__Rescue *told)
{
    Checkpoint__Copy *copies = arena_allocate(memory, self->partitions * sizeof *copies);
    told->copies = arena_allocate(memory, self->partitions * sizeof(Checkpoint__Copy *));
    if (copies == NULL || told->copies == NULL)
        return false;
    for (uint32_t partition = 0; partition < self->partitions; partition++) {
        if (!is_worth_saving(self, partition))
            continue;
        Checkpoint__Copy *copy = told->copies[told->n_copies++] = copies++;
        checkpoint__copy__init(copy);
        copy->partition = partition;
        copy->sequence = self->holdings[partition].sequence;
        copy->step = step_of(self, &self->holdings[partition]);
    }
    return true;
}

/* Only the coordinator knows whether a table's first values are all in. Rows are the sign of it. */
static bool awaits_values(const shard *self, const shard_table *table)
{
    for (uint32_t partition = 0; partition < self->partitions; partition++)
        if (store_partition_rows(table->rows, partition) > 0)
            return false;
    return table->spec.options.init.kind == CORF_VALUES;
}

/* A draft is published by two records. Between them no other table has its name, and it counts. */
static bool is_dropped(const shard *self, const shard_table *table)
{
    if (table->status != TABLE_DRAFT)
        return table->status == TABLE_DROPPED;
    EACH (other, &self->tables)
        if ((*other)->status == TABLE_SEALED && strcmp((*other)->spec.name, table->spec.name) == 0)
            return true;
    return false;
}

static bool describe_tables(const shard *self, arena *memory, Checkpoint__Rescue *told)
{
    told->tables = arena_allocate(memory, self->tables.count * sizeof(Checkpoint__Table *));
    if (told->tables == NULL)
        return false;
    EACH (table, &self->tables) {
        Checkpoint__Table *entry = arena_allocate(memory, sizeof *entry);
        uint8_t *bytes = arena_allocate(memory, TABLE_SPEC_MAX_ENCODED);
        if (entry == NULL || bytes == NULL)
            return false;
        checkpoint__table__init(entry);
        entry->definition = (ProtobufCBinaryData){table_spec_encode(&(*table)->spec, bytes), bytes};
        entry->awaits_values = awaits_values(self, *table);
        entry->dropped = is_dropped(self, *table);
        told->tables[told->n_tables++] = entry;
    }
    return true;
}

static bool describe_queue(const history *past, arena *memory, Checkpoint__Rescue *told)
{
    if (past == NULL || past->queue.owner == NULL)
        return true;
    told->queue_step = past->queue_step;
    told->queue =
        wire_unpack(memory, &checkpoint__queue__descriptor, past->queue.data, past->queue.size);
    return told->queue != NULL;
}

corf_status shard_salvage_note(shard *self, uint32_t workers, Checkpoint__Part *part, slice *packed)
{
    Checkpoint__Rescue told = CHECKPOINT__RESCUE__INIT;
    told.server = self->out->incarnation;
    told.workers = workers;
    told.rollbacks = self->out->rollbacks;
    told.position = self->position;
    told.step = self->step;
    told.part = part;
    arena memory;
    arena_init(&memory);
    memory.cap = SIZE_MAX / 2;
    bool is_sound = self->store != NULL && self->broken.status == CORF_OK;
    told.partitions = is_sound ? self->partitions : 0;
    bool is_described = !is_sound || (describe_copies(self, &memory, &told) &&
                                      describe_tables(self, &memory, &told) &&
                                      describe_queue(self->config.history, &memory, &told));
    *packed = is_described ? wire_pack(self->out->pool, &told.base) : (slice){0};
    arena_free(&memory);
    return packed->owner != NULL ? CORF_OK : fail_no_memory();
}
