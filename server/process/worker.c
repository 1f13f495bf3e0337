#include "server/worker.h"

#include "common/daemon.h"
#include "common/thread.h"
#include "server/archivist.h"
#include "server/headroom.h"
#include "server/history.h"
#include "server/pager.h"
#include "server/shard.h"

static const nanoseconds trim_every = 2 * SECOND;

struct worker {
    outbox out;
    network *net;
    archive *archive;
    pager *pager;
    headroom_watch room;
    history history;
    shard *shard;
    pthread_t thread;
    bool started;
    atomic_bool stopping;
};

static void wake(void *context)
{
    network_wake(((worker *)context)->net);
}

static void will_need(void *context, void *bytes, size_t size)
{
    pager_ask(((worker *)context)->pager, bytes, size);
}

static corf_status check_room(void *context, size_t bytes, uint64_t promised, nanoseconds now)
{
    return headroom_spend(&((worker *)context)->room, bytes, promised, now);
}

static corf_status set_up(worker *self, const worker_config *config, endpoint *at)
{
    self->out.incarnation = config->incarnation;
    self->out.pool = buffer_pool_new(config->memory->idle_buffer_bytes);
    if (self->out.pool == NULL)
        return fail_no_memory();
    TRY(network_new(self->out.pool, config->trust, &self->net));
    TRY(daemon_listen(self->net, at, false));
    if (config->checkpoint_dir != NULL)
        TRY(archivist_new(config->checkpoint_dir, wake, self, &self->archive));
    TRY(pager_new(&self->pager));
    self->room = (headroom_watch){.root = "", .workers = config->count};
    shard_config share = {.worker = config->index,
                          .coordinator = config->coordinator,
                          .store = {.budget = config->memory->store_budget,
                                    .tier = config->memory->tier,
                                    .wake = wake,
                                    .will_need = will_need,
                                    .context = self},
                          .archive = self->archive,
                          .history = &self->history,
                          .most_kept_bytes = config->memory->idle_buffer_bytes / 2,
                          .check_room = check_room};
    return shard_new(&share, &self->out, &self->shard);
}

corf_status worker_new(const worker_config *config, endpoint *at, worker **made)
{
    worker *self = calloc(1, sizeof *self);
    if (self == NULL)
        return fail_no_memory();
    corf_status status = set_up(self, config, at);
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
        } else if (next <= now || !network_glance(self->net)) {
            network_wait(self->net, next, NULL);
        }
    }
    return NULL;
}

corf_status worker_start(worker *self)
{
    TRY(thread_start(&self->thread, "corf-worker", work, self));
    self->started = true;
    return CORF_OK;
}

shard *worker_pause(worker *self)
{
    if (self->started) {
        self->stopping = true;
        network_wake(self->net);
        pthread_join(self->thread, NULL);
    }
    self->started = false;
    self->stopping = false;
    return self->shard;
}

void worker_free(worker *self)
{
    if (self == NULL)
        return;
    if (self->archive != NULL)
        archivist_interrupt(self->archive);
    worker_pause(self);
    pager_free(self->pager);
    shard_free(self->shard);
    history_free(&self->history);
    archivist_free(self->archive);
    outbox_free(&self->out);
    network_free(self->net, 0);
    buffer_pool_free(self->out.pool);
    free(self);
}
