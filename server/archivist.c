#include "server/archivist.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/thread.h"
#include "kvstore/checkpoint_load.h"
#include "kvstore/checkpoint_part.h"

enum { QUEUE_LENGTH = 512 };

typedef struct queued {
    uint32_t table;
    slice piece;
} queued;

typedef enum part_stage { NO_PART, TAKING_PIECES, FINISHING, WRITTEN, FAILED } part_stage;

typedef struct archivist {
    archive archive;
    file_path dir;
    void (*wake)(void *context);
    void *context;
    atomic_bool interrupted;
    pthread_t thread;

    pthread_mutex_t lock; /* for the rest; never held during I/O */
    pthread_cond_t changed;
    bool quitting;
    uint64_t attempt; /* every begin() and abandon() starts another */
    part_stage stage;
    uint64_t checkpoint;
    uint32_t part;
    queued queue[QUEUE_LENGTH];
    size_t first, count, bytes;
    bool shard_waits; /* for room */
    failure failure;
    part_files files; /* the thread fills them in while FINISHING */
} archivist;

static queued take_first(archivist *self)
{
    queued taken = self->queue[self->first];
    self->first = (self->first + 1) % QUEUE_LENGTH;
    self->count--;
    self->bytes -= taken.piece.size;
    return taken;
}

static void empty_queue(archivist *self)
{
    while (self->count > 0)
        buffer_drop(take_first(self).piece.owner);
}

static void unlock_and_signal(archivist *self)
{
    pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->lock);
}

static void start_attempt(archivist *self, part_stage stage, uint64_t checkpoint, uint32_t part)
{
    pthread_mutex_lock(&self->lock);
    empty_queue(self);
    self->attempt++;
    self->stage = stage;
    self->checkpoint = checkpoint;
    self->part = part;
    self->failure.status = CORF_OK;
    unlock_and_signal(self);
}

static void begin(archive *base, uint64_t checkpoint, uint32_t part)
{
    start_attempt((archivist *)base, TAKING_PIECES, checkpoint, part);
}

static void abandon(archive *base)
{
    start_attempt((archivist *)base, NO_PART, 0, 0);
}

static bool has_room(archive *base)
{
    archivist *self = (archivist *)base;
    pthread_mutex_lock(&self->lock);
    bool room = self->count < QUEUE_LENGTH && self->bytes < ARCHIVIST_QUEUE_BYTES;
    self->shard_waits = !room;
    pthread_mutex_unlock(&self->lock);
    return room;
}

static void keep_failure(archivist *self, corf_status status)
{
    failure_keep(&self->failure, status);
    self->stage = FAILED;
    empty_queue(self);
}

static void put(archive *base, uint32_t table, slice piece)
{
    archivist *self = (archivist *)base;
    pthread_mutex_lock(&self->lock);
    if (self->stage == TAKING_PIECES && self->count == QUEUE_LENGTH)
        keep_failure(self, fail(CORF_INVALID, "a piece of a checkpoint came with no room for it"));
    if (self->stage == TAKING_PIECES) {
        self->queue[(self->first + self->count++) % QUEUE_LENGTH] =
            (queued){table, slice_hold(piece)};
        self->bytes += piece.size;
    }
    unlock_and_signal(self);
}

static void finish(archive *base)
{
    archivist *self = (archivist *)base;
    pthread_mutex_lock(&self->lock);
    if (self->stage == TAKING_PIECES)
        self->stage = FINISHING;
    unlock_and_signal(self);
}

static corf_status outcome(archive *base, Checkpoint__Part *written)
{
    archivist *self = (archivist *)base;
    pthread_mutex_lock(&self->lock);
    corf_status status = self->stage == WRITTEN ? CORF_DONE : failure_raise(&self->failure);
    if (status == CORF_DONE) {
        written->n_files = self->files.count;
        written->files = self->files.list;
    }
    pthread_mutex_unlock(&self->lock);
    return status;
}

static corf_status give_pieces(const checkpoint_load *request, archive_visitor *visit,
                               void *context)
{
    checkpoint_cursor cursor = {.load = request};
    part_piece piece;
    corf_status status;
    do {
        status = checkpoint_cursor_next(&cursor, &piece);
        if (status == CORF_OK &&
            (status = visit(context, piece.table, piece.bytes, piece.size)) == CORF_CORRUPT)
            error_prefix("%s", cursor.folder.text);
    } while (status == CORF_OK);
    checkpoint_cursor_close(&cursor);
    return status == CORF_DONE ? CORF_OK : status;
}

static corf_status load(archive *base, uint64_t checkpoint, uint32_t partitions, const bool *wanted,
                        archive_visitor *visit, void *context)
{
    archivist *self = (archivist *)base;
    if (atomic_load(&self->interrupted))
        return fail(CORF_INTERRUPTED, "interrupted before loading checkpoint %" PRIu64, checkpoint);
    checkpoint_chain chain;
    TRY(checkpoint_chain_read(self->dir.text, checkpoint, &chain));
    checkpoint_load request = {.dir = self->dir.text,
                               .chain = &chain,
                               .partitions = partitions,
                               .wanted = wanted,
                               .interrupted = &self->interrupted};
    corf_status status = checkpoint_load_check(&request);
    if (status == CORF_OK)
        status = give_pieces(&request, visit, context);
    checkpoint_chain_free(&chain);
    return status;
}

/* Gives the attempt's next piece; CORF_DONE after the last; CORF_ABORTED if it was given up. */
static corf_status await_piece(archivist *self, uint64_t attempt, queued *next)
{
    pthread_mutex_lock(&self->lock);
    while (self->attempt == attempt && self->stage == TAKING_PIECES && self->count == 0)
        pthread_cond_wait(&self->changed, &self->lock);
    corf_status status = self->attempt != attempt || self->stage == FAILED ? CORF_ABORTED
                         : self->count == 0                                ? CORF_DONE
                                                                           : CORF_OK;
    if (status == CORF_OK)
        *next = take_first(self);
    bool wakes = self->shard_waits && self->count <= QUEUE_LENGTH / 2 &&
                 self->bytes <= ARCHIVIST_QUEUE_BYTES / 2;
    if (wakes)
        self->shard_waits = false;
    pthread_mutex_unlock(&self->lock);
    if (wakes)
        self->wake(self->context);
    return status;
}

static corf_status write_pieces(archivist *self, uint64_t attempt, part_writer *writer)
{
    queued next;
    corf_status status;
    while ((status = await_piece(self, attempt, &next)) == CORF_OK) {
        status = part_writer_put(writer, next.table, next.piece.data, next.piece.size);
        slice_drop(&next.piece);
        TRY(status);
    }
    return status == CORF_DONE ? part_writer_finish(writer, &self->files) : status;
}

static void write_part(archivist *self, uint64_t attempt, uint64_t checkpoint, uint32_t part)
{
    part_writer *writer = NULL;
    failure result = {0};
    file_path folder;
    corf_status status = checkpoint_path(&folder, self->dir.text, checkpoint, CHECKPOINT_PARTIAL);
    if (status == CORF_OK)
        status = part_writer_open(folder.text, part, &writer);
    if (status == CORF_OK)
        status = write_pieces(self, attempt, writer);
    failure_keep(&result, status);
    part_writer_free(writer);

    pthread_mutex_lock(&self->lock);
    if (self->attempt == attempt && status == CORF_OK)
        self->stage = WRITTEN;
    else if (self->attempt == attempt)
        keep_failure(self, failure_raise(&result));
    pthread_mutex_unlock(&self->lock);
    self->wake(self->context);
}

static void *run(void *context)
{
    archivist *self = context;
    pthread_mutex_lock(&self->lock);
    while (!self->quitting) {
        if (self->stage != TAKING_PIECES && self->stage != FINISHING) {
            pthread_cond_wait(&self->changed, &self->lock);
            continue;
        }
        uint64_t attempt = self->attempt;
        uint64_t checkpoint = self->checkpoint;
        uint32_t part = self->part;
        pthread_mutex_unlock(&self->lock);
        write_part(self, attempt, checkpoint, part);
        pthread_mutex_lock(&self->lock);
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

static void release(archivist *self)
{
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

corf_status archivist_new(const char *dir, void (*wake)(void *context), void *context,
                          archive **made)
{
    archivist *self = calloc(1, sizeof *self);
    if (self == NULL)
        return fail_no_memory();
    self->archive = (archive){.begin = begin,
                              .has_room = has_room,
                              .put = put,
                              .finish = finish,
                              .abandon = abandon,
                              .outcome = outcome,
                              .load = load};
    self->wake = wake;
    self->context = context;
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->changed, NULL);
    corf_status status = files_path(&self->dir, "%s", dir);
    if (status == CORF_OK)
        status = thread_start(&self->thread, "corf-checkpoint", run, self);
    if (status == CORF_OK)
        *made = &self->archive;
    else
        release(self);
    return status;
}

void archivist_free(archive *freed)
{
    archivist *self = (archivist *)freed;
    if (self == NULL)
        return;
    abandon(freed);
    pthread_mutex_lock(&self->lock);
    self->quitting = true;
    unlock_and_signal(self);
    pthread_join(self->thread, NULL);
    release(self);
}

void archivist_interrupt(archive *interrupted)
{
    atomic_store(&((archivist *)interrupted)->interrupted, true);
}
