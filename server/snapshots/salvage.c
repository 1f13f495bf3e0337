#include "server/snapshots/salvage.h"

#include "kvstore/snapshot.h"
#include "server/state/state.h"

static bool is_sound(const shard_state *state)
{
    ASSERT(!state->tables.is_writing);
    return state->tables.store != NULL && !context_is_broken(&state->context);
}

static bool is_worth_saving(const replica *replica)
{
    return replica->phase == REPLICA_COMPLETE && !replica->is_learner;
}

corf_status salvage_rows(const shard_state *state, chunk_visitor *visit, void *context)
{
    if (!is_sound(state))
        return CORF_OK;
    partition_mask mask = {0};
    for (uint32_t partition = 0; partition < state->replicas.count; partition++)
        mask[partition] = is_worth_saving(&state->replicas.items[partition]);
    snapshot *rows;
    TRY(snapshot_take(state->tables.store, &(snapshot_request){.partitions = mask}, &rows));
    snapshot_chunk chunk;
    corf_status status = CORF_OK;
    while (status == CORF_OK && (status = snapshot_read(rows, &chunk)) == CORF_OK)
        if (chunk.size > 0)
            status = visit(context, tables_owner(&state->tables, chunk.table)->number, chunk.bytes,
                           chunk.size);
    snapshot_free(rows);
    return status == CORF_DONE ? CORF_OK : status;
}

/* A replica that is no head may not have been told to apply the latest commits. */
static uint64_t step_of(const shard_state *state, const replica *replica)
{
    uint64_t lacking = 0;
    EACH (commit, &state->commits)
        lacking += commit->position > replica->committed;
    return state->step - MIN(lacking, state->step);
}

static bool describe_replicas(const shard_state *state, arena *memory, Checkpoint__Rescue *rescue)
{
    const replica_set *replicas = &state->replicas;
    Checkpoint__Replica *entries = arena_allocate(memory, replicas->count * sizeof *entries);
    rescue->replicas = arena_allocate(memory, replicas->count * sizeof(Checkpoint__Replica *));
    if (entries == NULL || rescue->replicas == NULL)
        return false;
    rescue->partitions = replicas->count;
    for (uint32_t partition = 0; partition < replicas->count; partition++) {
        if (!is_worth_saving(&replicas->items[partition]))
            continue;
        Checkpoint__Replica *entry = rescue->replicas[rescue->n_replicas++] = entries++;
        checkpoint__replica__init(entry);
        entry->partition = partition;
        entry->sequence = replicas->log_indexes[partition];
        entry->step = step_of(state, &replicas->items[partition]);
    }
    return true;
}

/* A draft is published by two records. The first drops the sealed table of the same name, and from
 * then on the draft counts. */
static bool is_dropped(const shard_tables *tables, const shard_table *table)
{
    if (table->status != TABLE_DRAFT)
        return table->status == TABLE_DROPPED;
    EACH (other, &tables->list)
        if ((*other)->status == TABLE_SEALED && strcmp((*other)->spec.name, table->spec.name) == 0)
            return true;
    return false;
}

static bool describe_tables(const shard_tables *tables, arena *memory, Checkpoint__Rescue *rescue)
{
    rescue->tables = arena_allocate(memory, tables->list.count * sizeof(Checkpoint__Table *));
    if (rescue->tables == NULL)
        return false;
    EACH (table, &tables->list) {
        const table_spec *spec = &(*table)->spec;
        Checkpoint__Table *entry = arena_allocate(memory, sizeof *entry);
        uint8_t *bytes = arena_allocate(memory, TABLE_SPEC_MAX_ENCODED);
        if (entry == NULL || bytes == NULL)
            return false;
        checkpoint__table__init(entry);
        entry->definition = (ProtobufCBinaryData){table_spec_encode(spec, bytes), bytes};
        /* Only the coordinator knows if the first values are all in. Rows are the best sign. */
        entry->awaits_values =
            spec->options.init.kind == CORF_VALUES && store_rows((*table)->rows) == 0;
        entry->dropped = is_dropped(tables, *table);
        rescue->tables[rescue->n_tables++] = entry;
    }
    return true;
}

static bool describe_queue(slice packed, arena *memory, Checkpoint__Rescue *rescue)
{
    if (packed.owner == NULL)
        return true;
    Wire__Commit *commit = wire_unpack(memory, &wire__commit__descriptor, packed.data, packed.size);
    if (commit == NULL)
        return false;
    rescue->queue = commit->queue;
    rescue->queue_step = commit->step + 1;
    return true;
}

corf_status salvage_describe(const shard_state *state, uint32_t workers, Checkpoint__Part *part,
                             slice *packed)
{
    const outbox *out = state->context.out;
    Checkpoint__Rescue rescue = CHECKPOINT__RESCUE__INIT;
    rescue.server = out->incarnation;
    rescue.workers = workers;
    rescue.rollbacks = out->rollbacks;
    rescue.position = state->context.position;
    rescue.step = state->step;
    rescue.part = part;
    arena memory;
    arena_init(&memory);
    memory.cap = SIZE_MAX / 2;
    bool is_described = !is_sound(state) || (describe_replicas(state, &memory, &rescue) &&
                                             describe_tables(&state->tables, &memory, &rescue) &&
                                             describe_queue(state->queue_commit, &memory, &rescue));
    *packed = is_described ? wire_pack(out->pool, &rescue.base) : (slice){0};
    arena_free(&memory);
    return packed->owner != NULL ? CORF_OK : fail_no_memory();
}
