/* The coordinator's entries, in RocksDB under --data-dir. A write survives the process, and is
 * not synced: a host that loses power takes the job's last moments with it. */
#ifndef CORF_COORDINATOR_DISK_H
#define CORF_COORDINATOR_DISK_H

#include "coordinator/coordinator.h"

typedef struct disk disk;

/* Creates the folder if need be. */
corf_status disk_open(const char *data_dir, disk **opened);

/* Takes NULL. */
void disk_close(disk *self);

corf_status disk_restore(disk *self, job *into, nanoseconds now);

/* All or nothing. */
corf_status disk_write(disk *self, const change *changes, size_t count);

corf_status disk_erase(disk *self);

#endif
