#include "coordinator/membership/departures.h"

#include "coordinator/catalog/alterations.h"

static departure remove_member(job_departures *self, member *leaver, departure_cause cause,
                               corf_status status)
{
    char reason[REASON_SIZE];
    TEXT_COPY(reason, error_text());
    answer_with_dismissal(self->job, leaver->peer, status, reason);
    if (leaver->id.role == ROLE_TRAINER)
        queue_release(self->queue, leaver, false);
    alterations_release(self->catalog, leaver->id.incarnation);
    if (leaver->id.role == ROLE_SERVER)
        placement_remove_server(self->placement, member_as_server(leaver), reason);
    else if (leaver->admitted)
        journal_append(self->journal, &RECORD(RETIRE, retire, leaver->id.incarnation));
    directory_note_departure(self->directory, leaver, reason);
    return roster_remove(self->roster, leaver, cause, status);
}

static void remove_all(job_departures *self, Wire__Join__Role role, departure_cause cause,
                       corf_status status)
{
    const member_list *members = &self->roster->members;
    for (size_t i = members->count; i-- > 0;)
        if (members->items[i]->id.role == role)
            remove_member(self, members->items[i], cause, status);
}

void departures_fail_job(job_departures *self, corf_status status, bool data_lost)
{
    if (!job_mark_failed(self->job, status, data_lost))
        return;
    job_log(self->job, LOG_ERROR, "%s", self->job->failure.text);
    remove_all(self, ROLE_TRAINER, CAUSE_REGROUPED, status);
    if (data_lost)
        remove_all(self, ROLE_CLIENT, CAUSE_REGROUPED, status);
}

void departures_stop_job(job_departures *self, const char *reason, bool must_stop)
{
    if (!job_mark_stopping(self->job, must_stop))
        return;
    job_log(self->job, LOG_INFO, "stopping: %s", reason);
    error_set("the job was stopped: %s", reason);
    remove_all(self, ROLE_TRAINER, CAUSE_REGROUPED, CORF_UNAVAILABLE);
    remove_all(self, ROLE_CLIENT, CAUSE_REGROUPED, CORF_UNAVAILABLE);
}

static void regroup_trainers(job_departures *self, const departure *record)
{
    const member_list *trainers = &self->roster->trainers;
    bool is_clean = record->cause == CAUSE_LEFT;
    if (trainers->count == 0 && is_clean && self->job->config.exit_when_done)
        departures_stop_job(self, "the last trainer has left", true);
    if (self->job->settings.elastic || trainers->count == 0)
        return;
    /* One that has finished must not fail those that are finishing, only those that need it. */
    if (is_clean) {
        roster_note_shrinking(self->roster, record->id.name);
        return;
    }
    error_set("the job is not elastic, so all trainers must start again: %s", record->text);
    while (trainers->count > 0)
        remove_member(self, trainers->items[0], CAUSE_REGROUPED, CORF_MEMBERSHIP_CHANGED);
}

void departures_dismiss(job_departures *self, member *leaver, departure_cause cause,
                        corf_status status)
{
    bool is_blamed = cause == CAUSE_CLOSED || cause == CAUSE_SILENT || cause == CAUSE_HUNG ||
                     cause == CAUSE_REPLACED;
    bool is_fault = is_blamed || cause == CAUSE_BROKEN || cause == CAUSE_CUT_OFF;
    bool is_ranked = leaver->id.role == ROLE_TRAINER && leaver->admitted;
    if (!self->job->releasing)
        job_log(self->job, is_fault ? LOG_WARNING : LOG_INFO, "%s", error_text());

    /* If one of its batches has had its last attempt, it goes with all the other trainers. */
    corf_status poisoned = is_ranked ? queue_release(self->queue, leaver, is_blamed) : CORF_OK;
    if (poisoned != CORF_OK && !job_has_failed(self->job)) {
        departures_fail_job(self, poisoned, false);
        return;
    }
    departure record = remove_member(self, leaver, cause, status);
    if (is_ranked)
        regroup_trainers(self, &record);
}

void departures_report(job_departures *self, member *leaver, departure_cause cause,
                       const char *format, ...)
{
    char fate[ERROR_TEXT_SIZE];
    FORMAT_ARGUMENTS(fate, format);
    const server_member *server = member_as_server(leaver);
    error_set("%s%s%s %s", leaver->id.name, server != NULL ? " at " : "",
              server != NULL ? server->shards.items[0].address : "", fate);
    corf_status status = cause == CAUSE_ABORTED ? CORF_ABORTED : CORF_EVICTED;
    departures_dismiss(self, leaver, cause, cause == CAUSE_LEFT ? CORF_DONE : status);
}

static void abort_job(job_departures *self, const member *aborter, const char *reason)
{
    error_set("%s aborted the job: %s", aborter->id.name, reason);
    job_log(self->job, LOG_WARNING, "%s", error_text());
    remove_all(self, ROLE_TRAINER, CAUSE_ABORTED, CORF_ABORTED);
    remove_all(self, ROLE_CLIENT, CAUSE_ABORTED, CORF_ABORTED);
    roster_await_start(self->roster);
}

void departures_take_farewell(job_departures *self, member *from, const Wire__Heartbeat *beat)
{
    const char *reason = beat->reason;
    if (beat->intent == WIRE__HEARTBEAT__INTENT__ABORTING_JOB)
        abort_job(self, from, reason);
    else if (beat->intent == WIRE__HEARTBEAT__INTENT__ABORTING)
        departures_report(self, from, CAUSE_ABORTED, "aborted: %s", reason);
    else if (beat->intent == WIRE__HEARTBEAT__INTENT__HUNG)
        departures_report(self, from, CAUSE_HUNG, "was evicted as hung: %s", reason);
    else
        departures_report(self, from, CAUSE_LEFT, "left%s%s", reason[0] != '\0' ? ": " : "",
                          reason);
}
