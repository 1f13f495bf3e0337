#include "server/apply/write.h"

#include <math.h>

#include "common/table/optimizer_spec.h"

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

static corf_status check_fragment(const Wire__Write *write, const table_spec *spec,
                                  const fragment *part)
{
    bool needs_clicks =
        write->kind == WIRE__WRITE__KIND__CLICKS || write->kind == WIRE__WRITE__KIND__SHRINK;
    bool can_be_staged =
        write->kind == WIRE__WRITE__KIND__PUSH || write->kind == WIRE__WRITE__KIND__CLICKS;
    if ((unsigned)write->kind > WIRE__WRITE__KIND__CLEAR ||
        (needs_clicks && !spec->options.clicks) || (write->contribution != 0 && !can_be_staged))
        return malformed("table '%s' takes no such write of kind %d", spec->name, write->kind);
    if (!rate_is_valid(part->lr) || !isfinite(write->decay) || !isfinite(write->min_score))
        return malformed("a rate is negative or not finite");
    size_t width = wire_write_width(write->kind, spec);
    if (part->size != part->count * width * sizeof(float))
        return malformed("%u bytes of values for %u keys of width %zu", part->size, part->count,
                         width);
    return CORF_OK;
}

corf_status write_check(const Wire__Write *write, const shard_tables *tables,
                        const payload *payload)
{
    if (write == NULL)
        return malformed("a log entry has no write");
    EACH_FRAGMENT (part, payload)
        TRY(check_fragment(write, &tables_at(tables, part.fragment->table)->spec, part.fragment));
    return CORF_OK;
}

static corf_status stage(shard_state *state, writer *writer, const Wire__Write *write,
                         const table_payload *part, write_mode mode)
{
    size_t count = part->fragment->count;
    if (writer == NULL || count == 0)
        return CORF_OK;
    store_table *rows = tables_at(&state->tables, part->fragment->table)->rows;
    size_t bytes = part->keys.size + part->values.size;
    uint64_t room = 0;
    if (mode == WRITE_MODE_DECIDED)
        room = store_reserve_anyway(rows, part->keys.data, count, bytes);
    else
        TRY(store_reserve(rows, part->keys.data, count, bytes, &room));
    corf_status status = writers_stage(&state->writers, writer, write, part, room);
    if (status != CORF_OK && room != 0)
        store_release(state->tables.store, room);
    return status;
}

/* Half of a shrink or a clear could be neither undone nor replicated, so a failure is final. */
static void sweep(shard_state *state, store_table *rows, const Wire__Write *write,
                  const payload *payload)
{
    bool clears = write->kind == WIRE__WRITE__KIND__CLEAR;
    tables_forget_versions(&state->tables);
    EACH_SEGMENT (segment, payload)
        context_break(&state->context, clears ? store_clear(rows, segment->partition)
                                              : store_shrink(rows, segment->partition, write->decay,
                                                             write->min_score));
}

static corf_status write_rows(shard_state *state, shard_table *table, store_write *write,
                              write_mode mode)
{
    if (mode != WRITE_MODE_DECIDED)
        TRY(store_check_range(table->rows, write));
    table_outdate_versions(table, write->keys, write->count);
    if (mode == WRITE_MODE_DEFERRED)
        return tables_begin_write(&state->tables, table, write);
    write->reserved = true;
    if (mode == WRITE_MODE_DECIDED) {
        TRY(store_apply(table->rows, write));
        (void)store_take_overflow(state->tables.store); /* The head has told the writer. */
        return CORF_OK;
    }
    uint64_t room;
    TRY(store_reserve(table->rows, write->keys, write->count, 0, &room));
    context_break(&state->context, store_apply(table->rows, write));
    store_release(state->tables.store, room);
    return CORF_OK;
}

corf_status write_apply(shard_state *state, writer *writer, const Wire__Write *write,
                        const payload *payload, const table_payload *part, write_mode mode)
{
    const fragment *decided = part->fragment;
    ASSERT(!state->tables.is_writing && !(decided->flags & FRAGMENT_REJECTED));
    ASSERT(writer != NULL || mode == WRITE_MODE_DECIDED);
    shard_table *table = tables_at(&state->tables, decided->table);
    if (table->status == TABLE_DROPPED)
        return CORF_OK;
    if (write->contribution != 0)
        return stage(state, writer, write, part, mode);
    tables_set_unsaved(&state->tables, true);
    if (write->kind == WIRE__WRITE__KIND__SHRINK || write->kind == WIRE__WRITE__KIND__CLEAR) {
        sweep(state, table->rows, write, payload);
        return CORF_OK;
    }
    store_write update = {.kind = (write_kind)write->kind,
                          .keys = part->keys.data,
                          .count = decided->count,
                          .values = part->values.data,
                          .lr = decided->lr,
                          .divisor = decided->divisor,
                          .step = decided->step,
                          .is_small = decided->flags & FRAGMENT_SMALL,
                          .lookup = (store_lookup *)part->lookup.data};
    return update.count > 0 ? write_rows(state, table, &update, mode) : CORF_OK;
}

void write_run_optimizer(shard_state *state, writer *writer)
{
    tables_finish_write(&state->tables);
    state_note_overflow(state, writer, store_take_overflow(state->tables.store));
}
