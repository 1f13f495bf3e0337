/* Watches the tier's reads and writes, so that a disk that hangs or fails can be named. Any thread
 * may call these functions, and none of them waits for the disk. */
#pragma once

#include <pthread.h>

#include "kvstore/tier/tier.h"

typedef enum disk_direction { DISK_READ, DISK_WRITE, DISK_DIRECTIONS } disk_direction;

/* A read or a write that is out. It is on its caller's stack. */
typedef struct disk_wait {
    struct disk_wait *next;
    nanoseconds since;
} disk_wait;

/* Starts as all zeros, but for its lock. */
typedef struct disk_monitor {
    pthread_mutex_t lock;
    disk_wait *waits;
    uint64_t pages[DISK_DIRECTIONS], bytes[DISK_DIRECTIONS];
    failure failures[DISK_DIRECTIONS];
} disk_monitor;

void disk_monitor_begin(disk_monitor *self, disk_wait *wait);

/* Counts what was moved, and returns how long it took. */
nanoseconds disk_monitor_end(disk_monitor *self, disk_wait *wait, disk_direction direction,
                             size_t pages, size_t bytes);

/* Keeps a failure, with this thread's error message, until the next success in that direction. One
 * that is CORF_CORRUPT stays, since the page does. */
void disk_monitor_note(disk_monitor *self, disk_direction direction, corf_status status);

/* Fills in all but `bytes`. */
void disk_monitor_examine(disk_monitor *self, tier_health *health);
