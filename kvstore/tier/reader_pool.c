#include "kvstore/tier/reader_pool.h"

#include <stdlib.h>

#include "common/base/thread.h"

/* It is on its caller's stack. */
typedef struct shared_loop {
    struct shared_loop *next;
    reader_task *task;
    void *context;
    size_t count, begun;
    size_t seats, helpers; /* how many more threads may join it, and how many are at it */
    failure failure;
} shared_loop;

struct reader_pool {
    pthread_mutex_t lock; /* for the rest, and for the loops; never held while a task runs */
    pthread_cond_t wanted, finished;
    shared_loop *loops;
    pthread_t threads[MOST_READERS];
    size_t thread_count;
    bool is_stopping;
};

reader_pool *reader_pool_new(void)
{
    reader_pool *pool = malloc(sizeof *pool);
    if (pool)
        *pool = (reader_pool){.lock = PTHREAD_MUTEX_INITIALIZER,
                              .wanted = PTHREAD_COND_INITIALIZER,
                              .finished = PTHREAD_COND_INITIALIZER};
    return pool;
}

void reader_pool_free(reader_pool *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    ASSERT(!pool->loops);
    pool->is_stopping = true;
    pthread_cond_broadcast(&pool->wanted);
    pthread_mutex_unlock(&pool->lock);
    for (size_t i = 0; i < pool->thread_count; i++)
        pthread_join(pool->threads[i], NULL);
    free(pool);
}

/* It is called with the lock. */
static void run_tasks(reader_pool *pool, shared_loop *loop)
{
    while (loop->begun < loop->count) {
        size_t number = loop->begun++;
        pthread_mutex_unlock(&pool->lock);
        corf_status status = loop->task(loop->context, number);
        pthread_mutex_lock(&pool->lock);
        if (status != CORF_OK) {
            failure_keep(&loop->failure, status);
            loop->begun = loop->count;
        }
    }
}

static void *help(void *argument)
{
    reader_pool *pool = argument;
    pthread_mutex_lock(&pool->lock);
    while (!pool->is_stopping) {
        shared_loop *loop = pool->loops;
        while (loop && (loop->seats == 0 || loop->begun == loop->count))
            loop = loop->next;
        if (!loop) {
            pthread_cond_wait(&pool->wanted, &pool->lock);
            continue;
        }
        loop->seats--;
        loop->helpers++;
        run_tasks(pool, loop);
        if (--loop->helpers == 0)
            pthread_cond_broadcast(&pool->finished);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

corf_status reader_pool_run(reader_pool *pool, size_t count, size_t helpers, reader_task *task,
                            void *context)
{
    ASSERT(count > 0 && helpers <= MOST_READERS);
    shared_loop loop = {
        .task = task, .context = context, .count = count, .seats = MIN(helpers, count - 1)};
    pthread_mutex_lock(&pool->lock);
    loop.next = pool->loops;
    pool->loops = &loop;
    size_t wanted = 0;
    for (const shared_loop *open = pool->loops; open; open = open->next)
        wanted += open->seats + open->helpers;
    /* If a thread cannot start, the others do its work. */
    while (pool->thread_count < MIN(wanted, (size_t)MOST_READERS) &&
           thread_start(&pool->threads[pool->thread_count], "corf-reader", help, pool) == CORF_OK)
        pool->thread_count++;
    for (size_t i = 0; i < loop.seats; i++)
        pthread_cond_signal(&pool->wanted);
    run_tasks(pool, &loop);
    while (loop.helpers > 0)
        pthread_cond_wait(&pool->finished, &pool->lock);
    shared_loop **link = &pool->loops;
    while (*link != &loop)
        link = &(*link)->next;
    *link = loop.next;
    pthread_mutex_unlock(&pool->lock);
    return failure_raise(&loop.failure);
}
