#include "kvstore/tier/disk_monitor.h"

void disk_monitor_begin(disk_monitor *self, disk_wait *wait)
{
    wait->since = clock_now();
    pthread_mutex_lock(&self->lock);
    wait->next = self->waits;
    self->waits = wait;
    pthread_mutex_unlock(&self->lock);
}

nanoseconds disk_monitor_end(disk_monitor *self, disk_wait *wait, disk_direction direction,
                             size_t pages, size_t bytes)
{
    pthread_mutex_lock(&self->lock);
    disk_wait **link = &self->waits;
    while (*link != wait)
        link = &(*link)->next;
    *link = wait->next;
    self->pages[direction] += pages;
    self->bytes[direction] += bytes;
    pthread_mutex_unlock(&self->lock);
    return clock_now() - wait->since;
}

void disk_monitor_note(disk_monitor *self, disk_direction direction, corf_status status)
{
    failure *kept = &self->failures[direction];
    pthread_mutex_lock(&self->lock);
    if (kept->status != CORF_CORRUPT)
        kept->status = CORF_OK;
    if (status != CORF_OK)
        failure_keep(kept, status);
    pthread_mutex_unlock(&self->lock);
}

void disk_monitor_examine(disk_monitor *self, tier_health *health)
{
    pthread_mutex_lock(&self->lock);
    nanoseconds now = clock_now();
    health->stalled = 0;
    for (const disk_wait *wait = self->waits; wait; wait = wait->next)
        health->stalled = MAX(health->stalled, now - wait->since);
    health->reads = self->pages[DISK_READ];
    health->read_bytes = self->bytes[DISK_READ];
    health->written_bytes = self->bytes[DISK_WRITE];
    bool has_read_failed = self->failures[DISK_READ].status != CORF_OK;
    health->failure = self->failures[has_read_failed ? DISK_READ : DISK_WRITE];
    pthread_mutex_unlock(&self->lock);
}
