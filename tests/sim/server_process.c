/* What server/process/main.c and server/process/worker.c do. */
#include <stdio.h>

#include "common/protocol/session.h"
#include "server/shard.h"
#include "tests/sim/daemons.h"
#include "tests/sim/fabric.h"
#include "tests/sim/folder.h"

typedef struct worker {
    node node;
    timer tick;
    outbox out;
    checkpoint_store *checkpoints;
    shard *shard;
    nanoseconds starves_until;
} worker;

struct server {
    process process;
    node node;
    timer tick;
    outbox out;
    session session;
    bool serving, has_folder;
    void (*exited)(void *subject, bool released);
    void *subject;
    uint32_t worker_count;
    worker workers[MOST_SIMULATED_WORKERS];
};

/* The true figure includes the sizes of structs, which would make two builds' digests differ. */
uint64_t __wrap_store_bytes(const store_table *table);
uint64_t __wrap_store_bytes(const store_table *table)
{
    return 1024 + 64 * store_rows(table);
}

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
    const worker *self = context;
    if (now < self->starves_until)
        return fail(CORF_NO_MEMORY, "the server's machine is full");
    return self->checkpoints != NULL && folder_starves(self->checkpoints)
               ? fail(CORF_NO_MEMORY, "a checkpoint has taken the server's memory")
               : CORF_OK;
}

static void start_workers(server *self)
{
    self->serving = true;
    for (uint32_t i = 0; i < self->worker_count; i++) {
        worker *worker = &self->workers[i];
        worker->out = (outbox){.pool = self->out.pool, .incarnation = self->out.incarnation};
        worker->tick = (timer){.owner = &self->process, .ring = worker_tick, .subject = worker};
        worker->checkpoints = self->has_folder ? folder_checkpoint_store(&worker->tick) : NULL;
        shard_config config = {.worker = i,
                               .key_cache_bytes = 1024,
                               .coordinator = COORDINATOR_ADDRESS,
                               .store.context = worker,
                               .check_room = check_room,
                               .checkpoints = worker->checkpoints};
        must(shard_new(&config, &worker->out, &worker->shard) == CORF_OK);
        node_open(&worker->node);
        worker_tick(worker);
    }
}

static void end(server *self, bool released)
{
    self->process.dead = true;
    fabric_unplug(&self->process);
    for (uint32_t i = 0; i < self->worker_count; i++) {
        shard_free(self->workers[i].shard);
        outbox_free(&self->workers[i].out);
    }
    session_free(&self->session);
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

static void tick_session(void *subject)
{
    server *self = subject;
    const rpc_call *joining = &self->session.calls[CHANNEL_GENERAL];
    timer_set(&self->tick, session_tick(&self->session, world_now()));
    node_send(&self->node, &self->out);
    if (self->session.ended.status != CORF_OK)
        exit_server(self, &self->session.ended);
    else if (!joining->pending && joining->outcome.status != CORF_OK)
        exit_server(self, &joining->outcome);
    else if (!joining->pending && !self->serving)
        start_workers(self);
}

static void receive(void *subject, const packet *received)
{
    server *self = subject;
    session_receive(&self->session, received, world_now());
    tick_session(self);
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
    session_init(&self->session, &self->out, COORDINATOR_ADDRESS, world_now());
    must(session_ask(&self->session, CHANNEL_GENERAL, &REQUEST(JOIN, join, &join), (slice){0},
                     world_now()) == CORF_OK);
    node_open(&self->node);
    tick_session(self);
}

server *server_begin(uint32_t number, uint32_t workers, bool has_folder,
                     void (*exited)(void *subject, bool released), void *subject)
{
    server *self = world_allocate(sizeof *self);
    process_begin(&self->process, "server-%u", number);
    self->node = (node){.owner = &self->process, .receive = receive, .subject = self};
    self->tick = (timer){.owner = &self->process, .ring = tick_session, .subject = self};
    self->out = (outbox){.pool = buffer_pool_new((size_t)PICK(0, MIB)),
                         .incarnation = self->process.incarnation};
    must(self->out.pool != NULL);
    self->worker_count = workers;
    self->has_folder = has_folder;
    self->exited = exited;
    self->subject = subject;
    for (uint32_t i = 0; i < workers; i++) {
        worker *worker = &self->workers[i];
        worker->node =
            (node){.owner = &self->process, .receive = worker_receive, .subject = worker};
        snprintf(worker->node.address, sizeof worker->node.address, "server-%u:%u", number,
                 7500 + i);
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
    return self->session.report.draining;
}

void server_starve(server *self, nanoseconds until)
{
    trace(&self->process, "IS SHORT OF MEMORY for %.3f s", to_seconds(until - world_now()));
    for (uint32_t i = 0; i < self->worker_count; i++)
        self->workers[i].starves_until = MAX(self->workers[i].starves_until, until);
}

void server_drain(server *self)
{
    trace(&self->process, "IS TOLD TO TERMINATE");
    self->session.report.draining = true;
}
