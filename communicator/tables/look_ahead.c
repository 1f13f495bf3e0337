#include "communicator/tables/look_ahead.h"

#include "communicator/rpc/correction.h"

/* Reads that wait for a commit must leave room in a link's window for the pushes that the commit
 * may yet need. Beyond this size, the transfer outweighs the round trip anyway. */
enum { MOST_WAITING_BYTES = 6 << 20 };

/* A dense table that is read ahead is copied once more, at about this rate. */
enum { COPIED_BYTES_PER_NANOSECOND = 4 };

enum { OLDEST_AGE = 2 * PREFETCHES };

static const Wire__View *view_of(const table_ahead *self)
{
    return &self->set->router->core->session.view;
}

static void activate(table_ahead *self)
{
    if (self->is_active)
        return;
    self->is_active = true;
    self->next_active = self->set->active;
    self->set->active = self;
}

void coming_pull_cancel(coming_pull *self, router *routes)
{
    router_cancel(routes, self->early);
    router_cancel(routes, self->latest);
    plan_drop(self->plan);
    *self = (coming_pull){0};
}

static void discard(table_ahead *self, size_t index)
{
    coming_pull_cancel(&self->coming.items[index], self->set->router);
    list_remove(&self->coming, index, 1);
}

void look_ahead_reset(table_ahead *self)
{
    while (self->coming.count > 0)
        discard(self, 0);
}

void look_ahead_free(table_ahead *self)
{
    look_ahead_reset(self);
    free(self->coming.items);
}

void look_ahead_note_write(table_ahead *self)
{
    self->writes++;
}

/* ---- Sending reads ---- */

/* Rows that could not be corrected are only brought into the servers' memory. */
corf_status look_ahead_prefetch(table_ahead *self, plan *keys)
{
    if (keys->distinct == 0)
        return CORF_OK;
    if (!list_room(&self->coming, 1))
        return fail_no_memory();
    bool fetches = wire_can_correct(&self->table->spec);
    read_op *read;
    TRY(read_new(self->table, keys, fetches ? WIRE__READ__KIND__VALUES : WIRE__READ__KIND__WARM,
                 &read));
    read->is_ahead = fetches;
    router_send_read(self->set->router, read);
    if (self->coming.count == PREFETCHES)
        discard(self, 0);
    self->coming.items[self->coming.count++] =
        (coming_pull){.plan = plan_hold(keys),
                      .early = read,
                      .early_step = view_of(self)->global_step,
                      .map_version = view_of(self)->map_version,
                      .writes = self->writes};
    activate(self);
    return CORF_OK;
}

/* Whether a read has the values that a pull would ask for, or may yet get them. Takes NULL. */
static bool may_have_values(const read_op *read)
{
    return read != NULL && read->kind == WIRE__READ__KIND__VALUES && read->status == CORF_OK &&
           read->op.type == read->op.table->wire_type;
}

/* Sends the pull's `latest` read. One that is not `is_ahead` is made by the pull itself. */
static void read_latest(table_ahead *self, coming_pull *pull, bool is_ahead, uint64_t step)
{
    ASSERT(pull->latest == NULL);
    read_op *read;
    if (read_new(self->table, pull->plan, WIRE__READ__KIND__VALUES, &read) != CORF_OK)
        return;
    read->is_ahead = is_ahead;
    read->awaited_step = step;
    mirror *blocks = &self->cache->mirror;
    if (may_have_values(pull->early))
        correction_prepare(read, pull->early_step);
    else if (self->table->spec.dense &&
             mirror_open(blocks, &self->table->spec, self->set->mirror_budget) &&
             read_allocate(read) == CORF_OK)
        mirror_prepare_read(blocks, read);
    router_send_read(self->set->router, read);
    pull->latest = read;
    pull->map_version = view_of(self)->map_version;
    pull->writes = self->writes;
}

static size_t bytes_of(const table_ahead *self, const plan *keys)
{
    return keys->distinct * (sizeof(uint64_t) + self->table->spec.options.dim * sizeof(float));
}

/* Cancels what was sent for the step that has ended, and notes which guesses were wrong. */
static void review_guesses(table_ahead *self)
{
    for (size_t i = self->coming.count; i-- > 0;) {
        coming_pull *pull = &self->coming.items[i];
        pull->is_passed_over |= pull->latest != NULL && self->has_missed;
        router_cancel(self->set->router, pull->latest);
        pull->latest = NULL;
        if (++pull->age > OLDEST_AGE)
            discard(self, i);
    }
}

/* The next step is taken to have as many pulls as the last, with the oldest prefetches' keys. */
static void read_for_next_step(table_ahead *self, uint64_t step, size_t *room)
{
    size_t wanted = self->table->spec.dense ? self->pulls > 0 : MAX(self->pulls, 1);
    EACH (pull, &self->coming) {
        size_t bytes = bytes_of(self, pull->plan);
        if (wanted == 0 || bytes > *room)
            return;
        if (pull->is_passed_over)
            continue;
        read_latest(self, pull, true, step);
        *room -= bytes;
        wanted--;
    }
}

void look_ahead_end_step(look_ahead *set, uint64_t step)
{
    size_t room = MOST_WAITING_BYTES;
    for (table_ahead **at = &set->active, *self; (self = *at) != NULL;) {
        review_guesses(self);
        read_for_next_step(self, step, &room);
        if (self->table->spec.dense && self->coming.count > 0 && !self->coming.items[0].latest)
            discard(self, 0);
        self->pulls = 0;
        self->has_missed = false;
        self->is_active = self->coming.count > 0;
        if (self->is_active)
            at = &self->next_active;
        else
            *at = self->next_active;
    }
}

/* ---- Serving a pull ---- */

/* Whether a read that was made ahead serves a pull that began at that time, or may once it is
 * answered. */
static bool may_serve(const table_ahead *self, const coming_pull *pull, const read_op *read,
                      nanoseconds began)
{
    const Wire__View *view = view_of(self);
    if (!may_have_values(read) || pull->writes != self->writes ||
        pull->map_version != view->map_version)
        return false;
    return read->least_step >= view->global_step && read->leased_until > began;
}

/* Makes `latest` the read that is to decide the pull's values, or NULL if there is none. */
static void choose_latest(table_ahead *self, coming_pull *pull)
{
    router *routes = self->set->router;
    uint64_t step = view_of(self)->global_step;
    nanoseconds now = core_now(routes->core);
    if (may_serve(self, pull, pull->latest, now) && pull->latest->awaited_step <= step) {
        /* That step has come. After a rollback, it would be a long time in coming again. */
        pull->latest->awaited_step = 0;
        return;
    }
    bool is_first = pull->age == 0;
    router_cancel(routes, pull->latest);
    pull->latest = NULL;
    if (is_first && pull->early_step == step && may_serve(self, pull, pull->early, now)) {
        pull->latest = pull->early;
        pull->early = NULL;
    } else if (may_have_values(pull->early)) {
        read_latest(self, pull, false, 0);
    }
}

/* A dense table is expected to be pulled again, if its copy takes less time than a round trip. */
static void expect_again(table_ahead *self, plan *keys)
{
    const comm_core *core = self->set->router->core;
    bool pays =
        bytes_of(self, keys) / COPIED_BYTES_PER_NANOSECOND < (size_t)core->session.round_trip;
    bool is_in_round = core->step.weight != 0; /* The next may well be without this trainer. */
    coming_pull next = {.plan = keys};
    if (pays && !is_in_round && self->coming.count == 0 && list_push(&self->coming, next))
        plan_hold(next.plan);
}

/* Of several prefetches of the same keys, the oldest that has not been passed over is taken. */
static size_t find(const table_ahead *self, const plan *keys)
{
    size_t found = self->coming.count;
    for (size_t i = self->coming.count; i-- > 0;) {
        const coming_pull *pull = &self->coming.items[i];
        if (pull->plan == keys && (found == self->coming.count || !pull->is_passed_over))
            found = i;
    }
    return found;
}

bool look_ahead_take(table_ahead *self, plan *keys, coming_pull *result)
{
    bool is_dense = self->table->spec.dense;
    if (!is_dense && !self->is_active)
        return false;
    activate(self);
    self->pulls++;
    size_t index = find(self, keys);
    bool is_found = index < self->coming.count;
    self->has_missed |= !is_found;
    if (is_found) {
        *result = self->coming.items[index];
        list_remove(&self->coming, index, 1);
        while (index-- > 0)
            self->coming.items[index].is_passed_over = true;
        choose_latest(self, result);
    }
    if (is_dense)
        expect_again(self, keys);
    if (is_found && result->latest == NULL)
        coming_pull_cancel(result, self->set->router);
    return is_found && result->latest != NULL;
}

corf_status look_ahead_await(const table_ahead *self, waiter *waiting, const coming_pull *pull,
                             nanoseconds began)
{
    const read_op *latest = pull->latest;
    const read_op *base = read_is_correction(latest) ? pull->early : NULL;
    while (latest->op.unanswered > 0 || (pull->early != NULL && pull->early->op.unanswered > 0))
        TRY(router_wait(self->set->router, waiting));
    /* A base that was sent again may have been read later than its correction. */
    if (base != NULL && (!may_have_values(base) || base->most_step > latest->least_step))
        return CORF_DONE;
    bool serves = latest->is_ahead ? may_serve(self, pull, latest, began) : may_have_values(latest);
    return serves ? CORF_OK : CORF_DONE;
}

read_op *coming_pull_finish(coming_pull *self)
{
    read_op *whole = self->latest;
    read_op *spent = self->early;
    if (read_is_correction(self->latest)) {
        correction_apply(self->latest, self->early);
        whole = self->early;
        spent = self->latest;
    }
    read_free(spent);
    plan_drop(self->plan);
    *self = (coming_pull){0};
    return whole;
}
