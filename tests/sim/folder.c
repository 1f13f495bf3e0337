#include "tests/sim/folder.h"

#include <inttypes.h>

#include "common/wire.h"

typedef struct piece {
    uint32_t table;
    slice bytes;
} piece;

typedef struct written_part {
    uint64_t checkpoint;
    uint32_t number;
    LIST(piece) pieces;
    bool whole;
} written_part;

typedef struct writer {
    archive archive;
    timer *tick;
    written_part *part;
    nanoseconds busy_until;
    bool finished, failed;
} writer;

static struct folder {
    buffer_pool *pool;
    LIST(written_part *) parts;
    LIST(Checkpoint__Manifest *) manifests;
    slice latest;
    bool full;
} folder;

void folder_begin(void)
{
    folder = (struct folder){.pool = buffer_pool_new(0)};
    must(folder.pool != NULL);
}

void folder_end(void)
{
    EACH (part, &folder.parts) {
        EACH (one, &(*part)->pieces)
            slice_drop(&one->bytes);
        free((*part)->pieces.items);
    }
    EACH (manifest, &folder.manifests)
        checkpoint__manifest__free_unpacked(*manifest, NULL);
    free(folder.parts.items);
    free(folder.manifests.items);
    slice_drop(&folder.latest);
    buffer_pool_free(folder.pool);
}

void folder_fill_up(void)
{
    folder.full = true;
}

void folder_make_room(void)
{
    folder.full = false;
}

static written_part *find_part(uint64_t checkpoint, uint32_t number)
{
    EACH (part, &folder.parts)
        if ((*part)->checkpoint == checkpoint && (*part)->number == number)
            return *part;
    return NULL;
}

static void begin(archive *base, uint64_t checkpoint, uint32_t number)
{
    writer *self = (writer *)base;
    EXPECT(self->tick->owner, find_part(checkpoint, number) == NULL,
           "part %u of checkpoint %" PRIu64 " is written twice", number, checkpoint);
    self->part = world_allocate(sizeof *self->part);
    *self->part = (written_part){.checkpoint = checkpoint, .number = number};
    must(list_push(&folder.parts, self->part));
    self->finished = self->failed = false;
}

static bool has_room(archive *base)
{
    writer *self = (writer *)base;
    if (world_now() < self->busy_until)
        timer_set(self->tick, self->busy_until);
    return world_now() >= self->busy_until;
}

static void put(archive *base, uint32_t table, slice bytes)
{
    writer *self = (writer *)base;
    piece kept = {table, slice_copy(folder.pool, bytes.data, bytes.size)};
    must(kept.bytes.owner != NULL && list_push(&self->part->pieces, kept));
    self->busy_until = world_now() + PICK(0, 0, 1, 20) * MILLISECOND;
}

static void finish(archive *base)
{
    writer *self = (writer *)base;
    self->finished = true;
    self->failed = folder.full;
    folder.full = false;
    self->busy_until = world_now() + PICK(0, 5, 50, 1200) * MILLISECOND;
}

static void abandon(archive *base)
{
    ((writer *)base)->finished = false;
}

static corf_status outcome(archive *base, Checkpoint__Part *written)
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

// NOLINTNEXTLINE(misc-no-recursion)
static corf_status load(archive *base, uint64_t checkpoint, uint32_t partitions, const bool *wanted,
                        archive_visitor *visit, void *context)
{
    const Checkpoint__Manifest *found = NULL;
    EACH (manifest, &folder.manifests)
        found = (*manifest)->number == checkpoint ? *manifest : found;
    EXPECT(NULL, found != NULL, "checkpoint %" PRIu64 " is loaded, but not complete", checkpoint);
    if (found->parent != 0)
        TRY(load(base, found->parent, partitions, wanted, visit, context));
    for (size_t i = 0; i < found->n_parts; i++)
        EACH (one, &find_part(checkpoint, found->parts[i]->number)->pieces)
            TRY(visit(context, one->table, one->bytes.data, one->bytes.size));
    return CORF_OK;
}

archive *folder_archive(timer *tick)
{
    writer *self = world_allocate(sizeof *self);
    self->archive = (archive){begin, has_room, put, finish, abandon, outcome, load};
    self->tick = tick;
    return &self->archive;
}

void folder_publish(slice packed)
{
    Checkpoint__Manifest *manifest = checkpoint__manifest__unpack(NULL, packed.size, packed.data);
    must(manifest != NULL && list_push(&folder.manifests, manifest));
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
}

void folder_remove_partial(void)
{
    uint64_t last =
        folder.manifests.count > 0 ? folder.manifests.items[folder.manifests.count - 1]->number : 0;
    EACH (part, &folder.parts)
        if ((*part)->checkpoint > last)
            (*part)->checkpoint = 0;
}

slice folder_latest(void)
{
    return folder.latest;
}
