/* Taking a checkpoint: ask whether anything has changed, have each head write its part, and have
 * the shell publish the manifest. Whoever wants one gets a number, and an attempt serves all the
 * numbers that were given out before it began. No success is reported from memory: if nothing has
 * changed, the shell looks whether the last checkpoint is still there. */
#include <assert.h>
#include <inttypes.h>

#include "coordinator/job.h"

enum { MOST_DELTAS = 8 };

/* After a failure, the clock asks again within this. */
static const nanoseconds retry_after = 60 * SECOND;

uint64_t checkpoints_request(job *self)
{
    self->unsettled = true;
    return ++self->checkpoints.requested;
}

corf_status checkpoints_outcome(const job *self, uint64_t request)
{
    const checkpoints *all = &self->checkpoints;
    if (request <= all->succeeded)
        return CORF_DONE;
    return request <= all->resolved ? failure_raise(&all->failed) : CORF_OK;
}

bool checkpoints_gate(job *self, uint64_t *request)
{
    if (!job_has_folder(self))
        return true;
    if (*request == 0)
        *request = checkpoints_request(self);
    corf_status status = checkpoints_outcome(self, *request);
    self->checkpoints.batches_unsaved |= status != CORF_OK && status != CORF_DONE;
    return status != CORF_OK;
}

/* The asker polls. Requests are not stored, so a ticket from before a restart counts as none. */
corf_status checkpoints_serve(job *self, const request *asked)
{
    if (!job_has_folder(self))
        return fail(CORF_INVALID, "the job has no folder for checkpoints: give --checkpoint-dir "
                                  "to the coordinator and to every server");
    uint64_t term = (self->term + 1) << 40;
    uint64_t request = asked->message->checkpoint - term;
    if (request == 0 || request > self->checkpoints.requested)
        request = checkpoints_request(self);
    corf_status status = checkpoints_outcome(self, request);
    if (status != CORF_OK && status != CORF_DONE)
        return status;
    Wire__Answer answer = answer_to(asked->lane, asked->message->number);
    answer.verdict = status == CORF_OK ? WIRE__ANSWER__VERDICT__WAIT : WIRE__ANSWER__VERDICT__READY;
    answer.value = status == CORF_OK ? term + request : self->checkpoints.number;
    answer_now(self, asked->from, asked->from->peer, &answer, CORF_OK, (slice){0});
    return CORF_OK;
}

static void clear_attempt(attempt *ended)
{
    EACH (one, &ended->parts) {
        free(one->partitions.items);
        slice_drop(&one->written);
    }
    free(ended->parts.items);
    slice_drop(&ended->job);
    slice_drop(&ended->manifest);
    *ended = (attempt){0};
}

void checkpoints_free(checkpoints *all)
{
    clear_attempt(&all->attempt);
    slice_drop(&all->job);
    slice_drop(&all->progress.packed);
    free(all->discarded.items);
}

static void go_idle(job *self)
{
    clear_attempt(&self->checkpoints.attempt);
    self->checkpoints.phase = CHECKPOINT_IDLE;
    self->placement.restless = self->unsettled = true;
}

/* Those who wait go on waiting, for the next attempt. */
static void abandon(job *self)
{
    checkpoints *all = &self->checkpoints;
    if (all->phase == CHECKPOINT_WRITING) {
        Wire__Save nothing = WIRE__SAVE__INIT;
        journal_append(self, &RECORD(SAVE, save, &nothing));
        must(list_push(&all->discarded, all->attempted));
    }
    go_idle(self);
}

/* The next attempt will be a full checkpoint, which depends on nothing in the folder. */
static void distrust_folder(job *self)
{
    self->checkpoints.tracked_epoch = 0;
    self->checkpoints.has_base = false;
}

/* Those who wait are not told of a failure that a full checkpoint may mend. */
static bool tries_full_one(job *self)
{
    checkpoints *all = &self->checkpoints;
    if (all->phase == CHECKPOINT_VERIFYING)
        job_event(self, LOG_WARNING,
                  "checkpoint %" PRIu64 " no longer loads: %s; taking a full one", all->number,
                  error_text());
    else if (all->attempt.parent != 0)
        job_event(self, LOG_WARNING,
                  "checkpoint %" PRIu64 " cannot be a delta: %s; taking a full one", all->attempted,
                  error_text());
    else
        return false;
    distrust_folder(self);
    all->due_at = self->now;
    abandon(self);
    return true;
}

static void conclude(job *self, corf_status status)
{
    checkpoints *all = &self->checkpoints;
    if (status != CORF_OK && tries_full_one(self))
        return;
    all->resolved = all->attempt.serves;
    all->failed.status = CORF_OK;
    all->due_at = self->now + self->config.checkpoint_every;
    if (status == CORF_OK) {
        all->succeeded = all->resolved;
        all->current_at = all->attempt.began_at;
        self->dirty |= all->batches_unsaved;
        all->batches_unsaved = false;
        go_idle(self);
        return;
    }
    all->due_at = MIN(all->due_at, self->now + retry_after);
    /* These two would be taken for trouble with the coordinator. */
    bool misleading = status == CORF_UNAVAILABLE || status == CORF_TIMEOUT;
    failure_keep(&all->failed, fail_within(misleading ? CORF_IO : status,
                                           "checkpoint %" PRIu64 " has failed", all->attempted));
    job_event(self, LOG_ERROR, "%s", all->failed.text);
    abandon(self);
}

void checkpoints_release_waiters(job *self, corf_status status)
{
    checkpoints *all = &self->checkpoints;
    all->failed.status = CORF_OK;
    failure_keep(&all->failed, status);
    self->unsettled |= all->resolved < all->requested;
    all->resolved = all->requested;
}

void checkpoints_cancel(job *self, corf_status status)
{
    checkpoints_release_waiters(self, status);
    if (!checkpoints_are_with_shell(&self->checkpoints))
        abandon(self);
}

static part *find_part(attempt *in, uint64_t server, uint32_t worker)
{
    EACH (one, &in->parts)
        if (one->server == server && one->worker == worker)
            return one;
    return NULL;
}

static void assign_parts(job *self, attempt *next)
{
    EACH_CHAIN (one, self) {
        copy head = one->copies[0];
        if (find_part(next, head.server->incarnation, head.worker) == NULL)
            must(list_push(&next->parts,
                           ((part){.server = head.server->incarnation, .worker = head.worker})));
        part *of_head = find_part(next, head.server->incarnation, head.worker);
        must(list_push(&of_head->partitions, (uint32_t)(one - self->placement.chains)));
    }
}

/* All that are kept must not rest on one file. So while no older full checkpoint has rows, the last
 * full one gets a single delta. */
static bool may_be_delta(const job *self)
{
    const checkpoints *all = &self->checkpoints;
    bool needs_spare = !all->has_spare && self->config.checkpoint_keep != 1;
    uint32_t most = !needs_spare ? MOST_DELTAS : self->config.checkpoint_keep == 2 ? 0 : 1;
    return all->tracked_epoch == self->placement.epoch && all->has_base && all->deltas < most &&
           all->delta_bytes < all->full_bytes;
}

/* The job is captured at the record's place in the journal. So in SYNC it is at the step of the
 * rows, and otherwise no batch counts as finished whose pushes they lack. */
static void begin_writing(job *self)
{
    checkpoints *all = &self->checkpoints;
    attempt *next = &all->attempt;
    bool tracked = all->tracked_epoch == self->placement.epoch;
    next->job = manifest_capture(self);
    next->began_at = next->moved_at = self->now;
    if (all->number != 0 && tracked && !next->changed && next->job.size == all->job.size &&
        memcmp(next->job.data, all->job.data, all->job.size) == 0) {
        all->phase = CHECKPOINT_VERIFYING;
        return;
    }
    bool delta = may_be_delta(self);
    assign_parts(self, next);
    next->epoch = self->placement.epoch;
    all->tracked_epoch = 0;
    all->phase = CHECKPOINT_WRITING;
    Wire__Save save = WIRE__SAVE__INIT;
    save.checkpoint = all->attempted = MAX(all->attempted, all->number) + 1;
    save.parent = next->parent = delta ? all->number : 0;
    save.step = self->global_step;
    journal_append(self, &RECORD(SAVE, save, &save));
    next->position = self->position;
}

void checkpoints_note_reset(job *self)
{
    checkpoints *all = &self->checkpoints;
    all->tracked_epoch = self->placement.epoch;
    all->has_base = all->batches_unsaved = false;
    all->due_at = self->now + self->config.checkpoint_every;
    all->current_at = all->loading_since = self->now;
    if (all->number == 0 && job_has_folder(self) && all->phase == CHECKPOINT_IDLE) {
        all->attempt.serves = all->requested;
        begin_writing(self);
    }
}

void checkpoints_report(job *self, const member *server, const Wire__Report *report)
{
    checkpoints *all = &self->checkpoints;
    unsaved_report(self, report);
    if (all->phase == CHECKPOINT_SURVEYING && report->position >= all->attempt.survey) {
        all->attempt.changed |= report->changed;
        self->unsettled = true;
    }
    part *due = find_part(&all->attempt, server->incarnation, report->worker);
    if (all->phase != CHECKPOINT_WRITING || report->position < all->attempt.position ||
        due == NULL || due->written.owner != NULL)
        return;
    const Wire__Saved *saved = report->saved;
    bool is_over = saved != NULL && saved->checkpoint == all->attempted;
    if (is_over || report->saving_bytes > due->bytes)
        all->attempt.moved_at = self->now;
    due->bytes = MAX(due->bytes, report->saving_bytes);
    self->unsettled |= is_over || due->holds_writers != report->holds_writers;
    due->holds_writers = report->holds_writers && !is_over;
    if (is_over && saved->failure != NULL)
        conclude(self, fail_within(wire_raise(saved->failure), "%s", server->name));
    else if (is_over && saved->part != NULL)
        due->written = pack_message(self, &saved->part->base);
}

static void await_parts(job *self)
{
    attempt *current = &self->checkpoints.attempt;
    bool whole = true;
    EACH (one, &current->parts) {
        whole &= one->written.owner != NULL;
        if (one->written.owner == NULL && member_find(self, one->server) == NULL) {
            abandon(self);
            return;
        }
    }
    if (!whole)
        return;
    current->manifest = manifest_make(self);
    self->checkpoints.phase = CHECKPOINT_PUBLISHING;
    /* This is stored before the manifest, so no older rescue can ever supersede the checkpoint. */
    self->checkpoints.written_position = current->position;
    self->placement.restless = true;
}

static void advance(job *self)
{
    checkpoints *all = &self->checkpoints;
    if (all->phase == CHECKPOINT_WRITING)
        await_parts(self);
    if (!job_can_save(self) || !job_has_data(self) || self->placement.edited)
        return;
    /* No trainer will ask any more, and whoever ends a failed job may not do so gently. */
    if (self->failed.status != CORF_OK && job_has_folder(self) && !all->failure_is_saved) {
        all->failure_is_saved = true;
        checkpoints_request(self);
    }
    bool due = self->config.checkpoint_every > 0 && self->now >= all->due_at;
    if (all->phase == CHECKPOINT_IDLE && (due || all->requested > all->resolved)) {
        all->attempt.serves = all->requested;
        all->attempt.survey = journal_census(self);
        all->phase = CHECKPOINT_SURVEYING;
    }
    if (all->phase == CHECKPOINT_SURVEYING && journal_applied(self) >= all->attempt.survey)
        begin_writing(self);
}

void checkpoints_settle(job *self)
{
    runs_settle(self);
    advance(self);
    stalls_settle(self);
}

corf_status coordinator_take_checkpoint(job *self, slice manifest)
{
    TRY(manifest_remember(self, manifest));
    if (self->partitions_open)
        self->config.partitions = self->checkpoints.partitions;
    return CORF_OK;
}

bool coordinator_chore(job *self, chore *next)
{
    checkpoints *all = &self->checkpoints;
    *next = (chore){0};
    progress_settle(self);
    if (all->discarded.count > 0) {
        next->discard = all->discarded.items[--all->discarded.count];
    } else if (all->reread == REREAD_WANTED) {
        next->reread = true;
        all->reread = REREAD_ASKED;
    } else if (all->progress.packed.owner != NULL && !all->progress.handed_over) {
        next->progress = all->progress.packed;
        all->progress.handed_over = true;
    } else if (checkpoints_are_with_shell(all) && !all->attempt.handed_over) {
        next->publish = all->attempt.manifest;
        next->verify = all->phase == CHECKPOINT_VERIFYING ? all->number : 0;
        all->attempt.handed_over = true;
    } else {
        return false;
    }
    return true;
}

void coordinator_published(job *self, corf_status status, nanoseconds now)
{
    self->now = now;
    checkpoints *all = &self->checkpoints;
    assert(checkpoints_are_with_shell(all) && all->attempt.handed_over);
    if (status == CORF_OK && all->phase == CHECKPOINT_PUBLISHING) {
        must(manifest_remember(self, all->attempt.manifest) == CORF_OK);
        all->tracked_epoch = all->attempt.epoch;
        all->has_base = true;
        job_event(self, LOG_INFO,
                  "checkpoint %" PRIu64 " is complete: %s, at step %" PRIu64 ", in %.2f s",
                  all->number, all->deltas > 0 ? "a delta" : "full", all->step,
                  to_seconds(now - all->attempt.began_at));
    }
    conclude(self, status);
}

void coordinator_reread(job *self, corf_status status, slice manifest, nanoseconds now)
{
    self->now = now;
    self->checkpoints.reread = REREAD_DONE;
    self->unsettled = true;
    if (status == CORF_OK && manifest.owner != NULL)
        status = coordinator_take_checkpoint(self, manifest);
    if (status != CORF_OK)
        job_fail(self, status, true);
}

void coordinator_miss_checkpoint(job *self, uint64_t number, nanoseconds now)
{
    self->now = now;
    checkpoints *all = &self->checkpoints;
    if (number != all->number || all->phase != CHECKPOINT_IDLE || !job_has_data(self) ||
        all->failed.status != CORF_OK)
        return;
    job_event(self, LOG_WARNING, "checkpoint %" PRIu64 " no longer loads: %s; taking a full one",
              number, error_text());
    distrust_folder(self);
    checkpoints_request(self);
}
