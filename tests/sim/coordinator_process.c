/* What coordinator/process/main.c and coordinator/process/disk.c do, with a sorted list for a disk.
 */
#include "coordinator/control/modules.h"
#include "tests/sim/scenario.h"

typedef struct instance {
    process process;
    node node;
    timer turn, publishing;
    slice manifest;
    uint64_t verified; /* the checkpoint that it is looking for, if it has no manifest */
    outbox out;
    coordinator *job;
    nanoseconds down_for; /* if set, it dies after its next write */
} instance;

static struct machine {
    job_config config;
    LIST(disk_entry) disk;
    instance *running;
    unsigned starts;
    uint64_t epoch;
    bool stopping, exited;
    bool vanished; /* it will not come back, and has left the servers to save the coordinator */
} machine;

static void store(const disk_entry *changed)
{
    size_t at = 0;
    while (at < machine.disk.count && strcmp(machine.disk.items[at].key, changed->key) < 0)
        at++;
    if (at < machine.disk.count && strcmp(machine.disk.items[at].key, changed->key) == 0) {
        slice_drop(&machine.disk.items[at].value);
        list_remove(&machine.disk, at, 1);
    }
    if (changed->value.owner == NULL)
        return;
    buffer_hold(changed->value.owner);
    must(list_insert(&machine.disk, at, *changed));
}

static void end_instance(instance *self)
{
    self->process.dead = true;
    fabric_unplug(&self->process);
    coordinator_free(self->job);
    outbox_free(&self->out);
    buffer_pool_free(self->out.pool);
    machine.running = NULL;
}

static void start(void *unused);

static void erase_disk(void)
{
    EACH (entry, &machine.disk)
        slice_drop(&entry->value);
    free(machine.disk.items);
}

/* A job may be taken for gone only when it has lost all its servers. */
static void end_job(instance *self)
{
    job_outcome outcome = coordinator_outcome(self->job);
    bool stale = outcome == JOB_STALE;
    EXPECT(&self->process, !stale || (scenario.may_lose_data && folder_latest().owner != NULL),
           "it takes a live job for one that is gone");
    EXPECT(&self->process, stale || (outcome == JOB_DONE && machine.stopping),
           "the job has ended unasked");
    if (stale)
        scenario.past_rollbacks += self->out.rollbacks + 1;
    end_instance(self);
    erase_disk();
    machine =
        (struct machine){.config = machine.config, .starts = machine.starts, .exited = !stale};
    machine.config.least_trainers = machine.config.servers = 1; /* the rest may not be back */
    folder_remove_partial();
    if (stale)
        world_after(0, NULL, start, NULL);
}

static void die(instance *self, nanoseconds down_for)
{
    trace(&self->process, "CRASHES");
    if (self->manifest.owner != NULL && chance(50))
        (void)folder_publish(self->manifest);
    end_instance(self);
    world_after(down_for, NULL, start, NULL);
}

static void publish(void *subject)
{
    instance *self = subject;
    corf_status status = self->manifest.owner != NULL ? folder_publish(self->manifest)
                                                      : folder_verify(self->verified);
    self->manifest = (slice){0};
    coordinator_published(self->job, status, world_now());
    timer_set(&self->turn, world_now());
}

static void take_turn(void *subject)
{
    instance *self = subject;
    timer_set(&self->turn, coordinator_tick(self->job, world_now()));
    size_t count;
    const disk_entry *changes = coordinator_writes(self->job, &count);
    for (size_t i = 0; i < count; i++)
        store(&changes[i]);
    if (self->down_for > 0 && count > 0 && !machine.stopping) {
        die(self, self->down_for);
        return;
    }
    for (folder_task next; coordinator_take_task(self->job, &next);) {
        if (next.progress.owner != NULL)
            folder_store_progress(next.progress);
        if (next.publish.owner == NULL && next.verify == 0)
            continue;
        self->manifest = next.publish;
        self->verified = next.verify;
        timer_set(&self->publishing, world_now() + folder_delay());
    }
    uint64_t map_version = coordinator_modules(self->job)->placement.map_version;
    if (machine.epoch != map_version)
        faults_meet_new_map();
    machine.epoch = map_version;
    node_send(&self->node, &self->out);
    if (coordinator_outcome(self->job) != JOB_GOES_ON)
        end_job(self);
}

/* Several messages may share a turn. */
static void receive(void *subject, const packet *received)
{
    instance *self = subject;
    coordinator_receive(self->job, received, world_now());
    timer_set(&self->turn, world_now() + PICK(0, 0, 0, MILLISECOND));
}

static void start(void *unused)
{
    (void)unused;
    instance *self = machine.running = world_allocate(sizeof *self);
    process_begin(&self->process, "coordinator.%u", machine.starts++);
    self->node = (node){&self->process, receive, self, COORDINATOR_ADDRESS, .watches = true};
    self->turn = (timer){.owner = &self->process, .ring = take_turn, .subject = self};
    self->publishing = (timer){.owner = &self->process, .ring = publish, .subject = self};
    self->out = (outbox){.pool = buffer_pool_new(0), .incarnation = self->process.incarnation};
    must(self->out.pool != NULL);
    self->job = coordinator_new(&machine.config, &self->out, world_now());
    EACH (entry, &machine.disk)
        EXPECT(&self->process,
               coordinator_restore(self->job, entry->key, entry->value, world_now()) == CORF_OK,
               "it cannot restore what it has stored: %s", error_text());
    if (folder_latest().owner != NULL)
        must(coordinator_take_checkpoint(self->job, folder_latest()) == CORF_OK);
    node_open(&self->node);
    timer_set(&self->turn, world_now());
}

void coordinator_process_begin(const job_config *config, nanoseconds delay)
{
    machine = (struct machine){.config = *config};
    folder_complete_rescue();
    world_after(delay, NULL, start, NULL);
}

process *coordinator_process(void)
{
    return machine.running != NULL ? &machine.running->process : NULL;
}

const job_modules *coordinator_process_job(void)
{
    const instance *self = machine.running;
    return self != NULL && self->process.paused_until <= world_now()
               ? coordinator_modules(self->job)
               : NULL;
}

bool coordinator_process_is_reconciled(void)
{
    return coordinator_is_reconciled(machine.running->job);
}

uint64_t coordinator_process_epoch(void)
{
    return machine.epoch;
}

void coordinator_process_crash(nanoseconds down_for)
{
    if (chance(50))
        die(machine.running, down_for);
    else
        machine.running->down_for = down_for;
}

/* The progress that it has stored last may be a second old, as it may in any crash. */
static void vanish(instance *self)
{
    trace(&self->process, "IS LOST FOR GOOD");
    end_instance(self);
    erase_disk();
    machine = (struct machine){.exited = true, .vanished = true};
}

bool coordinator_process_has_vanished(void)
{
    return machine.vanished;
}

void coordinator_process_stop(void)
{
    instance *self = machine.running;
    if (self == NULL || machine.stopping || self->process.paused_until > world_now())
        return;
    if (machine.config.folder != 0 && chance(30)) {
        vanish(self);
        return;
    }
    machine.stopping = true;
    coordinator_stop(self->job, "the simulation is over", world_now());
    timer_set(&self->turn, world_now());
}

bool coordinator_process_has_exited(void)
{
    return machine.exited;
}
