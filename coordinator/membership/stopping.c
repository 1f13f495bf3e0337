#include "coordinator/membership/stopping.h"

#include "common/checkpoint/folder.h"

static const nanoseconds release_time = 10 * SECOND;

/* Servers that save alone need the folder's lock to finish, so they are not waited for long. */
static const nanoseconds rescue_release_time = SECOND;

/* When all daemons are told to terminate, the servers' word of it arrives within this. */
static const nanoseconds leaving_time = 300 * MILLISECOND;

static const nanoseconds retry_interval = 2 * SECOND;

corf_status stopping_request(job_stopping *self, uint32_t ending)
{
    if (ending > CORF_END_INTERRUPTED)
        return fail(CORF_INVALID, "there is no way to end a job that has the number %u", ending);
    self->discards |= ending == CORF_END_DISCARD;
    if (ending >= CORF_END_FINISHED)
        run_note_ending(self->run, (corf_ending)ending);
    self->save_again_at = 0;
    departures_stop_job(self->departures, "someone asked for that", false);
    return CORF_OK;
}

/* `has_failed`: the rows may be intact, but the coordinator cannot lead a checkpoint of them. */
static void release_servers(job_stopping *self, bool has_failed)
{
    bool rescues =
        has_failed && job_has_folder(self->job) && placement_is_rescuable(self->placement);
    job_mark_releasing(self->job, rescues);
    self->release_by = self->job->now + (rescues ? rescue_release_time : release_time);
}

void stopping_begin_leaving(job_stopping *self)
{
    if (!job_has_folder(self->job) || !placement_has_data(self->placement) ||
        roster_is_unconfirmed(self->roster))
        return;
    self->leaving_checkpoint = checkpoints_request(self->checkpoints);
    self->leave_at = self->job->now + leaving_time;
}

bool stopping_may_leave(const job_stopping *self)
{
    if (self->leaving_checkpoint == 0)
        return true;
    bool is_saved = self->leaving_checkpoint <= self->checkpoints->resolved ||
                    !placement_has_data(self->placement);
    return is_saved && self->job->now >= self->leave_at && !self->job->stopping;
}

void stopping_give_up(job_stopping *self)
{
    departures_stop_job(self->departures, "the coordinator was told to terminate", true);
    if (self->job->releasing)
        return;
    if (placement_exists(self->placement) &&
        (job_has_folder(self->job) || self->checkpoint != 0 || self->save_by != 0))
        departures_fail_job(self->departures,
                            fail(CORF_ABORTED, "it was ended before its last checkpoint"), true);
    release_servers(self, false);
}

/* Someone may make room, so a job that has to end does not give up its tables at once. */
static bool may_save_later(job_stopping *self)
{
    job *job = self->job;
    if (self->save_by == 0) {
        self->save_by = job->now + job->config.orphan_timeout;
        job_log(job, LOG_WARNING,
                "the tables are not saved, so the job stays up and tries again for %g s: make "
                "room in its folder. A second signal gives them up",
                to_seconds(job->config.orphan_timeout));
    }
    self->save_again_at = MIN(job->now + retry_interval, self->save_by);
    return job->now < self->save_by;
}

/* `corf stop` can be tried again, so a job that it could not save stays up. */
static corf_status take_last_checkpoint(job_stopping *self)
{
    if (self->job->now < self->save_again_at)
        return CORF_OK;
    if (self->checkpoint == 0)
        self->checkpoint = checkpoints_request(self->checkpoints);
    corf_status status = checkpoints_outcome(self->checkpoints, self->checkpoint);
    if (status == CORF_OK)
        return CORF_OK;
    self->checkpoint = self->poll = 0;
    if (status != CORF_DONE && (!self->job->must_stop || may_save_later(self))) {
        job_call_off_stop(self->job);
        return fail_within(status, STOP_REFUSAL);
    }
    if (status != CORF_DONE)
        departures_fail_job(self->departures, status, true);
    release_servers(self, status != CORF_DONE);
    return CORF_OK;
}

/* A job with only a fallback folder takes a checkpoint if that would hold what no dump does. */
static corf_status keep_unsaved_tables(job_stopping *self)
{
    if (self->poll == 0)
        self->poll = journal_poll_usage(self->journal);
    if (journal_applied(self->journal) < self->poll || !placement_has_data(self->placement))
        return CORF_OK;
    if (scans_count_unsaved(self->scans) > 0 || self->checkpoint != 0)
        return take_last_checkpoint(self);
    release_servers(self, false);
    return CORF_OK;
}

static corf_status save_and_release(job_stopping *self)
{
    job *job = self->job;
    bool saves = !self->discards && placement_exists(self->placement) && job_can_save(job);
    if (saves && !job->data_lost)
        return job_has_folder(job) ? take_last_checkpoint(self) : keep_unsaved_tables(self);
    size_t unsaved = scans_count_unsaved(self->scans);
    if (unsaved > 0 && job->must_stop)
        job_log(job, LOG_WARNING,
                "%zu table%s with the job, which has no --checkpoint-dir to keep them in", unsaved,
                unsaved == 1 ? " ends" : "s end");
    release_servers(self, saves);
    return CORF_OK;
}

/* After a clean leave the job is done at once. After a death, a replacement is waited for. */
static void exit_when_done(job_stopping *self)
{
    const job *job = self->job;
    if (!job_has_failed(job) && job->now > self->roster->empty_since + job->config.orphan_timeout)
        departures_fail_job(self->departures,
                            fail(CORF_UNAVAILABLE, "its last trainer died, and no other came"),
                            false);
    if (job_has_failed(job))
        departures_stop_job(self->departures, "it has failed", true);
}

corf_status stopping_reconcile(job_stopping *self)
{
    job *job = self->job;
    if (job->config.exit_when_done && !job->stopping)
        exit_when_done(self);
    if (job->stopping && !job->releasing)
        TRY(save_and_release(self));
    if (job->releasing && (self->roster->servers.count == 0 || job->now >= self->release_by))
        job_end(job, job_has_failed(job) ? JOB_FAILED : JOB_DONE);
    return CORF_OK;
}
