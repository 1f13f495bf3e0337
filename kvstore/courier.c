#include "kvstore/courier.h"

#include <stdlib.h>

#include "common/thread.h"

struct courier {
    store_config config;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    /* One list, oldest first. Those before `undone` are done. */
    errand *first, *last, *undone;
    bool stopping;
};

void errand_run(errand *errand, tier *tier)
{
    corf_status status = errand->writes ? tier->write(tier, errand->entries, errand->count)
                                        : tier->read(tier, errand->entries, errand->count);
    if (status != CORF_OK)
        failure_keep(&errand->failure, status);
}

static void *serve(void *argument)
{
    courier *courier = argument;
    for (;;) {
        pthread_mutex_lock(&courier->lock);
        while (!courier->undone && !courier->stopping)
            pthread_cond_wait(&courier->changed, &courier->lock);
        errand *errand = courier->undone;
        pthread_mutex_unlock(&courier->lock);
        if (!errand)
            return NULL;
        errand_run(errand, courier->config.tier);

        pthread_mutex_lock(&courier->lock);
        courier->undone = errand->next;
        pthread_cond_broadcast(&courier->changed);
        pthread_mutex_unlock(&courier->lock);
        courier->config.wake(courier->config.context);
    }
}

corf_status courier_new(const store_config *config, courier **made)
{
    courier *courier = malloc(sizeof *courier);
    if (!courier)
        return fail_no_memory();
    *courier = (struct courier){
        .config = *config, .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    corf_status status =
        config->wake ? thread_start(&courier->thread, "corf-tier", serve, courier) : CORF_OK;
    if (status == CORF_OK)
        *made = courier;
    else
        free(courier);
    return status;
}

void courier_free(courier *courier)
{
    if (courier && courier->config.wake) {
        pthread_mutex_lock(&courier->lock);
        courier->stopping = true;
        pthread_cond_broadcast(&courier->changed);
        pthread_mutex_unlock(&courier->lock);
        pthread_join(courier->thread, NULL);
    }
    free(courier);
}

void courier_send(courier *courier, errand *errand)
{
    errand->next = NULL;
    if (!courier->config.wake)
        errand_run(errand, courier->config.tier);
    pthread_mutex_lock(&courier->lock);
    *(courier->first ? &courier->last->next : &courier->first) = errand;
    courier->last = errand;
    if (courier->config.wake && !courier->undone)
        courier->undone = errand;
    pthread_cond_broadcast(&courier->changed);
    pthread_mutex_unlock(&courier->lock);
}

errand *courier_collect(courier *courier, bool wait)
{
    pthread_mutex_lock(&courier->lock);
    while (wait && courier->first && courier->first == courier->undone)
        pthread_cond_wait(&courier->changed, &courier->lock);
    errand *done = courier->first != courier->undone ? courier->first : NULL;
    if (done)
        courier->first = done->next;
    pthread_mutex_unlock(&courier->lock);
    return done;
}
