#include "coordinator/control/admin.h"

#include "coordinator/control/explain.h"
#include "coordinator/control/status.h"

#define STATUS WIRE__REQUEST__WHAT_STATUS
#define DRAIN WIRE__REQUEST__WHAT_DRAIN
#define STOP WIRE__REQUEST__WHAT_STOP

enum { MOST_REQUESTS = 256 };

/* A status waits this long for the servers' present metrics, then makes do with older ones. */
static const nanoseconds poll_time = 500 * MILLISECOND;

static void conclude(job_admin *self, size_t index, corf_status status, slice payload)
{
    const admin_request *request = &self->requests.items[index];
    answer_stranger(&self->modules->job, request->peer,
                    answer_to(request->channel, request->number), status, payload);
    list_remove(&self->requests, index, 1);
}

static void poll_usage(job_modules *modules, admin_request *request)
{
    request->deadline = modules->job.now + poll_time;
    if (placement_has_data(&modules->placement))
        request->poll = journal_poll_usage(&modules->journal);
}

static corf_status find_server(const job_modules *modules, const char *name, uint64_t *incarnation)
{
    const member *server = roster_find_name(&modules->roster, name);
    if (member_as_server(server) == NULL) {
        char names[REASON_SIZE] = "";
        journal_list_servers(&modules->journal, names, "; it has ", UINT64_MAX);
        return fail(CORF_NOT_FOUND, "the job has no server named '%.255s'%s", name, names);
    }
    *incarnation = server->id.incarnation;
    return CORF_OK;
}

static corf_status begin(job_modules *modules, admin_request *request, const Wire__Request *message)
{
    if (request->kind == DRAIN)
        TRY(find_server(modules, message->drain, &request->server));
    bool may_lose_tables = message->ending == CORF_END_PLAIN && !modules->job.stopping &&
                           !job_can_save(&modules->job) && placement_has_data(&modules->placement);
    if (request->kind == STOP && !may_lose_tables)
        return stopping_request(&modules->stopping, message->ending);
    poll_usage(modules, request);
    request->is_unchecked = request->kind != STATUS;
    request->scrubs = request->kind == STATUS && request->poll != 0 && message->status;
    return CORF_OK;
}

/* The sender has no heartbeats, so without this its time-out would blame a silent coordinator. */
static void tell_what_is_awaited(job_modules *modules, const admin_request *request)
{
    char text[REASON_SIZE] = "";
    if (!placement_is_serving(&modules->placement) || roster_is_unconfirmed(&modules->roster))
        explain_wait(modules, NULL, text);
    else if (modules->checkpoints.attempt.phase != CHECKPOINT_IDLE)
        checkpoints_explain(&modules->checkpoints, text);
    const member *server = roster_find(&modules->roster, request->server);
    if (text[0] == '\0' && server != NULL)
        draining_explain(&modules->draining, server, text);
    Wire__Answer answer = answer_to(request->channel, request->number);
    answer.awaited = text[0] != '\0' ? text : "the servers";
    answer_stranger(&modules->job, request->peer, answer, CORF_OK, (slice){0});
}

bool admin_receive(job_admin *self, peer_id peer, const Wire__Request *message)
{
    EACH (request, &self->requests) {
        if (request->peer == peer && request->number == message->number) {
            tell_what_is_awaited(self->modules, request);
            return false;
        }
    }
    size_t index = self->requests.count;
    if (index == MOST_REQUESTS)
        return false;
    admin_request request = {.peer = peer,
                             .channel = message->channel,
                             .number = message->number,
                             .kind = message->what_case};
    corf_status status = begin(self->modules, &request, message);
    must(list_push(&self->requests, request));
    if (status != CORF_OK)
        conclude(self, index, status, (slice){0});
    return true;
}

void admin_forget_peer(job_admin *self, peer_id peer)
{
    for (size_t i = self->requests.count; i-- > 0;)
        if (self->requests.items[i].peer == peer)
            list_remove(&self->requests, i, 1);
}

void admin_refuse_stops(job_admin *self, corf_status status)
{
    for (size_t i = self->requests.count; i-- > 0;)
        if (self->requests.items[i].kind == STOP)
            conclude(self, i, status, (slice){0});
}

static bool has_scrub(const job_modules *modules, const admin_request *request)
{
    return request->scrubs && modules->scrub.concluded > request->poll;
}

bool admin_wants_scrub(const job_admin *self)
{
    EACH (request, &self->requests)
        if (request->scrubs && !has_scrub(self->modules, request))
            return true;
    return false;
}

static bool has_poll(const job_modules *modules, const admin_request *request)
{
    return modules->job.now >= request->deadline ||
           journal_applied(&modules->journal) >= request->poll;
}

static corf_status check_and_begin(job_modules *modules, const admin_request *request)
{
    if (request->kind == DRAIN) {
        server_member *server = member_as_server(roster_find(&modules->roster, request->server));
        return server != NULL ? draining_order(&modules->draining, server) : CORF_OK;
    }
    if (!modules->job.stopping)
        TRY(scans_check_saved(&modules->scans));
    return stopping_request(&modules->stopping, CORF_END_PLAIN);
}

/* These begin only when the servers have said which tables have changed, and how large they are. */
bool admin_check_requests(job_admin *self)
{
    bool has_stopped = false;
    for (size_t i = self->requests.count; i-- > 0;) {
        admin_request *request = &self->requests.items[i];
        bool awaits_servers =
            request->kind == DRAIN && roster_is_unconfirmed(&self->modules->roster);
        if (!request->is_unchecked || awaits_servers || !has_poll(self->modules, request))
            continue;
        request->is_unchecked = false;
        corf_status status = check_and_begin(self->modules, request);
        has_stopped |= status == CORF_OK && request->kind == STOP;
        if (status != CORF_OK)
            conclude(self, i, status, (slice){0});
    }
    return has_stopped;
}

static bool is_done(const job_modules *modules, const admin_request *request)
{
    if (modules->job.outcome != JOB_GOES_ON)
        return true;
    if (request->kind == DRAIN)
        return roster_find(&modules->roster, request->server) == NULL;
    if (request->scrubs)
        return has_scrub(modules, request) || modules->job.data_lost;
    return request->kind == STATUS && has_poll(modules, request);
}

static corf_status outcome_of(const job_modules *modules, const admin_request *request)
{
    if (request->kind == STOP && modules->job.stop_has_failed)
        return fail(CORF_ABORTED, "nothing more was saved: %s", modules->job.failure.text);
    if (request->kind != DRAIN)
        return CORF_OK;
    const departure *record = roster_find_departure(&modules->roster, request->server);
    if (record != NULL && record->cause == CAUSE_DRAINED)
        return CORF_OK;
    return fail(CORF_ABORTED, "the handover was not finished: %s",
                record != NULL ? record->text : "the job has ended");
}

void admin_answer_requests(job_admin *self)
{
    job_modules *modules = self->modules;
    for (size_t i = self->requests.count; i-- > 0;) {
        const admin_request *request = &self->requests.items[i];
        if (!is_done(modules, request))
            continue;
        slice json = {0};
        if (request->kind == STATUS)
            json = status_json(modules, has_scrub(modules, request));
        conclude(self, i, outcome_of(modules, request), json);
        slice_drop(&json);
    }
}

bool admin_poll_status(job_admin *self, bool asks)
{
    if (asks && self->shell.kind != STATUS) {
        self->shell.kind = STATUS;
        poll_usage(self->modules, &self->shell);
    }
    return self->shell.kind == STATUS && is_done(self->modules, &self->shell);
}

slice admin_take_status(job_admin *self)
{
    self->shell = (admin_request){0};
    return status_json(self->modules, false);
}
