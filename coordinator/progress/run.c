#include "coordinator/progress/run.h"

static const char default_name[] = "default";

const char *run_name(const training_run *self)
{
    return self->name[0] != '\0' ? self->name : default_name;
}

void run_adopt(training_run *self, const Checkpoint__Job *saved, bool is_start)
{
    const char *wanted = self->job->config.run_name;
    if (is_start) {
        TEXT_COPY(self->name, wanted[0] != '\0' ? wanted : saved->run_name);
        if (strcmp(self->name, default_name) == 0)
            self->name[0] = '\0';
        self->needs_name = wanted[0] == '\0' && saved->run_finished;
    }
    const char *saved_name = saved->run_name[0] != '\0' ? saved->run_name : default_name;
    queue_adopt(self->queue, strcmp(run_name(self), saved_name) == 0 ? saved->queue : NULL);
    self->is_finished = self->queue->begun && saved->run_finished;
}

void run_log_resumption(training_run *self, uint64_t checkpoint, const char *inexact)
{
    const batch_queue *queue = self->queue;
    char *text = self->resumption;
    text[0] = '\0';
    text_append(text, REASON_SIZE, "resuming at step %" PRIu64 ", from checkpoint %" PRIu64,
                self->job->global_step, checkpoint);
    if (queue->begun && queue->ended)
        text_append(text, REASON_SIZE, ": run '%s' is past epoch %" PRIu64, run_name(self),
                    queue->epoch);
    else if (queue->begun)
        text_append(text, REASON_SIZE,
                    ": run '%s' has finished %" PRIu64 " batches of epoch %" PRIu64, run_name(self),
                    queue->finished, queue->epoch);
    else if (self->name[0] != '\0')
        text_append(text, REASON_SIZE, ": run '%s' begins at epoch 0", run_name(self));
    if (inexact[0] != '\0')
        text_append(
            text, REASON_SIZE,
            ". That checkpoint is not the state of one step: %s; if the folder has an exact "
            "one, move this one out to resume from that",
            inexact);
    job_log(self->job, inexact[0] != '\0' ? LOG_WARNING : LOG_INFO, "%s", text);
}

corf_status run_check_epoch(const training_run *self, uint64_t epoch)
{
    const batch_queue *queue = self->queue;
    if (!queue->begun || !self->needs_name || epoch > queue->epoch)
        return CORF_OK;
    if (epoch == queue->epoch && !queue_is_through(queue))
        error_set("leave out the %" PRIu64 " batches that are finished", queue->finished);
    else
        error_set("be passed over and train nothing");
    return fail(CORF_CONFLICT,
                "the checkpoint folder holds the finished run '%s', so epoch %" PRIu64
                " would %s. To train the same tables again from epoch 0, give the job a new "
                "--run-name (run_name= for a \"local\" one). If the run was cut short or has more "
                "epochs, give it --run-name %s to go on where it ended",
                run_name(self), epoch, error_text(), run_name(self));
}

corf_status run_check_count(const training_run *self, uint64_t epoch, uint64_t count)
{
    const batch_queue *queue = self->queue;
    if (!queue->begun || self->resumption[0] == '\0' || epoch != queue->epoch ||
        count == queue->count)
        return CORF_OK;
    return fail(CORF_CONFLICT,
                "the job has resumed run '%s' from a checkpoint, and that run's epoch %" PRIu64
                " has %" PRIu64 " batches, but this trainer asks for %" PRIu64
                ". To go on with the run, use the same data and batch size. To train the same "
                "tables from epoch 0, give the job a new --run-name (run_name= for a \"local\" "
                "one)",
                run_name(self), epoch, queue->count, count);
}

void run_note_work(training_run *self)
{
    self->ending = CORF_END_PLAIN;
    self->has_looped = true;
    /* An epoch that was left early is taken up again, so a crash from now on interrupts the run. */
    self->is_finished &= queue_is_through(self->queue);
}

void run_note_new_epoch(training_run *self)
{
    self->needs_name = self->is_finished = false;
}

void run_note_ending(training_run *self, corf_ending ending)
{
    if (self->ending != CORF_END_INTERRUPTED)
        self->ending = ending;
}

static bool last_trainer_left_well(const roster *roster)
{
    for (size_t i = roster->departed.count; i-- > 0;)
        if (roster->departed.items[i].id.role == ROLE_TRAINER)
            return roster->departed.items[i].cause == CAUSE_LEFT;
    return false;
}

/* A job whose trainers have been in no loop leaves the run as it has found it. Batches that are
 * left over say nothing, since a program may leave its last loop early on purpose. */
bool run_reconcile(training_run *self)
{
    if (!self->has_looped || self->roster->trainers.count > 0)
        return false;
    bool was_finished = self->is_finished;
    self->is_finished = self->queue->begun && !job_has_failed(self->job) &&
                        self->ending != CORF_END_INTERRUPTED &&
                        (self->ending == CORF_END_FINISHED || last_trainer_left_well(self->roster));
    return self->is_finished != was_finished;
}

void run_keep(training_run *self, archive *archive, Saved__Job *saved)
{
    KEEP_TEXT(run_name, self->name);
    KEEP_AS(run_needs_name, self->needs_name);
    KEEP_LAZILY_AS(run_has_looped, self->has_looped);
    if (saved->queue != NULL)
        KEEP_AS(queue->run_finished, self->is_finished);
}
