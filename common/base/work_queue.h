/* A background thread that runs work items in order, for an owner that must not block: a submission
 * queue and a completion queue.
 *
 * An item belongs to the queue from its submission until the owner collects it. It carries its
 * arguments to the thread and its results back, so neither side needs a lock of its own. The owner
 * bounds the queue by counting what it has not collected. One thread at a time is the owner. */
#pragma once

#include "common/base/base.h"
#include "common/base/clock.h"
#include "common/base/error.h"

/* The first field of the owner's own struct. */
typedef struct work_item {
    struct work_item *next;
} work_item;

typedef struct work_queue_config {
    /* With NULL there is no thread: an item runs as it is submitted, as the simulator needs. */
    const char *thread_name;
    void (*run)(void *context, work_item *item);
    void *context;

    /* If set, the thread calls it after each item, once that can be collected. */
    void (*wake)(void *wake_context);
    void *wake_context;

    /* If set, the thread submits this item itself every `period`, unless it is uncollected.
     * Once the owner has collected it, the owner may read it until its next call to collect. */
    work_item *periodic;
    nanoseconds period;
} work_queue_config;

typedef struct work_queue work_queue;

corf_status work_queue_new(const work_queue_config *config, work_queue **queue);

/* Runs what has been submitted, and ends the thread. It frees no item. Takes NULL. */
void work_queue_free(work_queue *self);

/* Never fails, and never waits for the thread. */
void work_queue_submit(work_queue *self, work_item *item);

/* Completes the items that have not begun, without running them. One that is running goes on. */
void work_queue_cancel(work_queue *self);

/* The item that was completed first, or NULL. With `wait`, NULL means that none is outstanding. */
work_item *work_queue_collect(work_queue *self, bool wait);
