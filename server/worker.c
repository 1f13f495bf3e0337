#include "server/worker.h"

#include <pthread.h>

#include "common/daemon.h"
#include "server/shard.h"

enum { IDLE_BUFFER_BYTES = 32 << 20 };
static const nanoseconds trim_every = 2 * SECOND;

struct worker {
    outbox out;
    network *net;
    shard *shard;
    pthread_t thread;
    bool started;
    atomic_bool stopping;
};

static corf_status set_up(worker *self, uint32_t index, const char *coordinator, endpoint *at)
{
    self->out.pool = buffer_pool_new(IDLE_BUFFER_BYTES);
    if (self->out.pool == NULL)
        return fail_no_memory();
    TRY(network_new(self->out.pool, &self->net));
    TRY(daemon_listen(self->net, at, false));
    return shard_new(&self->out, index, coordinator, &self->shard);
}

corf_status worker_new(uint64_t incarnation, uint32_t index, const char *coordinator, endpoint *at,
                       worker **made)
{
    worker *self = calloc(1, sizeof *self);
    if (self == NULL)
        return fail_no_memory();
    self->out.incarnation = incarnation;
    corf_status status = set_up(self, index, coordinator, at);
    if (status == CORF_OK)
        *made = self;
    else
        worker_free(self);
    return status;
}

static void *work(void *argument)
{
    worker *self = argument;
    nanoseconds trim_at = 0;
    while (!self->stopping) {
        nanoseconds now = clock_now();
        if (now >= trim_at) {
            buffer_pool_trim(self->out.pool);
            trim_at = now + trim_every;
        }
        nanoseconds next = shard_tick(self->shard, now);
        network_send(self->net, &self->out);
        packet received;
        if (network_receive(self->net, &received)) {
            shard_receive(self->shard, &received, now);
            network_send(self->net, &self->out);
            packet_drop(&received);
        } else {
            network_wait(self->net, next);
        }
    }
    return NULL;
}

corf_status worker_start(worker *self)
{
    int problem = pthread_create(&self->thread, NULL, work, self);
    if (problem != 0)
        return fail(CORF_IO, "cannot start a worker thread: %s", strerror(problem));
    pthread_setname_np(self->thread, "corf-worker");
    self->started = true;
    return CORF_OK;
}

void worker_free(worker *self)
{
    if (self == NULL)
        return;
    if (self->started) {
        self->stopping = true;
        network_wake(self->net);
        pthread_join(self->thread, NULL);
    }
    shard_free(self->shard);
    outbox_free(&self->out);
    network_free(self->net, 0);
    buffer_pool_free(self->out.pool);
    free(self);
}
