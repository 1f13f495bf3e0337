/* The rendezvous: who may join, under what name, and when the job can begin. */
#include <stdio.h>

#include "common/halves.h"
#include "coordinator/job.h"

/* How long the servers of a restored job are given, once new ones are asking for their place. */
static const nanoseconds old_servers_time = 5 * SECOND;

static size_t count_role(const job *self, Wire__Join__Role role)
{
    size_t count = 0;
    EACH (one, &self->members)
        count += (*one)->role == role;
    return count;
}

static void describe_settings(const Wire__Settings *settings, char *text, size_t size)
{
    snprintf(text, size, "mode=%s", corf_mode_name((corf_mode)settings->mode));
    if (settings->mode == CORF_SYNC)
        text_append(text, size, ", batches_per_step=%u", settings->batches_per_step);
    if (settings->mode == CORF_SYNC)
        text_append(text, size, ", wire_type=%s", wire_type_name((corf_type)settings->wire_type));
    if (settings->mode == CORF_HALF_ASYNC && settings->staleness >= 0)
        text_append(text, size, ", staleness=%d", settings->staleness);
    if (settings->mode == CORF_GEO)
        text_append(text, size, ", geo_steps=%u", settings->geo_steps);
    text_append(text, size, ", max_attempts=%u, elastic=%s", settings->max_attempts,
                settings->elastic ? "true" : "false");
}

static corf_status check_settings(const job *self, const Wire__Settings *asked)
{
    if (asked == NULL || asked->mode > CORF_GEO || asked->max_attempts == 0 ||
        !is_wire_type(asked->wire_type) || asked->batches_per_step > MAX_BATCHES_PER_STEP)
        return fail(CORF_INVALID, "malformed message: a trainer's settings are out of range");
    if (count_role(self, WIRE__JOIN__ROLE__TRAINER) == 0)
        return CORF_OK;
    char ours[160];
    char theirs[160];
    describe_settings(&self->settings, ours, sizeof ours);
    describe_settings(asked, theirs, sizeof theirs);
    if (strcmp(ours, theirs) != 0)
        return fail(CORF_CONFLICT, "the job's trainers run with %s, but this one asks for %s", ours,
                    theirs);
    return CORF_OK;
}

static corf_status check_fixed_group(const job *self, const Wire__Join *join)
{
    if (self->started && self->shrunk_by[0] == '\0' && self->trainers.count > 0)
        return fail(CORF_CONFLICT, "the job is not elastic, and its %zu trainers have started",
                    self->trainers.count);
    EACH (one, &self->members)
        if ((*one)->role == WIRE__JOIN__ROLE__TRAINER && !(*one)->admitted &&
            join->launcher_rank >= 0 && (*one)->launcher_rank == join->launcher_rank)
            return fail(CORF_CONFLICT,
                        "rank %d is taken by %s, and the job is not elastic; under a launcher "
                        "such as torchrun, use `corf run --once`",
                        join->launcher_rank, (*one)->name);
    return CORF_OK;
}

static corf_status check_trainer(const job *self, const Wire__Join *join)
{
    TRY(failure_raise(&self->failed));
    TRY(check_settings(self, join->settings));
    if (join->launcher_rank >= CORF_MAX_TRAINERS || join->launcher_size > CORF_MAX_TRAINERS)
        return fail(CORF_LIMIT, "a job may have %d trainers at most", CORF_MAX_TRAINERS);
    if (count_role(self, WIRE__JOIN__ROLE__TRAINER) >= self->config.most_trainers)
        return fail(CORF_LIMIT, "the job has its maximum of %u trainers; see --trainers",
                    self->config.most_trainers);
    return join->settings->elastic ? CORF_OK : check_fixed_group(self, join);
}

/* One that is on its way out may be replaced before it has gone. */
static size_t count_lasting_servers(const job *self)
{
    size_t count = 0;
    EACH (one, &self->servers)
        count += !(*one)->draining && (*one)->closed_at == NEVER;
    return count;
}

static corf_status check_server(const job *self, const Wire__Join *join)
{
    if (join->n_shards == 0 || join->n_shards > MAX_WORKERS)
        return fail(CORF_INVALID, "malformed message: a server has %zu workers", join->n_shards);
    for (size_t i = 0; i < join->n_shards; i++)
        TRY(address_check_remote(join->shards[i]));
    if (self->servers.count >= CORF_MAX_PARTITIONS)
        return fail(CORF_LIMIT, "the job has its maximum of %d servers", CORF_MAX_PARTITIONS);
    if (!self->config.spare_servers && !self->partitions_open &&
        count_lasting_servers(self) >= self->config.partitions)
        return fail(CORF_LIMIT,
                    "a job may have as many servers as partitions, %u; see --partitions",
                    self->config.partitions);
    if (join->folder == self->config.folder)
        return CORF_OK;
    if (join->folder == 0 || !job_has_folder(self))
        return fail(CORF_CONFLICT, "the %s has a --checkpoint-dir, and the %s has none",
                    join->folder == 0 ? "coordinator" : "server",
                    join->folder == 0 ? "server" : "coordinator");
    return fail(CORF_CONFLICT, "the server's --checkpoint-dir is not the coordinator's folder; on "
                               "several machines it must be on a shared file system");
}

static corf_status check(job *self, const Wire__Join *join)
{
    if (self->stopping)
        return fail(CORF_UNAVAILABLE, "the job is stopping");
    if (self->data_lost)
        return failure_raise(&self->failed);
    if (join->name[0] != '\0') {
        TRY(text_check_name("the member's name", join->name, CORF_MAX_NAME));
        const member *other = member_named(self, join->name);
        if (other != NULL)
            return fail(CORF_CONFLICT, "the name '%s' is taken by process %u on %s", join->name,
                        other->pid, other->host);
    }
    if (join->role == WIRE__JOIN__ROLE__TRAINER)
        return check_trainer(self, join);
    if (join->role == WIRE__JOIN__ROLE__SERVER)
        return check_server(self, join);
    if (join->role != WIRE__JOIN__ROLE__CLIENT)
        return fail(CORF_INVALID, "malformed message: there is no role %d", join->role);
    if (count_role(self, WIRE__JOIN__ROLE__CLIENT) >= MOST_CLIENTS)
        return fail(CORF_LIMIT, "the job has its maximum of %d clients", MOST_CLIENTS);
    return CORF_OK;
}

static bool wants_place_of(const Wire__Join *join, const member *known)
{
    return strcmp(known->name, join->name) == 0 ||
           (join->launcher_rank >= 0 && known->launcher_rank == join->launcher_rank) ||
           (join->n_shards > 0 && known->shards.count > 0 &&
            strcmp(known->shards.items[0].address, join->shards[0]) == 0);
}

/* A member whose connection has closed is given a moment to come back, but not when another is
 * there to take its place. */
static member *find_replaced(job *self, const Wire__Join *join)
{
    bool full = join->role == WIRE__JOIN__ROLE__TRAINER &&
                (!self->settings.elastic || self->trainers.count >= self->config.most_trainers);
    EACH (one, &self->members) {
        bool same = wants_place_of(join, *one);
        if ((*one)->closed_at != NEVER && (*one)->role == join->role && (same || full))
            return *one;
    }
    return NULL;
}

static void choose_name(job *self, const Wire__Join *join, char name[NAME_SIZE])
{
    const char *role = member_role_name(join->role);
    text_copy(name, NAME_SIZE, join->name);
    if (name[0] == '\0' && join->role == WIRE__JOIN__ROLE__TRAINER && join->launcher_rank >= 0)
        snprintf(name, NAME_SIZE, "%s-%d", role, join->launcher_rank);
    for (size_t i = count_role(self, join->role); name[0] == '\0' || member_named(self, name); i++)
        snprintf(name, NAME_SIZE, "%s-%zu", role, i);
}

static member *enrol(job *self, uint64_t incarnation, const Wire__Join *join)
{
    char name[NAME_SIZE];
    choose_name(self, join, name);
    member *added = member_add(self, incarnation);
    TEXT_COPY(added->name, name);
    TEXT_COPY(added->host, join->host);
    added->role = join->role;
    added->pid = join->pid;
    added->launcher_rank = MAX(join->launcher_rank, -1);
    added->launcher_size = join->launcher_size;
    added->arrival = ++self->ticks;

    if (join->role == WIRE__JOIN__ROLE__TRAINER) {
        self->announce |= !self->has_settings || self->settings.mode != join->settings->mode;
        job_take_settings(self, join->settings);
        self->empty_since = NEVER;
        if (join->launcher_rank >= 0)
            self->came[join->launcher_rank] = true;
    }
    if (join->role == WIRE__JOIN__ROLE__SERVER) {
        must(list_push(&self->servers, added));
        added->capacity = join->capacity;
        for (size_t i = 0; i < join->n_shards; i++) {
            must(list_push(&added->shards, (follower){0}));
            TEXT_COPY(added->shards.items[i].address, join->shards[i]);
        }
    }
    job_event(self, LOG_INFO, "%s joined: process %u on %s", name, added->pid, added->host);
    self->dirty = self->unsettled = true;
    return added;
}

/* A server has the map from the journal. On a slow link, a copy here would keep it from serving
 * while others already call on it. */
static void welcome(job *self, const member *admitted)
{
    Wire__Answer answer = answer_to(LANE_GENERAL, admitted->lanes[LANE_GENERAL].number);
    slice map = admitted->role != WIRE__JOIN__ROLE__SERVER ? self->map : (slice){0};
    answer_now(self, admitted, admitted->peer, &answer, CORF_OK, map);
}

/* While no member of a restored job has shown itself, newcomers are left to ask again. The job is
 * taken to be gone once new servers have come for the places of all the old. */
static bool may_be_stale(job *self, const Wire__Join *join)
{
    if (self->restored_at == NEVER)
        return false;
    if (!self->newcomers_wait)
        job_event(self, LOG_WARNING,
                  "newcomers must wait until a member of the stored job is back, or its servers "
                  "have been given up");
    self->newcomers_wait = true;
    bool all = true;
    EACH (server, &self->servers) {
        (*server)->challenged |= wants_place_of(join, *server);
        all &= (*server)->challenged;
    }
    if (all &&
        self->now - self->restored_at > MIN(self->config.heartbeat_timeout, old_servers_time))
        self->outcome = JOB_STALE;
    return true;
}

void joining_receive(job *self, peer_id peer, uint64_t incarnation, const Wire__Request *message)
{
    const Wire__Join *join = message->join;
    member *known = member_find(self, incarnation);
    if (known != NULL && known->admitted && known->lanes[LANE_GENERAL].number == message->number)
        welcome(self, known);
    if (known != NULL || may_be_stale(self, join))
        return;
    const member *namesake = member_named(self, join->name);
    if (namesake != NULL && namesake->peer == 0)
        return; /* it may have died while the coordinator was away */

    for (member *old; (old = find_replaced(self, join)) != NULL;)
        member_dismiss(self, old, CAUSE_REPLACED,
                       fail(CORF_EVICTED,
                            "%s is gone: its connection closed, and another has come "
                            "in its place",
                            old->name));
    corf_status status = check(self, join);
    if (status != CORF_OK) {
        job_event(self, LOG_INFO, "refused a %s: %s", member_role_name(join->role), error_text());
        Wire__Answer answer = answer_to(message->lane, message->number);
        answer_now(self, NULL, peer, &answer, status, (slice){0});
        return;
    }
    member *added = enrol(self, incarnation, join);
    added->peer = peer;
    added->lanes[LANE_GENERAL].number = message->number;
    Wire__View view = view_for(self, added);
    view_send(self, added, &view);
}

uint32_t joining_trainers_needed(const job *self)
{
    uint32_t needed = self->config.least_trainers;
    EACH (one, &self->members)
        if ((*one)->role == WIRE__JOIN__ROLE__TRAINER && !self->settings.elastic)
            needed = MAX(needed, (uint32_t)MAX((*one)->launcher_size, 0));
    return needed;
}

/* The launcher's order first; then those that have no rank from it, as they came. */
static int by_launcher_then_arrival(const void *first, const void *second)
{
    const member *a = *(member *const *)first;
    const member *b = *(member *const *)second;
    if (a->launcher_rank != b->launcher_rank)
        return (uint32_t)a->launcher_rank < (uint32_t)b->launcher_rank ? -1 : 1;
    return a->arrival < b->arrival ? -1 : 1;
}

static bool trainers_may_enter(const job *self, size_t waiting)
{
    if (self->started)
        return self->settings.elastic || self->trainers.count == 0;
    return waiting >= joining_trainers_needed(self);
}

static void rank_trainer(job *self, member *trainer)
{
    bool launchers = !self->settings.elastic && trainer->launcher_rank >= 0;
    trainer->rank = launchers ? trainer->launcher_rank : (int32_t)self->trainers.count;
    steps_resume(self, trainer);
    must(list_push(&self->trainers, trainer));
    roster_note_arrival(self, trainer);
}

void joining_settle(job *self)
{
    members entering = {0};
    size_t waiting = 0;
    EACH (one, &self->members)
        waiting += !(*one)->admitted && (*one)->role == WIRE__JOIN__ROLE__TRAINER;
    if (waiting > 0 && !self->settings.elastic && self->trainers.count == 0)
        self->started = false;
    bool ready = job_has_data(self) && self->placement.loading == 0;
    bool trainers_too = waiting > 0 && ready && trainers_may_enter(self, waiting);
    EACH (one, &self->members) {
        Wire__Join__Role role = (*one)->role;
        bool may = role == WIRE__JOIN__ROLE__TRAINER ? trainers_too
                                                     : ready || role == WIRE__JOIN__ROLE__SERVER;
        if (!(*one)->admitted && may)
            must(list_push(&entering, *one));
    }
    if (entering.count == 0)
        return;

    qsort(entering.items, entering.count, sizeof(member *), by_launcher_then_arrival);
    EACH (one, &entering) {
        (*one)->admitted = true;
        if ((*one)->role == WIRE__JOIN__ROLE__TRAINER)
            rank_trainer(self, *one);
        if ((*one)->role != WIRE__JOIN__ROLE__SERVER)
            journal_append(self, &RECORD(ADMIT, admit, (*one)->incarnation));
    }
    if (trainers_too) {
        self->started = self->announce = true;
        self->generation++;
        memset(self->came, 0, sizeof self->came);
    }
    EACH (one, &entering)
        welcome(self, *one);
    self->dirty = true;
    free(entering.items);
}
