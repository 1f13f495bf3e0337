/* A reply cache of one entry: the last request on one of a member's channels, with its answer.
 * It gives requests at-most-once semantics (rule 1 of docs/design.md). */
#pragma once

#include "coordinator/core/job.h"

typedef struct reply_cache {
    uint64_t number;
    bool answered;
    corf_status status;
    char *text;          /* the error message, if `status` is a failure */
    number_list batches; /* filled by the handler before the answer is remembered */
} reply_cache;

void reply_cache_begin(reply_cache *self, uint64_t number);

/* A failure takes this thread's error message. */
void reply_cache_remember(reply_cache *self, corf_status status);
void reply_cache_keep(reply_cache *self, archive *archive, Saved__ReplyCache *saved);
void reply_cache_free(reply_cache *self);
