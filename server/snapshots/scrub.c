#include "server/snapshots/scrub.h"

#include "kvstore/snapshot.h"

void scrub_restart(scrubber *self, uint64_t position)
{
    EACH (unread, &self->unread)
        snapshot_free(*unread);
    free(self->unread.items);
    free(self->partitions.items);
    free(self->sums);
    *self = (scrubber){.position = position};
}

void scrub_add(scrubber *self, const shard_tables *tables, uint64_t position,
               const payload *payload)
{
    if (position != self->position)
        return;
    if (self->sums == NULL)
        self->sums = calloc(tables->partitions, sizeof *self->sums);
    partition_mask mask = {0};
    snapshot_request request = {.partitions = payload_mark(payload, mask)};
    if (self->sums == NULL || !list_room(&self->unread, 1) ||
        !list_room(&self->partitions, payload->segment_count) ||
        snapshot_take(tables->store, &request, &self->unread.items[self->unread.count]) != CORF_OK)
        return;
    self->unread.count++;
    EACH_SEGMENT (segment, payload)
        self->partitions.items[self->partitions.count++] = segment->partition;
}

bool scrub_tick(scrubber *self, shard_state *state)
{
    if (self->unread.count == 0)
        return false;
    snapshot_chunk chunk;
    corf_status status = snapshot_read(self->unread.items[0], &chunk);
    if (status == CORF_OK && chunk.size > 0) {
        uint32_t partition;
        uint64_t digest = snapshot_chunk_digest(&chunk, &partition);
        ASSERT(partition < state->replicas.count);
        /* An odd factor tells the tables apart, and loses no bit of the digest. */
        self->sums[partition] +=
            digest * (2 * tables_owner(&state->tables, chunk.table)->number + 1);
    } else if (status == CORF_DONE) {
        snapshot_free(self->unread.items[0]);
        list_remove(&self->unread, 0, 1);
        context_report_within(&state->context, 0);
    } else if (status != CORF_OK) {
        scrub_restart(self, 0);
    }
    return true;
}

Wire__Scrub *scrub_describe(const scrubber *self, arena *memory)
{
    if (self->partitions.count == 0 || self->unread.count > 0)
        return NULL;
    Wire__Scrub *message = arena_allocate(memory, sizeof *message);
    uint64_t *sums = arena_allocate(memory, self->partitions.count * sizeof *sums);
    if (message == NULL || sums == NULL)
        return NULL;
    wire__scrub__init(message);
    message->position = self->position;
    message->partitions = self->partitions.items;
    message->n_partitions = self->partitions.count;
    message->sums = sums;
    EACH (partition, &self->partitions)
        sums[message->n_sums++] = self->sums[*partition];
    return message;
}
