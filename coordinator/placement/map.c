/* The chains as a wire.Map: for the journal, for communicators, and for the coordinator's disk. */
#include "coordinator/job.h"

static uint32_t number_shard(arena *memory, Wire__Map *map, copy held)
{
    follower *worker = &held.server->shards.items[held.worker];
    if (worker->number != UINT32_MAX)
        return worker->number;
    Wire__Shard *shard = message_of(memory, &wire__shard__descriptor);
    shard->server = held.server->incarnation;
    shard->worker = held.worker;
    shard->name = held.server->name;
    shard->address = worker->address;
    worker->number = (uint32_t)map->n_shards;
    map->shards[map->n_shards++] = shard;
    return worker->number;
}

static Wire__Map *describe(job *self, arena *memory)
{
    size_t workers = 0;
    EACH (server, &self->servers) {
        workers += (*server)->shards.count;
        EACH (shard, &(*server)->shards)
            shard->number = UINT32_MAX;
    }
    Wire__Map *map = message_of(memory, &wire__map__descriptor);
    map->epoch = self->placement.epoch;
    map->shards = array_of(memory, workers, sizeof(Wire__Shard *));
    map->chains = array_of(memory, self->config.partitions, sizeof(Wire__Chain *));
    EACH_CHAIN (one, self) {
        Wire__Chain *told = map->chains[map->n_chains++] =
            message_of(memory, &wire__chain__descriptor);
        told->learning = one->learning;
        told->frozen = one->frozen;
        told->shards = array_of(memory, one->length, sizeof *told->shards);
        for (uint32_t place = 0; place < one->length; place++)
            told->shards[told->n_shards++] = number_shard(memory, map, one->copies[place]);
    }
    return map;
}

/* The map is for the journal's next record. */
static Wire__Map *issue(job *self, arena *memory)
{
    placement *all = &self->placement;
    if (all->heads_moved)
        all->epoch = self->position + 1;
    self->announce |= all->heads_moved;
    all->edited = all->heads_moved = all->frozen = false;
    EACH_CHAIN (one, self) {
        one->changed_at = MIN(one->changed_at, self->position + 1);
        all->frozen |= one->frozen;
    }
    Wire__Map *map = describe(self, memory);
    slice_drop(&self->map);
    self->map = pack_message(self, &map->base);
    save_entry(self, self->map, "map");
    all->restless = self->unsettled = true;
    return map;
}

void map_publish(job *self)
{
    arena memory;
    arena_init_unbounded(&memory);
    journal_append(self, &RECORD(MAP, map, issue(self, &memory)));
    arena_free(&memory);
}

static void make_chains(job *self)
{
    free(self->placement.chains);
    must((self->placement.chains = calloc(self->config.partitions, sizeof(chain))) != NULL);
}

void map_reset(job *self, uint64_t checkpoint)
{
    make_chains(self);
    planner_aim(self);
    EACH_CHAIN (one, self) {
        one->length = self->placement.width;
        one->changed_at = UNPUBLISHED;
        memcpy(one->copies, one->target, sizeof one->target);
    }
    self->placement.heads_moved = true;
    self->placement.outdated = self->placement.moving = false;

    arena memory;
    arena_init_unbounded(&memory);
    Wire__Reset reset = WIRE__RESET__INIT;
    reset.map = issue(self, &memory);
    reset.checkpoint = checkpoint;
    reset.step = self->global_step;
    journal_append(self, &RECORD(RESET, reset, &reset));
    arena_free(&memory);
}

/* No map is issued while a partition is lost, so the stored one may name servers that are gone. */
corf_status map_restore(job *self, const Wire__Map *map)
{
    TRY(wire_check_map(map));
    if (map->n_chains != self->config.partitions)
        return fail(CORF_CORRUPT, "it has the wrong number of partitions");
    make_chains(self);
    self->placement.epoch = map->epoch;
    EACH_CHAIN (one, self) {
        const Wire__Chain *stored = map->chains[one - self->placement.chains];
        *one = (chain){
            .learning = stored->learning, .frozen = stored->frozen, .changed_at = self->position};
        self->placement.frozen |= one->frozen;
        for (size_t place = 0; place < stored->n_shards; place++) {
            const Wire__Shard *shard = map->shards[stored->shards[place]];
            member *server = member_find(self, shard->server);
            if (server != NULL && shard->worker >= server->shards.count)
                return fail(CORF_CORRUPT, "it names a worker that %s lacks", server->name);
            one->copies[one->length++] = (copy){server, shard->worker};
        }
        while (chain_place_of(one, NULL) < one->length)
            chain_remove(self, one, chain_place_of(one, NULL));
        if (one->length == 0 && job_has_data(self) && !self->stopping &&
            self->outcome == JOB_GOES_ON)
            return fail(CORF_CORRUPT, "it gives a partition to none of the job's servers");
    }
    placement_replan(self);
    return CORF_OK;
}
