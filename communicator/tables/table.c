#include "communicator/tables/table.h"

#include <inttypes.h>

_Static_assert(offsetof(table, remote) == 0, "table_of() converts one pointer to the other");

void table_set_init(table_set *set, router *routes)
{
    comm_core *core = routes->core;
    *set = (table_set){.core = core, .router = routes, .mirror_budget = core->options.mirror_bytes};
    write_queue_init(&set->writes, routes);
    set->ahead = (look_ahead){.router = routes, .mirror_budget = &set->mirror_budget};
}

void table_set_free(table_set *set)
{
    write_queue_drop_all(&set->writes);
    EACH (entry, &set->tables) {
        look_ahead_free(&(*entry)->ahead);
        row_cache_free(&(*entry)->cache);
        key_cache_free(&(*entry)->remote.keys);
        plan_drop((*entry)->blocks);
        free((*entry)->remote.clocks);
    }
    plan_drop(set->latest_plan);
}

corf_status table_set_add(table_set *set, table *added, uint32_t id, slice definition)
{
    *added = (table){.remote = {.id = id,
                                .partitions = set->router->partitions,
                                .wire_type = set->core->options.wire_type,
                                .pool = set->core->out.pool,
                                .keys = {.latest = &set->latest_plan}},
                     .set = set,
                     .cache = {.router = set->router}};
    remote_table *remote = &added->remote;
    added->ahead = (table_ahead){.set = &set->ahead, .table = remote, .cache = &added->cache};
    TRY(table_spec_decode(&remote->spec, definition.data, definition.size));
    if (remote->spec.dense)
        TRY(table_plan_blocks(added, NULL, remote->spec.blocks, &added->blocks));
    remote->clocks = calloc(remote->partitions, sizeof *remote->clocks);
    if (remote->clocks != NULL && list_push(&set->tables, added))
        return CORF_OK;
    free(remote->clocks);
    plan_drop(added->blocks);
    return fail_no_memory();
}

void table_set_roll_back(table_set *set)
{
    EACH (entry, &set->tables) {
        look_ahead_reset(&(*entry)->ahead);
        row_cache_reset(&(*entry)->cache);
    }
    router_restart(set->router);
    write_queue_drop_all(&set->writes);
    ASSERT_RULE(17, set->writes.in_flight == 0 && set->router->sequences[0] == 0);
}

void table_note_risky_push(table *self)
{
    self->set->may_overflow = self->may_overflow = true;
}

corf_status table_set_await_overflows(table_set *set, waiter *waiting)
{
    if (!set->may_overflow || step_is_uncommitted(&set->core->step))
        return CORF_OK;
    for (size_t i = 0; i < set->tables.count; i++) {
        table *risky = set->tables.items[i];
        if (!risky->may_overflow)
            continue;
        read_op *read;
        TRY(read_new(&risky->remote, NULL, WIRE__READ__KIND__SIZE, &read));
        router_send_read(set->router, read);
        corf_status status = router_await_read(set->router, waiting, read);
        router_cancel(set->router, read);
        TRY(status == CORF_NOT_FOUND ? CORF_OK : status);
        risky->may_overflow = false;
    }
    /* Another thread may have pushed to an earlier table during the waits. */
    set->may_overflow = false;
    EACH (entry, &set->tables)
        set->may_overflow |= (*entry)->may_overflow;
    return CORF_OK;
}

static corf_status plan_keys(table *self, key_list keys, plan **result)
{
    const char *name = self->remote.spec.name;
    if (keys.count > CORF_MAX_KEYS)
        return fail(CORF_LIMIT, "table '%s': %zu keys are over the limit of 2^28 in one call", name,
                    keys.count);
    if (keys.items == NULL && keys.count > 0)
        return fail(CORF_INVALID, "table '%s': the keys are NULL", name);
    plan *candidates[PREFETCHES + KNOWN_PLANS];
    for (size_t i = 0; i < PREFETCHES; i++) {
        const read_op *prefetch = self->cache.prefetches[i];
        plan *coming = i < self->ahead.coming.count ? self->ahead.coming.items[i].plan : NULL;
        candidates[i] = plan_hold(prefetch != NULL ? prefetch->op.plan : coming);
    }
    key_cache_list(&self->remote.keys, candidates + PREFETCHES);

    lock_release(&self->set->core->lock);
    *result = NULL;
    for (size_t i = 0; i < COUNT_OF(candidates); i++) {
        if (*result == NULL && plan_fits(candidates[i], keys))
            *result = candidates[i];
        else
            plan_drop(candidates[i]);
    }
    corf_status status = CORF_OK;
    if (*result == NULL)
        status = plan_new(self->remote.pool, self->remote.partitions, keys, result);
    lock_acquire(&self->set->core->lock);
    return status;
}

corf_status table_plan(table *self, key_list keys, plan **result)
{
    const table_spec *spec = &self->remote.spec;
    size_t count = keys.count;
    if (spec->dense && count != spec->values)
        return fail(CORF_INVALID, "table '%s' has %" PRIu64 " values, not %zu", spec->name,
                    spec->values, count);
    if (spec->dense) {
        *result = plan_hold(self->blocks);
        return CORF_OK;
    }
    TRY(plan_keys(self, keys, result));
    key_cache_remember(&self->remote.keys, *result);
    return CORF_OK;
}

corf_status table_plan_ahead(table *self, key_list keys, plan **result)
{
    ASSERT(!self->remote.spec.dense);
    TRY(plan_keys(self, keys, result));
    plan_drop(self->set->latest_plan);
    self->set->latest_plan = plan_hold(*result);
    return CORF_OK;
}

corf_status table_plan_blocks(const table *self, const uint64_t *numbers, size_t count,
                              plan **result)
{
    const table_spec *spec = &self->remote.spec;
    ASSERT(spec->dense);
    uint64_t *keys = calloc(count + 1, sizeof *keys);
    corf_status status = keys != NULL ? CORF_OK : fail_no_memory();
    for (size_t i = 0; status == CORF_OK && i < count; i++) {
        uint64_t number = numbers != NULL ? numbers[i] : i;
        keys[i] = spec->first_key + number;
        if (number >= spec->blocks)
            status = fail(CORF_INVALID, "table '%s' has %" PRIu64 " blocks, and no block %" PRIu64,
                          spec->name, spec->blocks, number);
    }
    if (status == CORF_OK)
        status = plan_new(self->remote.pool, self->remote.partitions, (key_list){keys, count, 1},
                          result);
    free(keys);
    return status;
}

corf_status table_use_mirror(table *self, waiter *waiting, read_op *read)
{
    mirror *blocks = &self->cache.mirror;
    if (!mirror_open(blocks, &self->remote.spec, &self->set->mirror_budget))
        return CORF_OK;
    /* Asking before a push's answer is in would have the same values sent twice. */
    TRY(write_queue_await_only(&self->set->writes, waiting, blocks->answered_push));
    mirror_prepare_read(blocks, read);
    return CORF_OK;
}

corf_status table_warm(table *self, plan *keys)
{
    read_op *read;
    TRY(read_new(&self->remote, keys, WIRE__READ__KIND__WARM, &read));
    row_cache_prefetch(&self->cache, read);
    return CORF_OK;
}

corf_status table_set_hold(waiter *waiting, table_set *set, write_group group)
{
    TRY(write_queue_make_room(&set->writes, waiting, group));
    EACH (write, &group) {
        table *target = table_of(&(*write)->op);
        write_queue_hold(&set->writes, &target->queue, write_group_take(write));
    }
    return CORF_OK;
}

corf_status table_check_clicks(const table *self)
{
    if (self->remote.spec.options.clicks)
        return CORF_OK;
    return fail(CORF_INVALID, "table '%s' keeps no click counts; create it with `clicks`",
                self->remote.spec.name);
}
