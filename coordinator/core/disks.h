/* What servers' heartbeats say of their disk tiers. A server's main thread sends those, so they go
 * on while its workers wait for a disk that hangs. None of it is stored. */
#pragma once

#include "coordinator/core/roster.h"

typedef struct server_disk {
    char path[REASON_SIZE / 2]; /* empty unless the server has a disk tier */
    char failure[REASON_SIZE];
    uint64_t bytes, hits, misses, reads, read_bytes, written_bytes;
    nanoseconds stalled;
    bool is_hung;
} server_disk;

/* The member must be a server. */
server_disk *disk_of(const member *server);

/* Takes NULL for `report`. It logs when a disk begins or ceases to hang or to fail. */
void disks_hear(job *job, member *from, const Wire__Disk *report);

/* Names a server's hung disk, as a clause. */
void disk_describe_hang(const member *server, char text[REASON_SIZE]);

/* Does that for one of the hung disks. Returns false, and leaves `text` alone, if none is. */
bool disks_explain(const roster *roster, char text[REASON_SIZE]);
