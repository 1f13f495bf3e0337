#include "coordinator/core/roster.h"

enum { MOST_DEPARTED = 1024 };

const char *member_role_name(Wire__Join__Role role)
{
    if (role == ROLE_TRAINER)
        return "trainer";
    return role == ROLE_CLIENT ? "client" : "server";
}

static void free_member(member *self)
{
    for (rpc_channel channel = 0; channel < CHANNELS; channel++)
        reply_cache_free(&self->channels[channel]);
    for (facet kind = 0; kind < FACETS; kind++)
        free(self->facets[kind]);
    server_member *server = member_as_server(self);
    if (server != NULL) {
        EACH (shard, &server->shards) {
            free(shard->rows.items);
            free(shard->bytes.items);
        }
        free(server->shards.items);
    }
    free(self);
}

void roster_free(roster *self)
{
    EACH_MEMBER (member, self)
        free_member(member);
    free(self->members.items);
    free(self->trainers.items);
    free(self->servers.items);
    free(self->departed.items);
}

static size_t index_of(const roster *self, uint64_t incarnation)
{
    size_t index;
    list_search(&self->members, index, entry, (*entry)->id.incarnation < incarnation);
    return index;
}

member *roster_find(const roster *self, uint64_t incarnation)
{
    size_t index = index_of(self, incarnation);
    if (index == self->members.count || self->members.items[index]->id.incarnation != incarnation)
        return NULL;
    return self->members.items[index];
}

member *roster_find_name(const roster *self, const char *name)
{
    EACH_MEMBER (member, self)
        if (strcmp(member->id.name, name) == 0)
            return member;
    return NULL;
}

const departure *roster_find_departure(const roster *self, uint64_t incarnation)
{
    EACH (record, &self->departed)
        if (record->id.incarnation == incarnation)
            return record;
    return NULL;
}

const departure *roster_find_departed_name(const roster *self, const char *name)
{
    for (size_t i = self->departed.count; i-- > 0;)
        if (strcmp(self->departed.items[i].id.name, name) == 0)
            return &self->departed.items[i];
    return NULL;
}

size_t roster_count(const roster *self, Wire__Join__Role role)
{
    size_t count = 0;
    EACH_MEMBER (member, self)
        count += member->id.role == role;
    return count;
}

size_t roster_count_staying(const roster *self)
{
    size_t count = 0;
    EACH_SERVER (server, self)
        count += !server->draining;
    return count;
}

bool roster_is_unconfirmed(const roster *self)
{
    return self->restored_at != NEVER;
}

corf_status roster_check_group(const roster *self)
{
    if (self->shrunk_by[0] == '\0')
        return CORF_OK;
    return fail(CORF_MEMBERSHIP_CHANGED, "%s has left, and the job is not elastic",
                self->shrunk_by);
}

static member *add(roster *self, uint64_t incarnation, Wire__Join__Role role)
{
    ASSERT_RULE(7, roster_find(self, incarnation) == NULL);
    member *added = calloc(1, role == ROLE_SERVER ? sizeof(server_member) : sizeof(member));
    size_t index = index_of(self, incarnation);
    must(added != NULL && list_insert(&self->members, index, added));
    *added = (member){.id = {.incarnation = incarnation, .role = role},
                      .rank = -1,
                      .heard_at = self->job->now,
                      .closed_at = NEVER};
    if (role == ROLE_SERVER)
        must(list_push(&self->servers, member_as_server(added)));
    return added;
}

member *roster_enrol(roster *self, uint64_t incarnation, const Wire__Join *join, const char *name,
                     peer_id peer)
{
    member *added = add(self, incarnation, join->role);
    TEXT_COPY(added->id.name, name);
    TEXT_COPY(added->id.host, join->host);
    added->id.pid = join->pid;
    added->id.launcher_rank = MAX(join->launcher_rank, -1);
    added->launcher_size = join->launcher_size;
    added->peer = peer;
    added->arrival = ++self->ticks;
    if (join->role == ROLE_TRAINER)
        self->empty_since = NEVER;
    server_member *server = member_as_server(added);
    for (size_t i = 0; server != NULL && i < join->n_shards; i++) {
        must(list_push(&server->shards, (server_shard){0}));
        TEXT_COPY(server->shards.items[i].address, join->shards[i]);
        server->capacity = join->capacity;
    }
    return added;
}

void roster_admit(roster *self, member *newcomer)
{
    ASSERT(!newcomer->admitted);
    newcomer->admitted = true;
    self->edits++;
    if (newcomer->id.role != ROLE_TRAINER)
        return;
    bool keeps_rank = !self->job->settings.elastic && newcomer->id.launcher_rank >= 0;
    newcomer->rank = keeps_rank ? newcomer->id.launcher_rank : (int32_t)self->trainers.count;
    must(list_push(&self->trainers, newcomer));
}

void roster_start(roster *self)
{
    ASSERT(self->trainers.count > 0);
    self->started = true;
    self->generation++;
    job_announce_arrival(self->job);
}

void roster_await_start(roster *self)
{
    self->started = false;
}

void roster_drain(roster *self, server_member *server)
{
    ASSERT(!server->draining);
    server->draining = true;
    self->edits++;
}

void roster_note_shrinking(roster *self, const char *name)
{
    ASSERT(!self->job->settings.elastic && self->trainers.count > 0);
    TEXT_COPY(self->shrunk_by, name);
}

/* A saved.Member and a saved.Departure name these alike. */
#define KEEP_IDENTITY()                                                                            \
    (KEEP_AS(incarnation, self->id.incarnation), KEEP_AS(role, self->id.role),                     \
     KEEP_TEXT(name, self->id.name), KEEP_TEXT(host, self->id.host), KEEP_AS(pid, self->id.pid),   \
     KEEP_AS(launcher_rank, self->id.launcher_rank))

static void keep_departure(departure *self, archive *archive, Saved__Departure *saved)
{
    KEEP_IDENTITY();
    KEEP(at);
    KEEP(cause);
    KEEP(status);
    KEEP_TEXT(text, self->text);
}

static void add_departure(roster *self, departure *record)
{
    if (self->departed.count == MOST_DEPARTED) {
        job_store(self->job, (slice){0}, "departed/%020" PRIu64, self->departed.items[0].at);
        list_remove(&self->departed, 0, 1);
    }
    must(list_push(&self->departed, *record));
    Saved__Departure saved = SAVED__DEPARTURE__INIT;
    keep_departure(record, &(archive){0}, &saved);
    job_store_message(self->job, &saved.base, "departed/%020" PRIu64, record->at);
}

static void close_ranks(roster *self)
{
    bool is_elastic = self->job->settings.elastic;
    for (size_t i = 0; is_elastic && i < self->trainers.count; i++)
        self->trainers.items[i]->rank = (int32_t)i;
    self->generation++;
    job_announce(self->job);
    if (self->trainers.count > 0)
        return;
    self->empty_since = self->job->now;
    self->shrunk_by[0] = '\0';
    self->started &= is_elastic;
}

departure roster_remove(roster *self, member *leaver, departure_cause cause, corf_status status)
{
    ASSERT(roster_find(self, leaver->id.incarnation) == leaver);
    departure record = {.id = leaver->id, .at = ++self->ticks, .cause = cause, .status = status};
    TEXT_COPY(record.text, error_text());
    add_departure(self, &record);
    for (size_t i = self->trainers.count; i-- > 0;) {
        if (self->trainers.items[i] == leaver) {
            list_remove(&self->trainers, i, 1);
            close_ranks(self);
        }
    }
    for (size_t i = self->servers.count; i-- > 0;)
        if (&self->servers.items[i]->member == leaver)
            list_remove(&self->servers, i, 1);
    list_remove(&self->members, index_of(self, record.id.incarnation), 1);
    free_member(leaver);
    return record;
}

void roster_hear(roster *self, member *from, peer_id peer)
{
    /* A message may be read after the news that its connection has closed. */
    if (from->peer != peer)
        from->closed_at = NEVER;
    from->peer = peer;
    from->heard_at = from->spoke_at = self->job->now;
    self->restored_at = NEVER;
}

bool roster_hear_connection(roster *self, const packet *event)
{
    bool has_disconnected = false;
    EACH_MEMBER (member, self) {
        if (member->peer == event->peer && event->event == PACKET_MOVING) {
            member->heard_at = self->job->now;
        } else if (member->peer == event->peer && member->closed_at == NEVER) {
            member->closed_at = self->job->now;
            has_disconnected = true;
        }
    }
    return has_disconnected;
}

void roster_excuse(roster *self, nanoseconds stall)
{
    EACH_MEMBER (member, self) {
        member->heard_at = MIN(member->heard_at + stall, self->job->now);
        if (member->closed_at != NEVER)
            member->closed_at = MIN(member->closed_at + stall, self->job->now);
    }
}

void member_wait(member *self, activity awaited)
{
    ASSERT(awaited == WORKING || (self->activity == WORKING && self->id.role == ROLE_TRAINER));
    self->activity = awaited;
}

static void copy_numbers(number_list *list, const uint64_t *numbers, size_t count)
{
    list->count = 0;
    for (size_t i = 0; i < MIN(count, CORF_MAX_TABLES); i++)
        must(list_push(list, numbers[i]));
}

void server_note_usage(server_member *self, const Wire__Report *report)
{
    server_shard *shard = &self->shards.items[report->worker];
    if (report->n_rows == 0)
        return;
    copy_numbers(&shard->rows, report->rows, report->n_rows);
    copy_numbers(&shard->bytes, report->bytes, report->n_bytes);
}

void roster_keep(roster *self, archive *archive, Saved__Job *saved)
{
    KEEP(ticks);
    KEEP(generation);
    KEEP(started);
    KEEP_TEXT(shrunk_by, self->shrunk_by);
    archive_add(archive, self->edits);
}

static void keep_server(server_member *self, archive *archive, Saved__Member *saved)
{
    KEEP(draining);
    KEEP(capacity);
    KEEP_LENGTH(shards, &self->shards);
    for (size_t i = 0; i < self->shards.count; i++)
        KEEP_TEXT(shards[i], self->shards.items[i].address);
}

void member_keep(member *self, archive *archive, Saved__Member *saved)
{
    KEEP_IDENTITY();
    KEEP(launcher_size);
    KEEP(rank);
    KEEP(arrival);
    KEEP(admitted);
    KEEP_LAZILY(activity);
    if (!archive->restores)
        REPEATED_RESERVE(archive->memory, saved, channels, saved->n_channels = CHANNELS);
    for (rpc_channel channel = 0; channel < CHANNELS; channel++)
        reply_cache_keep(&self->channels[channel], archive,
                         KEEP_MESSAGE(channels[channel], &saved__reply_cache__descriptor, true));
    if (self->id.role == ROLE_SERVER)
        keep_server(member_as_server(self), archive, saved);
}

member *roster_restore_member(roster *self, const Saved__Member *saved)
{
    bool is_server = saved->role == ROLE_SERVER;
    if (saved->n_channels != CHANNELS || saved->role > ROLE_SERVER ||
        saved->activity >= ACTIVITIES || saved->launcher_rank >= CORF_MAX_TRAINERS ||
        saved->launcher_size > CORF_MAX_TRAINERS || is_server != (saved->n_shards > 0) ||
        saved->n_shards > MAX_WORKERS || roster_find(self, saved->incarnation) != NULL)
        return NULL;
    member *added = add(self, saved->incarnation, saved->role);
    if (is_server)
        self->restored_at = self->job->now;
    else if (saved->rank >= 0)
        must(list_push(&self->trainers, added));
    return added;
}

corf_status roster_restore_departure(roster *self, Saved__Departure *saved)
{
    if (saved == NULL || saved->cause >= CAUSES)
        return archive_damaged();
    departure record = {0};
    keep_departure(&record, &(archive){.restores = true}, saved);
    must(list_push(&self->departed, record));
    return CORF_OK;
}
