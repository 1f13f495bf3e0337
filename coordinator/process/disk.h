/* The coordinator's entries, in RocksDB under --data-dir. A write survives the process, and is
 * not synced: a host that loses power takes the job's last moments with it. */
#pragma once

#include "coordinator/coordinator.h"

typedef struct disk disk;

/* Creates the folder if need be. */
corf_status disk_open(const char *data_dir, disk **opened);

/* Takes NULL. */
void disk_close(disk *self);

/* The identity of the stored job's checkpoint folder, if it was at that path and the job is not
 * over. Otherwise 0. */
uint64_t disk_folder_identity(disk *self, const char *folder_path);

corf_status disk_restore(disk *self, coordinator *coordinator, nanoseconds now);

/* All or nothing. */
corf_status disk_write(disk *self, const disk_entry *entries, size_t count);

corf_status disk_erase(disk *self);
