/* The coordinator's hand in --checkpoint-dir: it makes checkpoints complete and removes old ones,
 * on a thread of its own. Only one other thread calls these. */
#ifndef CORF_COORDINATOR_PUBLISHER_H
#define CORF_COORDINATOR_PUBLISHER_H

#include "common/buffer.h"
#include "common/error.h"

typedef struct publisher publisher;

/* Creates the folder, locks it against other coordinators and removes partial checkpoints. The last
 * `keep` checkpoints are kept, with those that they build on; 0 keeps all. The thread calls `wake`
 * when publisher_outcome() has something to tell. */
corf_status publisher_open(const char *dir, uint32_t keep, void (*wake)(void *context),
                           void *context, publisher **made);

/* Waits for what was asked of it. Takes NULL. */
void publisher_close(publisher *self);

/* The packed Manifest of the complete checkpoint with the highest number, for the caller to drop,
 * or an empty slice. If it or one that it builds on is damaged, this fails: going back to an older
 * one loses training, which is for a person to decide. */
corf_status publisher_latest(publisher *self, buffer_pool *pool, slice *manifest);

/* Makes a checkpoint whose parts are written complete, or else removes them. Takes a reference of
 * its own. Not to be called again before the outcome is known. */
void publisher_publish(publisher *self, slice manifest);

/* Removes a partial checkpoint that has been given up. */
void publisher_discard(publisher *self, uint64_t number);

/* True once after each publisher_publish(). A failure's sentence becomes this thread's. */
bool publisher_outcome(publisher *self, corf_status *status);

#endif
