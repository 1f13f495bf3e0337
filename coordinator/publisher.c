#include "coordinator/publisher.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/checkpoint_folder.h"
#include "common/log.h"
#include "common/thread.h"

struct publisher {
    file_path dir;
    uint32_t keep;
    int lock_file;
    void (*wake)(void *context);
    void *context;
    pthread_t thread;

    pthread_mutex_t lock; /* for the rest; never held during I/O */
    pthread_cond_t changed;
    bool quitting;
    slice to_publish;
    uint64_t to_discard; /* numbers only rise, so those below it are of no use either */
    bool has_outcome;
    failure outcome;
};

static corf_status remove_partial_up_to(const char *dir, uint64_t last)
{
    checkpoint_list partial;
    corf_status status = checkpoint_folder_list(dir, CHECKPOINT_PARTIAL, &partial);
    for (size_t i = 0; status == CORF_OK && i < partial.count && partial.numbers[i] <= last; i++) {
        file_path path;
        status = checkpoint_path(&path, dir, partial.numbers[i], CHECKPOINT_PARTIAL);
        if (status == CORF_OK)
            status = files_remove(path.text);
    }
    free(partial.numbers);
    return status;
}

static corf_status change_stage(const char *dir, uint64_t number, checkpoint_stage from,
                                checkpoint_stage to)
{
    file_path old_name;
    file_path new_name;
    TRY(checkpoint_path(&old_name, dir, number, from));
    TRY(checkpoint_path(&new_name, dir, number, to));
    if (rename(old_name.text, new_name.text) != 0)
        return files_fail("create", new_name.text);
    return files_sync(dir);
}

/* Newest first, so that a crash leaves no delta without its base. A manifest that cannot be read
 * ends it, since there is no telling what that checkpoint needs. */
static corf_status retire_unneeded(const publisher *self, const checkpoint_list *all, bool *needed)
{
    for (size_t i = all->count; i-- > 0;) {
        if (all->count - i > self->keep && !needed[i]) {
            TRY(change_stage(self->dir.text, all->numbers[i], CHECKPOINT_COMPLETE,
                             CHECKPOINT_PARTIAL));
            continue;
        }
        Checkpoint__Manifest *manifest = NULL;
        TRY(checkpoint_manifest_read(self->dir.text, all->numbers[i], &manifest));
        for (size_t older = 0; older < i; older++)
            needed[older] |= all->numbers[older] == manifest->parent;
        checkpoint_manifest_free(manifest);
    }
    return CORF_OK;
}

static corf_status prune(const publisher *self)
{
    checkpoint_list all;
    if (self->keep == 0)
        return CORF_OK;
    TRY(checkpoint_folder_list(self->dir.text, CHECKPOINT_COMPLETE, &all));
    bool *needed = calloc(all.count + 1, sizeof *needed);
    corf_status status = needed != NULL ? retire_unneeded(self, &all, needed) : fail_no_memory();
    free(needed);
    free(all.numbers);
    return status;
}

static corf_status check_parts(const char *dir, const Checkpoint__Manifest *manifest,
                               checkpoint_stage stage)
{
    for (size_t i = 0; i < manifest->n_parts; i++) {
        file_path folder;
        TRY(checkpoint_part_path(&folder, dir, manifest->number, stage,
                                 manifest->parts[i]->number));
        TRY(checkpoint_check_sizes(folder.text, manifest->parts[i]));
    }
    return CORF_OK;
}

/* A delta of a checkpoint that someone has removed meanwhile would save nothing. */
static corf_status check_bases(const char *dir, uint64_t base)
{
    checkpoint_chain chain;
    corf_status status = checkpoint_chain_read(dir, base, &chain);
    for (size_t i = 0; status == CORF_OK && i < chain.count; i++)
        status = check_parts(dir, chain.links[i], CHECKPOINT_COMPLETE);
    checkpoint_chain_free(&chain);
    return status;
}

static corf_status complete(const char *dir, const Checkpoint__Manifest *manifest, slice packed)
{
    file_path folder;
    if (manifest->parent != 0)
        TRY(check_bases(dir, manifest->parent));
    TRY(check_parts(dir, manifest, CHECKPOINT_PARTIAL));
    TRY(checkpoint_path(&folder, dir, manifest->number, CHECKPOINT_PARTIAL));
    TRY(files_make_folder(folder.text));
    TRY(checkpoint_manifest_write(dir, manifest->number, packed.data, packed.size));
    TRY(files_sync(folder.text));
    return change_stage(dir, manifest->number, CHECKPOINT_PARTIAL, CHECKPOINT_COMPLETE);
}

static void warn_of(corf_status tidying)
{
    if (tidying != CORF_OK)
        log_line(LOG_WARNING, "old checkpoints stay for now: %s", error_text());
}

static void publish(publisher *self, slice packed)
{
    failure result = {0};
    Checkpoint__Manifest *manifest = NULL;
    failure_keep(&result, checkpoint_manifest_unpack(packed.data, packed.size, &manifest));
    if (manifest != NULL) {
        failure_keep(&result, complete(self->dir.text, manifest, packed));
        if (result.status == CORF_OK)
            warn_of(prune(self));
        warn_of(remove_partial_up_to(self->dir.text, manifest->number));
    }
    checkpoint_manifest_free(manifest);

    pthread_mutex_lock(&self->lock);
    self->outcome = result;
    self->has_outcome = true;
    pthread_mutex_unlock(&self->lock);
    self->wake(self->context);
}

static void *run(void *context)
{
    publisher *self = context;
    for (;;) {
        pthread_mutex_lock(&self->lock);
        while (!self->quitting && self->to_publish.owner == NULL && self->to_discard == 0)
            pthread_cond_wait(&self->changed, &self->lock);
        slice packed = self->to_publish;
        uint64_t discarded = self->to_discard;
        self->to_publish = (slice){0};
        self->to_discard = 0;
        pthread_mutex_unlock(&self->lock);

        if (packed.owner == NULL && discarded == 0)
            return NULL;
        if (packed.owner != NULL)
            publish(self, packed);
        if (discarded != 0)
            warn_of(remove_partial_up_to(self->dir.text, discarded));
        slice_drop(&packed);
    }
}

static corf_status take_folder(publisher *self, const char *dir)
{
    file_path path;
    TRY(files_path(&self->dir, "%s", dir));
    TRY(files_path(&path, "%s/LOCK", dir));
    TRY(checkpoint_folder_identity(dir, &(uint64_t){0}));
    self->lock_file = open(path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (self->lock_file < 0)
        return files_fail("open", path.text);
    if (flock(self->lock_file, LOCK_EX | LOCK_NB) != 0) {
        if (errno == EWOULDBLOCK)
            return fail(CORF_CONFLICT,
                        "another coordinator is using %s; give this job its own --checkpoint-dir",
                        dir);
        /* Some cluster file systems are mounted without locks. */
        log_line(LOG_WARNING, "cannot lock %s (%s): see that no other job uses the folder",
                 path.text, strerror(errno));
    }
    /* Servers that outlived a coordinator may be writing to one, which then stays. */
    warn_of(remove_partial_up_to(dir, UINT64_MAX));
    return CORF_OK;
}

static void release(publisher *self)
{
    if (self->lock_file >= 0)
        close(self->lock_file);
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

corf_status publisher_open(const char *dir, uint32_t keep, void (*wake)(void *context),
                           void *context, publisher **made)
{
    publisher *self = malloc(sizeof *self);
    if (self == NULL)
        return fail_no_memory();
    *self = (publisher){.keep = keep, .lock_file = -1, .wake = wake, .context = context};
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->changed, NULL);
    corf_status status = take_folder(self, dir);
    if (status == CORF_OK)
        status = thread_start(&self->thread, "corf-checkpoint", run, self);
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
    buffer *room = buffer_take(pool, checkpoint__manifest__get_packed_size(manifest));
    if (room == NULL)
        return fail_no_memory();
    *packed = (slice){room, room->data, checkpoint__manifest__pack(manifest, room->data)};
    return CORF_OK;
}

corf_status publisher_latest(publisher *self, buffer_pool *pool, slice *manifest)
{
    const char *dir = self->dir.text;
    uint64_t latest;
    *manifest = (slice){0};
    TRY(checkpoint_folder_latest(dir, &latest));
    if (latest == 0)
        return CORF_OK;

    checkpoint_chain chain;
    corf_status status = checkpoint_chain_read(dir, latest, &chain);
    if (status == CORF_OK)
        status = pack(chain.links[chain.count - 1], pool, manifest);
    checkpoint_chain_free(&chain);
    if (status == CORF_CORRUPT)
        error_set("%s. To go back to an older checkpoint, move those that "
                  "`corf checkpoint --verify` finds damaged out of %s",
                  error_text(), dir);
    return status;
}

void publisher_publish(publisher *self, slice manifest)
{
    pthread_mutex_lock(&self->lock);
    slice_drop(&self->to_publish);
    self->to_publish = slice_hold(manifest);
    pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->lock);
}

void publisher_discard(publisher *self, uint64_t number)
{
    pthread_mutex_lock(&self->lock);
    self->to_discard = MAX(self->to_discard, number);
    pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->lock);
}

bool publisher_outcome(publisher *self, corf_status *status)
{
    pthread_mutex_lock(&self->lock);
    bool known = self->has_outcome;
    if (known)
        *status = failure_raise(&self->outcome);
    self->has_outcome = false;
    pthread_mutex_unlock(&self->lock);
    return known;
}
