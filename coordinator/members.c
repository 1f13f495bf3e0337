/* Who is in the job, and what follows when someone goes. */
#include <inttypes.h>

#include "coordinator/job.h"

static size_t place_of(const job *self, uint64_t incarnation)
{
    size_t place;
    list_search(&self->members, place, one, (*one)->incarnation < incarnation);
    return place;
}

member *member_find(job *self, uint64_t incarnation)
{
    size_t place = place_of(self, incarnation);
    if (place == self->members.count || self->members.items[place]->incarnation != incarnation)
        return NULL;
    return self->members.items[place];
}

member *member_named(job *self, const char *name)
{
    EACH (one, &self->members)
        if (strcmp((*one)->name, name) == 0)
            return *one;
    return NULL;
}

member *member_add(job *self, uint64_t incarnation)
{
    member *added = calloc(1, sizeof *added);
    size_t place = place_of(self, incarnation);
    must(added != NULL && list_insert(&self->members, place, added));
    added->incarnation = incarnation;
    added->rank = -1;
    added->heard_at = self->now;
    added->closed_at = NEVER;
    return added;
}

void member_free(member *gone)
{
    for (lane in = 0; in < LANES; in++) {
        free(gone->lanes[in].text);
        free(gone->lanes[in].batches.items);
    }
    EACH (shard, &gone->shards) {
        free(shard->rows.items);
        free(shard->bytes.items);
    }
    free(gone->shards.items);
    free(gone->readings.items);
    free(gone);
}

const departure *departure_find(const job *self, uint64_t incarnation)
{
    EACH (gone, &self->departed)
        if (gone->incarnation == incarnation)
            return gone;
    return NULL;
}

const char *member_role_name(Wire__Join__Role role)
{
    if (role == WIRE__JOIN__ROLE__TRAINER)
        return "trainer";
    return role == WIRE__JOIN__ROLE__CLIENT ? "client" : "server";
}

static void unlist(members *list, const member *gone)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i] == gone)
            list_remove(list, i, 1);
}

static departure record_departure(job *self, const member *gone, cause why, corf_status status)
{
    departure record = {.incarnation = gone->incarnation,
                        .at = ++self->ticks,
                        .role = gone->role,
                        .pid = gone->pid,
                        .launcher_rank = gone->launcher_rank,
                        .cause = why,
                        .status = status};
    TEXT_COPY(record.name, gone->name);
    TEXT_COPY(record.host, gone->host);
    TEXT_COPY(record.text, error_text());
    if (self->departed.count == MOST_DEPARTED) {
        save_entry(self, (slice){0}, "departed/%020" PRIu64, self->departed.items[0].at);
        list_remove(&self->departed, 0, 1);
    }
    must(list_push(&self->departed, record));
    save_departure(self, &record);
    return record;
}

static void close_ranks(job *self, member *gone)
{
    queue_release(self, gone, false);
    unlist(&self->trainers, gone);
    for (size_t i = 0; self->settings.elastic && i < self->trainers.count; i++)
        self->trainers.items[i]->rank = (int32_t)i;
    self->generation++;
    self->announce = true;
    if (self->trainers.count > 0)
        return;
    self->empty_since = self->now;
    self->shrunk_by[0] = '\0';
    self->started &= self->settings.elastic != 0;
}

static departure remove_member(job *self, member *gone, cause why, corf_status status)
{
    departure record = record_departure(self, gone, why, status);
    view_send_dismissal(self, gone->peer, status, record.text);
    if (gone->role == WIRE__JOIN__ROLE__TRAINER && gone->admitted)
        close_ranks(self, gone);
    alterations_release(self, gone->incarnation);
    if (gone->role != WIRE__JOIN__ROLE__SERVER && gone->admitted)
        journal_append(self, &RECORD(RETIRE, retire, gone->incarnation));
    if (gone->role == WIRE__JOIN__ROLE__SERVER && placement_lose(self, gone) && !self->releasing)
        recovery_note_loss(self, record.text);
    roster_note_departure(self, gone, record.text);
    unlist(&self->servers, gone);
    list_remove(&self->members, place_of(self, gone->incarnation), 1);
    member_free(gone);
    self->dirty = self->unsettled = true;
    return record;
}

void members_dismiss_all(job *self, Wire__Join__Role role, cause why, corf_status status)
{
    for (size_t i = self->members.count; i-- > 0;)
        if (self->members.items[i]->role == role)
            remove_member(self, self->members.items[i], why, status);
}

static void after_trainer(job *self, const departure *gone)
{
    bool clean = gone->cause == CAUSE_LEFT;
    if (self->trainers.count == 0 && clean && self->config.exit_when_done)
        coordinator_stop(self, "the last trainer has left", self->now);
    if (self->settings.elastic || self->trainers.count == 0)
        return;
    /* One that has finished must not fail those that are finishing, only those that need it. */
    if (clean) {
        TEXT_COPY(self->shrunk_by, gone->name);
        return;
    }
    error_set("the job is not elastic, so all trainers must start again: %s", gone->text);
    while (self->trainers.count > 0)
        remove_member(self, self->trainers.items[0], CAUSE_REGROUPED, CORF_MEMBERSHIP_CHANGED);
}

void member_dismiss(job *self, member *gone, cause why, corf_status status)
{
    bool blamed =
        why == CAUSE_CLOSED || why == CAUSE_SILENT || why == CAUSE_HUNG || why == CAUSE_REPLACED;
    bool ranked = gone->role == WIRE__JOIN__ROLE__TRAINER && gone->admitted;
    if (!self->releasing)
        job_event(self,
                  blamed || why == CAUSE_BROKEN || why == CAUSE_CUT_OFF ? LOG_WARNING : LOG_INFO,
                  "%s", error_text());

    /* Giving batches back can fail the job, which dismisses every trainer. */
    uint64_t incarnation = gone->incarnation;
    failure told = {0};
    failure_keep(&told, status);
    if (ranked)
        queue_release(self, gone, blamed);
    if (member_find(self, incarnation) == NULL)
        return;

    departure record = remove_member(self, gone, why, failure_raise(&told));
    if (ranked)
        after_trainer(self, &record);
}
