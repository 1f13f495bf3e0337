#include "communicator/access/prefetch.h"

#include "communicator/access/lookup.h"
#include "communicator/access/named_table.h"

/* The share of a prefetch that one lookup has. A dense table has no plan. */
typedef struct prefetch_part {
    table *table;
    plan *plan;
} prefetch_part;

static corf_status plan_part(waiter *waiting, const corf_lookup *lookup, prefetch_part *part)
{
    TRY(lookup_check_table(lookup, waiting->core, "prefetch"));
    TRY(named_table_follow(lookup->table, waiting));
    part->table = lookup->table->table;
    TRY(lookup_check_layout(lookup, &part->table->remote.spec));
    if (part->table->remote.spec.dense)
        return CORF_OK;
    return table_plan_ahead(part->table, lookup_keys(lookup), &part->plan);
}

/* Planning releases the lock. It comes first, so that all the reads travel together. */
static corf_status plan_and_send(training *work, const corf_lookup *lookups, prefetch_part *parts,
                                 size_t count)
{
    waiter waiting = wait_for(work->core, "a table to prefetch from");
    for (size_t i = 0; i < count; i++)
        TRY(plan_part(&waiting, &lookups[i], &parts[i]));
    TRY(core_check_running(work->core));
    for (size_t i = 0; i < count; i++)
        if (parts[i].plan != NULL)
            TRY(work->mode->prefetch(parts[i].table, parts[i].plan));
    return CORF_OK;
}

static corf_status prefetch(training *work, const corf_lookup *lookups, size_t count)
{
    buffer *memory = buffer_take(work->core->out.pool, count * sizeof(prefetch_part));
    if (memory == NULL)
        return fail_no_memory();
    prefetch_part *parts = memset(memory->data, 0, count * sizeof *parts);
    corf_status status = plan_and_send(work, lookups, parts, count);
    for (size_t i = 0; i < count; i++)
        plan_drop(parts[i].plan);
    buffer_drop(memory);
    return status;
}

corf_status prefetch_tables(training *work, const corf_lookup *lookups, size_t count)
{
    TRY(core_enter(work->core));
    return core_leave(work->core, prefetch(work, lookups, count));
}

corf_status corf_prefetch(corf_table *table, const uint64_t *keys, size_t count)
{
    TRY(named_table_enter(table, false, __func__));
    corf_lookup lookup = {.table = table, .keys = keys, .count = count};
    return core_leave(table->core, prefetch(table->training, &lookup, 1));
}
