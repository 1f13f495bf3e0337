#include "coordinator/http/board.h"

#include <pthread.h>
#include <stdatomic.h>

#include "common/program/log.h"

static const nanoseconds sample_every = SECOND;
static const nanoseconds least_freshness = 250 * MILLISECOND;
static const nanoseconds patience = 2 * SECOND;
enum { REST_FACTOR = 50 };

struct board {
    void (*wake)(void *context);
    void *context;
    atomic_bool wanted;    /* the job's thread has yet to hear of the request */
    nanoseconds sample_at; /* the job's thread's own */

    pthread_mutex_t lock;
    pthread_cond_t posted;
    nanoseconds asked_at; /* NEVER: no request is open */
    nanoseconds fresh_until;
    char *status; /* until it is taken */
    history recent, whole;

    history copy; /* the HTTP thread's own */
};

board *board_new(void (*wake)(void *context), void *context)
{
    board *self = calloc(1, sizeof *self);
    must(self != NULL);
    self->wake = wake;
    self->context = context;
    self->asked_at = NEVER;
    self->whole.is_whole = true;
    pthread_mutex_init(&self->lock, NULL);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&self->posted, &monotonic);
    pthread_condattr_destroy(&monotonic);
    return self;
}

void board_close(board *self)
{
    if (self == NULL)
        return;
    pthread_mutex_lock(&self->lock);
    self->asked_at = 0; /* as if a request were long overdue */
    pthread_cond_signal(&self->posted);
    pthread_mutex_unlock(&self->lock);
}

void board_free(board *self)
{
    if (self == NULL)
        return;
    pthread_cond_destroy(&self->posted);
    pthread_mutex_destroy(&self->lock);
    free(self->status);
    free(self);
}

/* The rest after a status is measured in processor time. By the wall clock, a stall of the process
 * would leave an old status standing for long. */
static nanoseconds thread_time(void)
{
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return used.tv_sec * SECOND + used.tv_nsec;
}

static void post_status(board *self, coordinator *coordinator)
{
    nanoseconds before = thread_time();
    slice json = coordinator_take_status(coordinator);
    char *text = strndup(json.data, json.size);
    must(text != NULL);
    slice_drop(&json);
    nanoseconds rest = REST_FACTOR * (thread_time() - before);
    pthread_mutex_lock(&self->lock);
    free(self->status);
    self->status = text;
    self->asked_at = NEVER;
    self->fresh_until = clock_now() + MAX(least_freshness, rest);
    pthread_cond_signal(&self->posted);
    pthread_mutex_unlock(&self->lock);
}

static void post_sample(board *self, coordinator *coordinator, nanoseconds now)
{
    job_sample sample;
    coordinator_sample(coordinator, &sample, now);
    pthread_mutex_lock(&self->lock);
    history_add(&self->recent, &sample, now);
    history_add(&self->whole, &sample, now);
    pthread_mutex_unlock(&self->lock);
    /* The job's thread comes by at its own times, which must not stretch the seconds. */
    self->sample_at = MAX(self->sample_at + sample_every, now + sample_every / 2);
}

void board_attend(board *self, coordinator *coordinator, nanoseconds now)
{
    bool asks = self->wanted && atomic_exchange(&self->wanted, false);
    if (coordinator_poll_status(coordinator, asks, now))
        post_status(self, coordinator);
    if (now >= self->sample_at)
        post_sample(self, coordinator, now);
}

bool board_take_status(board *self, char **json)
{
    pthread_mutex_lock(&self->lock);
    nanoseconds now = clock_now();
    if (now >= self->fresh_until) {
        /* While the job's thread stands still, only the first request waits for it. */
        self->asked_at = MIN(self->asked_at, now);
        self->wanted = true;
        self->wake(self->context);
        while (self->asked_at != NEVER && clock_now() < self->asked_at + patience) {
            nanoseconds deadline = self->asked_at + patience;
            struct timespec until = {deadline / SECOND, deadline % SECOND};
            pthread_cond_timedwait(&self->posted, &self->lock, &until);
        }
    }
    bool answered = self->asked_at == NEVER;
    *json = self->status;
    self->status = NULL;
    pthread_mutex_unlock(&self->lock);
    return answered;
}

json_t *board_history(board *self, bool whole)
{
    pthread_mutex_lock(&self->lock);
    self->copy = whole ? self->whole : self->recent;
    pthread_mutex_unlock(&self->lock);
    return history_json(&self->copy, clock_now());
}
