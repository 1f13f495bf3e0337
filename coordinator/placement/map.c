#include "coordinator/placement/map.h"

/* The map lists each shard once, in the order in which the chains first name it. A number that is
 * left over from an earlier map is known by its not pointing back at the shard. */
static uint32_t number_shard(arena *memory, Wire__Map *map, chain_link link)
{
    uint32_t *numbers =
        member_facet(&link.server->member, FACET_MAP, MAX_WORKERS * sizeof *numbers);
    uint32_t *number = &numbers[link.worker];
    member_identity *id = &link.server->member.id;
    if (*number < map->n_shards && map->shards[*number]->server == id->incarnation &&
        map->shards[*number]->worker == link.worker)
        return *number;
    *number = (uint32_t)map->n_shards;
    Wire__Shard *shard = REPEATED_NEW(memory, map, shards, &wire__shard__descriptor);
    shard->server = id->incarnation;
    shard->worker = link.worker;
    shard->name = id->name;
    shard->address = link.server->shards.items[link.worker].address;
    return *number;
}

Wire__Map *map_encode(const roster *roster, const chain_list *chains)
{
    arena *memory = &roster->job->scratch;
    Wire__Map *map = message_new(memory, &wire__map__descriptor);
    REPEATED_RESERVE(memory, map, shards, chains->count * (MAX_REPLICAS + 1));
    REPEATED_RESERVE(memory, map, chains, chains->count);
    EACH (chain, chains) {
        Wire__Chain *entry = REPEATED_NEW(memory, map, chains, &wire__chain__descriptor);
        entry->learning = chain->learning;
        entry->frozen = chain->frozen;
        REPEATED_RESERVE(memory, entry, shards, chain->length);
        for (const chain_link *link = chain->links; link < chain->links + chain->length; link++) {
            ASSERT_RULE(7, roster_find(roster, link->server->member.id.incarnation) ==
                               &link->server->member);
            REPEATED_ADD(entry, shards, number_shard(memory, map, *link));
        }
    }
    return map;
}

corf_status map_decode(const roster *roster, const Wire__Map *map, chain_list *chains)
{
    TRY(wire_check_map(map));
    if (map->n_chains != chains->count)
        return fail(CORF_CORRUPT, "it has the wrong number of partitions");
    EACH (chain, chains) {
        const Wire__Chain *entry = map->chains[chain - chains->items];
        chain->learning = entry->learning;
        chain->frozen = entry->frozen;
        for (size_t i = 0; i < entry->n_shards; i++) {
            const Wire__Shard *shard = map->shards[entry->shards[i]];
            member *server = roster_find(roster, shard->server);
            if (server != NULL && shard->worker >= member_workers(server))
                return fail(CORF_CORRUPT, "it names a worker that %s lacks", server->id.name);
            chain->links[chain->length++] = (chain_link){member_as_server(server), shard->worker};
        }
    }
    return CORF_OK;
}
