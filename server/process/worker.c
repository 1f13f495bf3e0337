#include "server/process/worker.h"

#include "common/base/thread.h"
#include "common/program/daemon.h"
#include "server/process/checkpoint_writer.h"
#include "server/process/memory_guard.h"
#include "server/process/prefaulter.h"

static const nanoseconds trim_every = 2 * SECOND;

struct worker {
    outbox out;
    network *net;
    checkpoint_store *checkpoints;
    prefaulter *prefaulter;
    memory_guard guard;
    shard *shard;
    pthread_t thread;
    bool is_running;
    atomic_bool is_stopping;
};

static void wake(void *context)
{
    network_wake(((worker *)context)->net);
}

static void will_need(void *context, void *bytes, size_t size)
{
    prefaulter_submit(((worker *)context)->prefaulter, bytes, size);
}

static corf_status check_room(void *context, size_t bytes, uint64_t promised, nanoseconds now)
{
    return memory_guard_spend(&((worker *)context)->guard, bytes, promised, now);
}

static void flush(void *context)
{
    worker *self = context;
    network_send(self->net, &self->out);
}

static slice lend(void *context, peer_id peer, size_t size)
{
    return network_lend(((worker *)context)->net, peer, size);
}

static corf_status set_up(worker *self, const worker_config *config, endpoint *at)
{
    self->out.incarnation = config->incarnation;
    self->out.pool = buffer_pool_new(config->memory->idle_buffer_bytes);
    if (self->out.pool == NULL)
        return fail_no_memory();
    TRY(network_new(self->out.pool, config->security, &self->net));
    TRY(daemon_listen(self->net, at, false));
    if (config->checkpoint_dir != NULL)
        TRY(checkpoint_writer_new(config->checkpoint_dir, config->spare_dir, wake, self,
                                  &self->checkpoints));
    TRY(prefaulter_new(&self->prefaulter));
    self->guard = (memory_guard){.root = "", .workers = config->count};
    shard_config shard_settings = {.worker = config->index,
                                   .coordinator = config->coordinator,
                                   .store = {.budget = config->memory->store_budget,
                                             .tier = config->memory->tier,
                                             .wake = wake,
                                             .will_need = will_need,
                                             .context = self},
                                   .checkpoints = self->checkpoints,
                                   .key_cache_bytes = config->memory->idle_buffer_bytes / 2,
                                   .check_room = check_room,
                                   .flush = flush,
                                   .lend = lend};
    return shard_new(&shard_settings, &self->out, &self->shard);
}

corf_status worker_new(const worker_config *config, endpoint *at, worker **result)
{
    worker *self = calloc(1, sizeof *self);
    if (self == NULL)
        return fail_no_memory();
    corf_status status = set_up(self, config, at);
    if (status == CORF_OK)
        *result = self;
    else
        worker_free(self);
    return status;
}

static void *run(void *argument)
{
    worker *self = argument;
    nanoseconds trim_at = 0;
    while (!self->is_stopping) {
        nanoseconds now = clock_now();
        if (now >= trim_at) {
            buffer_pool_trim(self->out.pool);
            trim_at = now + trim_every;
        }
        nanoseconds next = shard_tick(self->shard, now);
        network_send(self->net, &self->out);
        packet received;
        if (network_receive(self->net, &received)) {
            shard_receive(self->shard, &received, clock_now()); /* never before it was sent */
            network_send(self->net, &self->out);
            packet_drop(&received);
        } else if (next <= now || !network_spin(self->net)) {
            network_wait(self->net, next, NULL);
        }
    }
    return NULL;
}

corf_status worker_start(worker *self)
{
    ASSERT(!self->is_running);
    TRY(thread_start(&self->thread, "corf-worker", run, self));
    self->is_running = true;
    return CORF_OK;
}

shard *worker_pause(worker *self)
{
    if (self->is_running) {
        self->is_stopping = true;
        network_wake(self->net);
        pthread_join(self->thread, NULL);
    }
    self->is_running = false;
    self->is_stopping = false;
    return self->shard;
}

void worker_free(worker *self)
{
    if (self == NULL)
        return;
    if (self->checkpoints != NULL)
        checkpoint_writer_interrupt(self->checkpoints);
    worker_pause(self);
    prefaulter_free(self->prefaulter);
    shard_free(self->shard);
    checkpoint_writer_free(self->checkpoints);
    outbox_free(&self->out);
    network_free(self->net, 0);
    buffer_pool_free(self->out.pool);
    free(self);
}
