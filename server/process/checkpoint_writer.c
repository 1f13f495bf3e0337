#include "server/process/checkpoint_writer.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/work_queue.h"
#include "kvstore/checkpoint/cursor.h"
#include "kvstore/checkpoint/part.h"

/* The most that is waiting or being written, but for one task. RocksDB buffers about as much
 * again. */
enum { QUEUE_LENGTH = 32, QUEUE_BYTES = 2 << 20 };

/* Small tables give many tiny chunks, which share a task so that they share its two wake-ups. */
enum { TASK_CHUNKS = 64, TASK_BYTES = 64 << 10 };

typedef enum task_kind { TASK_OPEN, TASK_PUT, TASK_FINISH, TASK_CLOSE } task_kind;

typedef struct table_chunk {
    uint32_t table;
    slice bytes;
} table_chunk;

/* Calls on the part's writer, for the thread to make. */
typedef struct part_task {
    work_item item;
    task_kind kind;
    uint64_t attempt;
    uint64_t checkpoint;             /* TASK_OPEN */
    uint32_t part;                   /* TASK_OPEN */
    table_chunk chunks[TASK_CHUNKS]; /* TASK_PUT, TASK_FINISH */
    size_t count, bytes;             /* of the chunks */
    bool concludes;                  /* The thread sets this when the attempt has its `result`. */
} part_task;

typedef struct checkpoint_writer {
    checkpoint_store store;
    file_path dir;
    const char *spare_dir; /* NULL if there is none. */
    atomic_bool is_interrupted;
    work_queue *queue;

    /* These belong to the shard's thread. */
    uint64_t attempt;    /* Every begin() and abandon() starts another. */
    size_t tasks, bytes; /* What has been submitted and not yet collected. */
    part_task filling;   /* The chunks that have been put and not yet submitted. */
    failure outcome;     /* It is CORF_DONE once the part is on disk. */

    /* These belong to the queue's thread. The shard's reads the last two once it has collected the
     * task that concludes the present attempt. */
    part_writer *writer; /* It is NULL between attempts, and after a failure. */
    failure result;
    part_files files;
} checkpoint_writer;

/* ---- On the queue's thread ---- */

static void close_writer(checkpoint_writer *self)
{
    part_writer_free(self->writer);
    self->writer = NULL;
}

static corf_status open_writer(checkpoint_writer *self, uint64_t checkpoint, uint32_t part)
{
    file_path dir;
    file_path folder;
    TRY(checkpoint_folder_in_use(&dir, self->dir.text, self->spare_dir));
    TRY(checkpoint_path(&folder, dir.text, checkpoint, CHECKPOINT_PARTIAL));
    return part_writer_open(folder.text, part, &self->writer);
}

/* Returns CORF_DONE when the part is on disk. */
static corf_status call_part_writer(checkpoint_writer *self, const part_task *task)
{
    if (task->kind == TASK_OPEN || task->kind == TASK_CLOSE)
        close_writer(self);
    if (task->kind == TASK_OPEN)
        return open_writer(self, task->checkpoint, task->part);
    if (self->writer == NULL)
        return CORF_OK;
    for (const table_chunk *chunk = task->chunks; chunk < task->chunks + task->count; chunk++)
        TRY(part_writer_put(self->writer, chunk->table, chunk->bytes.data, chunk->bytes.size));
    if (task->kind == TASK_PUT)
        return CORF_OK;
    TRY(part_writer_finish(self->writer, &self->files));
    return CORF_DONE;
}

static void run_task(void *context, work_item *item)
{
    checkpoint_writer *self = context;
    part_task *task = (part_task *)item;
    corf_status status = call_part_writer(self, task);
    task->concludes = status != CORF_OK;
    if (!task->concludes)
        return;
    self->result.status = CORF_OK;
    failure_keep(&self->result, status);
    close_writer(self);
}

/* ---- On the shard's thread ---- */

static void drop_chunks(part_task *task)
{
    while (task->count > 0)
        slice_drop(&task->chunks[--task->count].bytes);
    task->bytes = 0;
}

static void collect_tasks(checkpoint_writer *self, bool wait)
{
    for (part_task *task; (task = (part_task *)work_queue_collect(self->queue, wait)) != NULL;) {
        ASSERT(self->tasks > 0 && self->bytes >= task->bytes);
        self->tasks--;
        self->bytes -= task->bytes;
        if (task->concludes && task->attempt == self->attempt && self->outcome.status == CORF_OK)
            self->outcome = self->result;
        drop_chunks(task);
        free(task);
    }
}

/* Takes over the task's chunks. */
static void submit(checkpoint_writer *self, part_task *task)
{
    part_task *copy = self->outcome.status == CORF_OK ? malloc(sizeof *copy) : NULL;
    if (copy == NULL) {
        if (self->outcome.status == CORF_OK)
            failure_keep(&self->outcome, fail_no_memory());
        drop_chunks(task);
        return;
    }
    *copy = *task;
    copy->attempt = self->attempt;
    task->count = task->bytes = 0;
    self->tasks++;
    self->bytes += copy->bytes;
    work_queue_submit(self->queue, &copy->item);
}

static void start_attempt(checkpoint_writer *self, part_task first)
{
    work_queue_cancel(self->queue);
    self->attempt++;
    self->outcome.status = CORF_OK;
    collect_tasks(self, false);
    drop_chunks(&self->filling);
    submit(self, &first);
}

static void begin(checkpoint_store *base, uint64_t checkpoint, uint32_t part)
{
    start_attempt((checkpoint_writer *)base,
                  (part_task){.kind = TASK_OPEN, .checkpoint = checkpoint, .part = part});
}

static void abandon(checkpoint_store *base)
{
    start_attempt((checkpoint_writer *)base, (part_task){.kind = TASK_CLOSE});
}

static bool has_room(checkpoint_store *base)
{
    checkpoint_writer *self = (checkpoint_writer *)base;
    collect_tasks(self, false);
    return self->tasks < QUEUE_LENGTH && self->bytes < QUEUE_BYTES;
}

static void put(checkpoint_store *base, uint32_t table, slice chunk)
{
    checkpoint_writer *self = (checkpoint_writer *)base;
    ASSERT(self->tasks < QUEUE_LENGTH);
    part_task *task = &self->filling;
    task->kind = TASK_PUT;
    task->chunks[task->count++] = (table_chunk){table, slice_hold(chunk)};
    task->bytes += chunk.size;
    if (task->count == TASK_CHUNKS || task->bytes >= TASK_BYTES)
        submit(self, task);
}

static void finish(checkpoint_store *base)
{
    checkpoint_writer *self = (checkpoint_writer *)base;
    self->filling.kind = TASK_FINISH;
    submit(self, &self->filling);
}

static corf_status outcome(checkpoint_store *base, Checkpoint__Part *written)
{
    checkpoint_writer *self = (checkpoint_writer *)base;
    collect_tasks(self, false);
    if (self->outcome.status != CORF_DONE)
        return failure_raise(&self->outcome);
    written->n_files = self->files.count;
    written->files = self->files.list;
    return CORF_DONE;
}

static corf_status visit_chunks(const checkpoint_load *request, chunk_visitor *visit, void *context)
{
    checkpoint_cursor cursor = {.load = request};
    part_chunk chunk;
    corf_status status;
    do {
        status = checkpoint_cursor_next(&cursor, &chunk);
        if (status == CORF_OK &&
            (status = visit(context, chunk.table, chunk.bytes, chunk.size)) == CORF_CORRUPT)
            error_prefix("%s", cursor.folder.text);
    } while (status == CORF_OK);
    checkpoint_cursor_close(&cursor);
    return status == CORF_DONE ? CORF_OK : status;
}

static corf_status load(checkpoint_store *base, uint64_t checkpoint, uint32_t partitions,
                        const bool *wanted, chunk_visitor *visit, void *context)
{
    checkpoint_writer *self = (checkpoint_writer *)base;
    if (atomic_load(&self->is_interrupted))
        return fail(CORF_INTERRUPTED, "interrupted before loading checkpoint %" PRIu64, checkpoint);
    checkpoint_chain chain;
    file_path dir;
    TRY(checkpoint_folder_in_use(&dir, self->dir.text, self->spare_dir));
    TRY(checkpoint_chain_read(dir.text, checkpoint, &chain));
    checkpoint_load request = {.dir = dir.text,
                               .chain = &chain,
                               .partitions = partitions,
                               .wanted = wanted,
                               .interrupted = &self->is_interrupted};
    corf_status status = checkpoint_load_check(&request);
    if (status == CORF_OK)
        status = visit_chunks(&request, visit, context);
    checkpoint_chain_free(&chain);
    return status;
}

corf_status checkpoint_writer_new(const char *dir, const char *spare_dir,
                                  void (*wake)(void *context), void *context,
                                  checkpoint_store **result)
{
    checkpoint_writer *self = calloc(1, sizeof *self);
    if (self == NULL)
        return fail_no_memory();
    self->store = (checkpoint_store){.begin = begin,
                                     .has_room = has_room,
                                     .put = put,
                                     .finish = finish,
                                     .abandon = abandon,
                                     .outcome = outcome,
                                     .load = load};
    self->spare_dir = spare_dir;
    work_queue_config config = {.thread_name = "corf-checkpoint",
                                .run = run_task,
                                .context = self,
                                .wake = wake,
                                .wake_context = context};
    corf_status status = files_path(&self->dir, "%s", dir);
    if (status == CORF_OK)
        status = work_queue_new(&config, &self->queue);
    if (status == CORF_OK)
        *result = &self->store;
    else
        free(self);
    return status;
}

void checkpoint_writer_free(checkpoint_store *base)
{
    checkpoint_writer *self = (checkpoint_writer *)base;
    if (self == NULL)
        return;
    work_queue_cancel(self->queue);
    collect_tasks(self, true);
    drop_chunks(&self->filling);
    work_queue_free(self->queue);
    close_writer(self);
    free(self);
}

void checkpoint_writer_interrupt(checkpoint_store *base)
{
    atomic_store(&((checkpoint_writer *)base)->is_interrupted, true);
}
