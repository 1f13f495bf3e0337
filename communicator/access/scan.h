/* A cursor over a snapshot of a table. It reads shard after shard, with the next chunk on its way
 * while the program has this one. The public calls on a scan's handle are here too. */
#pragma once

#include "communicator/training/training.h"

/* Heartbeats say up to which serial all scans are closed, so shards can free their snapshots. */
typedef struct open_scans {
    training *training;
    LIST(corf_scan *) list;
    uint64_t last_serial;
} open_scans;

/* As corf_scan_open(), corf_scan_next() and corf_scan_close(). */
corf_status scan_open(open_scans *scans, table *source, uint64_t since_step, corf_scan **result);
corf_status scan_next(corf_scan *scan, const uint64_t **keys, const void **rows, size_t *count);
void scan_free(corf_scan *scan);

void open_scans_free(open_scans *scans);
