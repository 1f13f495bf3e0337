#include "tools/io/rows/sink.h"

#include "common/base/hash.h"
#include "tools/io/rows/fit.h"
#include "tools/io/rows/plain.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A write of this size gives each of a job's shards a large message. */
enum { SET_BYTES = 4 * MIB };

enum { BUCKETS = 1 << 18 };

/* A hash set of bounded size, which notices that a file's keys repeat. */
typedef struct repeats {
    uint64_t buckets[BUCKETS]; /* This is open addressing, and 0 marks an empty bucket. */
    size_t used;
    bool has_zero;
    uint64_t previous;
} repeats;

/* Returns whether the key is known to have come before. */
static bool note_key(repeats *self, uint64_t key)
{
    bool follows_itself = key == self->previous;
    self->previous = key;
    if (key == 0) {
        bool had_zero = self->has_zero;
        self->has_zero = true;
        return had_zero;
    }
    size_t bucket = hash_key(key) % BUCKETS;
    for (; self->buckets[bucket] != 0; bucket = (bucket + 1) % BUCKETS)
        if (self->buckets[bucket] == key)
            return true;
    if (self->used < REMEMBERED_KEYS) {
        self->buckets[bucket] = key;
        self->used++;
    }
    return follows_itself;
}

/* The write that is being gathered. Values without keys are cut into the table's rows or blocks
 * here, and those are numbered. */
typedef struct sink_batch {
    io_task *task;
    row_sink *sink;
    repeats *repeats; /* It is NULL if no key can repeat. */
    bool are_full;
    size_t row_bytes, capacity; /* The capacity is in rows. */
    uint64_t *keys;
    char *rows;
    size_t bytes;         /* How much of `rows` is filled. */
    uint64_t done, total; /* These count rows. */
    bool has_begun;
} sink_batch;

static corf_status flush(sink_batch *self, bool keyed)
{
    size_t count = divide_up(self->bytes, self->row_bytes);
    if (count == 0)
        return CORF_OK;
    ASSERT(count <= self->capacity && (!keyed || self->bytes % self->row_bytes == 0));
    /* The last block of a dense table may be short. */
    memset(self->rows + self->bytes, 0, count * self->row_bytes - self->bytes);
    for (size_t i = 0; !keyed && i < count; i++)
        self->keys[i] = self->done + i;
    TRY(task_progress(self->task, "loading", self->done * self->row_bytes,
                      self->total * self->row_bytes));
    self->has_begun = true;
    TRY(self->sink->set(self->sink, (row_chunk){self->keys, self->rows, count}, self->are_full,
                        self->task->options.if_absent));
    self->done += count;
    self->bytes = 0;
    return CORF_OK;
}

static corf_status append_chunk(sink_batch *self, row_chunk chunk, size_t size)
{
    size_t room = self->capacity * self->row_bytes;
    for (size_t taken = 0; taken < size;) {
        size_t part = MIN(size - taken, room - self->bytes);
        if (chunk.keys != NULL)
            memcpy(self->keys + self->bytes / self->row_bytes, chunk.keys + taken / self->row_bytes,
                   part / self->row_bytes * sizeof *chunk.keys);
        memcpy(self->rows + self->bytes, (const char *)chunk.rows + taken, part);
        self->bytes += part;
        taken += part;
        if (self->bytes == room)
            TRY(flush(self, chunk.keys != NULL));
    }
    return CORF_OK;
}

static corf_status append_source(sink_batch *self, row_source *source)
{
    row_chunk chunk;
    do {
        TRY(task_blame_file(self->task, source->next(source, &chunk)));
        for (size_t i = 0; self->repeats != NULL && i < chunk.count; i++)
            self->task->report.repeated_keys += note_key(self->repeats, chunk.keys[i]);
        TRY(append_chunk(self, chunk, chunk.count * source->layout.row_bytes));
    } while (chunk.count > 0);
    return flush(self, source->layout.keyed);
}

static corf_status fill(io_task *task, row_source *source, row_sink *sink)
{
    bool may_repeat = source->layout.keyed && source->layout.spec == NULL;
    const table_spec *spec = sink->spec;
    sink_batch self = {.task = task, .sink = sink, .are_full = source->layout.spec != NULL};
    self.row_bytes = self.are_full ? table_spec_row_bytes(spec) : spec->options.dim * sizeof(float);
    self.capacity = SET_BYTES / (self.row_bytes + sizeof *self.keys);
    self.total = spec->dense ? spec->blocks : source->layout.rows;
    self.keys = malloc(self.capacity * sizeof *self.keys);
    self.rows = malloc(self.capacity * self.row_bytes);
    self.repeats = may_repeat ? calloc(1, sizeof *self.repeats) : NULL;
    corf_status status =
        self.keys == NULL || self.rows == NULL || (may_repeat && self.repeats == NULL)
            ? fail_no_memory()
            : append_source(&self, source);
    free(self.repeats);
    free(self.keys);
    free(self.rows);
    if (status != CORF_OK && self.has_begun)
        error_set("%s (%" PRIu64 " of %" PRIu64 " %s had been loaded, and perhaps a few more; "
                  "loading the file again is safe)",
                  error_text(), self.done, self.total, spec->dense ? "blocks" : "rows");
    return status;
}

corf_status sink_fill(io_task *task, row_source *source, row_sink *sink)
{
    TRY(fit_check(task, &source->layout, sink->spec));
    task->report.rows = sink->spec->dense ? sink->spec->values : source->layout.rows;
    if (source->layout.spec == NULL || !task->options.values_only)
        return fill(task, source, sink);
    row_source *values;
    TRY(plain_strip(source, &values));
    corf_status status = fill(task, values, sink);
    source_free(values);
    return status;
}
