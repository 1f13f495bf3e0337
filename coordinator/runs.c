/* A run is the batch loops of one execution of a program, over however many jobs. A job that takes
 * up a checkpoint resumes its run, and so passes over the loops that are finished. If the whole run
 * was finished, that would silently train nothing, so the job must have been given a name: the
 * run's own to go on with it, or another to count epochs from 0. */
#include <inttypes.h>

#include "coordinator/job.h"

static const char default_name[] = "default";

const char *runs_name(const job *self)
{
    return self->run.name[0] != '\0' ? self->run.name : default_name;
}

bool runs_continue(job *self, const Checkpoint__Job *saved)
{
    const char *saved_name = saved->run_name[0] != '\0' ? saved->run_name : default_name;
    if (!job_is_placed(self)) {
        bool is_named = self->config.run_name[0] != '\0';
        TEXT_COPY(self->run.name, is_named ? self->config.run_name : saved->run_name);
        if (strcmp(self->run.name, default_name) == 0)
            self->run.name[0] = '\0';
        self->run.needs_name = !is_named && saved->run_finished;
    }
    return strcmp(runs_name(self), saved_name) == 0;
}

void runs_describe_start(job *self)
{
    const checkpoints *all = &self->checkpoints;
    const queue *batches = &self->queue;
    char *text = self->run.resumption;
    text[0] = '\0';
    text_append(text, SENTENCE_SIZE, "resuming at step %" PRIu64 ", from checkpoint %" PRIu64,
                self->global_step, all->number);
    if (batches->begun && batches->ended)
        text_append(text, SENTENCE_SIZE, ": run '%s' is past epoch %" PRIu64, runs_name(self),
                    batches->epoch);
    else if (batches->begun)
        text_append(text, SENTENCE_SIZE,
                    ": run '%s' has finished %" PRIu64 " batches of epoch %" PRIu64,
                    runs_name(self), batches->finished, batches->epoch);
    else if (self->run.name[0] != '\0')
        text_append(text, SENTENCE_SIZE, ": run '%s' begins at epoch 0", runs_name(self));
    if (all->inexact[0] != '\0')
        text_append(text, SENTENCE_SIZE,
                    ". That checkpoint is not the state of one step: %s; to resume from an exact "
                    "one, move it out of the folder",
                    all->inexact);
    job_event(self, all->inexact[0] != '\0' ? LOG_WARNING : LOG_INFO, "%s", text);
}

corf_status runs_check_loop(const job *self, uint64_t epoch)
{
    if (!self->run.needs_name || !self->queue.begun || epoch > self->queue.epoch)
        return CORF_OK;
    return fail(CORF_CONFLICT,
                "the checkpoint folder holds the finished run '%s', so epoch %" PRIu64
                " would be passed over and train nothing. To train the same tables again from "
                "epoch 0, give the job a new --run-name (run_name= for a \"local\" one). To go on "
                "after the finished epochs, give it --run-name %s",
                runs_name(self), epoch, runs_name(self));
}

void runs_note_loop(job *self)
{
    self->run.trainers_end = CORF_END_PLAIN;
    self->run.has_looped = true;
}

static bool last_trainer_left_well(const job *self)
{
    for (size_t i = self->departed.count; i-- > 0;)
        if (self->departed.items[i].role == WIRE__JOIN__ROLE__TRAINER)
            return self->departed.items[i].cause == CAUSE_LEFT;
    return false;
}

/* A job whose trainers have been in no loop leaves the run as it has found it. */
void runs_settle(job *self)
{
    queue *batches = &self->queue;
    if (!self->run.has_looped || !job_has_data(self) || self->trainers.count > 0)
        return;
    corf_ending said = self->run.trainers_end;
    bool is_finished = batches->begun && queue_is_through(batches) &&
                       self->failed.status == CORF_OK && said != CORF_END_INTERRUPTED &&
                       (said == CORF_END_FINISHED || last_trainer_left_well(self));
    if (is_finished == batches->run_finished)
        return;
    batches->run_finished = is_finished;
    self->dirty = true;
    if (job_has_folder(self) && !self->stopping)
        checkpoints_request(self);
}
