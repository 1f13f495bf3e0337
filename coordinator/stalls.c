/* Waiting for a slow checkpoint folder. While the job waits for it, no trainer's time-out runs. An
 * attempt that makes no progress is logged, and in the end no one but a stop waits for it any more.
 */
#include <inttypes.h>

#include "coordinator/job.h"

/* Times --orphan-timeout: ten minutes by default. */
enum { FOLDER_PATIENCE = 5 };

static nanoseconds patience_of(const job *self)
{
    return FOLDER_PATIENCE * self->config.orphan_timeout;
}

static bool holds_writers(const attempt *current)
{
    EACH (one, &current->parts)
        if (one->holds_writers)
            return true;
    return false;
}

static void log_stall(job *self, nanoseconds idle)
{
    char awaited[SENTENCE_SIZE] = "";
    explain_checkpoint(self, awaited);
    job_event(self, LOG_WARNING,
              "the checkpoint folder may be hung: no progress for %.0f s with %s", to_seconds(idle),
              awaited);
}

/* The attempt may yet succeed, so it is called off only to free the memory that writers need. */
static void stop_waiting(job *self, nanoseconds idle)
{
    checkpoints *all = &self->checkpoints;
    error_set("the checkpoint has made no progress for %.0f s: the folder may be hung",
              to_seconds(idle));
    if (!all->attempt.overdue)
        job_event(self, LOG_ERROR, "%s; training goes on without it", error_text());
    all->attempt.overdue = true;
    all->due_at = self->now + self->config.checkpoint_every;
    if (holds_writers(&all->attempt))
        checkpoints_cancel(self, CORF_IO);
    else
        checkpoints_release_waiters(self, CORF_IO);
}

static void watch_attempt(job *self)
{
    attempt *current = &self->checkpoints.attempt;
    nanoseconds idle = self->now - current->moved_at;
    bool is_stalled = idle >= self->config.heartbeat_timeout;
    if (is_stalled && !current->stalled)
        log_stall(self, idle);
    current->stalled = is_stalled;
    if (idle < patience_of(self))
        current->overdue = false;
    else if (!self->stopping)
        stop_waiting(self, idle);
}

void stalls_settle(job *self)
{
    checkpoints *all = &self->checkpoints;
    if (all->phase > CHECKPOINT_SURVEYING)
        watch_attempt(self);
    bool is_saving = all->phase > CHECKPOINT_SURVEYING && !all->attempt.overdue &&
                     (all->requested > all->resolved || holds_writers(&all->attempt));
    bool is_loading = (self->placement.loading != 0 || all->reread == REREAD_ASKED) &&
                      self->now - all->loading_since < patience_of(self);
    self->announce |= all->folder_is_awaited != (is_saving || is_loading);
    all->folder_is_awaited = is_saving || is_loading;
}
