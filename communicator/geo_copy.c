#include "communicator/geo_copy.h"

#include "common/rows.h"

corf_status geo_copy_new(const table_spec *spec, buffer_pool *pool, geo_copy **made)
{
    rule *arithmetic;
    TRY(rule_new(spec, &arithmetic));
    geo_copy *copy = malloc(sizeof *copy);
    if (copy == NULL) {
        rule_free(arithmetic);
        return fail_no_memory();
    }
    *copy = (geo_copy){.rule = arithmetic,
                       .dim = spec->options.dim,
                       .row_floats = rule_row_floats(arithmetic),
                       .keys = {.pool = pool}};
    *made = copy;
    return CORF_OK;
}

void geo_copy_free(geo_copy *copy)
{
    if (copy == NULL)
        return;
    rule_free(copy->rule);
    key_set_clear(&copy->keys);
    free(copy->rows.items);
    free(copy->bases.items);
    free(copy->flags.items);
    free(copy->pushes.items);
    free(copy->used.items);
    free(copy);
}

static void set_row_count(geo_copy *copy, size_t count)
{
    copy->rows.count = count * copy->row_floats;
    copy->bases.count = count * copy->dim;
    copy->flags.count = copy->pushes.count = count;
}

corf_status geo_copy_locate(geo_copy *copy, const uint64_t *keys, size_t count, buffer **places)
{
    if (!list_room(&copy->rows, count * copy->row_floats) ||
        !list_room(&copy->bases, count * copy->dim) || !list_room(&copy->flags, count) ||
        !list_room(&copy->pushes, count) || !list_room(&copy->used, count))
        return fail_no_memory();
    buffer *found = buffer_take(copy->keys.pool, count * sizeof(uint32_t));
    if (found == NULL)
        return fail_no_memory();
    corf_status status = key_set_add(&copy->keys, keys, count, (uint32_t *)found->data);
    for (size_t place = copy->flags.count; place < copy->keys.count; place++) {
        copy->flags.items[place] = 0;
        copy->pushes.items[place] = 0;
        rule_reset_state(copy->rule, geo_row(copy, (uint32_t)place));
    }
    set_row_count(copy, copy->keys.count);
    if (status == CORF_OK)
        *places = found;
    else
        buffer_drop(found);
    return status;
}

void geo_copy_use(geo_copy *copy, const uint32_t *places, size_t count, uint8_t flags)
{
    for (size_t i = 0; i < count; i++) {
        uint8_t *row = &copy->flags.items[places[i]];
        if (!(*row & ROW_USED)) {
            copy->used.items[copy->used.count++] = places[i];
            *row |= *row & ROW_RECENT ? ROW_REUSED : 0;
        }
        if (flags & ROW_CHANGED) {
            uint16_t *pushes = &copy->pushes.items[places[i]];
            *pushes = *row & ROW_CHANGED ? *pushes + (*pushes < INT16_MAX) : 1;
        }
        *row |= ROW_USED | ROW_RECENT | flags;
    }
}

static void note_stored(uint8_t *flags, bool stored)
{
    bool will_be = stored || *flags & ROW_CHANGED;
    *flags = (uint8_t)((*flags & ~ROW_STORED) | ROW_KNOWN | (will_be ? ROW_STORED : 0));
}

void geo_copy_learn(geo_copy *copy, uint32_t place, const float *values, bool stored)
{
    if (copy->flags.items[place] & ROW_KNOWN)
        return;
    memcpy(geo_row(copy, place), values, copy->dim * sizeof(float));
    memcpy(geo_base(copy, place), values, copy->dim * sizeof(float));
    note_stored(&copy->flags.items[place], stored);
}

void geo_copy_rebase(geo_copy *copy, uint32_t place, const float *values, bool stored)
{
    uint8_t *flags = &copy->flags.items[place];
    if (!(*flags & ROW_KNOWN))
        return;
    float *row = geo_row(copy, place);
    if (*flags & ROW_CHANGED) {
        floats_difference(row, row, geo_base(copy, place), 1, copy->dim);
        floats_add(row, values, copy->dim);
    } else {
        memcpy(row, values, copy->dim * sizeof(float));
    }
    memcpy(geo_base(copy, place), values, copy->dim * sizeof(float));
    note_stored(flags, stored);
}

void geo_copy_forget(geo_copy *copy)
{
    EACH (flags, &copy->flags)
        if (!(*flags & ROW_CHANGED))
            *flags &= (uint8_t)~ROW_KNOWN;
}

void geo_copy_reset(geo_copy *copy)
{
    for (uint32_t place = 0; place < copy->flags.count; place++) {
        copy->flags.items[place] = 0;
        rule_reset_state(copy->rule, geo_row(copy, place));
    }
    copy->used.count = 0;
}

static void move_row(geo_copy *copy, uint32_t to, uint32_t from)
{
    memmove(geo_row(copy, to), geo_row(copy, from), copy->row_floats * sizeof(float));
    memmove(geo_base(copy, to), geo_base(copy, from), copy->dim * sizeof(float));
    uint8_t flags = copy->flags.items[from] & (uint8_t) ~(ROW_RECENT | ROW_REUSED);
    copy->flags.items[to] = flags;
    copy->pushes.items[to] = copy->pushes.items[from];
    if (flags & ROW_USED)
        copy->used.items[copy->used.count++] = to;
}

static bool survives(uint8_t flags, size_t *spare)
{
    if (flags & ROW_CHANGED)
        return true;
    if (!(flags & ROW_REUSED) || *spare == 0)
        return false;
    --*spare;
    return true;
}

corf_status geo_copy_shrink(geo_copy *copy)
{
    /* The keys go first, since only that can fail. */
    key_set kept = {.pool = copy->keys.pool};
    size_t spare = copy->keys.count / 2;
    for (size_t place = 0; place < copy->keys.count; place++) {
        uint32_t unused;
        if (survives(copy->flags.items[place], &spare) &&
            key_set_add(&kept, &copy->keys.keys[place], 1, &unused) != CORF_OK) {
            key_set_clear(&kept);
            return fail_no_memory();
        }
    }
    copy->used.count = 0;
    uint32_t next = 0;
    for (uint32_t place = 0; next < kept.count; place++)
        if (copy->keys.keys[place] == kept.keys[next])
            move_row(copy, next++, place);
    key_set_clear(&copy->keys);
    copy->keys = kept;
    set_row_count(copy, kept.count);
    return CORF_OK;
}

size_t geo_copy_bytes(const geo_copy *copy)
{
    enum { BOOKKEEPING = 32 }; /* the key, its slots in the set, its flags */
    return copy->keys.count * ((copy->row_floats + copy->dim) * sizeof(float) + BOOKKEEPING);
}
