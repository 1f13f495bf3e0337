/* Which link leads to the head of each partition. */
#include "communicator/comm.h"

enum { NO_LINK = UINT32_MAX };

/* No more links are ever needed, so they never move: packets in the outbox point into them. */
static corf_status make_first_routes(corf_comm *comm, size_t partitions)
{
    comm->owners = calloc(partitions, sizeof *comm->owners);
    comm->numbers = calloc(partitions, sizeof *comm->numbers);
    if (comm->owners == NULL || comm->numbers == NULL || !list_room(&comm->links, partitions))
        return fail_no_memory();
    comm->partitions = (uint32_t)partitions;
    return CORF_OK;
}

static bool leads_to(const shard_link *link, const Wire__Shard *shard)
{
    return link->server == shard->server && link->worker == shard->worker;
}

/* Notes the links of the shards that are still heads, and closes the rest. Returns the shipments of
 * those. */
static shipment *keep_links(corf_comm *comm, const Wire__Map *map, uint32_t *link_of)
{
    shipment *recalled = NULL;
    for (uint32_t at = 0; at < comm->links.count; at++) {
        shard_link *link = &comm->links.items[at];
        size_t partition = 0;
        while (partition < map->n_chains &&
               !leads_to(link, map->shards[map->chains[partition]->shards[0]]))
            partition++;
        if (partition < map->n_chains && link_of[map->chains[partition]->shards[0]] == NO_LINK) {
            link_of[map->chains[partition]->shards[0]] = at;
        } else if (link->server != 0) {
            recalled = links_close(comm, link, recalled);
        }
    }
    return recalled;
}

static uint32_t open_link(corf_comm *comm, const Wire__Shard *shard)
{
    uint32_t at = 0;
    while (at < comm->links.count && comm->links.items[at].server != 0)
        at++;
    comm->links.count += at == comm->links.count;
    shard_link *link = &comm->links.items[at];
    *link = (shard_link){.server = shard->server, .worker = shard->worker};
    TEXT_COPY(link->name, shard->name);
    TEXT_COPY(link->address, shard->address);
    EACH (of, &comm->tables)
        (*of)->seen[at] = NEVER_PULLED;
    return at;
}

static corf_status take_map(corf_comm *comm, arena *memory, const Wire__Map *map)
{
    TRY(wire_check_map(map));
    if (map->epoch <= comm->talk.routes)
        return CORF_OK;
    if (comm->partitions == 0)
        TRY(make_first_routes(comm, map->n_chains));
    if (map->n_chains != comm->partitions)
        return fail(CORF_CORRUPT, "the number of the job's partitions has changed");
    uint32_t *link_of = arena_allocate(memory, map->n_shards * sizeof *link_of);
    if (link_of == NULL)
        return fail_no_memory();
    for (size_t i = 0; i < map->n_shards; i++)
        link_of[i] = NO_LINK;

    shipment *unanswered = keep_links(comm, map, link_of);
    for (uint32_t partition = 0; partition < comm->partitions; partition++) {
        uint32_t head = map->chains[partition]->shards[0];
        if (link_of[head] == NO_LINK)
            link_of[head] = open_link(comm, map->shards[head]);
        comm->owners[partition] = link_of[head];
    }
    comm->talk.routes = map->epoch;
    links_reship(comm, links_recall_misrouted(comm, unanswered));
    return CORF_OK;
}

corf_status routes_take_map(corf_comm *comm, slice packed)
{
    arena memory;
    arena_init(&memory);
    const Wire__Map *map = wire_unpack(&memory, &wire__map__descriptor, packed.data, packed.size);
    corf_status status = take_map(comm, &memory, map);
    arena_free(&memory);
    return status;
}
