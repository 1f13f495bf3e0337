/* Threads that share a caller's reads, so that a disk has many of them in flight: a parallel for
 * loop. They start as they are first needed. Any number of threads may call it at once. */
#pragma once

#include "common/base/base.h"
#include "common/base/error.h"

enum { MOST_READERS = 32 };

typedef struct reader_pool reader_pool;
typedef corf_status reader_task(void *context, size_t number);

/* Returns NULL for lack of memory. */
reader_pool *reader_pool_new(void);

/* No call may be running. Takes NULL. */
void reader_pool_free(reader_pool *pool);

/* Runs the tasks from 0 up to `count` on the calling thread and on up to so many `helpers`, and
 * waits for them. None begins after one has failed, and that failure is returned. */
corf_status reader_pool_run(reader_pool *pool, size_t count, size_t helpers, reader_task *task,
                            void *context);
