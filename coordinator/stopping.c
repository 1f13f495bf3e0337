/* Ending the job: the trainers go, a last checkpoint is taken, and then the servers are released.
 */
#include "coordinator/job.h"

static const nanoseconds release_time = 10 * SECOND;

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

void coordinator_stop(job *self, const char *why, nanoseconds now)
{
    self->now = now;
    self->must_stop = self->dirty = true;
    stopping_begin(self, why);
}

static void release_servers(job *self)
{
    self->releasing = self->dirty = self->announce = true;
    self->stop_by = self->now + release_time;
}

void coordinator_give_up(job *self, nanoseconds now)
{
    coordinator_stop(self, "the coordinator was told to terminate", now);
    if (self->releasing)
        return;
    if (job_has_folder(self) && job_is_placed(self))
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
    self->last_checkpoint = 0;
    if (status != CORF_DONE && !self->must_stop) {
        visitors_refuse_stop(self, fail_within(status, "the job stays up, without its trainers"));
        self->stopping = false;
        self->dirty = true;
        return;
    }
    if (status != CORF_DONE)
        job_fail(self, status, true);
    release_servers(self);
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
    if (!self->releasing && job_has_folder(self) && job_is_placed(self) && !self->data_lost)
        take_last_checkpoint(self);
    else if (!self->releasing)
        release_servers(self);
    if (self->releasing && (self->servers.count == 0 || self->now >= self->stop_by))
        self->outcome = self->failed.status == CORF_OK ? JOB_DONE : JOB_FAILED;
}
