/* The shells of the mini-cluster's coordinator and servers, with a disk in memory. */
#include <stdio.h>

#include "common/protocol/session.h"
#include "coordinator/coordinator.h"
#include "server/shard.h"
#include "tests/fuzz/mini_cluster.h"
#include "tests/sim/fabric.h"

enum { FIRST_SERVERS = 2, MOST_SERVERS = 3, PARTITIONS = 3, FOLDER = 7 };

typedef struct server {
    checkpoint_store checkpoints;
    process process;
    node node, worker;
    timer tick;
    outbox out, worker_out;
    session talk;
    shard *shard;
    uint64_t saving;
    bool has_saved;
} server;

typedef struct coordinator_process {
    process process;
    node node;
    timer turn;
    outbox out;
    coordinator *job;
} coordinator_process;

typedef struct saved_piece {
    uint64_t checkpoint;
    uint32_t table;
    slice bytes;
} saved_piece;

static struct machine {
    buffer_pool *pool;
    job_config config;
    coordinator_process *coordinator;
    server *servers[MOST_SERVERS];
    int server_count;
    bool has_ended;
    LIST(disk_entry) entries; /* in the order of their keys */
    LIST(saved_piece) pieces;
    slice manifest;
} machine;

/* ---- The checkpoint folder ---- */

static void begin(checkpoint_store *base, uint64_t checkpoint, uint32_t part)
{
    (void)part;
    ((server *)base)->saving = checkpoint;
    ((server *)base)->has_saved = false;
}

static bool has_room(checkpoint_store *base)
{
    (void)base;
    return true;
}

static void put(checkpoint_store *base, uint32_t table, slice bytes)
{
    saved_piece kept = {((server *)base)->saving, table, slice_hold(bytes)};
    must(list_push(&machine.pieces, kept));
}

static void finish(checkpoint_store *base)
{
    ((server *)base)->has_saved = true;
    timer_set(&((server *)base)->tick, world_now());
}

static void abandon(checkpoint_store *base)
{
    ((server *)base)->has_saved = false;
}

static corf_status outcome(checkpoint_store *base, Checkpoint__Part *written)
{
    (void)written;
    return ((server *)base)->has_saved ? CORF_DONE : CORF_OK;
}

static corf_status load(checkpoint_store *base, uint64_t checkpoint, uint32_t partitions,
                        const bool *wanted, chunk_visitor *visit, void *context)
{
    (void)base, (void)partitions, (void)wanted;
    EACH (one, &machine.pieces)
        if (one->checkpoint <= checkpoint)
            TRY(visit(context, one->table, one->bytes.data, one->bytes.size));
    return CORF_OK;
}

/* ---- Servers, of one worker each ---- */

static void end_server(server *self)
{
    if (self->process.dead)
        return;
    self->process.dead = true;
    fabric_unplug(&self->process);
    shard_free(self->shard);
    session_free(&self->talk);
    outbox_free(&self->out);
    outbox_free(&self->worker_out);
}

static void serve(void *subject)
{
    server *self = subject;
    const rpc_call *joining = &self->talk.calls[CHANNEL_GENERAL];
    timer_set(&self->tick, session_tick(&self->talk, world_now()));
    node_send(&self->node, &self->out);
    if (self->talk.ended.status != CORF_OK || joining->outcome.status != CORF_OK) {
        end_server(self);
        return;
    }
    if (joining->pending)
        return;
    if (self->shard == NULL) {
        shard_config config = {.coordinator = MINI_CLUSTER_COORDINATOR,
                               .checkpoints = &self->checkpoints};
        must(shard_new(&config, &self->worker_out, &self->shard) == CORF_OK);
        node_open(&self->worker);
    }
    timer_set(&self->tick, shard_tick(self->shard, world_now()));
    node_send(&self->worker, &self->worker_out);
}

static void receive_as_member(void *subject, const packet *received)
{
    session_receive(&((server *)subject)->talk, received, world_now());
    serve(subject);
}

static void receive_as_shard(void *subject, const packet *received)
{
    packet message = mini_cluster_meddled(TO_SHARD, received);
    shard_receive(((server *)subject)->shard, &message, world_now());
    packet_drop(&message);
    serve(subject);
}

void mini_cluster_add_server(void)
{
    if (machine.has_ended)
        return;
    int number = machine.server_count++;
    server *self = machine.servers[number] = world_allocate(sizeof *self);
    self->checkpoints = (checkpoint_store){begin, has_room, put, finish, abandon, outcome, load};
    process_begin(&self->process, "server-%d", number);
    self->node = (node){.owner = &self->process, .receive = receive_as_member, .subject = self};
    self->worker = (node){.owner = &self->process, .receive = receive_as_shard, .subject = self};
    snprintf(self->worker.address, sizeof self->worker.address, "server-%d:1", number);
    self->tick = (timer){.owner = &self->process, .ring = serve, .subject = self};
    self->out = (outbox){.pool = machine.pool, .incarnation = self->process.incarnation};
    self->worker_out = self->out;

    Wire__Join join = WIRE__JOIN__INIT;
    join.role = WIRE__JOIN__ROLE__SERVER;
    join.name = join.host = self->process.name;
    join.folder = FOLDER;
    join.launcher_rank = -1;
    join.shards = (char *[]){self->worker.address};
    join.n_shards = 1;
    session_init(&self->talk, &self->out, MINI_CLUSTER_COORDINATOR, world_now());
    must(session_ask(&self->talk, CHANNEL_GENERAL, &REQUEST(JOIN, join, &join), (slice){0},
                     world_now()) == CORF_OK);
    node_open(&self->node);
    serve(self);
}

void mini_cluster_kill_server(int number)
{
    end_server(machine.servers[number]);
}

/* ---- The coordinator ---- */

static void store_entry(const disk_entry *changed)
{
    size_t at = 0;
    while (at < machine.entries.count && strcmp(machine.entries.items[at].key, changed->key) < 0)
        at++;
    if (at < machine.entries.count && strcmp(machine.entries.items[at].key, changed->key) == 0) {
        slice_drop(&machine.entries.items[at].value);
        list_remove(&machine.entries, at, 1);
    }
    if (buffer_hold(changed->value.owner) != NULL)
        must(list_insert(&machine.entries, at, *changed));
}

static void end_coordinator(coordinator_process *self)
{
    if (self->process.dead)
        return;
    self->process.dead = true;
    fabric_unplug(&self->process);
    coordinator_free(self->job);
    outbox_free(&self->out);
}

static void take_turn(void *subject)
{
    coordinator_process *self = subject;
    timer_set(&self->turn, coordinator_tick(self->job, world_now()));
    size_t count;
    const disk_entry *changes = coordinator_writes(self->job, &count);
    for (size_t i = 0; i < count; i++)
        store_entry(&changes[i]);
    node_send(&self->node, &self->out);
    for (folder_task next; coordinator_take_task(self->job, &next);) {
        if (next.verify != 0) {
            coordinator_published(self->job, CORF_OK, world_now());
            timer_set(&self->turn, world_now());
        }
        if (next.publish.owner == NULL)
            continue;
        slice_drop(&machine.manifest);
        machine.manifest = slice_hold(next.publish);
        coordinator_published(self->job, CORF_OK, world_now());
        timer_set(&self->turn, world_now());
        break;
    }
    if (coordinator_outcome(self->job) != JOB_GOES_ON)
        end_coordinator(self);
}

static void receive_as_coordinator(void *subject, const packet *received)
{
    packet message = mini_cluster_meddled(TO_COORDINATOR, received);
    coordinator_receive(((coordinator_process *)subject)->job, &message, world_now());
    packet_drop(&message);
    take_turn(subject);
}

/* With no key, the bytes are the manifest. */
static corf_status read_back(coordinator *into, const char *key, slice bytes)
{
    packet read = mini_cluster_meddled(TO_COORDINATOR, &(packet){.header = bytes});
    corf_status status = key != NULL ? coordinator_restore(into, key, read.header, world_now())
                                     : coordinator_take_checkpoint(into, read.header);
    packet_drop(&read);
    return status;
}

static corf_status restore(coordinator *into)
{
    EACH (entry, &machine.entries)
        TRY(read_back(into, entry->key, entry->value));
    return machine.manifest.owner != NULL ? read_back(into, NULL, machine.manifest) : CORF_OK;
}

static void start_coordinator(void)
{
    coordinator_process *self = machine.coordinator = world_allocate(sizeof *self);
    process_begin(&self->process, "coordinator");
    self->node = (node){&self->process, receive_as_coordinator, self, MINI_CLUSTER_COORDINATOR,
                        .watches = true};
    self->turn = (timer){.owner = &self->process, .ring = take_turn, .subject = self};
    self->out = (outbox){.pool = machine.pool, .incarnation = self->process.incarnation};
    self->job = coordinator_new(&machine.config, &self->out, world_now());
    node_open(&self->node);
    timer_set(&self->turn, world_now());
    if (restore(self->job) != CORF_OK)
        end_coordinator(self);
}

void mini_cluster_restart_coordinator(void)
{
    end_coordinator(machine.coordinator);
    if (!machine.has_ended)
        start_coordinator();
}

void daemons_begin(uint32_t replicas)
{
    machine = (struct machine){.pool = buffer_pool_new(0),
                               .config = {.servers = FIRST_SERVERS,
                                          .replicas = replicas,
                                          .least_trainers = ACTORS,
                                          .most_trainers = CORF_MAX_TRAINERS,
                                          .partitions = PARTITIONS,
                                          .heartbeat_timeout = 4 * SECOND,
                                          .orphan_timeout = 8 * SECOND,
                                          .folder = FOLDER,
                                          .durable = true}};
    must(machine.pool != NULL);
    start_coordinator();
    for (int i = 0; i < FIRST_SERVERS; i++)
        mini_cluster_add_server();
}

void daemons_end(void)
{
    machine.has_ended = true;
    end_coordinator(machine.coordinator);
    for (int i = 0; i < machine.server_count; i++)
        end_server(machine.servers[i]);
    EACH (entry, &machine.entries)
        slice_drop(&entry->value);
    EACH (one, &machine.pieces)
        slice_drop(&one->bytes);
    free(machine.entries.items);
    free(machine.pieces.items);
    slice_drop(&machine.manifest);
    buffer_pool_free(machine.pool);
}
