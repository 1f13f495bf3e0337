#include "coordinator/checkpoint/checkpoints.h"

#include "coordinator/core/listing.h"

enum {
    MOST_DELTAS = 8,
    FOLDER_PATIENCE = 5, /* times --orphan-timeout, which makes ten minutes by default */
};

/* After a failure, the clock asks again within this. */
static const nanoseconds retry_after = 60 * SECOND;

uint64_t checkpoints_request(job_checkpoints *self)
{
    self->revision++;
    return ++self->requested;
}

void checkpoints_suggest(job_checkpoints *self)
{
    if (job_has_folder(self->job) && !self->job->stopping)
        checkpoints_request(self);
}

corf_status checkpoints_outcome(const job_checkpoints *self, uint64_t request)
{
    ASSERT(self->succeeded <= self->requested && request <= self->requested);
    if (request <= self->succeeded)
        return CORF_DONE;
    return request <= self->resolved ? failure_raise(&self->failure) : CORF_OK;
}

bool checkpoints_gate(job_checkpoints *self, uint64_t *request)
{
    if (!job_has_folder(self->job))
        return true;
    if (*request == 0)
        *request = checkpoints_request(self);
    corf_status status = checkpoints_outcome(self, *request);
    self->batches_unsaved |= status != CORF_OK && status != CORF_DONE;
    return status != CORF_OK;
}

/* The member polls. Requests are not stored, so a number from before a restart counts as none. */
corf_status checkpoints_serve(job_checkpoints *self, member_request *request)
{
    if (!job_has_folder(self->job))
        return fail(CORF_INVALID, "the job has no folder for checkpoints: give --checkpoint-dir "
                                  "to the coordinator and to every server");
    uint64_t term = (self->job->term + 1) << 40;
    uint64_t number = request->message->checkpoint - term;
    if (number == 0 || number > self->requested)
        number = checkpoints_request(self);
    corf_status status = checkpoints_outcome(self, number);
    bool is_pending = status == CORF_OK;
    request->answer.result = is_pending ? WIRE__ANSWER__RESULT__WAIT : WIRE__ANSWER__RESULT__READY;
    request->answer.value = is_pending ? term + number : self->manifest->number;
    return status == CORF_DONE ? CORF_OK : status;
}

static void schedule_next(job_checkpoints *self)
{
    self->due_at = self->job->now + self->job->config.checkpoint_every;
}

static void clear_attempt(checkpoint_attempt *attempt)
{
    EACH (part, &attempt->parts) {
        free(part->partitions.items);
        slice_drop(&part->written);
    }
    free(attempt->parts.items);
    slice_drop(&attempt->contents);
    slice_drop(&attempt->manifest);
    *attempt = (checkpoint_attempt){.phase = CHECKPOINT_IDLE};
}

/* Requests that are not resolved go on waiting, for the next attempt. */
static void end_attempt(job_checkpoints *self)
{
    if (self->attempt.phase == CHECKPOINT_WRITING) {
        Wire__Save nothing = WIRE__SAVE__INIT;
        journal_append(self->journal, &RECORD(SAVE, save, &nothing));
        must(list_push(&self->discarded, self->attempted));
    }
    clear_attempt(&self->attempt);
    placement_wake(self->placement);
}

/* Makes the next attempt a full checkpoint, which depends on nothing in the folder. */
static void distrust_folder(job_checkpoints *self, uint64_t number, const char *fault)
{
    job_log(self->job, LOG_WARNING, "checkpoint %" PRIu64 " %s: %s; taking a full one", number,
            fault, error_text());
    self->tracked_version = 0;
    self->has_base = false;
}

static void succeed(job_checkpoints *self)
{
    self->succeeded = self->resolved = self->attempt.serves;
    self->failure.status = CORF_OK;
    self->current_at = self->attempt.began_at;
    self->batches_unsaved = false;
    schedule_next(self);
    end_attempt(self);
}

/* Those who wait are not told of a failure that a full checkpoint may mend. */
static void fail_attempt(job_checkpoints *self, corf_status status)
{
    self->due_at = self->job->now;
    if (self->attempt.phase == CHECKPOINT_VERIFYING) {
        distrust_folder(self, self->manifest->number, "no longer loads");
    } else if (self->attempt.parent != 0) {
        distrust_folder(self, self->attempted, "cannot be a delta");
    } else {
        /* These two would be taken for trouble with the coordinator. */
        bool misleads = status == CORF_UNAVAILABLE || status == CORF_TIMEOUT;
        self->resolved = self->attempt.serves;
        self->due_at += MIN(self->job->config.checkpoint_every, retry_after);
        self->failure.status = CORF_OK;
        failure_keep(&self->failure,
                     fail_within(misleads ? CORF_IO : status, "checkpoint %" PRIu64 " has failed",
                                 self->attempted));
        job_log(self->job, LOG_ERROR, "%s", self->failure.text);
    }
    end_attempt(self);
}

static void fail_requests(job_checkpoints *self, corf_status status)
{
    self->failure.status = CORF_OK;
    failure_keep(&self->failure, status);
    self->revision += self->resolved < self->requested;
    self->resolved = self->requested;
}

void checkpoints_cancel(job_checkpoints *self, corf_status status)
{
    fail_requests(self, status);
    if (!checkpoints_are_with_shell(self))
        end_attempt(self);
}

static shard_part *find_part(checkpoint_attempt *attempt, const member *server, uint32_t worker)
{
    EACH (part, &attempt->parts)
        if (part->server == server->id.incarnation && part->worker == worker)
            return part;
    return NULL;
}

static void assign_parts(checkpoint_attempt *attempt, const chain_list *chains)
{
    for (uint32_t partition = 0; partition < chains->count; partition++) {
        chain_link head = chains->items[partition].links[0];
        const member *server = &head.server->member;
        if (find_part(attempt, server, head.worker) == NULL)
            must(list_push(&attempt->parts, ((shard_part){.server = server->id.incarnation,
                                                          .worker = head.worker})));
        shard_part *part = find_part(attempt, server, head.worker);
        must(list_push(&part->partitions, partition));
    }
}

/* The checkpoints that are kept must not all rest on one file. So while no older full checkpoint
 * has rows, the last full one gets a single delta. */
static bool may_be_delta(const job_checkpoints *self)
{
    const job_manifest *last = self->manifest;
    uint32_t keep = self->job->config.checkpoint_keep;
    uint32_t most = last->has_spare || keep == 1 ? MOST_DELTAS : keep == 2 ? 0 : 1;
    return self->has_base && last->deltas < most && last->delta_bytes < last->full_bytes;
}

/* The job is captured at the Save record's place in the journal. So in SYNC it is at the step of
 * the rows, and otherwise no batch counts as finished whose pushes they lack. */
static void begin_writing(job_checkpoints *self)
{
    const job_manifest *last = self->manifest;
    checkpoint_attempt *attempt = &self->attempt;
    ASSERT(attempt->phase <= CHECKPOINT_POLLING && !self->placement->edited);
    bool is_tracked = self->tracked_version == self->placement->map_version;
    attempt->contents = job_pack(self->job, &manifest_capture(last)->base);
    attempt->captured_at = self->journal->position;
    attempt->began_at = attempt->moved_at = self->job->now;
    if (last->number != 0 && is_tracked && !attempt->has_changes &&
        attempt->contents.size == last->contents.size &&
        memcmp(attempt->contents.data, last->contents.data, last->contents.size) == 0) {
        attempt->phase = CHECKPOINT_VERIFYING;
        return;
    }
    assign_parts(attempt, &self->placement->chains);
    attempt->map_version = self->placement->map_version;
    attempt->phase = CHECKPOINT_WRITING;
    self->tracked_version = 0;
    Wire__Save save = WIRE__SAVE__INIT;
    save.checkpoint = self->attempted = MAX(self->attempted, last->number) + 1;
    save.parent = attempt->parent = is_tracked && may_be_delta(self) ? last->number : 0;
    save.step = self->job->global_step;
    attempt->position = journal_append(self->journal, &RECORD(SAVE, save, &save));
    ASSERT_RULE(19, attempt->captured_at < attempt->position);
    ASSERT_RULE(18, attempt->position == attempt->captured_at + 1);
}

static void note_loading(job_checkpoints *self)
{
    schedule_next(self);
    self->current_at = self->loading_since = self->job->now;
}

void checkpoints_note_reset(job_checkpoints *self)
{
    ASSERT_RULE(17, self->attempt.phase == CHECKPOINT_IDLE);
    self->tracked_version = self->placement->map_version;
    self->has_base = self->batches_unsaved = false;
    note_loading(self);
    if (self->manifest->number == 0 && job_has_folder(self->job)) {
        self->attempt.serves = self->requested;
        begin_writing(self);
    }
}

bool checkpoints_hear_report(job_checkpoints *self, const member *server,
                             const Wire__Report *report)
{
    checkpoint_attempt *attempt = &self->attempt;
    if (attempt->phase == CHECKPOINT_POLLING && report->position >= attempt->poll) {
        attempt->has_changes |= report->changed;
        return true;
    }
    shard_part *part = find_part(attempt, server, report->worker);
    if (attempt->phase != CHECKPOINT_WRITING || report->position < attempt->position ||
        part == NULL || part->written.owner != NULL)
        return false;
    const Wire__Saved *saved = report->saved;
    bool is_over = saved != NULL && saved->checkpoint == self->attempted;
    bool is_news = is_over || part->holds_writers != report->holds_writers;
    if (is_over || report->saving_bytes > part->bytes)
        attempt->moved_at = self->job->now;
    part->bytes = MAX(part->bytes, report->saving_bytes);
    part->holds_writers = report->holds_writers && !is_over;
    if (is_over && saved->failure != NULL)
        fail_attempt(self, fail_within(wire_raise(saved->failure), "%s", server->id.name));
    else if (is_over && saved->part != NULL)
        part->written = job_pack(self->job, &saved->part->base);
    return is_news;
}

static slice pack_manifest(const job_checkpoints *self)
{
    job *job = self->job;
    const job_manifest *last = self->manifest;
    const checkpoint_attempt *attempt = &self->attempt;
    Checkpoint__Manifest manifest = CHECKPOINT__MANIFEST__INIT;
    manifest.number = self->attempted;
    manifest.parent = attempt->parent;
    manifest.partitions = job->config.partitions;
    manifest.job = job_unpack(job, &checkpoint__job__descriptor, attempt->contents);
    REPEATED_RESERVE(&job->scratch, &manifest, parts, attempt->parts.count);
    uint64_t bytes = 0;
    EACH (part, &attempt->parts) {
        Checkpoint__Part *entry = REPEATED_ADD(
            &manifest, parts, job_unpack(job, &checkpoint__part__descriptor, part->written));
        entry->partitions = part->partitions.items;
        entry->n_partitions = part->partitions.count;
        bytes += entry->bytes;
    }
    bool is_delta = attempt->parent != 0;
    manifest.deltas = is_delta ? last->deltas + 1 : 0;
    manifest.full_bytes = is_delta ? last->full_bytes : bytes;
    manifest.delta_bytes = is_delta ? last->delta_bytes + bytes : 0;
    return job_pack(job, &manifest.base);
}

static void await_parts(job_checkpoints *self)
{
    checkpoint_attempt *attempt = &self->attempt;
    bool is_complete = true;
    EACH (part, &attempt->parts) {
        is_complete &= part->written.owner != NULL;
        if (part->written.owner == NULL && roster_find(self->roster, part->server) == NULL) {
            end_attempt(self);
            return;
        }
    }
    if (!is_complete)
        return;
    attempt->manifest = pack_manifest(self);
    attempt->phase = CHECKPOINT_PUBLISHING;
    /* This is stored before the manifest, so no older rescue can ever supersede the checkpoint. */
    self->written_position = attempt->position;
    placement_retry_later(self->placement);
}

static void advance(job_checkpoints *self)
{
    const job *job = self->job;
    checkpoint_attempt *attempt = &self->attempt;
    if (attempt->phase == CHECKPOINT_WRITING)
        await_parts(self);
    if (!job_can_save(job) || !placement_has_data(self->placement) || self->placement->edited)
        return;
    /* No trainer will ask any more, and whoever ends a failed job may not do so gently. */
    if (job_has_failed(job) && job_has_folder(job) && !self->failure_is_saved) {
        self->failure_is_saved = true;
        checkpoints_request(self);
    }
    bool is_due = job->config.checkpoint_every > 0 && job->now >= self->due_at;
    if (attempt->phase == CHECKPOINT_IDLE && (is_due || self->requested > self->resolved)) {
        attempt->serves = self->requested;
        attempt->poll = journal_poll_usage(self->journal);
        attempt->phase = CHECKPOINT_POLLING;
    }
    if (attempt->phase == CHECKPOINT_POLLING && journal_applied(self->journal) >= attempt->poll)
        begin_writing(self);
}

void checkpoints_explain(const job_checkpoints *self, char text[REASON_SIZE])
{
    text_append(text, REASON_SIZE, "a checkpoint");
    if (self->attempt.phase == CHECKPOINT_POLLING)
        journal_list_servers(self->journal, text, ", and for an answer from ", self->attempt.poll);
    if (checkpoints_are_with_shell(self))
        text_append(text, REASON_SIZE, ", being completed by the coordinator");
    listing writers = LISTING(text, ", being written by ");
    EACH (part, &self->attempt.parts) {
        const member *server = roster_find(self->roster, part->server);
        if (server != NULL && part->written.owner == NULL)
            listing_add(&writers, server->id.name);
    }
}

static bool holds_writers(const checkpoint_attempt *attempt)
{
    EACH (part, &attempt->parts)
        if (part->holds_writers)
            return true;
    return false;
}

/* An attempt that makes no progress is logged, and in the end no one but a stop waits for it. It
 * may yet succeed, so it is called off only to free the memory that writers need. */
static void watch_for_stall(job_checkpoints *self, nanoseconds patience)
{
    checkpoint_attempt *attempt = &self->attempt;
    nanoseconds idle = self->job->now - attempt->moved_at;
    bool is_stalled = idle >= self->job->config.heartbeat_timeout;
    if (is_stalled && !attempt->stalled) {
        char awaited[REASON_SIZE] = "";
        checkpoints_explain(self, awaited);
        job_log(self->job, LOG_WARNING,
                "the checkpoint folder may be hung: no progress for %.0f s with %s",
                to_seconds(idle), awaited);
    }
    attempt->stalled = is_stalled;
    attempt->overdue &= idle >= patience;
    if (idle < patience || self->job->stopping)
        return;
    error_set("the checkpoint has made no progress for %.0f s: the folder may be hung",
              to_seconds(idle));
    if (!attempt->overdue)
        job_log(self->job, LOG_ERROR, "%s; training goes on without it", error_text());
    attempt->overdue = true;
    schedule_next(self);
    if (holds_writers(attempt))
        checkpoints_cancel(self, CORF_IO);
    else
        fail_requests(self, CORF_IO);
}

void checkpoints_reconcile(job_checkpoints *self)
{
    const checkpoint_attempt *attempt = &self->attempt;
    nanoseconds patience = FOLDER_PATIENCE * self->job->config.orphan_timeout;
    advance(self);
    if (attempt->phase > CHECKPOINT_POLLING)
        watch_for_stall(self, patience);
    bool is_saving = attempt->phase > CHECKPOINT_POLLING && !attempt->overdue &&
                     (self->requested > self->resolved || holds_writers(attempt));
    bool is_loading = (self->placement->loading != 0 || self->reread == REREAD_ASKED) &&
                      self->job->now - self->loading_since < patience;
    if (self->folder_is_awaited != (is_saving || is_loading))
        job_announce(self->job);
    self->folder_is_awaited = is_saving || is_loading;
}

bool checkpoints_reread(job_checkpoints *self)
{
    if (self->reread == REREAD_NOT_YET) {
        self->reread = REREAD_WANTED;
        self->loading_since = self->job->now;
    }
    return self->reread == REREAD_DONE;
}

bool checkpoints_take_task(job_checkpoints *self, folder_task *task)
{
    checkpoint_attempt *attempt = &self->attempt;
    if (self->discarded.count > 0) {
        task->discard = self->discarded.items[--self->discarded.count];
    } else if (self->reread == REREAD_WANTED) {
        task->reread = true;
        self->reread = REREAD_ASKED;
    } else if (checkpoints_are_with_shell(self) && !attempt->handed_over) {
        task->publish = attempt->manifest;
        task->verify = attempt->phase == CHECKPOINT_VERIFYING ? self->manifest->number : 0;
        attempt->handed_over = true;
    } else {
        return false;
    }
    return true;
}

void checkpoints_note_published(job_checkpoints *self, corf_status status)
{
    const checkpoint_attempt *attempt = &self->attempt;
    job_manifest *last = self->manifest;
    ASSERT(checkpoints_are_with_shell(self) && attempt->handed_over);
    if (status != CORF_OK) {
        fail_attempt(self, status);
        return;
    }
    if (attempt->phase == CHECKPOINT_PUBLISHING) {
        must(manifest_remember(last, attempt->manifest) == CORF_OK);
        self->tracked_version = attempt->map_version;
        self->has_base = true;
        job_log(self->job, LOG_INFO,
                "checkpoint %" PRIu64 " is complete: %s, at step %" PRIu64 ", in %.2f s",
                last->number, last->deltas > 0 ? "a delta" : "full", last->step,
                to_seconds(self->job->now - attempt->began_at));
    }
    succeed(self);
}

corf_status checkpoints_note_reread(job_checkpoints *self, corf_status status, slice manifest)
{
    self->reread = REREAD_DONE;
    TRY(status);
    return manifest.owner != NULL ? manifest_remember(self->manifest, manifest) : CORF_OK;
}

void checkpoints_note_missing(job_checkpoints *self, uint64_t number)
{
    if (number != self->manifest->number || self->attempt.phase != CHECKPOINT_IDLE ||
        !placement_has_data(self->placement) || self->failure.status != CORF_OK)
        return;
    distrust_folder(self, number, "no longer loads");
    checkpoints_request(self);
}

void checkpoints_keep(job_checkpoints *self, archive *archive, Saved__Job *saved)
{
    KEEP(attempted);
    KEEP(batches_unsaved);
    if (archive->restores)
        note_loading(self);
}

void checkpoints_free(job_checkpoints *self)
{
    clear_attempt(&self->attempt);
    free(self->discarded.items);
}
