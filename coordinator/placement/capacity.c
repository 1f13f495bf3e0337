#include "coordinator/placement/capacity.h"

/* What a server's memory holds beside rows: the process, and each worker's share for messages. */
enum {
    SERVER_BYTES = 16 << 20,
    MESSAGE_SHARE = 8,
    LEAST_MESSAGE_BYTES = 4 << 20,
    MOST_MESSAGE_BYTES = 64 << 20
};

uint64_t capacity_used(const roster *roster)
{
    uint64_t bytes = 0;
    EACH_SERVER (server, roster)
        EACH (shard, &server->shards)
            EACH (table_bytes, &shard->bytes)
                bytes += *table_bytes;
    return bytes / MAX(MIN(roster->job->config.replicas, roster->servers.count), 1);
}

const server_member *capacity_smallest(const roster *roster, const server_member *leaver)
{
    const server_member *smallest = NULL;
    EACH_SERVER (server, roster)
        if (server != leaver && !server->draining && server->capacity != 0 &&
            (smallest == NULL || server->capacity < smallest->capacity))
            smallest = server;
    return smallest;
}

corf_status capacity_check(const roster *roster, uint64_t bytes, const server_member *leaver)
{
    const server_member *smallest = capacity_smallest(roster, leaver);
    if (smallest == NULL)
        return CORF_OK;
    size_t servers = roster_count_staying(roster) - (leaver != NULL && !leaver->draining);
    ASSERT(servers > 0);
    uint64_t share = bytes * MIN(roster->job->config.replicas, servers) / servers;
    size_t workers = smallest->shards.count;
    uint64_t messages = MAX(smallest->capacity / MESSAGE_SHARE, workers * LEAST_MESSAGE_BYTES);
    uint64_t overhead = SERVER_BYTES + MIN(messages, workers * MOST_MESSAGE_BYTES);
    uint64_t room = smallest->capacity - MIN(overhead, smallest->capacity);
    if (share <= room)
        return CORF_OK;
    return fail(CORF_LIMIT, "%s would hold about %.0f MiB of rows, and has room for %.0f MiB",
                smallest->member.id.name, (double)share / MIB, (double)room / MIB);
}
