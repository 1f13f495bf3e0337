#include "coordinator/publisher.h"

#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/log.h"
#include "common/rescue_folder.h"
#include "common/thread.h"
#include "coordinator/retention.h"

/* An idle thread looks this often whether the folder and the last checkpoint are still there. */
enum { INSPECTION_SECONDS = 10 };

/* A server or a dump that completes a rescue holds the folder's lock for a moment. */
enum { LOCK_TRIES = 20, PAUSE_MILLISECONDS = 50 };

/* What the thread has found out. */
typedef struct findings {
    bool has_outcome, answers_reread;
    failure outcome;
    slice manifest; /* of a reread */
    uint64_t missing;
    failure why_missing;
} findings;

struct publisher {
    publisher_config config;
    file_path dir, lock_path;
    pthread_t thread;
    _Atomic uint64_t last; /* the checkpoint that the job would go back to */

    /* The thread's own, once it runs. */
    uint64_t identity;
    int lock_file;
    slice progress; /* the latest */
    bool progress_failed;

    pthread_mutex_t lock; /* for the rest; never held during I/O */
    pthread_cond_t changed;
    bool quitting, has_chores;
    chore chores; /* all that are open; a later `discard` or `progress` stands for earlier ones */
    findings found;
};

static void warn_of(corf_status tidying)
{
    if (tidying != CORF_OK)
        log_line(LOG_WARNING, "old checkpoints stay for now: %s", error_text());
}

/* ---- Holding on to the folder ---- */

static bool holds_lock(const publisher *self)
{
    struct stat held;
    struct stat named;
    return self->lock_file >= 0 && fstat(self->lock_file, &held) == 0 &&
           stat(self->lock_path.text, &named) == 0 && held.st_dev == named.st_dev &&
           held.st_ino == named.st_ino;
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

/* Comes before every use of the folder, which may have been removed, or made anew by another. */
static corf_status hold_folder(publisher *self)
{
    if (self->identity == 0)
        TRY(checkpoint_folder_identity(self->dir.text, &self->identity));
    if (!holds_lock(self)) {
        TRY(files_make_folder(self->dir.text));
        TRY(lock_folder(self));
    }
    return checkpoint_folder_restore(self->dir.text, self->identity);
}

/* ---- Chores ---- */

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

static bool is_quitting(publisher *self)
{
    pthread_mutex_lock(&self->lock);
    bool quitting = self->quitting;
    pthread_mutex_unlock(&self->lock);
    return quitting;
}

/* A rescue that can never be whole leaves the last checkpoint standing. */
static corf_status reread(publisher *self, slice *manifest)
{
    TRY(hold_folder(self));
    rescue_result result;
    corf_status status;
    while ((status = rescue_complete_locked(self->dir.text, &result)) == CORF_CONFLICT &&
           !is_quitting(self))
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

static void do_answered_chore(publisher *self, const chore *open)
{
    failure outcome = {0};
    slice manifest = {0};
    if (open->reread)
        failure_keep(&outcome, reread(self, &manifest));
    else if (open->verify != 0)
        failure_keep(&outcome, verify(self, open->verify));
    else
        failure_keep(&outcome, publish(self, open->publish));
    pthread_mutex_lock(&self->lock);
    self->found.has_outcome = true;
    self->found.answers_reread = open->reread;
    self->found.outcome = outcome;
    self->found.manifest = manifest;
    pthread_mutex_unlock(&self->lock);
    self->config.wake(self->config.context);
}

static void do_chores(publisher *self, chore *open)
{
    if (open->progress.owner != NULL) {
        slice_drop(&self->progress);
        self->progress = open->progress;
        store_progress(self);
    }
    if (open->reread || open->verify != 0 || open->publish.owner != NULL)
        do_answered_chore(self, open);
    if (open->discard != 0 && hold_folder(self) == CORF_OK)
        warn_of(retention_sweep(self->dir.text, open->discard));
    slice_drop(&open->publish);
}

/* A checkpoint that has been purged is better found out now than by the rollback that needs it. */
static void inspect(publisher *self)
{
    uint64_t last = self->last;
    if (self->progress.owner == NULL || hold_folder(self) != CORF_OK)
        return;
    if (self->progress_failed || rescue_lacks_progress(self->dir.text))
        store_progress(self);
    if (last == 0 || checkpoint_check(self->dir.text, last, CHECK_SIZES) != CORF_CORRUPT)
        return;
    pthread_mutex_lock(&self->lock);
    self->found.missing = last;
    self->found.why_missing.status = CORF_OK;
    failure_keep(&self->found.why_missing, CORF_CORRUPT);
    pthread_mutex_unlock(&self->lock);
    self->config.wake(self->config.context);
}

static void *work(void *context)
{
    publisher *self = context;
    struct timespec inspect_at = {0};
    for (;;) {
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        if (now.tv_sec >= inspect_at.tv_sec) {
            inspect(self);
            inspect_at.tv_sec = now.tv_sec + INSPECTION_SECONDS;
        }
        pthread_mutex_lock(&self->lock);
        if (!self->quitting && !self->has_chores)
            pthread_cond_timedwait(&self->changed, &self->lock, &inspect_at);
        bool is_over = self->quitting && !self->has_chores;
        chore open = self->chores;
        self->chores = (chore){0};
        self->has_chores = false;
        pthread_mutex_unlock(&self->lock);
        if (is_over)
            return NULL;
        do_chores(self, &open);
    }
}

/* ---- For the coordinator's main thread ---- */

static void release(publisher *self)
{
    if (self->lock_file >= 0)
        close(self->lock_file);
    slice_drop(&self->progress);
    slice_drop(&self->found.manifest);
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

static corf_status take_folder(publisher *self)
{
    TRY(files_path(&self->dir, "%s", self->config.dir));
    TRY(files_path(&self->lock_path, "%s/LOCK", self->config.dir));
    if (self->config.is_fallback)
        return CORF_OK;
    TRY(hold_folder(self));
    /* Servers that outlived a coordinator may be writing to one, which then stays. */
    warn_of(retention_sweep(self->dir.text, UINT64_MAX));
    return CORF_OK;
}

corf_status publisher_open(const publisher_config *config, uint64_t *identity, publisher **made)
{
    publisher *self = calloc(1, sizeof *self);
    if (self == NULL)
        return fail_no_memory();
    self->config = *config;
    self->lock_file = -1;
    pthread_mutex_init(&self->lock, NULL);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&self->changed, &monotonic);
    pthread_condattr_destroy(&monotonic);
    corf_status status = take_folder(self);
    *identity = self->identity;
    if (status == CORF_OK)
        status = thread_start(&self->thread, "corf-checkpoint", work, self);
    if (status == CORF_OK)
        *made = self;
    else
        release(self);
    return status;
}

void publisher_close(publisher *self)
{
    if (self == NULL)
        return;
    pthread_mutex_lock(&self->lock);
    self->quitting = true;
    pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->lock);
    pthread_join(self->thread, NULL);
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
        error_set("%s. To go back to an older checkpoint, move those that "
                  "`corf checkpoint --verify` finds damaged out of %s",
                  error_text(), dir);
    return status;
}

static void replace(slice *kept, slice given)
{
    if (given.owner == NULL)
        return;
    slice_drop(kept);
    *kept = slice_hold(given);
}

void publisher_take(publisher *self, const chore *next)
{
    pthread_mutex_lock(&self->lock);
    self->chores.discard = MAX(self->chores.discard, next->discard);
    self->chores.verify = MAX(self->chores.verify, next->verify);
    self->chores.reread |= next->reread;
    replace(&self->chores.publish, next->publish);
    replace(&self->chores.progress, next->progress);
    self->has_chores = true;
    pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->lock);
}

void publisher_report(publisher *self, job *to, nanoseconds now)
{
    pthread_mutex_lock(&self->lock);
    findings *found = &self->found;
    if (found->has_outcome && found->answers_reread)
        coordinator_reread(to, failure_raise(&found->outcome), found->manifest, now);
    else if (found->has_outcome)
        coordinator_published(to, failure_raise(&found->outcome), now);
    if (found->missing != 0 && failure_raise(&found->why_missing) != CORF_OK)
        coordinator_miss_checkpoint(to, found->missing, now);
    slice_drop(&found->manifest);
    found->has_outcome = false;
    found->missing = 0;
    pthread_mutex_unlock(&self->lock);
}
