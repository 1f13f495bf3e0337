#include "common/base/work_queue.h"

#include <stdlib.h>

#include "common/base/thread.h"

typedef struct item_fifo {
    work_item *first, *last;
} item_fifo;

struct work_queue {
    work_queue_config config;
    pthread_t thread;

    pthread_mutex_t lock; /* for the rest; never held while an item runs */
    pthread_cond_t changed;
    item_fifo submitted, completed;
    size_t outstanding; /* items in either list, and the one that is running */
    enum { PERIODIC_IDLE, PERIODIC_OUTSTANDING, PERIODIC_WITH_OWNER } periodic;
    bool stopping;
};

static void fifo_push(item_fifo *fifo, work_item *item)
{
    item->next = NULL;
    *(fifo->first != NULL ? &fifo->last->next : &fifo->first) = item;
    fifo->last = item;
}

static work_item *fifo_pop(item_fifo *fifo)
{
    work_item *item = fifo->first;
    if (item != NULL)
        fifo->first = item->next;
    return item;
}

static void notify_and_unlock(work_queue *self)
{
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
}

/* Returns when the periodic item is due next. */
static nanoseconds submit_periodic(work_queue *self)
{
    if (self->periodic == PERIODIC_IDLE) {
        self->periodic = PERIODIC_OUTSTANDING;
        fifo_push(&self->submitted, self->config.periodic);
        self->outstanding++;
    }
    return clock_now() + self->config.period;
}

/* Returns NULL once the queue is stopping and empty. */
static work_item *await_item(work_queue *self, nanoseconds *periodic_at)
{
    pthread_mutex_lock(&self->lock);
    while (!self->stopping) {
        if (clock_now() >= *periodic_at)
            *periodic_at = submit_periodic(self);
        if (self->submitted.first != NULL)
            break;
        struct timespec until = {*periodic_at / SECOND, *periodic_at % SECOND};
        pthread_cond_timedwait(&self->changed, &self->lock, &until);
    }
    work_item *item = fifo_pop(&self->submitted);
    pthread_mutex_unlock(&self->lock);
    return item;
}

static void *run_thread(void *argument)
{
    work_queue *self = argument;
    const work_queue_config *config = &self->config;
    nanoseconds periodic_at = config->periodic != NULL ? clock_now() + config->period : NEVER;
    for (work_item *item; (item = await_item(self, &periodic_at)) != NULL;) {
        config->run(config->context, item);
        pthread_mutex_lock(&self->lock);
        fifo_push(&self->completed, item);
        notify_and_unlock(self);
        if (config->wake != NULL)
            config->wake(config->wake_context);
    }
    return NULL;
}

static void destroy(work_queue *self)
{
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

corf_status work_queue_new(const work_queue_config *config, work_queue **queue)
{
    ASSERT(config->periodic == NULL || (config->thread_name != NULL && config->period > 0));
    work_queue *self = malloc(sizeof *self);
    if (self == NULL)
        return fail_no_memory();
    *self = (work_queue){.config = *config, .lock = PTHREAD_MUTEX_INITIALIZER};
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&self->changed, &monotonic);
    pthread_condattr_destroy(&monotonic);
    corf_status status = CORF_OK;
    if (config->thread_name != NULL)
        status = thread_start(&self->thread, config->thread_name, run_thread, self);
    if (status == CORF_OK)
        *queue = self;
    else
        destroy(self);
    return status;
}

void work_queue_free(work_queue *self)
{
    if (self == NULL)
        return;
    if (self->config.thread_name != NULL) {
        pthread_mutex_lock(&self->lock);
        self->stopping = true;
        notify_and_unlock(self);
        pthread_join(self->thread, NULL);
    }
    ASSERT(self->submitted.first == NULL);
    destroy(self);
}

void work_queue_submit(work_queue *self, work_item *item)
{
    ASSERT(item != self->config.periodic);
    bool has_thread = self->config.thread_name != NULL;
    if (!has_thread)
        self->config.run(self->config.context, item);
    pthread_mutex_lock(&self->lock);
    fifo_push(has_thread ? &self->submitted : &self->completed, item);
    self->outstanding++;
    notify_and_unlock(self);
}

void work_queue_cancel(work_queue *self)
{
    pthread_mutex_lock(&self->lock);
    while (self->submitted.first != NULL)
        fifo_push(&self->completed, fifo_pop(&self->submitted));
    pthread_mutex_unlock(&self->lock);
}

work_item *work_queue_collect(work_queue *self, bool wait)
{
    pthread_mutex_lock(&self->lock);
    if (self->periodic == PERIODIC_WITH_OWNER)
        self->periodic = PERIODIC_IDLE;
    while (wait && self->outstanding > 0 && self->completed.first == NULL)
        pthread_cond_wait(&self->changed, &self->lock);
    work_item *item = fifo_pop(&self->completed);
    if (item != NULL) {
        ASSERT(self->outstanding > 0);
        self->outstanding--;
        if (item == self->config.periodic)
            self->periodic = PERIODIC_WITH_OWNER;
    }
    pthread_mutex_unlock(&self->lock);
    return item;
}
