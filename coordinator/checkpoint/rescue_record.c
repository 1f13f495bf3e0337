#include "coordinator/checkpoint/rescue_record.h"

/* What a rescue cannot do without is written at once, and the steps and batches now and then. */
static const nanoseconds pace_interval = SECOND;

/* A large job state that keeps changing is written no faster than this. */
enum { BYTES_A_SECOND = 8 << 20 };

static uint64_t digest_landmarks(const job_checkpoints *checkpoints)
{
    const job_manifest *manifest = checkpoints->manifest;
    const uint64_t values[] = {placement_is_rescuable(checkpoints->placement),
                               checkpoints->job->rollbacks,
                               checkpoints->written_position,
                               checkpoints->placement->map_version,
                               manifest->state->edits,
                               manifest->catalog->revision,
                               job_is_sync(checkpoints->job),
                               manifest->queue->epoch,
                               manifest->queue->begun,
                               manifest->queue->stopped,
                               manifest->run->is_finished};
    archive landmarks = {0};
    for (size_t i = 0; i < COUNT_OF(values); i++)
        archive_add(&landmarks, values[i]);
    EACH_SERVER (server, checkpoints->roster)
        archive_add(&landmarks, server->member.id.incarnation);
    return landmarks.digest;
}

static slice pack(const job_checkpoints *checkpoints)
{
    job *job = checkpoints->job;
    Checkpoint__Progress progress = CHECKPOINT__PROGRESS__INIT;
    if (placement_is_rescuable(checkpoints->placement)) {
        progress.job = manifest_capture(checkpoints->manifest);
        REPEATED_RESERVE(&job->scratch, &progress, servers, checkpoints->roster->servers.count);
        EACH_SERVER (server, checkpoints->roster)
            REPEATED_ADD(&progress, servers, server->member.id.incarnation);
        EACH (chain, &checkpoints->placement->chains)
            if (chain->changed_at != UNPUBLISHED)
                progress.map_position = MAX(progress.map_position, chain->changed_at);
    }
    progress.rollbacks = job->rollbacks;
    progress.sync = job_is_sync(job);
    progress.position = checkpoints->journal->position;
    progress.saved_position = checkpoints->written_position;
    return job_pack(job, &progress.base);
}

/* Until this job has servers, the folder's record is that of the job before, whose servers may
 * still be saving. */
bool rescue_record_update(rescue_record *self)
{
    const job_checkpoints *checkpoints = self->checkpoints;
    const job *job = checkpoints->job;
    if (!job_has_folder(job) || !placement_exists(checkpoints->placement) ||
        roster_is_unconfirmed(checkpoints->roster) || job->outcome == JOB_STALE)
        return false;
    nanoseconds age = self->packed.owner != NULL ? job->now - self->made_at : NEVER;
    uint64_t landmarks = digest_landmarks(checkpoints);
    uint64_t pace = hash_key(job->global_step) + checkpoints->manifest->queue->finished;
    bool is_pace_due = age >= pace_interval || checkpoints->roster->trainers.count == 0;
    bool is_due = landmarks != self->landmarks || (pace != self->pace && is_pace_due);
    bool is_rested = age >= (nanoseconds)self->packed.size * SECOND / BYTES_A_SECOND;
    if (!is_due || !(is_rested || job->releasing))
        return false;
    slice_drop(&self->packed);
    *self = (rescue_record){checkpoints, pack(checkpoints), landmarks, pace, job->now};
    return true;
}
