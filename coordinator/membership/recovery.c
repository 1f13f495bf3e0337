/* Giving the servers their data: at the start, and again when a partition's last copy is lost. Both
 * times the job takes up its last checkpoint. */
#include <inttypes.h>

#include "coordinator/job.h"

/* A server that a launcher restarts is back well within this, and saves the others its share. */
static const nanoseconds return_time = 5 * SECOND;

/* What a server's memory holds beside rows: the process, and a share for messages. */
enum { SERVER_BYTES = 20 << 20, MESSAGE_SHARE = 8 };

/* Tells the servers that are new what the journal's earlier records did. */
static void brief_newcomers(job *self)
{
    numbers fresh = {0};
    EACH (server, &self->servers) {
        if ((*server)->begins != 0)
            continue;
        journal_enlist(*server, self->position + 1);
        must(list_push(&fresh, (*server)->incarnation));
    }
    if (fresh.count == 0)
        return;
    Wire__Begin begin = WIRE__BEGIN__INIT;
    begin.servers = fresh.items;
    begin.n_servers = fresh.count;
    begin.partitions = self->config.partitions;
    begin.step = self->global_step;
    journal_append(self, &RECORD(BEGIN, begin, &begin));
    free(fresh.items);

    for (size_t table = 0; table < self->tables.count; table++)
        catalog_announce(self, table);
    EACH (one, &self->members)
        if ((*one)->admitted && (*one)->role != WIRE__JOIN__ROLE__SERVER)
            journal_append(self, &RECORD(ADMIT, admit, (*one)->incarnation));
    placement_replan(self);
}

static void load_checkpoint(job *self)
{
    corf_status status = manifest_adopt(self);
    if (status != CORF_OK) {
        job_fail(
            self,
            fail_within(status, "cannot take up checkpoint %" PRIu64, self->checkpoints.number),
            true);
        return;
    }
    brief_newcomers(self);
    map_reset(self, self->checkpoints.number);
    self->placement.loading = self->checkpoints.number != 0 ? self->position : 0;
    checkpoints_note_reset(self);
}

static uint64_t bytes_of_one_copy(const job *self)
{
    uint64_t bytes = 0;
    EACH (server, &self->servers)
        EACH (shard, &(*server)->shards)
            EACH (of_table, &shard->bytes)
                bytes += *of_table;
    return bytes / MAX(MIN((size_t)self->config.replicas, self->servers.count), (size_t)1);
}

void recovery_note_loss(job *self, const char *how)
{
    if (self->lost.status != CORF_OK || self->data_lost)
        return;
    failure_keep(&self->lost,
                 fail(CORF_UNAVAILABLE, "%s, and it held the only copy of its partitions", how));
    self->lost_at = self->now;
    self->lost_bytes = bytes_of_one_copy(self);
    self->awaits_room = false;
    self->dirty = self->unsettled = true;
}

static void release_trainers(job *self)
{
    EACH (one, &self->members) {
        (*one)->scans_closed = MAX((*one)->scans_closed, (*one)->scans_opened);
        (*one)->contribution = 0;
        if ((*one)->activity == IN_STEP || (*one)->activity == WANTS_BATCH)
            answer_once(self, *one, LANE_STEP, recovery_refuse(self));
    }
    steps_level(self);
}

corf_status recovery_refuse(const job *self)
{
    if (self->checkpoints.number == 0)
        return fail(CORF_ROLLED_BACK, "the job was rolled back to its start");
    return fail(CORF_ROLLED_BACK, "the job was rolled back to checkpoint %" PRIu64,
                self->checkpoints.number);
}

static void roll_back(job *self)
{
    uint64_t reached = self->global_step;
    failure why = self->lost;
    self->lost.status = CORF_OK;
    self->out->rollbacks = ++self->rollbacks;
    if (self->checkpoints.batches_unsaved)
        self->batches_lost = self->rollbacks;
    checkpoints_cancel(self, recovery_refuse(self));
    audit_cancel(self);
    load_checkpoint(self);
    if (self->data_lost)
        return;
    if (self->checkpoints.number == 0)
        job_event(self, LOG_WARNING,
                  "rolled back from step %" PRIu64 " to the start, as there is no checkpoint: %s",
                  reached, why.text);
    else
        job_event(self, LOG_WARNING,
                  "rolled back from step %" PRIu64 " to step %" PRIu64 ", of checkpoint %" PRIu64
                  ": %s",
                  reached, self->global_step, self->checkpoints.number, why.text);
    release_trainers(self);
}

/* Whether each of the servers that stay could load an even share of the checkpoint. */
static bool has_room(const job *self, size_t servers)
{
    uint64_t copy = MAX(self->lost_bytes, self->checkpoints.full_bytes);
    uint64_t share = copy * MIN((size_t)self->config.replicas, servers) / servers;
    EACH (server, &self->servers) {
        uint64_t capacity = (*server)->capacity;
        if (!(*server)->draining && capacity != 0 &&
            share + SERVER_BYTES + capacity / MESSAGE_SHARE > capacity)
            return false;
    }
    return true;
}

/* Servers that cannot load the checkpoint would end the job, which a replacement can still save. As
 * the size is an estimate, they get their try when the job has waited as long as it would for any.
 */
static bool may_roll_back_on_fewer(job *self, size_t servers, nanoseconds waited)
{
    if (servers == 0 || waited < MIN(return_time, self->config.heartbeat_timeout))
        return false;
    if (waited >= self->config.orphan_timeout || has_room(self, servers))
        return true;
    if (!self->awaits_room)
        job_event(self, LOG_WARNING,
                  "checkpoint %" PRIu64 " does not fit on the servers that remain, so the job "
                  "waits up to %g s for another",
                  self->checkpoints.number, to_seconds(self->config.orphan_timeout));
    self->awaits_room = true;
    return false;
}

static void recover(job *self)
{
    size_t servers = draining_count_staying(self);
    nanoseconds waited = self->now - self->lost_at;
    const char *text = self->lost.text;
    bool gives_up = self->stopping || (servers == 0 && waited >= self->config.orphan_timeout);
    if (checkpoints_are_with_shell(&self->checkpoints))
        return;
    if (self->restored_at != NEVER) /* no member of the stored job has shown itself */
        self->outcome = self->servers.count == 0 ? JOB_STALE : self->outcome;
    else if (!job_has_folder(self) || (gives_up && self->checkpoints.number == 0))
        job_fail(self,
                 fail(CORF_UNAVAILABLE, "%s%s", text,
                      job_has_folder(self) ? "; there is no checkpoint yet" : ""),
                 true);
    else if (gives_up)
        job_fail(self,
                 fail(CORF_UNAVAILABLE, "%s; a new job can resume from checkpoint %" PRIu64, text,
                      self->checkpoints.number),
                 true);
    else if (servers >= self->config.servers || may_roll_back_on_fewer(self, servers, waited))
        roll_back(self);
}

/* The servers of the job before may have saved it since this coordinator began. */
static void start(job *self)
{
    checkpoints *all = &self->checkpoints;
    if (self->config.rereads_folder && all->reread == REREAD_NOT_YET) {
        all->reread = REREAD_WANTED;
        all->loading_since = self->now;
    }
    if (self->config.rereads_folder && all->reread != REREAD_DONE)
        return;
    load_checkpoint(self);
    if (all->number != 0 && !self->data_lost)
        runs_describe_start(self);
}

void recovery_settle(job *self)
{
    if (self->data_lost || self->releasing)
        return;
    if (self->lost.status != CORF_OK)
        recover(self);
    else if (job_is_placed(self))
        brief_newcomers(self);
    else if (draining_count_staying(self) >= self->config.servers && !self->stopping)
        start(self);

    placement *all = &self->placement;
    if (all->loading != 0 && job_has_data(self) && journal_applied(self) >= all->loading) {
        all->loading = 0;
        all->restless = self->dirty = self->unsettled = true;
    }
}
