#include "common/checkpoint/rescue_plan.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/arena.h"
#include "common/base/text.h"

/* The replica that is taken for a partition. */
typedef struct replica_choice {
    const Checkpoint__Rescue *shard;
    const Checkpoint__Replica *replica;
} replica_choice;

typedef struct rescue_draft {
    const rescue_sources *sources;
    arena memory;
    const Checkpoint__Rescue *newest; /* the usable shard that is furthest in the journal */
    replica_choice *choices;          /* by partition */
    uint64_t least_step, most_step, least_position; /* of the choices */
    Checkpoint__Manifest manifest;
    Checkpoint__Job job;
    char inexact[REASON_SIZE];
} rescue_draft;

bool rescue_counts_on(const Checkpoint__Progress *progress, uint64_t server)
{
    for (size_t i = 0; progress != NULL && i < progress->n_servers; i++)
        if (progress->servers[i] == server)
            return true;
    return progress == NULL;
}

bool rescue_has_every_shard(const rescue_sources *sources)
{
    for (size_t i = 0; sources->progress != NULL && i < sources->progress->n_servers; i++) {
        uint32_t found = 0;
        uint32_t workers = 1;
        for (size_t shard = 0; shard < sources->count; shard++) {
            if (sources->shards[shard]->server != sources->progress->servers[i])
                continue;
            found++;
            workers = sources->shards[shard]->workers;
        }
        if (found < workers)
            return false;
    }
    return true;
}

/* Whether a shard's rows are from this job, and newer than its last checkpoint. */
static bool is_current(const Checkpoint__Progress *progress, const Checkpoint__Rescue *shard)
{
    if (shard->part == NULL || shard->partitions == 0 || shard->partitions > CORF_MAX_PARTITIONS)
        return false;
    return progress == NULL ||
           (rescue_counts_on(progress, shard->server) && shard->rollbacks == progress->rollbacks &&
            shard->position >= progress->saved_position);
}

/* Sequence numbers restart at a rollback, so only shards with the same count can be compared. */
static bool is_usable(const rescue_draft *self, const Checkpoint__Rescue *shard)
{
    return is_current(self->sources->progress, shard) &&
           shard->rollbacks == self->newest->rollbacks &&
           shard->partitions == self->newest->partitions;
}

static corf_status find_newest(rescue_draft *self)
{
    for (size_t i = 0; i < self->sources->count; i++) {
        const Checkpoint__Rescue *shard = self->sources->shards[i];
        if (is_current(self->sources->progress, shard) &&
            (self->newest == NULL || shard->position > self->newest->position))
            self->newest = shard;
    }
    return self->newest != NULL
               ? CORF_OK
               : fail(CORF_NOT_FOUND,
                      "no server has saved anything newer than the last checkpoint");
}

/* Steps outside SYNC are not in the journal. A replica that lacks no commit has seen them all. */
static uint64_t step_of(const rescue_draft *self, replica_choice choice)
{
    const Checkpoint__Progress *progress = self->sources->progress;
    if (progress == NULL || (progress->sync && (choice.replica->step != choice.shard->step ||
                                                choice.shard->position < progress->position)))
        return choice.replica->step;
    return MAX(choice.replica->step, progress->job->global_step);
}

static corf_status choose_replicas(rescue_draft *self)
{
    uint32_t partitions = self->newest->partitions;
    self->choices = calloc(partitions, sizeof *self->choices);
    if (self->choices == NULL)
        return fail_no_memory();
    for (size_t i = 0; i < self->sources->count; i++) {
        const Checkpoint__Rescue *shard = self->sources->shards[i];
        for (size_t k = 0; k < shard->n_replicas && is_usable(self, shard); k++) {
            const Checkpoint__Replica *replica = shard->replicas[k];
            replica_choice *best =
                replica->partition < partitions ? &self->choices[replica->partition] : NULL;
            if (best != NULL &&
                (best->replica == NULL || replica->sequence > best->replica->sequence))
                *best = (replica_choice){shard, replica};
        }
    }
    uint32_t missing = 0;
    self->least_step = self->least_position = UINT64_MAX;
    for (const replica_choice *choice = self->choices; choice < self->choices + partitions;
         choice++) {
        missing += choice->replica == NULL;
        if (choice->replica == NULL)
            continue;
        self->least_step = MIN(self->least_step, step_of(self, *choice));
        self->most_step = MAX(self->most_step, step_of(self, *choice));
        self->least_position = MIN(self->least_position, choice->shard->position);
    }
    if (missing > 0)
        return fail(CORF_UNAVAILABLE,
                    "no server has saved %" PRIu32 " of the %" PRIu32 " partitions", missing,
                    partitions);
    return CORF_OK;
}

static corf_status list_parts(rescue_draft *self)
{
    Checkpoint__Manifest *manifest = &self->manifest;
    size_t count = self->sources->count;
    uint32_t *listed = arena_allocate(&self->memory, manifest->partitions * sizeof *listed);
    Checkpoint__Part *parts = arena_allocate(&self->memory, count * sizeof *parts);
    manifest->parts = arena_allocate(&self->memory, count * sizeof(Checkpoint__Part *));
    if (listed == NULL || parts == NULL || manifest->parts == NULL)
        return fail_no_memory();
    for (size_t i = 0; i < count; i++) {
        const uint32_t *first = listed;
        for (uint32_t partition = 0; partition < manifest->partitions; partition++)
            if (self->choices[partition].shard == self->sources->shards[i])
                *listed++ = partition;
        if (listed == first)
            continue;
        parts[i] = *self->sources->shards[i]->part;
        parts[i].partitions = (uint32_t *)first;
        parts[i].n_partitions = (size_t)(listed - first);
        manifest->parts[manifest->n_parts++] = &parts[i];
        manifest->full_bytes += parts[i].bytes;
    }
    return CORF_OK;
}

static bool any_shard_has_values(const rescue_draft *self, size_t table)
{
    for (size_t i = 0; i < self->sources->count; i++) {
        const Checkpoint__Rescue *shard = self->sources->shards[i];
        if (is_usable(self, shard) && table < shard->n_tables &&
            !shard->tables[table]->awaits_values)
            return true;
    }
    return false;
}

/* The shards may know of tables, of first values and of drops that the coordinator has not written
 * down. All statuses come from whichever is further in the journal, so no name is given twice. */
static corf_status list_tables(rescue_draft *self)
{
    Checkpoint__Job *job = &self->job;
    const Checkpoint__Progress *progress = self->sources->progress;
    const Checkpoint__Rescue *newest = self->newest;
    size_t count = MAX(job->n_tables, newest->n_tables);
    Checkpoint__Table *tables = arena_allocate(&self->memory, count * sizeof *tables);
    Checkpoint__Table **list = arena_allocate(&self->memory, count * sizeof(Checkpoint__Table *));
    if (tables == NULL || list == NULL)
        return fail_no_memory();
    size_t settled = progress != NULL ? job->n_tables : 0;
    bool shard_is_further = progress == NULL || newest->position > progress->position;
    for (size_t i = 0; i < count; i++) {
        tables[i] = i < job->n_tables ? *job->tables[i] : *newest->tables[i];
        if (i >= settled && any_shard_has_values(self, i))
            tables[i].awaits_values = false;
        if (shard_is_further && i < newest->n_tables)
            tables[i].dropped = newest->tables[i]->dropped;
        list[i] = &tables[i];
    }
    job->tables = list;
    job->n_tables = count;
    return CORF_OK;
}

/* Takes the newest queue that is not ahead of any row. Returns whether one that is ahead exists. */
static bool choose_queue(rescue_draft *self, bool trusts_progress)
{
    const rescue_sources *sources = self->sources;
    const Checkpoint__Job *base = sources->last;
    bool is_behind = sources->progress != NULL;
    if (trusts_progress && sources->progress->job->global_step <= self->least_step) {
        base = sources->progress->job;
        is_behind = false;
    }
    uint64_t step = base != NULL ? base->global_step : 0;
    bool is_same_run = base != NULL && strcmp(base->run_name, self->job.run_name) == 0;
    self->job.queue = is_same_run ? base->queue : NULL;
    self->job.run_finished = is_same_run && base->run_finished;
    for (size_t i = 0; i < sources->count; i++) {
        const Checkpoint__Rescue *shard = sources->shards[i];
        if (!is_usable(self, shard) || shard->queue == NULL || shard->queue_step <= step)
            continue;
        is_behind |= shard->queue_step > self->least_step;
        if (shard->queue_step > self->least_step)
            continue;
        ASSERT_RULE(19, shard->queue_step <= self->job.global_step);
        step = shard->queue_step;
        self->job.queue = shard->queue;
        self->job.run_finished = false;
    }
    return is_behind && (step < self->least_step || !sources->progress || !sources->progress->sync);
}

static corf_status describe_job(rescue_draft *self)
{
    const Checkpoint__Progress *progress = self->sources->progress;
    ASSERT(progress == NULL || progress->job != NULL); /* otherwise no shard is usable */
    self->job = (Checkpoint__Job)CHECKPOINT__JOB__INIT;
    if (progress != NULL)
        self->job = *progress->job;
    else if (self->sources->last != NULL)
        self->job = *self->sources->last;
    self->job.global_step = self->least_step;
    /* A shard that has missed a map may have been taken out of a chain, and lack later pushes. */
    bool trusts_progress = progress != NULL && self->least_position >= progress->map_position;
    bool queue_is_behind = choose_queue(self, trusts_progress);
    if (self->least_step != self->most_step)
        snprintf(self->inexact, sizeof self->inexact,
                 "its partitions are at steps %" PRIu64 " to %" PRIu64, self->least_step,
                 self->most_step);
    else if (progress == NULL)
        TEXT_COPY(self->inexact, "its batch queue and comm.state may be older than its rows");
    else if (queue_is_behind && progress->job->queue != NULL)
        TEXT_COPY(self->inexact, "its batch queue is older than its rows");
    return list_tables(self);
}

static corf_status fill_in(rescue_draft *self, uint8_t **packed, size_t *size)
{
    TRY(find_newest(self));
    TRY(choose_replicas(self));
    self->manifest.partitions = self->newest->partitions;
    self->manifest.rescued = true;
    self->manifest.inexact = self->inexact;
    self->manifest.job = &self->job;
    TRY(list_parts(self));
    TRY(describe_job(self));
    *packed = malloc(checkpoint__manifest__get_packed_size(&self->manifest));
    if (*packed == NULL)
        return fail_no_memory();
    *size = checkpoint__manifest__pack(&self->manifest, *packed);
    return CORF_OK;
}

corf_status rescue_plan(const rescue_sources *sources, uint64_t number, uint8_t **packed,
                        size_t *size)
{
    rescue_draft self = {.sources = sources, .manifest = CHECKPOINT__MANIFEST__INIT};
    self.manifest.number = number;
    arena_init(&self.memory);
    self.memory.cap = SIZE_MAX / 2;
    corf_status status = fill_in(&self, packed, size);
    free(self.choices);
    arena_free(&self.memory);
    return status;
}
