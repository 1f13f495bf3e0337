#include "tests/sim/folder.h"

#include <inttypes.h>

#include "common/checkpoint/rescue_plan.h"
#include "kvstore/store.h"
#include "server/shard.h"
#include "server/snapshots/salvage.h"

typedef struct stored_chunk {
    uint32_t table;
    slice bytes;
} stored_chunk;

typedef struct written_part {
    uint64_t checkpoint;
    uint32_t number;
    LIST(stored_chunk) chunks;
    bool whole;
} written_part;

typedef struct writer {
    checkpoint_store store;
    timer *tick;
    written_part *part;
    nanoseconds busy_until;
    bool begun, finished, failed, starves;
} writer;

/* In place of a checkpoint's number, for the parts of a rescue that has none yet. */
static const uint64_t unnumbered = UINT64_MAX;

static struct folder {
    buffer_pool *pool;
    LIST(written_part *) parts;
    LIST(Checkpoint__Manifest *) manifests;
    LIST(Checkpoint__Rescue *) rescues;
    slice latest, progress;
    uint64_t lost; /* the checkpoints up to this one are */
    bool full, refuses_manifest, slow;
} folder;

void folder_begin(void)
{
    folder = (struct folder){.pool = buffer_pool_new(0)};
    must(folder.pool != NULL);
}

void folder_end(void)
{
    EACH (part, &folder.parts) {
        EACH (chunk, &(*part)->chunks)
            slice_drop(&chunk->bytes);
        free((*part)->chunks.items);
    }
    EACH (manifest, &folder.manifests)
        checkpoint__manifest__free_unpacked(*manifest, NULL);
    free(folder.parts.items);
    free(folder.manifests.items);
    EACH (rescue, &folder.rescues)
        checkpoint__rescue__free_unpacked(*rescue, NULL);
    free(folder.rescues.items);
    slice_drop(&folder.latest);
    slice_drop(&folder.progress);
    buffer_pool_free(folder.pool);
}

static uint64_t last_number(void)
{
    size_t count = folder.manifests.count;
    return count > 0 ? folder.manifests.items[count - 1]->number : 0;
}

void folder_purge(void)
{
    trace(NULL, "THE FOLDER IS PURGED");
    folder.lost = last_number();
}

void folder_upset(void)
{
    bool *faults[] = {&folder.full, &folder.full, &folder.refuses_manifest, &folder.slow, NULL};
    bool *fault = faults[random_below(COUNT_OF(faults))];
    if (fault == NULL) {
        folder_purge();
        return;
    }
    trace(NULL, "THE FOLDER FAILS OR IS SLOW");
    *fault = true;
}

void folder_mend(void)
{
    folder.full = folder.refuses_manifest = folder.slow = false;
}

/* Longer than any time-out for silence. */
static nanoseconds take_slowness(void)
{
    bool slow = folder.slow;
    folder.slow = false;
    return slow ? PICK(5, 20) * SECOND : 0;
}

nanoseconds folder_delay(void)
{
    nanoseconds usual = PICK(0, 5, 400) * MILLISECOND;
    return usual + take_slowness();
}

bool folder_starves(const checkpoint_store *writing)
{
    const writer *self = (const writer *)writing;
    return self->starves && self->begun && !self->finished;
}

static written_part *find_part(uint64_t checkpoint, uint32_t number)
{
    EACH (part, &folder.parts)
        if ((*part)->checkpoint == checkpoint && (*part)->number == number)
            return *part;
    return NULL;
}

static void begin(checkpoint_store *base, uint64_t checkpoint, uint32_t number)
{
    writer *self = (writer *)base;
    EXPECT(self->tick->owner, find_part(checkpoint, number) == NULL,
           "part %u of checkpoint %" PRIu64 " is written twice", number, checkpoint);
    self->part = world_allocate(sizeof *self->part);
    *self->part = (written_part){.checkpoint = checkpoint, .number = number};
    must(list_push(&folder.parts, self->part));
    self->finished = self->failed = false;
    self->begun = true;
    self->starves = chance(20);
}

static bool has_room(checkpoint_store *base)
{
    writer *self = (writer *)base;
    if (world_now() < self->busy_until)
        timer_set(self->tick, self->busy_until);
    return world_now() >= self->busy_until;
}

static void put(checkpoint_store *base, uint32_t table, slice bytes)
{
    writer *self = (writer *)base;
    stored_chunk copy = {table, slice_copy(folder.pool, bytes.data, bytes.size)};
    must(copy.bytes.owner != NULL && list_push(&self->part->chunks, copy));
    self->busy_until = world_now() + PICK(0, 0, 1, 20) * MILLISECOND;
    self->busy_until += take_slowness();
}

static void finish(checkpoint_store *base)
{
    writer *self = (writer *)base;
    self->finished = true;
    self->failed = folder.full;
    folder.full = false;
    self->busy_until = world_now() + PICK(0, 5, 50, 1200) * MILLISECOND;
}

static void abandon(checkpoint_store *base)
{
    writer *self = (writer *)base;
    self->begun = self->finished = false;
}

static corf_status outcome(checkpoint_store *base, Checkpoint__Part *written)
{
    (void)written;
    writer *self = (writer *)base;
    if (!self->finished || !has_room(base))
        return CORF_OK;
    if (self->failed)
        return fail(CORF_IO, "No space left on device");
    self->part->whole = true;
    return CORF_DONE;
}

static const Checkpoint__Manifest *find_manifest(uint64_t checkpoint)
{
    const Checkpoint__Manifest *found = NULL;
    EACH (manifest, &folder.manifests)
        found = (*manifest)->number == checkpoint ? *manifest : found;
    EXPECT(NULL, found != NULL, "checkpoint %" PRIu64 " is used, but not complete", checkpoint);
    return found;
}

corf_status folder_verify(uint64_t checkpoint)
{
    for (; checkpoint != 0; checkpoint = find_manifest(checkpoint)->parent)
        if (checkpoint <= folder.lost)
            return fail(CORF_CORRUPT, "checkpoint %" PRIu64 " is missing", checkpoint);
    return CORF_OK;
}

// NOLINTNEXTLINE(misc-no-recursion)
static corf_status load(checkpoint_store *base, uint64_t checkpoint, uint32_t partitions,
                        const bool *wanted, chunk_visitor *visit, void *context)
{
    const Checkpoint__Manifest *found = find_manifest(checkpoint);
    EXPECT(NULL, folder_verify(checkpoint) == CORF_OK, "a job depends on a purged checkpoint");
    if (found->parent != 0)
        TRY(load(base, found->parent, partitions, wanted, visit, context));
    for (size_t i = 0; i < found->n_parts; i++) {
        const Checkpoint__Part *part = found->parts[i];
        EACH (chunk, &find_part(checkpoint, part->number)->chunks)
            if (snapshot_chunk_is_among(chunk->bytes.data, chunk->bytes.size, part->partitions,
                                        part->n_partitions))
                TRY(visit(context, chunk->table, chunk->bytes.data, chunk->bytes.size));
    }
    return CORF_OK;
}

checkpoint_store *folder_checkpoint_store(timer *tick)
{
    writer *self = world_allocate(sizeof *self);
    self->store = (checkpoint_store){begin, has_room, put, finish, abandon, outcome, load};
    self->tick = tick;
    return &self->store;
}

corf_status folder_publish(slice packed)
{
    Checkpoint__Manifest *manifest = checkpoint__manifest__unpack(NULL, packed.size, packed.data);
    must(manifest != NULL);
    corf_status status = folder.refuses_manifest ? fail(CORF_IO, "No space left on device")
                                                 : folder_verify(manifest->parent);
    folder.refuses_manifest = false;
    if (status != CORF_OK) {
        checkpoint__manifest__free_unpacked(manifest, NULL);
        return status;
    }
    must(list_push(&folder.manifests, manifest));
    size_t partitions = 0;
    for (size_t i = 0; i < manifest->n_parts; i++) {
        const written_part *part = find_part(manifest->number, manifest->parts[i]->number);
        EXPECT(NULL, part != NULL && part->whole, "a checkpoint is published without a part");
        partitions += manifest->parts[i]->n_partitions;
    }
    EXPECT(NULL, partitions == manifest->partitions, "a checkpoint lacks partitions");
    trace(NULL, "checkpoint %" PRIu64 " is complete, at step %" PRIu64, manifest->number,
          manifest->job->global_step);
    slice_drop(&folder.latest);
    folder.latest = slice_copy(folder.pool, packed.data, packed.size);
    must(folder.latest.owner != NULL);
    return CORF_OK;
}

void folder_store_progress(slice packed)
{
    slice_drop(&folder.progress);
    folder.progress = slice_copy(folder.pool, packed.data, packed.size);
    must(folder.progress.owner != NULL);
}

static corf_status keep_chunk(void *context, uint32_t table, const void *bytes, size_t size)
{
    written_part *part = context;
    stored_chunk copy = {table, slice_copy(folder.pool, bytes, size)};
    must(copy.bytes.owner != NULL && list_push(&part->chunks, copy));
    return CORF_OK;
}

void folder_rescue(shard *rescued, uint32_t workers)
{
    Checkpoint__Part told = CHECKPOINT__PART__INIT;
    written_part *part = world_allocate(sizeof *part);
    told.number = (uint32_t)folder.rescues.count;
    *part = (written_part){.checkpoint = unnumbered, .number = told.number, .whole = true};
    slice note;
    must(list_push(&folder.parts, part) &&
         salvage_rows(shard_lend_state(rescued), keep_chunk, part) == CORF_OK &&
         salvage_describe(shard_lend_state(rescued), workers, &told, &note) == CORF_OK);
    Checkpoint__Rescue *rescue = checkpoint__rescue__unpack(NULL, note.size, note.data);
    must(rescue != NULL && list_push(&folder.rescues, rescue));
    slice_drop(&note);
}

void folder_complete_rescue(void)
{
    if (folder.rescues.count == 0)
        return;
    Checkpoint__Progress *progress =
        checkpoint__progress__unpack(NULL, folder.progress.size, folder.progress.data);
    must(progress != NULL);
    uint64_t last = last_number();
    rescue_sources sources = {progress, last != 0 ? find_manifest(last)->job : NULL,
                              folder.rescues.items, folder.rescues.count};
    uint8_t *packed = NULL;
    size_t size = 0;
    EXPECT(NULL, rescue_plan(&sources, last + 1, &packed, &size) == CORF_OK,
           "the servers' rescue is no checkpoint: %s", error_text());
    folder_remove_partial();
    EACH (part, &folder.parts)
        if ((*part)->checkpoint == unnumbered)
            (*part)->checkpoint = last + 1;
    must(folder_publish((slice){NULL, packed, size}) == CORF_OK);
    free(packed);
    checkpoint__progress__free_unpacked(progress, NULL);
    EACH (rescue, &folder.rescues)
        checkpoint__rescue__free_unpacked(*rescue, NULL);
    folder.rescues.count = 0;
}

void folder_remove_partial(void)
{
    EACH (part, &folder.parts)
        if ((*part)->checkpoint > last_number() && (*part)->checkpoint != unnumbered)
            (*part)->checkpoint = 0;
}

slice folder_latest(void)
{
    return folder.latest;
}
