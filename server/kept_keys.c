/* The keys of a read, kept so that the push that follows need not bring them again.
 *
 * The writer chooses the slot, so it knows what it displaces. Nothing depends on them: a write
 * whose keys are gone is asked for again, before it has used a number. */
#include "server/state.h"

static void empty(shard *self, kept_keys *slot)
{
    if (slot->keys.owner != NULL)
        self->kept_bytes -= slot->keys.owner->capacity;
    slice_drop(&slot->keys);
}

static void forget_older(shard *self, writer *of, nanoseconds time)
{
    for (size_t i = 0; of->kept != NULL && i < KEY_SLOTS; i++)
        if (of->kept[i].since < time)
            empty(self, &of->kept[i]);
}

void kept_keys_free(shard *self, writer *of)
{
    forget_older(self, of, NEVER);
    free(of->kept);
}

/* No one's keys are displaced while they may still be named, since that costs a whole write. */
static bool has_room(shard *self, size_t bytes)
{
    if (self->kept_bytes + bytes > self->config.most_kept_bytes && self->now >= self->sweep_at) {
        self->sweep_at = self->now + KEYS_NAMED_FOR;
        EACH (one, &self->writers)
            forget_older(self, one, self->now - 2 * KEYS_NAMED_FOR);
    }
    return self->kept_bytes + bytes <= self->config.most_kept_bytes;
}

void kept_keys_put(shard *self, const Wire__Read *read, request *asked)
{
    writer *by = asked->writer;
    if (read->slot == 0 || read->slot > KEY_SLOTS)
        return;
    if (by->kept == NULL && (by->kept = calloc(KEY_SLOTS, sizeof *by->kept)) == NULL)
        return;
    kept_keys *slot = &by->kept[read->slot - 1];
    empty(self, slot);
    slice keys = asked->load.keys;
    if (!has_room(self, 2 * keys.size)) /* as a buffer may be rounded up */
        return;
    *slot =
        (kept_keys){read->ticket->id, self->now, slice_copy(self->out->pool, keys.data, keys.size)};
    asked->reply.kept = slot->keys.owner != NULL;
    if (asked->reply.kept)
        self->kept_bytes += slot->keys.owner->capacity;
}

kept_keys *kept_keys_find(shard *self, uint64_t incarnation, const Wire__Write *write)
{
    const writer *by = writers_find(self, incarnation);
    if (by == NULL || by->kept == NULL || write->slot == 0 || write->slot > KEY_SLOTS)
        return NULL;
    kept_keys *slot = &by->kept[write->slot - 1];
    return slot->keys.owner != NULL && slot->read == write->read ? slot : NULL;
}

void kept_keys_release(shard *self, kept_keys *used)
{
    if (used != NULL)
        empty(self, used);
}
