/* Taking this shard's places in the chains of a new map. */
#include "server/history.h"
#include "server/state.h"

static bool is_same(shard_id a, shard_id b)
{
    return a.server == b.server && a.worker == b.worker;
}

static shard_id id_at(const Wire__Map *map, const Wire__Chain *chain, size_t place)
{
    const Wire__Shard *there = map->shards[chain->shards[place]];
    return (shard_id){there->server, there->worker};
}

static size_t place_in(const shard *self, const Wire__Map *map, const Wire__Chain *chain)
{
    shard_id own = {self->out->incarnation, self->config.worker};
    size_t place = 0;
    while (place < chain->n_shards && !is_same(id_at(map, chain, place), own))
        place++;
    return place;
}

/* A new successor that is no learner has all that the old one has confirmed. If there was none,
 * the chain has been reordered while all its copies were alike. */
static corf_status take_next(shard *self, holding *held, const Wire__Shard *next, bool learns,
                             bool *rerouted)
{
    uint32_t found = 0;
    if (next != NULL)
        TRY(relay_find_successor(self, next, &found));
    held->next_learns = learns;
    if ((next != NULL) == (held->feed != FEED_NOTHING) && found == held->next)
        return CORF_OK;
    if (held->feed == FEED_COPY)
        copying_cancel(self);
    if (held->feed != FEED_CHANGES)
        held->confirmed = held->sequence;
    *rerouted |= held->feed != FEED_NOTHING;
    held->feed = next == NULL ? FEED_NOTHING : FEED_CHANGES;
    held->next = found;
    held->next_since = self->position;
    held->copy_confirmed = false;
    if (learns) {
        held->feed = FEED_LATER;
        self->copying.wanted = true;
    }
    return CORF_OK;
}

static corf_status take_chain(shard *self, const Wire__Map *map, uint32_t partition, bool afresh,
                              bool *rerouted)
{
    const Wire__Chain *chain = map->chains[partition];
    holding *held = &self->holdings[partition];
    size_t place = place_in(self, map, chain);
    bool followed = place + 1 < chain->n_shards;
    TRY(take_next(self, held, followed ? map->shards[chain->shards[place + 1]] : NULL,
                  chain->learning && place + 2 == chain->n_shards, rerouted));
    self->heads[partition] = place == 0;
    history_note_copy(self, partition, chain->learning && !followed);
    self->chosen[partition] = place == chain->n_shards && held->tenure != ABSENT;
    if (place == chain->n_shards) {
        *held = (holding){.littered = held->littered || self->chosen[partition]};
        self->littered |= held->littered;
        return CORF_OK;
    }

    self->number = chain->shards[place];
    if (held->tenure == ABSENT) {
        held->tenure = afresh ? HELD : ARRIVING;
        held->committed = self->position;
    }
    if (held->tenure == ARRIVING && (followed || !chain->learning))
        return fail(CORF_CORRUPT, "the map counts on a copy of partition %u that is not whole",
                    partition);
    shard_id previous = place > 0 ? id_at(map, chain, place - 1) : (shard_id){0};
    if (!is_same(previous, held->previous))
        held->previous_since = self->position;
    held->previous = previous;
    held->frozen = chain->frozen;
    if (held->frozen && place == 0)
        self->report_at = self->now;
    return CORF_OK;
}

corf_status chains_take_map(shard *self, const Wire__Map *map, bool afresh)
{
    TRY(wire_check_map(map));
    if (map->n_chains != self->partitions)
        return fail(CORF_CORRUPT, "the map has %zu partitions, not %u", map->n_chains,
                    self->partitions);
    if (afresh)
        history_forget(self);
    bool rerouted = afresh;
    for (uint32_t partition = 0; partition < self->partitions; partition++)
        TRY(take_chain(self, map, partition, afresh, &rerouted));
    writers_forget(self, self->chosen);
    versions_forget(self);
    relay_forget_room(self);
    if (rerouted)
        relay_reroute(self);
    confirming_release(self);
    return commits_catch_up(self);
}

corf_status chains_clear_litter(shard *self, uint32_t partition)
{
    corf_status status = self->holdings[partition].littered ? CORF_OK : CORF_DONE;
    while (status == CORF_OK)
        status = store_forget(self->store, partition);
    self->holdings[partition].littered = false;
    return status == CORF_DONE ? CORF_OK : status;
}

bool chains_sweep(shard *self)
{
    for (uint32_t partition = 0; self->littered && partition < self->partitions; partition++) {
        if (!self->holdings[partition].littered)
            continue;
        corf_status status = store_forget(self->store, partition);
        self->holdings[partition].littered = status == CORF_OK;
        shard_break(self, status == CORF_DONE ? CORF_OK : status);
        return true;
    }
    self->littered = false;
    return false;
}
