#include "coordinator/membership/joining.h"

#include <stdio.h>

#include "common/numeric/halves.h"
#include "coordinator/core/listing.h"

enum { MOST_CLIENTS = 8192, SETTINGS_TEXT_SIZE = 160 };

/* How long the servers of a restored job are given, once new ones are asking for their place. */
static const nanoseconds old_servers_time = 5 * SECOND;

/* Whether a new server has asked for the name or the address of this restored one. */
DEFINE_FACET(is_challenged, bool, FACET_JOINING)

static void describe_settings(const Wire__Settings *settings, char *text, size_t size)
{
    snprintf(text, size, "mode=%s", corf_mode_name((corf_mode)settings->mode));
    if (settings->mode == CORF_SYNC)
        text_append(text, size, ", batches_per_step=%u, wire_type=%s", settings->batches_per_step,
                    wire_type_name((corf_type)settings->wire_type));
    if (settings->mode == CORF_HALF_ASYNC && settings->staleness >= 0)
        text_append(text, size, ", staleness=%d", settings->staleness);
    if (settings->mode == CORF_GEO)
        text_append(text, size, ", geo_steps=%u", settings->geo_steps);
    text_append(text, size, ", max_attempts=%u, elastic=%s", settings->max_attempts,
                settings->elastic ? "true" : "false");
}

static corf_status check_settings(const roster *roster, const Wire__Settings *settings)
{
    if (settings == NULL || settings->mode > CORF_GEO || settings->max_attempts == 0 ||
        !is_wire_type(settings->wire_type) || settings->batches_per_step > MAX_BATCHES_PER_STEP)
        return fail(CORF_INVALID, "malformed message: a trainer's settings are out of range");
    if (roster_count(roster, ROLE_TRAINER) == 0)
        return CORF_OK;
    char ours[SETTINGS_TEXT_SIZE];
    char theirs[SETTINGS_TEXT_SIZE];
    describe_settings(&roster->job->settings, ours, sizeof ours);
    describe_settings(settings, theirs, sizeof theirs);
    if (strcmp(ours, theirs) != 0)
        return fail(CORF_CONFLICT, "the job's trainers run with %s, but this one asks for %s", ours,
                    theirs);
    return CORF_OK;
}

static bool is_waiting_trainer(const member *candidate)
{
    return candidate->id.role == ROLE_TRAINER && !candidate->admitted;
}

static corf_status check_fixed_group(const roster *roster, const Wire__Join *join)
{
    if (roster->started && roster->shrunk_by[0] == '\0' && roster->trainers.count > 0)
        return fail(CORF_CONFLICT, "the job is not elastic, and its %zu trainers have started",
                    roster->trainers.count);
    EACH_MEMBER (member, roster)
        if (is_waiting_trainer(member) && join->launcher_rank >= 0 &&
            member->id.launcher_rank == join->launcher_rank)
            return fail(CORF_CONFLICT,
                        "rank %d is taken by %s, and the job is not elastic; under a launcher "
                        "such as torchrun, use `corf run --once`",
                        join->launcher_rank, member->id.name);
    return CORF_OK;
}

static corf_status check_trainer(const roster *roster, const Wire__Join *join)
{
    uint32_t most = roster->job->config.most_trainers;
    TRY(failure_raise(&roster->job->failure));
    TRY(check_settings(roster, join->settings));
    if (join->launcher_rank >= CORF_MAX_TRAINERS || join->launcher_size > CORF_MAX_TRAINERS)
        return fail(CORF_LIMIT, "a job may have %d trainers at most", CORF_MAX_TRAINERS);
    if (roster_count(roster, ROLE_TRAINER) >= most)
        return fail(CORF_LIMIT, "the job has its maximum of %u trainers; see --trainers", most);
    return join->settings->elastic ? CORF_OK : check_fixed_group(roster, join);
}

/* A server that is on its way out may be replaced before it has gone. */
static size_t count_lasting_servers(const roster *roster)
{
    size_t count = 0;
    EACH_SERVER (server, roster)
        count += !server->draining && server->member.closed_at == NEVER;
    return count;
}

static corf_status check_server(const roster *roster, const Wire__Join *join)
{
    const job *job = roster->job;
    if (join->n_shards == 0 || join->n_shards > MAX_WORKERS)
        return fail(CORF_INVALID, "malformed message: a server has %zu workers", join->n_shards);
    for (size_t i = 0; i < join->n_shards; i++)
        TRY(address_check_remote(join->shards[i]));
    if (roster->servers.count >= CORF_MAX_PARTITIONS)
        return fail(CORF_LIMIT, "the job has its maximum of %d servers", CORF_MAX_PARTITIONS);
    if (!job->config.spare_servers && !job->partitions_open &&
        count_lasting_servers(roster) >= job->config.partitions)
        return fail(CORF_LIMIT,
                    "a job may have as many servers as partitions, %u; see --partitions",
                    job->config.partitions);
    if (join->folder == job->config.folder)
        return CORF_OK;
    if (join->folder == 0 || !job_has_folder(job))
        return fail(CORF_CONFLICT, "the %s has a --checkpoint-dir, and the %s has none",
                    join->folder == 0 ? "coordinator" : "server",
                    join->folder == 0 ? "server" : "coordinator");
    return fail(CORF_CONFLICT, "the server's --checkpoint-dir is not the coordinator's folder; on "
                               "several machines it must be on a shared file system");
}

static corf_status check_join(const roster *roster, const Wire__Join *join)
{
    if (roster->job->stopping)
        return fail(CORF_UNAVAILABLE, "the job is stopping");
    if (roster->job->data_lost)
        return failure_raise(&roster->job->failure);
    if (join->name[0] != '\0') {
        TRY(text_check_name("the member's name", join->name, CORF_MAX_NAME));
        const member *namesake = roster_find_name(roster, join->name);
        if (namesake != NULL)
            return fail(CORF_CONFLICT, "the name '%s' is taken by process %u on %s", join->name,
                        namesake->id.pid, namesake->id.host);
    }
    if (join->role == ROLE_TRAINER)
        return check_trainer(roster, join);
    if (join->role == ROLE_SERVER)
        return check_server(roster, join);
    if (join->role != ROLE_CLIENT)
        return fail(CORF_INVALID, "malformed message: there is no role %d", join->role);
    if (roster_count(roster, ROLE_CLIENT) >= MOST_CLIENTS)
        return fail(CORF_LIMIT, "the job has its maximum of %d clients", MOST_CLIENTS);
    return CORF_OK;
}

static bool wants_place_of(const Wire__Join *join, const member *incumbent)
{
    const server_member *server = member_as_server(incumbent);
    return strcmp(incumbent->id.name, join->name) == 0 ||
           (join->launcher_rank >= 0 && incumbent->id.launcher_rank == join->launcher_rank) ||
           (join->n_shards > 0 && server != NULL &&
            strcmp(server->shards.items[0].address, join->shards[0]) == 0);
}

/* A member whose connection has closed is given a moment to come back, but not when another is
 * there to take its place. */
static member *find_replaced(const roster *roster, const Wire__Join *join)
{
    const job *job = roster->job;
    bool is_full = join->role == ROLE_TRAINER &&
                   (!job->settings.elastic || roster->trainers.count >= job->config.most_trainers);
    EACH_MEMBER (member, roster)
        if (member->closed_at != NEVER && member->id.role == join->role &&
            (is_full || wants_place_of(join, member)))
            return member;
    return NULL;
}

static void choose_name(const roster *roster, const Wire__Join *join, char name[NAME_SIZE])
{
    const char *role = member_role_name(join->role);
    text_copy(name, NAME_SIZE, join->name);
    if (name[0] == '\0' && join->role == ROLE_TRAINER && join->launcher_rank >= 0)
        snprintf(name, NAME_SIZE, "%s-%d", role, join->launcher_rank);
    for (size_t i = roster_count(roster, join->role);
         name[0] == '\0' || roster_find_name(roster, name) != NULL; i++)
        snprintf(name, NAME_SIZE, "%s-%zu", role, i);
}

static member *enrol(job_joining *self, uint64_t incarnation, const Wire__Join *join, peer_id peer)
{
    job *job = self->job;
    char name[NAME_SIZE];
    choose_name(self->roster, join, name);
    member *newcomer = roster_enrol(self->roster, incarnation, join, name, peer);
    if (join->role == ROLE_TRAINER) {
        if (!job->has_settings || job->settings.mode != join->settings->mode)
            job_announce(job);
        job_take_settings(job, join->settings);
        if (join->launcher_rank >= 0)
            self->came[join->launcher_rank] = true;
    }
    job_log(job, LOG_INFO, "%s joined: process %u on %s", name, join->pid, newcomer->id.host);
    return newcomer;
}

/* A server has the map from the journal. On a slow link, a copy here would keep it from serving
 * while others already call on it. */
static void welcome(job_joining *self, const member *newcomer)
{
    answers_send(self->answers, newcomer,
                 answer_to(CHANNEL_GENERAL, newcomer->channels[CHANNEL_GENERAL].number),
                 newcomer->id.role != ROLE_SERVER ? self->placement->map : (slice){0});
}

/* While no member of a restored job has shown itself, newcomers are left to ask again. The job is
 * taken to be gone once new servers have come for the places of all the old. */
static void challenge_restored_job(job_joining *self, const Wire__Join *join)
{
    job *job = self->job;
    if (!self->has_logged_wait)
        job_log(job, LOG_WARNING,
                "newcomers must wait until a member of the stored job is back, or its servers "
                "have been given up");
    self->has_logged_wait = true;
    bool are_all_challenged = true;
    EACH_SERVER (server, self->roster) {
        *is_challenged(&server->member) |= wants_place_of(join, &server->member);
        are_all_challenged &= *is_challenged(&server->member);
    }
    if (are_all_challenged &&
        job->now - self->roster->restored_at > MIN(job->config.heartbeat_timeout, old_servers_time))
        job_end(job, JOB_STALE);
}

void joining_receive(job_joining *self, peer_id peer, uint64_t incarnation,
                     const Wire__Request *message)
{
    const Wire__Join *join = message->join;
    const member *known = roster_find(self->roster, incarnation);
    if (known != NULL) {
        if (known->admitted && known->channels[CHANNEL_GENERAL].number == message->number)
            welcome(self, known);
        return;
    }
    if (roster_is_unconfirmed(self->roster)) {
        challenge_restored_job(self, join);
        return;
    }
    const member *namesake = roster_find_name(self->roster, join->name);
    if (namesake != NULL && namesake->peer == 0)
        return; /* it may have died while the coordinator was away */

    for (member *old; (old = find_replaced(self->roster, join)) != NULL;)
        departures_dismiss(
            self->departures, old, CAUSE_REPLACED,
            fail(CORF_EVICTED,
                 "%s is gone: its connection closed, and another has come in its place",
                 old->id.name));
    corf_status status = check_join(self->roster, join);
    if (status != CORF_OK) {
        job_log(self->job, LOG_INFO, "refused a %s: %s", member_role_name(join->role),
                error_text());
        answer_stranger(self->job, peer, answer_to(message->channel, message->number), status,
                        (slice){0});
        return;
    }
    member *newcomer = enrol(self, incarnation, join, peer);
    reply_cache_begin(&newcomer->channels[CHANNEL_GENERAL], message->number);
    views_send(self->views, newcomer, answers_view(self->answers, newcomer));
}

static uint32_t count_trainers_needed(const roster *roster)
{
    uint32_t needed = roster->job->config.least_trainers;
    EACH_MEMBER (member, roster)
        if (member->id.role == ROLE_TRAINER && !roster->job->settings.elastic)
            needed = MAX(needed, (uint32_t)MAX(member->launcher_size, 0));
    return needed;
}

/* The launcher's order comes first, and then those that have no rank from it, as they came. */
static int by_launcher_then_arrival(const void *first, const void *second)
{
    const member *a = *(member *const *)first;
    const member *b = *(member *const *)second;
    if (a->id.launcher_rank != b->id.launcher_rank)
        return (uint32_t)a->id.launcher_rank < (uint32_t)b->id.launcher_rank ? -1 : 1;
    return a->arrival < b->arrival ? -1 : 1;
}

static bool may_trainers_enter(job_joining *self)
{
    roster *roster = self->roster;
    size_t waiting = 0;
    EACH_MEMBER (member, roster)
        waiting += is_waiting_trainer(member);
    if (waiting == 0)
        return false;
    bool is_elastic = self->job->settings.elastic;
    if (!is_elastic && roster->trainers.count == 0)
        roster_await_start(roster);
    return placement_is_serving(self->placement) &&
           (roster->started ? is_elastic : waiting >= count_trainers_needed(roster));
}

static void admit(job_joining *self, member *newcomer)
{
    roster_admit(self->roster, newcomer);
    if (newcomer->id.role == ROLE_TRAINER) {
        clocks_resume(self->roster, newcomer);
        directory_note_arrival(self->directory, newcomer);
    }
    if (newcomer->id.role != ROLE_SERVER)
        journal_append(self->journal, &RECORD(ADMIT, admit, newcomer->id.incarnation));
}

/* Look-ahead in SYNC names steps, so the shards must count as the trainers do. They have not heard
 * of the steps of earlier trainers that ran in another mode. */
static void brief_shards(job_joining *self)
{
    const job *job = self->job;
    if (job_is_sync(job) && job->global_step > 0 && self->roster->trainers.count == 0)
        journal_append(self->journal, &RECORD(STEP, step, job->global_step));
}

void joining_reconcile(job_joining *self)
{
    const bool may_enter[] = {[ROLE_TRAINER] = may_trainers_enter(self),
                              [ROLE_CLIENT] = placement_is_serving(self->placement),
                              [ROLE_SERVER] = true};
    member_list newcomers = {0};
    EACH_MEMBER (member, self->roster)
        if (!member->admitted && may_enter[member->id.role])
            must(list_push(&newcomers, member));
    if (newcomers.count == 0)
        return;

    qsort(newcomers.items, newcomers.count, sizeof(member *), by_launcher_then_arrival);
    if (may_enter[ROLE_TRAINER])
        brief_shards(self);
    EACH_POINTER (newcomer, &newcomers)
        admit(self, newcomer);
    if (may_enter[ROLE_TRAINER]) {
        roster_start(self->roster);
        memset(self->came, 0, sizeof self->came);
    }
    EACH_POINTER (newcomer, &newcomers)
        welcome(self, newcomer);
    free(newcomers.items);
}

static void list_absent_ranks(const job_joining *self, const bool *is_present, bool came,
                              listing ranks)
{
    uint32_t needed = count_trainers_needed(self->roster);
    for (uint32_t rank = 0; rank < needed; rank++) {
        char number[16];
        snprintf(number, sizeof number, "%u", rank);
        if (!is_present[rank] && self->came[rank] == came)
            listing_add(&ranks, number);
    }
}

void joining_explain(const job_joining *self, char text[REASON_SIZE])
{
    size_t count = roster_count(self->roster, ROLE_TRAINER);
    text_append(text, REASON_SIZE, "trainers: %zu of %u have joined", count,
                count_trainers_needed(self->roster));
    bool is_present[CORF_MAX_TRAINERS] = {false};
    size_t ranked = 0;
    EACH_MEMBER (member, self->roster) {
        if (member->id.role == ROLE_TRAINER && member->id.launcher_rank >= 0) {
            is_present[member->id.launcher_rank] = true;
            ranked++;
        }
    }
    if (ranked == count && count > 0) {
        list_absent_ranks(self, is_present, false, LISTING(text, "; missing: rank "));
        list_absent_ranks(self, is_present, true, LISTING(text, "; came and went: rank "));
        return;
    }
    listing names = LISTING(text, ", namely ");
    EACH_MEMBER (member, self->roster)
        if (member->id.role == ROLE_TRAINER)
            listing_add(&names, member->id.name);
}
