#include "communicator/tables/local_rows.h"

#include "common/numeric/rows.h"

enum {
    ROW_KNOWN = 1,   /* It has values. Otherwise only its optimizer state counts. */
    ROW_STORED = 2,  /* The servers have it, or will. */
    ROW_USED = 4,    /* It was read or written since the last exchange. */
    ROW_CHANGED = 8, /* It was written since then. */
    ROW_RECENT = 16, /* It was used since the last shrink. */
    ROW_REUSED = 32, /* It was used both before and after some exchange since then. */
};

corf_status local_rows_new(remote_table *table, local_rows **result)
{
    row_updater *updater;
    TRY(row_updater_new(&table->spec, &updater));
    local_rows *local = *result = malloc(sizeof *local);
    if (local == NULL) {
        row_updater_free(updater);
        return fail_no_memory();
    }
    *local = (local_rows){.table = table,
                          .updater = updater,
                          .dim = table->spec.options.dim,
                          .row_floats = row_updater_row_floats(updater),
                          .keys = {.pool = table->pool}};
    return CORF_OK;
}

void local_rows_free(local_rows *local)
{
    if (local == NULL)
        return;
    row_updater_free(local->updater);
    key_set_clear(&local->keys);
    free(local->rows.items);
    free(local->bases.items);
    free(local->flags.items);
    free(local->pushes.items);
    free(local->used.items);
    free(local->located.items);
    free(local);
}

static float *row_at(const local_rows *local, size_t place)
{
    return local->rows.items + place * local->row_floats;
}

static float *base_at(const local_rows *local, size_t place)
{
    return local->bases.items + place * local->dim;
}

static void set_row_count(local_rows *local, size_t count)
{
    local->rows.count = count * local->row_floats;
    local->bases.count = count * local->dim;
    local->flags.count = local->pushes.count = count;
}

static void reset_from(local_rows *local, size_t first)
{
    for (size_t place = first; place < local->keys.count; place++) {
        local->flags.items[place] = 0;
        local->pushes.items[place] = 0;
        row_updater_reset_state(local->updater, row_at(local, place));
    }
}

corf_status local_rows_locate(local_rows *local, const plan *keys)
{
    size_t count = keys->distinct;
    local->located.count = 0;
    if (!list_room(&local->rows, count * local->row_floats) ||
        !list_room(&local->bases, count * local->dim) || !list_room(&local->flags, count) ||
        !list_room(&local->pushes, count) || !list_room(&local->used, count) ||
        !list_room(&local->located, count))
        return fail_no_memory();
    corf_status status = key_set_add(&local->keys, keys->keys, count, local->located.items);
    reset_from(local, local->flags.count);
    set_row_count(local, local->keys.count);
    local->located.count = status == CORF_OK ? count : 0;
    return status;
}

/* Plans those of the rows whose flags under `mask` are `wanted`. */
static corf_status plan_rows(const local_rows *local, const place_list *places, uint8_t mask,
                             uint8_t wanted, plan **result)
{
    const remote_table *table = local->table;
    buffer *scratch = buffer_take(table->pool, places->count * sizeof(uint64_t));
    if (scratch == NULL)
        return fail_no_memory();
    uint64_t *keys = (uint64_t *)scratch->data;
    size_t key_count = 0;
    EACH (place, places)
        if ((local->flags.items[*place] & mask) == wanted)
            keys[key_count++] = local->keys.keys[*place];
    corf_status status =
        plan_new(table->pool, table->partitions, (key_list){keys, key_count, 1}, result);
    buffer_drop(scratch);
    return status;
}

/* Makes a read of those of the rows that have none of the flags in `lacking`. */
static corf_status new_read(const local_rows *local, const place_list *places, uint8_t lacking,
                            read_op **result)
{
    plan *keys;
    TRY(plan_rows(local, places, lacking, 0, &keys));
    corf_status status = read_new(local->table, keys, WIRE__READ__KIND__VALUES, result);
    plan_drop(keys);
    TRY(status);
    (*result)->wants_found = true;
    return CORF_OK;
}

bool local_rows_have_values(const local_rows *local)
{
    uint8_t common = ROW_KNOWN;
    for (size_t i = 0; i < local->located.count; i++)
        common &= local->flags.items[local->located.items[i]];
    return common != 0;
}

corf_status local_rows_read_missing(const local_rows *local, read_op **result)
{
    return new_read(local, &local->located, ROW_KNOWN, result);
}

static void set_base(local_rows *local, uint32_t place, const float *values, bool is_stored)
{
    uint8_t *flags = &local->flags.items[place];
    float *row = row_at(local, place);
    if (*flags & ROW_CHANGED) {
        floats_difference(row, row, base_at(local, place), 1, local->dim);
        floats_add(row, values, local->dim);
    } else {
        memcpy(row, values, local->dim * sizeof(float));
    }
    memcpy(base_at(local, place), values, local->dim * sizeof(float));
    bool will_be_stored = is_stored || *flags & ROW_CHANGED;
    *flags = (uint8_t)((*flags & ~ROW_STORED) | ROW_KNOWN | (will_be_stored ? ROW_STORED : 0));
}

corf_status local_rows_take(local_rows *local, const read_op *read, bool rebases)
{
    ASSERT(read->wants_found && read->op.unanswered == 0 && read->status == CORF_OK);
    TRY(local_rows_locate(local, read->op.plan));
    for (size_t i = 0; i < read->op.plan->distinct; i++) {
        uint32_t place = local->located.items[i];
        if (((local->flags.items[place] & ROW_KNOWN) != 0) == rebases)
            set_base(local, place, operation_values(&read->op) + i * local->dim,
                     ((const uint8_t *)read->found.data)[i]);
    }
    return CORF_OK;
}

static void mark_used(local_rows *local, uint8_t added)
{
    const uint32_t *places = local->located.items;
    for (size_t i = 0, count = local->located.count; i < count; i++) {
        uint8_t *flags = &local->flags.items[places[i]];
        if (!(*flags & ROW_USED)) {
            local->used.items[local->used.count++] = places[i];
            *flags |= *flags & ROW_RECENT ? ROW_REUSED : 0;
        }
        if (added & ROW_CHANGED) {
            uint16_t *pushes = &local->pushes.items[places[i]];
            *pushes = *flags & ROW_CHANGED ? *pushes + (*pushes < INT16_MAX) : 1;
        }
        *flags |= ROW_USED | ROW_RECENT | added;
    }
    ASSERT(local->used.count <= local->used.capacity);
}

void local_rows_pull(local_rows *local, read_op *read)
{
    ASSERT(local->located.count == read->op.plan->distinct);
    for (size_t i = 0; i < local->located.count; i++) {
        uint32_t place = local->located.items[i];
        read_put_rows(read, i, row_at(local, place), 1, CORF_FLOAT32);
        if (read->wants_found)
            ((uint8_t *)read->found.data)[i] = (local->flags.items[place] & ROW_STORED) != 0;
    }
    mark_used(local, 0);
}

corf_status local_rows_push(local_rows *local, const write_op *write)
{
    const plan *keys = write->op.plan;
    ASSERT(local->located.count == keys->distinct);
    float *rows[256];
    corf_status status = CORF_OK;
    for (size_t done = 0; done < keys->distinct; done += COUNT_OF(rows)) {
        size_t count = MIN(keys->distinct - done, COUNT_OF(rows));
        for (size_t i = 0; i < count; i++)
            rows[i] = row_at(local, local->located.items[done + i]);
        const float *gradients = operation_values(&write->op) + done * local->dim;
        size_t overflow = row_updater_apply(local->updater, rows, gradients, count, write->lr, 1,
                                            !write->is_large);
        if (overflow < count)
            status = table_spec_overflow(&local->table->spec, keys->keys[done + overflow]);
    }
    mark_used(local, ROW_CHANGED | ROW_STORED);
    return status;
}

/* What is sent becomes part of the base at once, so that it is never sent twice. */
static void move_changes(local_rows *local, float divisor, const operation *changes)
{
    size_t next = 0;
    EACH (place, &local->used) {
        uint8_t *flags = &local->flags.items[*place];
        if (*flags & ROW_CHANGED) {
            float *change =
                operation_values(changes) + changes->plan->places[next++] * (size_t)changes->width;
            floats_difference(change, row_at(local, *place), base_at(local, *place), divisor,
                              local->dim);
            if (changes->width > local->dim)
                change[local->dim] = local->pushes.items[*place];
            memcpy(base_at(local, *place), row_at(local, *place), local->dim * sizeof(float));
        }
        *flags &= (uint8_t) ~(ROW_USED | ROW_CHANGED);
    }
    ASSERT(next == changes->plan->distinct);
    local->used.count = 0;
}

corf_status local_rows_exchange(local_rows *local, mirror *blocks, float divisor,
                                write_op **changes, read_op **refresh)
{
    plan *keys;
    TRY(plan_rows(local, &local->used, ROW_CHANGED, ROW_CHANGED, &keys));
    corf_status status = write_new(local->table, blocks, keys, WIRE__WRITE__KIND__ADD, changes);
    plan_drop(keys);
    TRY(status);
    status = new_read(local, &local->used, 0, refresh);
    if (status == CORF_OK)
        move_changes(local, divisor, &(*changes)->op);
    else
        operation_free(&(*changes)->op);
    return status;
}

void local_rows_forget(local_rows *local)
{
    EACH (flags, &local->flags)
        if (!(*flags & ROW_CHANGED))
            *flags &= (uint8_t)~ROW_KNOWN;
}

void local_rows_reset_state(local_rows *local, const plan *keys)
{
    if (local_rows_locate(local, keys) != CORF_OK)
        return;
    for (size_t i = 0; i < keys->distinct; i++)
        row_updater_reset_state(local->updater, row_at(local, local->located.items[i]));
}

void local_rows_reset(local_rows *local)
{
    reset_from(local, 0);
    local->used.count = 0;
}

static void move_row(local_rows *local, uint32_t to, uint32_t from)
{
    memmove(row_at(local, to), row_at(local, from), local->row_floats * sizeof(float));
    memmove(base_at(local, to), base_at(local, from), local->dim * sizeof(float));
    uint8_t flags = local->flags.items[from] & (uint8_t) ~(ROW_RECENT | ROW_REUSED);
    local->flags.items[to] = flags;
    local->pushes.items[to] = local->pushes.items[from];
    if (flags & ROW_USED)
        local->used.items[local->used.count++] = to;
}

corf_status local_rows_shrink(local_rows *local)
{
    /* The keys are chosen first, since only that can fail. */
    key_set survivors = {.pool = local->keys.pool};
    size_t room = local->keys.count / 2;
    for (size_t place = 0; place < local->keys.count; place++) {
        uint8_t flags = local->flags.items[place];
        if (!(flags & ROW_CHANGED) && (!(flags & ROW_REUSED) || room == 0))
            continue;
        room -= !(flags & ROW_CHANGED);
        if (key_set_add(&survivors, &local->keys.keys[place], 1, &(uint32_t){0}) != CORF_OK) {
            key_set_clear(&survivors);
            return fail_no_memory();
        }
    }
    local->used.count = 0;
    for (uint32_t place = 0, next = 0; next < survivors.count; place++)
        if (local->keys.keys[place] == survivors.keys[next])
            move_row(local, next++, place);
    key_set_clear(&local->keys);
    local->keys = survivors;
    set_row_count(local, survivors.count);
    return CORF_OK;
}

size_t local_rows_bytes(const local_rows *local)
{
    enum { BOOKKEEPING = 32 }; /* For the key, its entries in the set, and its flags. */
    return local->keys.count * ((local->row_floats + local->dim) * sizeof(float) + BOOKKEEPING);
}
