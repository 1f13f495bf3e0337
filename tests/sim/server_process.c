/* What server/main.c and server/worker.c do. */
#include <stdio.h>

#include "common/session.h"
#include "server/history.h"
#include "tests/sim/daemons.h"
#include "tests/sim/fabric.h"
#include "tests/sim/folder.h"

typedef struct worker {
    node node;
    timer tick;
    outbox out;
    archive *archive;
    history history;
    shard *shard;
} worker;

struct server {
    process process;
    node node;
    timer tick;
    outbox out;
    session talk;
    bool serving, has_folder;
    void (*exited)(void *subject, bool released);
    void *subject;
    uint32_t worker_count;
    worker workers[MOST_SIMULATED_WORKERS];
};

static void worker_tick(void *subject)
{
    worker *self = subject;
    timer_set(&self->tick, shard_tick(self->shard, world_now()));
    node_send(&self->node, &self->out);
}

static void worker_receive(void *subject, const packet *received)
{
    worker *self = subject;
    shard_receive(self->shard, received, world_now());
    worker_tick(self);
}

static corf_status check_room(void *context, size_t bytes, uint64_t promised, nanoseconds now)
{
    (void)bytes;
    (void)promised;
    (void)now;
    const worker *self = context;
    return self->archive != NULL && folder_starves(self->archive)
               ? fail(CORF_NO_MEMORY, "a checkpoint has taken the server's memory")
               : CORF_OK;
}

static void start_workers(server *self)
{
    self->serving = true;
    for (uint32_t i = 0; i < self->worker_count; i++) {
        worker *one = &self->workers[i];
        one->out = (outbox){.pool = self->out.pool, .incarnation = self->out.incarnation};
        one->tick = (timer){.owner = &self->process, .ring = worker_tick, .subject = one};
        one->archive = self->has_folder ? folder_archive(&one->tick) : NULL;
        shard_config config = {.worker = i,
                               .most_kept_bytes = 1024,
                               .coordinator = COORDINATOR_ADDRESS,
                               .store.context = one,
                               .check_room = check_room,
                               .archive = one->archive,
                               .history = &one->history};
        must(shard_new(&config, &one->out, &one->shard) == CORF_OK);
        node_open(&one->node);
        worker_tick(one);
    }
}

static void end(server *self, bool released)
{
    self->process.dead = true;
    fabric_unplug(&self->process);
    for (uint32_t i = 0; i < self->worker_count; i++) {
        shard_free(self->workers[i].shard);
        history_free(&self->workers[i].history);
        outbox_free(&self->workers[i].out);
    }
    session_free(&self->talk);
    outbox_free(&self->out);
    buffer_pool_free(self->out.pool);
    self->exited(self->subject, released);
}

void server_crash(server *self)
{
    trace(&self->process, "CRASHES");
    end(self, false);
}

/* Its predecessor may hold its name still, and the job may be over. */
static void exit_server(server *self, const failure *why)
{
    bool unheard = strstr(why->text, "evicted") || strstr(why->text, "connection closed");
    bool excused = why->status == CORF_EVICTED &&
                   ((self->process.excused && unheard) || weather_explains(why->text));
    bool turned_away =
        !self->serving && (why->status == CORF_CONFLICT || why->status == CORF_UNAVAILABLE);
    bool orphaned = coordinator_process_has_vanished();
    for (uint32_t i = 0; orphaned && self->serving && i < self->worker_count; i++)
        folder_rescue(self->workers[i].shard, self->worker_count);
    EXPECT(&self->process, why->status == CORF_DONE || excused || turned_away || orphaned,
           "it has had to exit: %s", why->text);
    trace(&self->process, "exits: %s", why->text);
    end(self, why->status == CORF_DONE);
}

static void converse(void *subject)
{
    server *self = subject;
    const call *joining = &self->talk.calls[LANE_GENERAL];
    timer_set(&self->tick, session_tick(&self->talk, world_now()));
    node_send(&self->node, &self->out);
    if (self->talk.ended.status != CORF_OK)
        exit_server(self, &self->talk.ended);
    else if (!joining->pending && joining->outcome.status != CORF_OK)
        exit_server(self, &joining->outcome);
    else if (!joining->pending && !self->serving)
        start_workers(self);
}

static void receive(void *subject, const packet *received)
{
    server *self = subject;
    session_receive(&self->talk, received, world_now());
    converse(self);
}

static void start(server *self)
{
    char *addresses[MOST_SIMULATED_WORKERS];
    for (uint32_t i = 0; i < self->worker_count; i++)
        addresses[i] = self->workers[i].node.address;
    Wire__Join join = WIRE__JOIN__INIT;
    join.role = WIRE__JOIN__ROLE__SERVER;
    join.name = join.host = self->process.name;
    join.folder = self->has_folder ? FOLDER_IDENTITY : 0;
    join.launcher_rank = -1;
    join.shards = addresses;
    join.n_shards = self->worker_count;
    session_init(&self->talk, &self->out, COORDINATOR_ADDRESS, world_now());
    must(session_ask(&self->talk, LANE_GENERAL, &REQUEST(JOIN, join, &join), (slice){0},
                     world_now()) == CORF_OK);
    node_open(&self->node);
    converse(self);
}

server *server_begin(uint32_t number, uint32_t workers, bool has_folder,
                     void (*exited)(void *subject, bool released), void *subject)
{
    server *self = world_allocate(sizeof *self);
    process_begin(&self->process, "server-%u", number);
    self->node = (node){.owner = &self->process, .receive = receive, .subject = self};
    self->tick = (timer){.owner = &self->process, .ring = converse, .subject = self};
    self->out = (outbox){.pool = buffer_pool_new((size_t)PICK(0, MIB)),
                         .incarnation = self->process.incarnation};
    must(self->out.pool != NULL);
    self->worker_count = workers;
    self->has_folder = has_folder;
    self->exited = exited;
    self->subject = subject;
    for (uint32_t i = 0; i < workers; i++) {
        worker *one = &self->workers[i];
        one->node = (node){.owner = &self->process, .receive = worker_receive, .subject = one};
        snprintf(one->node.address, sizeof one->node.address, "server-%u:%u", number, 7500 + i);
    }
    start(self);
    return self;
}

process *server_process(server *self)
{
    return &self->process;
}

bool server_is_member(const server *self)
{
    return self->serving;
}

bool server_is_draining(const server *self)
{
    return self->talk.draining;
}

void server_drain(server *self)
{
    trace(&self->process, "IS TOLD TO TERMINATE");
    self->talk.draining = true;
}
