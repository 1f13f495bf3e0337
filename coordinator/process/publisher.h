/* The coordinator's hand in the checkpoint folder: it does the job's tasks on a thread of its own,
 * and makes the folder again if that is purged. Only one other thread calls these. */
#pragma once

#include "coordinator/coordinator.h"

typedef struct publisher publisher;

typedef struct publisher_config {
    const char *dir;
    uint32_t keep;         /* see retention_retire() */
    const char *spare_dir; /* or NULL */
    bool is_fallback;      /* nothing is created until there is a checkpoint to publish */
    buffer_pool *pool;
    void (*wake)(void *context); /* called when publisher_report() has something to tell */
    void *context;
} publisher_config;

/* Creates the folder, locks it against other coordinators and removes partial checkpoints. Gives
 * its identity, or 0 for a fallback. */
corf_status publisher_open(const publisher_config *config, uint64_t *identity, publisher **opened);

/* Waits for what was asked of it. Takes NULL. */
void publisher_close(publisher *self);

/* The packed Manifest of the complete checkpoint with the highest number, for the caller to drop,
 * or an empty slice. If it or one that it builds on is damaged, this fails: going back to an older
 * one loses training, which is for a person to decide. */
corf_status publisher_latest(publisher *self, slice *manifest);

/* Takes references of its own. Of the tasks that are answered, one may be open at a time. */
void publisher_take(publisher *self, const folder_task *task);

/* Gives the job whatever has been found out since the last call, and starts the tasks that have
 * been waiting. Call it after every wake-up. */
void publisher_report(publisher *self, coordinator *coordinator, nanoseconds now);
