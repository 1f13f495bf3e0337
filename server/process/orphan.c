#include "server/process/orphan.h"

#include <inttypes.h>
#include <sys/random.h>
#include <unistd.h>

#include "common/base/work_queue.h"
#include "common/checkpoint/rescue_folder.h"
#include "common/program/log.h"
#include "kvstore/checkpoint/part.h"
#include "server/snapshots/salvage.h"

/* One shard's part, and the thread that writes it. */
typedef struct shard_saver {
    work_item item;
    orphan *orphan;
    const struct shard_state *state;
    work_queue *queue;
    Checkpoint__Part part;
    part_writer *writer;
    failure failure;
} shard_saver;

static corf_status put_chunk(void *context, uint32_t table, const void *chunk, size_t size)
{
    shard_saver *self = context;
    if (self->orphan->is_interrupted)
        return fail(CORF_INTERRUPTED, "it was interrupted");
    self->part.bytes += size;
    return part_writer_put(self->writer, table, chunk, size);
}

static corf_status write_part(shard_saver *self)
{
    part_files files;
    TRY(part_writer_open(self->orphan->parts_folder.text, self->part.number, &self->writer));
    TRY(salvage_rows(self->state, put_chunk, self));
    TRY(part_writer_finish(self->writer, &files));
    Checkpoint__Part written = self->part;
    written.files = files.list;
    written.n_files = files.count;
    slice note;
    TRY(salvage_describe(self->state, self->orphan->worker_count, &written, &note));
    corf_status status =
        rescue_add(self->orphan->folder.text, written.number, note.data, note.size);
    slice_drop(&note);
    return status;
}

static void run_saver(void *context, work_item *item)
{
    (void)context;
    shard_saver *self = (shard_saver *)item;
    failure_keep(&self->failure, write_part(self));
    part_writer_free(self->writer);
}

static corf_status start_savers(orphan *self)
{
    ASSERT(self->savers == NULL && self->started == 0);
    self->lock = -1;
    self->savers = calloc(self->worker_count, sizeof *self->savers);
    if (self->savers == NULL)
        return fail_no_memory();
    for (uint32_t i = 0; i < self->worker_count; i++)
        self->savers[i] = (shard_saver){.orphan = self,
                                        .state = shard_lend_state(worker_pause(self->workers[i])),
                                        .part = CHECKPOINT__PART__INIT};
    TRY(rescue_begin(self->folder.text, &self->parts_folder, &self->lock));
    /* The servers cannot agree on numbers for their parts, so each draws its own. */
    uint32_t first_number;
    if (getrandom(&first_number, sizeof first_number, 0) != sizeof first_number)
        return files_fail("draw a name in", self->folder.text);
    for (; self->started < self->worker_count; self->started++) {
        shard_saver *saver = &self->savers[self->started];
        saver->part.number = first_number + self->started;
        work_queue_config config = {.thread_name = "corf-checkpoint", .run = run_saver};
        TRY(work_queue_new(&config, &saver->queue));
        work_queue_submit(saver->queue, &saver->item);
    }
    return CORF_OK;
}

static void unlock(orphan *self)
{
    if (self->savers != NULL && self->lock >= 0)
        close(self->lock);
    self->lock = -1;
}

/* Returns CORF_OK while some part is being written, CORF_DONE when all are on disk, or a failure.
 */
static corf_status collect_savers(orphan *self)
{
    for (uint32_t i = 0; i < self->started; i++)
        self->finished += work_queue_collect(self->savers[i].queue, false) != NULL;
    if (self->finished < self->worker_count)
        return CORF_OK;
    unlock(self);
    for (uint32_t i = 0; i < self->started; i++)
        TRY(failure_raise(&self->savers[i].failure));
    return CORF_DONE;
}

/* Gives up what is not written yet. With `withdraws` it also removes what is, as it must before the
 * workers serve again. */
static corf_status stop_savers(orphan *self, bool withdraws)
{
    failure first = {0};
    self->is_interrupted = true;
    for (uint32_t i = 0; i < self->started; i++) {
        work_queue_free(self->savers[i].queue);
        if (withdraws)
            failure_keep(&first, rescue_withdraw(self->folder.text, self->savers[i].part.number));
    }
    unlock(self);
    free(self->savers);
    self->savers = NULL;
    self->started = self->finished = 0;
    self->is_interrupted = false;
    return failure_raise(&first);
}

static void give_up(orphan *self)
{
    log_line(LOG_ERROR, "cannot save its rows, so the last checkpoint stands: %s", error_text());
    self->phase = ORPHAN_FAILED;
}

void orphan_save(orphan *self)
{
    if (self->phase != ORPHAN_SERVING)
        return;
    if (checkpoint_folder_in_use(&self->folder, self->dir, self->spare_dir) != CORF_OK) {
        give_up(self);
        return;
    }
    if (!rescue_needs_server(self->folder.text, self->incarnation)) {
        self->phase = ORPHAN_SAFE;
        return;
    }
    log_line(LOG_WARNING, "saving its rows in %s without the coordinator", self->folder.text);
    self->phase = ORPHAN_WRITING;
    if (start_savers(self) != CORF_OK) {
        give_up(self);
        (void)stop_savers(self, true);
    }
}

static void try_to_complete(orphan *self)
{
    rescue_result result;
    self->incomplete.status = CORF_OK;
    failure_keep(&self->incomplete, rescue_complete(self->folder.text, true, &result));
    if (self->incomplete.status == CORF_OK && result.inexact[0] == '\0')
        log_line(LOG_WARNING, "checkpoint %" PRIu64 " in %s has all that was acknowledged",
                 result.number, self->folder.text);
    else if (self->incomplete.status == CORF_OK)
        log_line(LOG_WARNING,
                 "checkpoint %" PRIu64 " in %s has every acknowledged write, but is not the state "
                 "of one step: %s. %s",
                 result.number, self->folder.text, result.inexact,
                 result.has_older ? "The checkpoints before it are kept"
                                  : "It is the only checkpoint there");
    if (self->incomplete.status == CORF_OK || self->incomplete.status == CORF_NOT_FOUND ||
        !rescue_needs_server(self->folder.text, self->incarnation))
        self->phase = ORPHAN_SAFE;
}

void orphan_tick(orphan *self)
{
    corf_status status = self->phase == ORPHAN_WRITING ? collect_savers(self) : CORF_OK;
    if (status == CORF_DONE)
        self->phase = ORPHAN_WAITING;
    else if (status != CORF_OK)
        give_up(self);
    if (self->phase == ORPHAN_WAITING)
        try_to_complete(self);
}

corf_status orphan_resume(orphan *self)
{
    if (self->phase == ORPHAN_SERVING)
        return CORF_OK;
    corf_status status = stop_savers(self, true);
    self->phase = ORPHAN_SERVING;
    /* The coordinator's next checkpoint supersedes whatever stays. */
    if (status != CORF_OK)
        log_line(LOG_WARNING, "%s", error_text());
    log_line(LOG_INFO, "the coordinator is back");
    for (uint32_t i = 0; i < self->worker_count; i++) {
        worker_pause(self->workers[i]);
        TRY(worker_start(self->workers[i]));
    }
    return CORF_OK;
}

void orphan_end(orphan *self)
{
    (void)stop_savers(self, false);
    if (self->phase == ORPHAN_WRITING)
        log_line(LOG_WARNING, "gave up saving its rows");
    if (self->phase == ORPHAN_WAITING)
        log_line(LOG_WARNING,
                 "its rows are in %s, and are no checkpoint yet: %s. The last server to finish, or "
                 "else the next job or `corf dump --from`, makes one of them if it can",
                 self->folder.text, self->incomplete.text);
}
