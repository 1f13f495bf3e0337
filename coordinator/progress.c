/* Keeping the coordinator's side of the job in the checkpoint folder between checkpoints, so that
 * servers which lose their coordinator can make a whole checkpoint (common/rescue_plan.h). */
#include "common/hash.h"
#include "coordinator/job.h"

/* What a rescue cannot do without is written at once, and the steps and batches now and then. */
static const nanoseconds pace_interval = SECOND;

/* A large comm.state that keeps changing is written no faster than this. */
enum { BYTES_A_SECOND = 8 << 20 };

static uint64_t mix(uint64_t hash, uint64_t value)
{
    return hash_key(hash ^ value) + 1;
}

bool progress_is_rescuable(const job *self)
{
    return job_is_placed(self) && self->lost.status == CORF_OK && self->placement.loading == 0 &&
           (!self->releasing || self->servers_rescue);
}

static uint64_t map_position(const job *self)
{
    uint64_t position = 0;
    EACH_CHAIN (one, self)
        if (one->changed_at != UNPUBLISHED)
            position = MAX(position, one->changed_at);
    return position;
}

static uint64_t hash_landmarks(const job *self)
{
    const queue *batches = &self->queue;
    const uint64_t values[] = {progress_is_rescuable(self),
                               self->rollbacks,
                               self->checkpoints.written_position,
                               self->placement.epoch,
                               self->state_changes,
                               self->tables.count,
                               job_is_sync(self),
                               batches->epoch,
                               batches->begun,
                               batches->stopped,
                               batches->run_finished};
    uint64_t hash = 0;
    for (size_t i = 0; i < COUNT_OF(values); i++)
        hash = mix(hash, values[i]);
    EACH (server, &self->servers)
        hash = mix(hash, (*server)->incarnation);
    EACH (table, &self->tables)
        hash = mix(mix(hash, (*table)->awaits_values), (*table)->status);
    return hash;
}

static slice describe(job *self)
{
    arena memory;
    arena_init_unbounded(&memory);
    Checkpoint__Progress told = CHECKPOINT__PROGRESS__INIT;
    if (progress_is_rescuable(self)) {
        told.job = manifest_describe_job(self, &memory);
        told.servers = array_of(&memory, self->servers.count, sizeof *told.servers);
        EACH (server, &self->servers)
            told.servers[told.n_servers++] = (*server)->incarnation;
        told.map_position = map_position(self);
    }
    told.rollbacks = self->rollbacks;
    told.sync = job_is_sync(self);
    told.position = self->position;
    told.saved_position = self->checkpoints.written_position;
    slice packed = pack_message(self, &told.base);
    arena_free(&memory);
    return packed;
}

/* Until this job has servers, the folder's record is that of the job before, whose servers may
 * still be saving. */
void progress_settle(job *self)
{
    progress_log *last = &self->checkpoints.progress;
    if (!job_has_folder(self) || !job_is_placed(self) || self->restored_at != NEVER ||
        self->outcome == JOB_STALE)
        return;
    nanoseconds age = last->packed.owner != NULL ? self->now - last->made_at : NEVER;
    uint64_t landmarks = hash_landmarks(self);
    uint64_t pace = mix(self->global_step, self->queue.finished);
    bool is_pace_due = age >= pace_interval || self->trainers.count == 0;
    bool is_due = landmarks != last->landmarks || (pace != last->pace && is_pace_due);
    bool is_rested = age >= (nanoseconds)last->packed.size * SECOND / BYTES_A_SECOND;
    if (!is_due || !(is_rested || self->releasing))
        return;
    slice_drop(&last->packed);
    *last = (progress_log){describe(self), false, landmarks, pace, self->now};
}
