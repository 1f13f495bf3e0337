#include "coordinator/control/dispatch.h"

#include "coordinator/catalog/alterations.h"
#include "coordinator/control/explain.h"
#include "coordinator/core/disks.h"
#include "coordinator/peers/selection.h"
#include "coordinator/training/relays.h"
#include "coordinator/training/steps.h"

enum {
    ON_GENERAL = 1 << CHANNEL_GENERAL,
    ON_STEP = 1 << CHANNEL_STEP,
    ON_ANY = (1 << CHANNELS) - 1,
    TRAINERS_ONLY = 1 << CHANNELS,
    IDEMPOTENT = TRAINERS_ONLY << 1, /* the answer is not remembered, unless the handler says so */
    FENCED = IDEMPOTENT << 1,        /* it builds on what a rollback may have undone */
};

static const unsigned request_kinds[] = {
    [WIRE__REQUEST__WHAT_OPEN] = ON_GENERAL | IDEMPOTENT,
    [WIRE__REQUEST__WHAT_ALTER] = ON_GENERAL | IDEMPOTENT | FENCED,
    [WIRE__REQUEST__WHAT_STEP] = ON_STEP | TRAINERS_ONLY | FENCED,
    [WIRE__REQUEST__WHAT_BARRIER] = ON_STEP | TRAINERS_ONLY,
    [WIRE__REQUEST__WHAT_BATCHES] = ON_ANY | TRAINERS_ONLY,
    [WIRE__REQUEST__WHAT_STATE] = ON_GENERAL,
    [WIRE__REQUEST__WHAT_HOLD] = ON_GENERAL,
    [WIRE__REQUEST__WHAT_PROBE] = ON_GENERAL | IDEMPOTENT,
    [WIRE__REQUEST__WHAT_CALIBRATE] = ON_GENERAL | TRAINERS_ONLY,
    [WIRE__REQUEST__WHAT_SCAN] = ON_GENERAL | FENCED,
    [WIRE__REQUEST__WHAT_CHECKPOINT] = ON_GENERAL | IDEMPOTENT | FENCED,
    [WIRE__REQUEST__WHAT_GATHER] = ON_STEP | TRAINERS_ONLY,
    [WIRE__REQUEST__WHAT_ENLIST] = ON_STEP | TRAINERS_ONLY | FENCED,
    [WIRE__REQUEST__WHAT_OFFERS] = ON_GENERAL | IDEMPOTENT,
    [WIRE__REQUEST__WHAT_DECISION] = ON_GENERAL | FENCED,
};

/* Of these two kinds, only some actions are fenced. */
static bool has_fenced_action(const Wire__Request *message)
{
    if (message->what_case == WIRE__REQUEST__WHAT_BATCHES)
        return message->batches->action != WIRE__BATCHES__ACTION__CLOSE;
    return message->what_case == WIRE__REQUEST__WHAT_STATE &&
           (message->state->action == WIRE__STATE__ACTION__SET ||
            message->state->action == WIRE__STATE__ACTION__REMOVE);
}

static corf_status serve_step(job_modules *modules, member_request *request)
{
    TRY(steps_take_end(&modules->roster, request));
    if (rounds_engage(request->from))
        return rounds_take_update(&modules->rounds, request->from);
    member_wait(request->from, IN_STEP);
    return CORF_OK;
}

static corf_status serve(job_modules *modules, member_request *request)
{
    switch (request->message->what_case) {
    case WIRE__REQUEST__WHAT_OPEN:
        return catalog_serve_open(&modules->catalog, request);
    case WIRE__REQUEST__WHAT_ALTER:
        return alterations_serve(&modules->catalog, request);
    case WIRE__REQUEST__WHAT_STEP:
        return serve_step(modules, request);
    case WIRE__REQUEST__WHAT_BARRIER:
        return steps_serve_barrier(&modules->roster, request);
    case WIRE__REQUEST__WHAT_BATCHES:
        return loops_serve(&modules->loops, request);
    case WIRE__REQUEST__WHAT_STATE:
        return job_state_serve(&modules->state, request);
    case WIRE__REQUEST__WHAT_HOLD:
        return commits_serve_hold(&modules->commits, request);
    case WIRE__REQUEST__WHAT_PROBE:
        return health_serve_probe(&modules->health, request);
    case WIRE__REQUEST__WHAT_CALIBRATE:
        return timeouts_serve_calibrate(&modules->timeouts, request);
    case WIRE__REQUEST__WHAT_SCAN:
        return scans_serve(&modules->scans, request);
    case WIRE__REQUEST__WHAT_CHECKPOINT:
        return checkpoints_serve(&modules->checkpoints, request);
    case WIRE__REQUEST__WHAT_GATHER:
        return groups_serve(&modules->groups, request);
    case WIRE__REQUEST__WHAT_ENLIST:
        return rounds_serve_report(&modules->rounds, request);
    case WIRE__REQUEST__WHAT_OFFERS:
        return selection_serve_offers(&modules->rounds, request);
    default:
        ASSERT(request->message->what_case == WIRE__REQUEST__WHAT_DECISION);
        return selection_serve_decision(&modules->rounds, request);
    }
}

static corf_status check_and_serve(job_modules *modules, member_request *request)
{
    const Wire__Request *message = request->message;
    size_t kind = message->what_case;
    unsigned traits = kind < COUNT_OF(request_kinds) ? request_kinds[kind] : 0;
    if ((traits & 1U << message->channel) == 0)
        return fail(CORF_INVALID, "malformed message: the request is of no known kind");
    Wire__Join__Role role = request->from->id.role;
    if (role == ROLE_SERVER || (traits & TRAINERS_ONLY && role != ROLE_TRAINER))
        return fail(CORF_INVALID, "a %s cannot ask that", member_role_name(role));
    if (request->is_stale && (traits & FENCED || has_fenced_action(message)))
        return manifest_refuse_stale(&modules->manifest);
    request->is_idempotent = traits & IDEMPOTENT;
    return serve(modules, request);
}

bool dispatch_request(job_modules *modules, member_request *request)
{
    member *from = request->from;
    uint64_t number = request->message->number;
    rpc_channel channel = (rpc_channel)request->message->channel;
    reply_cache *last = &from->channels[channel];
    if (number < last->number || !from->admitted)
        return false;
    if (number == last->number && last->answered) {
        answers_repeat(&modules->answers, from, channel);
        return false;
    }
    if (number == last->number && channel == CHANNEL_STEP)
        return false; /* it is still waiting */

    reply_cache_begin(last, number);
    if (channel == CHANNEL_STEP)
        member_wait(from, WORKING);
    request->answer = answer_to(channel, number);
    corf_status status = check_and_serve(modules, request);
    if (request->fails_job && !job_has_failed(&modules->job))
        departures_fail_job(&modules->departures, status, false);
    else if (status == CORF_OK && request->is_idempotent)
        answers_send(&modules->answers, from, request->answer, request->answer_payload);
    else if (channel != CHANNEL_STEP || from->activity == WORKING)
        answers_conclude(&modules->answers, from, channel, status);
    slice_drop(&request->answer_payload);
    return true;
}

bool dispatch_relay(job_modules *modules, const member *from, const Wire__Relay *relay,
                    arena *memory)
{
    const Wire__Envelope *envelope =
        wire_unpack(memory, &wire__envelope__descriptor, relay->report.data, relay->report.len);
    if (from->id.role != ROLE_SERVER || envelope == NULL ||
        envelope->body_case != WIRE__ENVELOPE__BODY_REQUEST ||
        envelope->request->channel != CHANNEL_STEP)
        return false;
    member *trainer = roster_find(&modules->roster, envelope->from);
    if (trainer == NULL || trainer->id.role != ROLE_TRAINER ||
        !relays_count(trainer, envelope->request, relay))
        return false;
    return dispatch_request(
        modules, &(member_request){.from = trainer,
                                   .message = envelope->request,
                                   .is_stale = envelope->rollbacks != modules->job.rollbacks});
}

bool dispatch_heartbeat(job_modules *modules, member *from, const Wire__Heartbeat *beat,
                        bool is_stale)
{
    bool is_news = false;
    metrics_hear_heartbeat(&modules->metrics, from, beat);
    disks_hear(&modules->job, from, beat->disk);
    if (from->id.role == ROLE_TRAINER && from->admitted) {
        is_news = clocks_count(&modules->roster, from, beat->steps, is_stale);
        timeouts_observe(&modules->timeouts, beat->longest);
    }
    if (beat->intent != WIRE__HEARTBEAT__INTENT__STAYING) {
        departures_take_farewell(&modules->departures, from, beat);
        return is_news;
    }
    views_note_map(from, beat->map_version);
    is_news |= directory_hear(&modules->directory, from, beat->advertisement);
    reachability_hear(&modules->reachability, from, 0, beat->unreachable);
    scans_close(&modules->scans, from, beat->scans_closed);
    if (beat->draining && from->id.role == ROLE_SERVER)
        draining_begin(&modules->draining, member_as_server(from));

    char waiting_for[REASON_SIZE] = "";
    if (beat->explain)
        explain_wait(modules, from, waiting_for);
    Wire__View view = answers_view(&modules->answers, from);
    view.echo = beat->serial;
    view.waiting_for = waiting_for;
    char hung_disk[REASON_SIZE];
    if (disks_explain(&modules->roster, hung_disk))
        view.hung_disk = hung_disk;
    views_send(&modules->views, from, view);
    return is_news;
}

bool dispatch_report(job_modules *modules, member *from, peer_id peer, const Wire__Report *report)
{
    server_member *server = member_as_server(from);
    if (report->worker >= member_workers(from))
        return false;
    if (report->position > modules->journal.position) {
        error_set("%s has applied decisions that the coordinator's --data-dir has lost, as after a "
                  "crash of its machine; start the job again from a checkpoint",
                  from->id.name);
        departures_fail_job(&modules->departures, CORF_CORRUPT, true);
        return false;
    }
    if (report->failure != NULL) {
        recovery_hear_failure(&modules->recovery, server, report);
        return false;
    }
    journal_acknowledge(&modules->journal, server, peer, report);
    server_note_usage(server, report);
    metrics_hear_report(&modules->metrics, from, report);
    reachability_hear(&modules->reachability, from, 1 + report->worker, report->unreachable);
    scans_hear_report(&modules->scans, report);
    for (size_t i = placement_hear_report(&modules->placement, server, report); i > 0; i--)
        draining_note_no_room(&modules->draining, server);
    bool is_news = checkpoints_hear_report(&modules->checkpoints, from, report);
    is_news |= scrub_hear_report(&modules->scrub, server, report);
    return is_news || modules->placement.loading != 0 || modules->stopping.poll != 0;
}
