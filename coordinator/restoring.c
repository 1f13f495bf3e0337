/* A job, from the entries that saving.c made. */
#include "coordinator/saved_fields.h"

static corf_status damaged(void)
{
    return fail(CORF_CORRUPT, "it is damaged");
}

static uint64_t restored_contribution(const Saved__Contribution *saved)
{
    return saved != NULL ? saved->serial : 0;
}

static void restore_exchange(exchange *to, const Saved__Exchange *saved)
{
    COPY_EXCHANGE(to, saved);
    must((to->text = strdup(saved->text)) != NULL);
    for (size_t i = 0; i < saved->n_batches; i++)
        must(list_push(&to->batches, saved->batches[i]));
}

static corf_status restore_member(job *self, const Saved__Member *saved)
{
    bool server = saved->role == WIRE__JOIN__ROLE__SERVER;
    if (saved->n_lanes != LANES || saved->role > WIRE__JOIN__ROLE__SERVER ||
        saved->activity >= ACTIVITIES || saved->engagement > RETIRED ||
        saved->launcher_rank >= CORF_MAX_TRAINERS || saved->launcher_size > CORF_MAX_TRAINERS ||
        server != (saved->n_shards > 0) || member_find(self, saved->incarnation) != NULL)
        return damaged();
    member *to = member_add(self, saved->incarnation);
    COPY_MEMBER(to, saved);
    TEXT_COPY(to->name, saved->name);
    TEXT_COPY(to->host, saved->host);
    presence_restore(&to->presence, saved->peer);
    participant_read(&to->participant, saved->offer);
    to->participant.engagement = (engagement)saved->engagement;
    to->contribution = restored_contribution(saved->contribution);
    for (lane in = 0; in < LANES; in++)
        restore_exchange(&to->lanes[in], saved->lanes[in]);
    for (size_t i = 0; i < saved->n_shards; i++) {
        must(list_push(&to->shards, (follower){0}));
        TEXT_COPY(to->shards.items[i].address, saved->shards[i]);
    }
    journal_enlist(to, to->begins);
    if (server)
        must(list_push(&self->servers, to));
    else if (to->rank >= 0)
        must(list_push(&self->trainers, to));
    return CORF_OK;
}

static corf_status restore_queue(job *self, const Saved__Queue *saved)
{
    self->queue.begun = true;
    COPY_QUEUE(&self->queue, saved);
    for (size_t i = 0; i < saved->n_tickets; i++) {
        ticket one = {.holder = member_find(self, saved->tickets[i]->holder)};
        COPY_TICKET(&one, saved->tickets[i]);
        if (saved->tickets[i]->state > REPORTED || (one.state == FREE) != (one.holder == NULL))
            return damaged();
        one.contribution = restored_contribution(saved->tickets[i]->contribution);
        must(list_push(&self->queue.tickets, one));
    }
    return CORF_OK;
}

static corf_status restore_job(job *self, const Saved__Job *saved)
{
    if (saved == NULL)
        return damaged();
    if (saved->version != SAVED_VERSION)
        return fail(CORF_CORRUPT, "it has format version %u, and this release reads up to %d",
                    saved->version, SAVED_VERSION);
    if (saved->partitions == 0 || saved->partitions > CORF_MAX_PARTITIONS)
        return damaged();
    if (saved->folder != self->config.folder && !saved->over)
        return fail(CORF_CONFLICT, "the job was started with %s",
                    saved->folder == 0     ? "no --checkpoint-dir"
                    : job_has_folder(self) ? "another --checkpoint-dir"
                                           : "a --checkpoint-dir; give the same again");
    if (!self->partitions_open && saved->partitions != self->config.partitions && !saved->over)
        return fail(CORF_CONFLICT,
                    "the job has %u partitions, not %u; to change that, stop it and resume from a "
                    "checkpoint",
                    saved->partitions, self->config.partitions);
    COPY_JOB(self, saved);
    self->out->rollbacks = self->rollbacks;
    self->partitions_open = false;
    self->lost.status = saved->lost[0] != '\0' ? CORF_UNAVAILABLE : CORF_OK;
    self->lost_at = self->now;
    TEXT_COPY(self->lost.text, saved->lost);
    self->placement.loading = saved->loading;
    self->checkpoints.attempted = saved->attempted;
    self->checkpoints.batches_unsaved = saved->batches_unsaved;
    self->checkpoints.due_at = self->now + self->config.checkpoint_every;
    self->checkpoints.current_at = self->checkpoints.loading_since = self->now;
    TEXT_COPY(self->run.name, saved->run_name);
    self->run.needs_name = saved->run_needs_name;
    self->run.has_looped = saved->run_has_looped;
    self->term++;
    self->config.partitions = saved->partitions;
    self->failed.status = status_from_wire(saved->failure_status);
    TEXT_COPY(self->failed.text, saved->failure);
    TEXT_COPY(self->shrunk_by, saved->shrunk_by);
    peers_restore(&self->peers, saved->roster);
    rounds_restore(&self->rounds, saved->rounds);
    timings_raise(&self->timeouts, saved->timeouts);
    if (saved->settings != NULL)
        job_take_settings(self, saved->settings);
    for (size_t i = 0; i < saved->n_members; i++)
        TRY(restore_member(self, saved->members[i]));
    if (saved->queue != NULL)
        TRY(restore_queue(self, saved->queue));

    if (!saved->over && self->config.run_name[0] != '\0' && saved->started &&
        strcmp(self->config.run_name, runs_name(self)) != 0)
        job_event(self, LOG_WARNING, "the stored job stays run '%s'; --run-name is for a new job",
                  runs_name(self));
    if (saved->over)
        self->outcome = JOB_STALE;
    else
        job_event(self, LOG_INFO, "the coordinator has restarted, and awaits its %zu members",
                  self->members.count);
    self->restored_at = self->servers.count > 0 ? self->now : NEVER;
    self->dirty = self->unsettled = true;
    return CORF_OK;
}

static corf_status restore_table(job *self, const Saved__Table *saved)
{
    if (saved == NULL || saved->status >= TABLE_STATUSES)
        return damaged();
    table_spec spec;
    TRY(table_spec_decode(&spec, saved->definition.data, saved->definition.len));
    table_entry *entry = catalog_add(self, &spec);
    entry->awaits_values = saved->awaits_values;
    entry->uploader = saved->uploader;
    entry->status = (table_status)saved->status;
    self->dropped_tables += entry->status == TABLE_DROPPED;
    return CORF_OK;
}

static corf_status restore_departure(job *self, const Saved__Departure *saved)
{
    if (saved == NULL || saved->cause >= CAUSES)
        return damaged();
    departure gone = {0};
    COPY_DEPARTURE(&gone, saved);
    TEXT_COPY(gone.name, saved->name);
    TEXT_COPY(gone.host, saved->host);
    TEXT_COPY(gone.text, saved->text);
    must(list_push(&self->departed, gone));
    return CORF_OK;
}

static slice keep(job *self, slice value)
{
    slice copy = slice_copy(self->out->pool, value.data, value.size);
    must(copy.owner != NULL);
    return copy;
}

static bool begins(const char *key, const char *prefix)
{
    return strncmp(key, prefix, strlen(prefix)) == 0;
}

static corf_status restore_entry(job *self, arena *memory, const char *key, slice value)
{
#define UNPACK(type) wire_unpack(memory, &saved__##type##__descriptor, value.data, value.size)
    if (strcmp(key, "job") == 0)
        return restore_job(self, UNPACK(job));
    if (begins(key, "table/"))
        return restore_table(self, UNPACK(table));
    if (begins(key, "departed/"))
        return restore_departure(self, UNPACK(departure));
#undef UNPACK
    if (strcmp(key, "map") == 0) {
        self->map = keep(self, value);
        return map_restore(self,
                           wire_unpack(memory, &wire__map__descriptor, value.data, value.size));
    }
    if (begins(key, "state/"))
        state_put(self, key + strlen("state/"), value);
    else if (begins(key, "journal/") && self->journal.count < self->position)
        must(list_push(&self->journal, keep(self, value)));
    else
        return fail(CORF_CORRUPT, "it is not one of the coordinator's");
    return CORF_OK;
}

corf_status coordinator_restore(job *self, const char *key, slice value, nanoseconds now)
{
    self->now = self->swept_at = now;
    arena memory;
    arena_init_unbounded(&memory);
    corf_status status = restore_entry(self, &memory, key, value);
    arena_free(&memory);
    return status == CORF_OK ? CORF_OK : fail_within(status, "entry '%s'", key);
}
