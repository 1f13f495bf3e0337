/* Ending the job: the trainers go, a last checkpoint is taken, and then the servers are released.
 */
#include "coordinator/job.h"

static const nanoseconds release_time = 10 * SECOND;

/* Servers that save alone need the folder's lock to finish, so they are not waited for long. */
static const nanoseconds rescue_release_time = SECOND;

/* When all daemons are told to terminate, the servers' word of it arrives within this. */
static const nanoseconds leaving_time = 300 * MILLISECOND;

void stopping_begin(job *self, const char *why)
{
    if (self->stopping)
        return;
    self->stopping = self->dirty = self->unsettled = true;
    job_event(self, LOG_INFO, "stopping: %s", why);
    error_set("the job was stopped: %s", why);
    members_dismiss_all(self, WIRE__JOIN__ROLE__TRAINER, CAUSE_REGROUPED, CORF_UNAVAILABLE);
    members_dismiss_all(self, WIRE__JOIN__ROLE__CLIENT, CAUSE_REGROUPED, CORF_UNAVAILABLE);
}

corf_status stopping_request(job *self, uint32_t ending)
{
    if (ending > CORF_END_INTERRUPTED)
        return fail(CORF_INVALID, "there is no way to end a job that has the number %u", ending);
    self->discards |= ending == CORF_END_DISCARD;
    /* A trainer's own word that it was interrupted outweighs its exit status. */
    if (ending >= CORF_END_FINISHED && self->run.trainers_end != CORF_END_INTERRUPTED)
        self->run.trainers_end = (corf_ending)ending;
    stopping_begin(self, "someone asked for that");
    return CORF_OK;
}

void coordinator_stop(job *self, const char *why, nanoseconds now)
{
    self->now = now;
    self->must_stop = self->dirty = true;
    stopping_begin(self, why);
}

static void release_servers(job *self)
{
    self->releasing = self->dirty = self->announce = true;
    self->stop_by = self->now + (self->servers_rescue ? rescue_release_time : release_time);
}

/* The job has failed with its rows intact, and the coordinator cannot lead a checkpoint of them. */
static void release_to_rescue(job *self)
{
    self->servers_rescue = job_has_folder(self) && progress_is_rescuable(self);
    release_servers(self);
}

void coordinator_begin_leaving(job *self, nanoseconds now)
{
    self->now = self->leave_at = now;
    if (!job_has_folder(self) || !job_has_data(self) || self->restored_at != NEVER)
        return;
    self->leaving_checkpoint = checkpoints_request(self);
    self->leave_at = now + leaving_time;
}

bool coordinator_may_leave(const job *self)
{
    if (self->leaving_checkpoint == 0)
        return true;
    bool is_saved = self->leaving_checkpoint <= self->checkpoints.resolved || !job_has_data(self);
    return is_saved && self->now >= self->leave_at && !self->stopping;
}

void coordinator_give_up(job *self, nanoseconds now)
{
    coordinator_stop(self, "the coordinator was told to terminate", now);
    if (self->releasing)
        return;
    if (job_is_placed(self) && (job_has_folder(self) || self->last_checkpoint != 0))
        job_fail(self, fail(CORF_ABORTED, "it was ended before its last checkpoint"), true);
    release_servers(self);
}

/* `corf stop` can be tried again, so a job that it could not save stays up. */
static void take_last_checkpoint(job *self)
{
    if (self->last_checkpoint == 0)
        self->last_checkpoint = checkpoints_request(self);
    corf_status status = checkpoints_outcome(self, self->last_checkpoint);
    if (status == CORF_OK)
        return;
    self->last_checkpoint = self->stop_census = 0;
    if (status != CORF_DONE && !self->must_stop) {
        visitors_refuse_stop(self, fail_within(status, "the job stays up, without its trainers"));
        self->stopping = false;
        self->dirty = true;
        return;
    }
    if (status == CORF_DONE) {
        release_servers(self);
        return;
    }
    job_fail(self, status, true);
    release_to_rescue(self);
}

/* Without a folder of checkpoints, one is taken only if it would hold something that no dump does.
 */
static void keep_unsaved_tables(job *self)
{
    if (self->stop_census == 0)
        self->stop_census = journal_census(self);
    if (journal_applied(self) < self->stop_census || !job_has_data(self))
        return;
    if (unsaved_count(self) > 0 || self->last_checkpoint != 0)
        take_last_checkpoint(self);
    else
        release_servers(self);
}

static void save_and_release(job *self)
{
    size_t unsaved = unsaved_count(self);
    if (self->discards || !job_is_placed(self) || !job_can_save(self)) {
        if (unsaved > 0 && self->must_stop)
            job_event(self, LOG_WARNING,
                      "%zu table%s with the job, which has no --checkpoint-dir to keep them in",
                      unsaved, unsaved == 1 ? " ends" : "s end");
        release_servers(self);
    } else if (self->data_lost) {
        release_to_rescue(self);
    } else if (job_has_folder(self)) {
        take_last_checkpoint(self);
    } else {
        keep_unsaved_tables(self);
    }
}

/* After a clean leave the job is done. After a death, a replacement is waited for. */
static void exit_when_done(job *self)
{
    if (self->failed.status == CORF_OK &&
        self->now > self->empty_since + self->config.orphan_timeout)
        job_fail(self, fail(CORF_UNAVAILABLE, "its last trainer died, and no other came"), false);
    if (self->failed.status != CORF_OK)
        coordinator_stop(self, "it has failed", self->now);
}

void stopping_settle(job *self)
{
    if (self->config.exit_when_done && !self->stopping)
        exit_when_done(self);
    if (!self->stopping)
        return;
    if (!self->releasing)
        save_and_release(self);
    if (self->releasing && (self->servers.count == 0 || self->now >= self->stop_by))
        self->outcome = self->failed.status == CORF_OK ? JOB_DONE : JOB_FAILED;
}
