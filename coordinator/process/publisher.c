#include "coordinator/process/publisher.h"

#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/work_queue.h"
#include "common/checkpoint/manifest.h"
#include "common/checkpoint/rescue_folder.h"
#include "common/program/log.h"
#include "coordinator/process/retention.h"

/* An idle thread looks this often whether the folder and the last checkpoint are still there. */
enum { INSPECTION_SECONDS = 10 };

/* A server or a dump that completes a rescue holds the folder's lock for a moment. */
enum { LOCK_TRIES = 20, PAUSE_MILLISECONDS = 50 };

/* The tasks that the thread does in one go, and its answer to them. */
typedef struct task_batch {
    work_item item;
    folder_task tasks;
    bool has_outcome;
    failure outcome;
    slice manifest; /* of a reread */
} task_batch;

typedef struct folder_inspection {
    work_item item;
    uint64_t checkpoint;
    failure damage; /* what is wrong with that checkpoint, if anything */
} folder_inspection;

struct publisher {
    publisher_config config;
    file_path dir, lock_path;
    _Atomic uint64_t last; /* the checkpoint that the job would go back to */
    atomic_bool quitting;
    work_queue *queue;
    task_batch batch;
    folder_inspection inspection;

    /* The thread's own, once it runs. */
    uint64_t identity;
    int lock_file;
    slice progress; /* the latest */
    bool progress_failed;

    /* The main thread's own. Tasks are merged in `waiting` while the batch is outstanding: a later
     * `discard` or `progress` stands for earlier ones. */
    bool batch_is_outstanding, has_waiting;
    folder_task waiting;
};

static void warn_of(corf_status tidying)
{
    if (tidying != CORF_OK)
        log_line(LOG_WARNING, "old checkpoints stay for now: %s", error_text());
}

/* ---- Holding on to the folder ---- */

static bool holds_lock(const publisher *self)
{
    struct stat locked;
    struct stat named;
    return self->lock_file >= 0 && fstat(self->lock_file, &locked) == 0 &&
           stat(self->lock_path.text, &named) == 0 && locked.st_dev == named.st_dev &&
           locked.st_ino == named.st_ino;
}

static corf_status lock_folder(publisher *self)
{
    if (self->lock_file >= 0)
        close(self->lock_file);
    int unsupported = 0;
    corf_status status = CORF_CONFLICT;
    for (int tries = 0; status == CORF_CONFLICT && tries < LOCK_TRIES; tries++) {
        poll(NULL, 0, tries > 0 ? PAUSE_MILLISECONDS : 0);
        status = files_lock(self->lock_path.text, LOCK_EX, &self->lock_file, &unsupported);
    }
    if (status == CORF_CONFLICT)
        return fail(status,
                    "another coordinator is using %s; give this job its own --checkpoint-dir",
                    self->dir.text);
    /* Some cluster file systems are mounted without locks. */
    if (unsupported != 0)
        log_line(LOG_WARNING, "cannot lock %s (%s): see that no other job uses the folder",
                 self->lock_path.text, strerror(unsupported));
    return status;
}

static corf_status choose_folder(publisher *self)
{
    file_path chosen;
    TRY(checkpoint_folder_in_use(&chosen, self->config.dir, self->config.spare_dir));
    if (strcmp(chosen.text, self->dir.text) == 0)
        return CORF_OK;
    self->dir = chosen;
    return files_path(&self->lock_path, "%s/LOCK", chosen.text);
}

/* Comes before every use of the folder, which may have been removed, or made anew by another. */
static corf_status hold_folder(publisher *self)
{
    TRY(choose_folder(self));
    if (self->identity == 0)
        TRY(checkpoint_folder_identity(self->dir.text, &self->identity));
    if (!holds_lock(self)) {
        TRY(files_make_folder(self->dir.text));
        TRY(lock_folder(self));
    }
    return checkpoint_folder_restore(self->dir.text, self->identity);
}

/* ---- Tasks ---- */

static void store_progress(publisher *self)
{
    corf_status status = hold_folder(self);
    if (status == CORF_OK)
        status = rescue_write_progress(self->dir.text, self->progress.data, self->progress.size);
    if (status != CORF_OK && !self->progress_failed)
        log_line(LOG_WARNING, "cannot record the job's progress: %s", error_text());
    self->progress_failed = status != CORF_OK;
}

static corf_status check_parts(const char *draft, const Checkpoint__Manifest *manifest)
{
    for (size_t i = 0; i < manifest->n_parts; i++) {
        file_path folder;
        TRY(checkpoint_part_in(&folder, draft, manifest->parts[i]->number));
        TRY(checkpoint_check_sizes(folder.text, manifest->parts[i]));
    }
    return CORF_OK;
}

/* A job resumes from the highest number, so one that is lower would save nothing. */
static corf_status check_is_newest(const char *dir, uint64_t number)
{
    uint64_t latest = 0;
    TRY(checkpoint_folder_latest(dir, &latest));
    if (latest <= number)
        return CORF_OK;
    return fail(CORF_CONFLICT,
                "%s has a checkpoint %" PRIu64 " that this job has not written; move it away", dir,
                latest);
}

static corf_status verify(publisher *self, uint64_t number)
{
    TRY(hold_folder(self));
    TRY(check_is_newest(self->dir.text, number));
    return checkpoint_check(self->dir.text, number, CHECK_TOUCHED_FILES);
}

static corf_status complete(publisher *self, const Checkpoint__Manifest *manifest, slice packed)
{
    const char *dir = self->dir.text;
    file_path draft;
    TRY(hold_folder(self));
    TRY(check_is_newest(dir, manifest->number - 1));
    if (manifest->parent != 0)
        TRY(checkpoint_check(dir, manifest->parent, CHECK_TOUCHED_FILES));
    TRY(checkpoint_path(&draft, dir, manifest->number, CHECKPOINT_PARTIAL));
    TRY(check_parts(draft.text, manifest));
    return checkpoint_complete(dir, draft.text, manifest->number, packed.data, packed.size);
}

static corf_status publish(publisher *self, slice packed)
{
    Checkpoint__Manifest *manifest = NULL;
    TRY(checkpoint_manifest_unpack(packed.data, packed.size, &manifest));
    failure result = {0};
    failure_keep(&result, complete(self, manifest, packed));
    if (result.status == CORF_OK) {
        self->last = manifest->number;
        warn_of(retention_retire(self->dir.text, self->config.keep));
        warn_of(rescue_discard(self->dir.text));
    }
    if (holds_lock(self))
        warn_of(retention_sweep(self->dir.text, manifest->number));
    checkpoint_manifest_free(manifest);
    return failure_raise(&result);
}

/* A rescue that can never be whole leaves the last checkpoint standing. */
static corf_status reread(publisher *self, slice *manifest)
{
    TRY(hold_folder(self));
    rescue_result result;
    corf_status status;
    while ((status = rescue_complete_locked(self->dir.text, &result)) == CORF_CONFLICT &&
           !self->quitting)
        poll(NULL, 0, PAUSE_MILLISECONDS);
    if (status == CORF_OK)
        log_line(LOG_INFO, "what the last job's servers saved is now checkpoint %" PRIu64,
                 result.number);
    else if (status == CORF_UNAVAILABLE)
        log_line(LOG_WARNING, "what the last job's servers saved cannot be used: %s", error_text());
    else if (status != CORF_NOT_FOUND)
        return fail_within(status, "cannot take up what the last job's servers saved");
    return publisher_latest(self, manifest);
}

static void do_tasks(publisher *self, task_batch *batch)
{
    folder_task *tasks = &batch->tasks;
    if (tasks->progress.owner != NULL) {
        slice_drop(&self->progress);
        self->progress = slice_move(&tasks->progress);
        store_progress(self);
    }
    batch->has_outcome = tasks->reread || tasks->verify != 0 || tasks->publish.owner != NULL;
    if (tasks->reread)
        failure_keep(&batch->outcome, reread(self, &batch->manifest));
    else if (tasks->verify != 0)
        failure_keep(&batch->outcome, verify(self, tasks->verify));
    else if (tasks->publish.owner != NULL)
        failure_keep(&batch->outcome, publish(self, tasks->publish));
    if (tasks->discard != 0 && hold_folder(self) == CORF_OK)
        warn_of(retention_sweep(self->dir.text, tasks->discard));
    slice_drop(&tasks->publish);
}

/* A checkpoint that has been purged is better found out now than by the rollback that needs it. */
static void inspect(publisher *self, folder_inspection *findings)
{
    findings->checkpoint = self->last;
    findings->damage.status = CORF_OK;
    if (self->progress.owner == NULL || hold_folder(self) != CORF_OK)
        return;
    if (self->progress_failed || rescue_lacks_progress(self->dir.text))
        store_progress(self);
    if (findings->checkpoint != 0 &&
        checkpoint_check(self->dir.text, findings->checkpoint, CHECK_SIZES) == CORF_CORRUPT)
        failure_keep(&findings->damage, CORF_CORRUPT);
}

static void run_item(void *context, work_item *item)
{
    publisher *self = context;
    if (item == &self->inspection.item)
        inspect(self, &self->inspection);
    else
        do_tasks(self, &self->batch);
}

/* ---- For the coordinator's main thread ---- */

static void submit_waiting(publisher *self)
{
    if (self->batch_is_outstanding || !self->has_waiting)
        return;
    self->batch = (task_batch){.tasks = self->waiting};
    self->batch_is_outstanding = true;
    self->waiting = (folder_task){0};
    self->has_waiting = false;
    work_queue_submit(self->queue, &self->batch.item);
}

static void retire_batch(publisher *self)
{
    ASSERT(self->batch_is_outstanding);
    slice_drop(&self->batch.manifest);
    self->batch_is_outstanding = false;
    submit_waiting(self);
}

static void release(publisher *self)
{
    if (self->lock_file >= 0)
        close(self->lock_file);
    slice_drop(&self->progress);
    free(self);
}

static corf_status take_folder(publisher *self)
{
    TRY(choose_folder(self));
    if (self->config.is_fallback)
        return CORF_OK;
    TRY(hold_folder(self));
    /* Servers that outlived a coordinator may be writing to one, which then stays. */
    warn_of(retention_sweep(self->dir.text, UINT64_MAX));
    return CORF_OK;
}

corf_status publisher_open(const publisher_config *config, uint64_t *identity, publisher **opened)
{
    publisher *self = calloc(1, sizeof *self);
    if (self == NULL)
        return fail_no_memory();
    self->config = *config;
    self->lock_file = -1;
    work_queue_config thread = {.thread_name = "corf-checkpoint",
                                .run = run_item,
                                .context = self,
                                .wake = config->wake,
                                .wake_context = config->context,
                                .periodic = &self->inspection.item,
                                .period = INSPECTION_SECONDS * SECOND};
    corf_status status = take_folder(self);
    *identity = self->identity;
    if (status == CORF_OK)
        status = work_queue_new(&thread, &self->queue);
    if (status == CORF_OK)
        *opened = self;
    else
        release(self);
    return status;
}

void publisher_close(publisher *self)
{
    if (self == NULL)
        return;
    self->quitting = true;
    while (self->batch_is_outstanding)
        if (work_queue_collect(self->queue, true) == &self->batch.item)
            retire_batch(self);
    work_queue_free(self->queue);
    release(self);
}

static corf_status pack(const Checkpoint__Manifest *manifest, buffer_pool *pool, slice *packed)
{
    *packed = wire_pack(pool, &manifest->base);
    return packed->owner != NULL ? CORF_OK : fail_no_memory();
}

corf_status publisher_latest(publisher *self, slice *manifest)
{
    const char *dir = self->dir.text;
    uint64_t latest = 0;
    *manifest = (slice){0};
    if (!self->config.is_fallback || !files_is_missing(dir))
        TRY(checkpoint_folder_latest(dir, &latest));
    self->last = latest;
    if (latest == 0)
        return CORF_OK;

    checkpoint_chain chain;
    corf_status status = checkpoint_chain_read(dir, latest, &chain);
    if (status == CORF_OK)
        status = pack(chain.links[chain.count - 1], self->config.pool, manifest);
    checkpoint_chain_free(&chain);
    if (status == CORF_CORRUPT)
        error_set("%s. To go back to an older checkpoint, " ROLLBACK_ADVICE " %s", error_text(),
                  dir);
    return status;
}

static void replace(slice *kept, slice value)
{
    if (value.owner == NULL)
        return;
    slice_drop(kept);
    *kept = slice_hold(value);
}

void publisher_take(publisher *self, const folder_task *task)
{
    self->waiting.discard = MAX(self->waiting.discard, task->discard);
    self->waiting.verify = MAX(self->waiting.verify, task->verify);
    self->waiting.reread |= task->reread;
    replace(&self->waiting.publish, task->publish);
    replace(&self->waiting.progress, task->progress);
    self->has_waiting = true;
    submit_waiting(self);
}

void publisher_report(publisher *self, coordinator *coordinator, nanoseconds now)
{
    const task_batch *batch = &self->batch;
    for (work_item *item; (item = work_queue_collect(self->queue, false)) != NULL;) {
        if (item == &self->inspection.item) {
            if (failure_raise(&self->inspection.damage) != CORF_OK)
                coordinator_miss_checkpoint(coordinator, self->inspection.checkpoint, now);
            continue;
        }
        if (batch->tasks.reread)
            coordinator_reread(coordinator, failure_raise(&batch->outcome), batch->manifest, now);
        else if (batch->has_outcome)
            coordinator_published(coordinator, failure_raise(&batch->outcome), now);
        retire_batch(self);
    }
}
