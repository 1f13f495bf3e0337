#include "server/rescue.h"

#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

#include "common/rescue_folder.h"
#include "common/thread.h"
#include "kvstore/checkpoint_part.h"

/* One shard's part, and the thread that writes it. */
typedef struct scribe {
    rescue *rescue;
    shard *shard;
    Checkpoint__Part part;
    part_writer *writer;
    pthread_t thread;
    bool started;
    failure failure;
    atomic_bool finished; /* the rest may then be read */
} scribe;

struct rescue {
    const char *dir;
    file_path folder;
    int lock;
    atomic_bool interrupted;
    uint32_t count;
    scribe scribes[];
};

static corf_status put_piece(void *context, uint32_t table, const void *piece, size_t size)
{
    scribe *self = context;
    if (atomic_load(&self->rescue->interrupted))
        return fail(CORF_INTERRUPTED, "it was interrupted");
    self->part.bytes += size;
    return part_writer_put(self->writer, table, piece, size);
}

static corf_status write_part(scribe *self)
{
    part_files files;
    TRY(part_writer_open(self->rescue->folder.text, self->part.number, &self->writer));
    TRY(shard_salvage_rows(self->shard, put_piece, self));
    TRY(part_writer_finish(self->writer, &files));
    Checkpoint__Part written = self->part;
    written.files = files.list;
    written.n_files = files.count;
    slice note;
    TRY(shard_salvage_note(self->shard, self->rescue->count, &written, &note));
    corf_status status = rescue_add(self->rescue->dir, written.number, note.data, note.size);
    slice_drop(&note);
    return status;
}

static void *work(void *context)
{
    scribe *self = context;
    failure_keep(&self->failure, write_part(self));
    part_writer_free(self->writer);
    atomic_store(&self->finished, true);
    return NULL;
}

static corf_status start_scribes(rescue *self)
{
    TRY(rescue_begin(self->dir, &self->folder, &self->lock));
    uint32_t first;
    if (getrandom(&first, sizeof first, 0) != sizeof first)
        return files_fail("draw a name in", self->dir);
    for (uint32_t i = 0; i < self->count; i++) {
        scribe *one = &self->scribes[i];
        one->part.number = first + i;
        TRY(thread_start(&one->thread, "corf-checkpoint", work, one));
        one->started = true;
    }
    return CORF_OK;
}

corf_status rescue_start(const char *dir, worker *const *workers, uint32_t count, rescue **made)
{
    rescue *self = calloc(1, sizeof *self + count * sizeof(scribe));
    if (self == NULL)
        return fail_no_memory();
    self->dir = dir;
    self->lock = -1;
    self->count = count;
    for (uint32_t i = 0; i < count; i++) {
        self->scribes[i].rescue = self;
        self->scribes[i].shard = worker_pause(workers[i]);
        checkpoint__part__init(&self->scribes[i].part);
    }
    failure kept = {0};
    failure_keep(&kept, start_scribes(self));
    if (kept.status == CORF_OK)
        *made = self;
    else
        (void)rescue_free(self, true);
    return failure_raise(&kept);
}

static void unlock(rescue *self)
{
    if (self->lock >= 0)
        close(self->lock);
    self->lock = -1;
}

corf_status rescue_outcome(rescue *self)
{
    for (uint32_t i = 0; i < self->count; i++)
        if (!atomic_load(&self->scribes[i].finished))
            return CORF_OK;
    unlock(self);
    for (uint32_t i = 0; i < self->count; i++)
        TRY(failure_raise(&self->scribes[i].failure));
    return CORF_DONE;
}

corf_status rescue_free(rescue *self, bool withdraws)
{
    if (self == NULL)
        return CORF_OK;
    failure kept = {0};
    atomic_store(&self->interrupted, true);
    for (scribe *one = self->scribes; one < self->scribes + self->count && one->started; one++) {
        pthread_join(one->thread, NULL);
        if (withdraws)
            failure_keep(&kept, rescue_withdraw(self->dir, one->part.number));
    }
    unlock(self);
    free(self);
    return failure_raise(&kept);
}
