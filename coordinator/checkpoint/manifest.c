#include "coordinator/checkpoint/manifest.h"

Checkpoint__Job *manifest_capture(const job_manifest *self)
{
    Checkpoint__Job *saved = message_new(&self->job->scratch, &checkpoint__job__descriptor);
    saved->global_step = self->job->global_step;
    catalog_capture(self->catalog, saved);
    job_state_capture(self->state, saved);
    saved->queue = queue_capture(self->queue, 0);
    saved->run_name = self->run->name;
    saved->run_finished = self->run->is_finished;
    timeouts_capture(self->timeouts, saved);
    return saved;
}

corf_status manifest_adopt(job_manifest *self, bool is_start)
{
    const Checkpoint__Job *saved =
        self->number != 0 ? job_unpack(self->job, &checkpoint__job__descriptor, self->contents)
                          : message_new(&self->job->scratch, &checkpoint__job__descriptor);
    TRY(catalog_adopt(self->catalog, saved));
    job_set_step(self->job, saved->global_step);
    job_state_adopt(self->state, saved);
    run_adopt(self->run, saved, is_start);
    if (self->job->rollbacks == 0) /* a rollback undoes training, not what is known of its pace */
        timeouts_adopt(self->timeouts, saved);
    return CORF_OK;
}

static bool find_missing_values(const job_manifest *self)
{
    EACH (table, &self->catalog->tables)
        if (!self->has_values[table - self->catalog->tables.items] && table_has_name(table) &&
            table->spec.options.init.kind == CORF_VALUES)
            return true;
    return false;
}

corf_status manifest_remember(job_manifest *self, slice packed)
{
    const Checkpoint__Manifest *manifest = wire_unpack(
        &self->job->scratch, &checkpoint__manifest__descriptor, packed.data, packed.size);
    if (manifest == NULL || manifest->job == NULL)
        return fail(CORF_CORRUPT, "the checkpoint's manifest is damaged");
    const Checkpoint__Job *saved = manifest->job;
    slice_drop(&self->contents);
    self->contents = job_pack(self->job, &saved->base);
    if (manifest->parent == 0 && manifest->number != self->number)
        self->has_spare = self->full_bytes > 0;
    TEXT_COPY(self->inexact, manifest->inexact);
    self->number = manifest->number;
    self->step = saved->global_step;
    self->deltas = manifest->deltas;
    self->full_bytes = manifest->full_bytes;
    self->delta_bytes = manifest->delta_bytes;
    for (size_t i = 0; i < CORF_MAX_TABLES; i++)
        self->has_values[i] =
            i < saved->n_tables && !saved->tables[i]->awaits_values && !saved->tables[i]->dropped;
    self->lacks_values = find_missing_values(self);
    job_suggest_partitions(self->job, manifest->partitions);
    return CORF_OK;
}

bool manifest_lacks_values(const job_manifest *self)
{
    if (self->catalog_revision != self->catalog->revision)
        return find_missing_values(self);
    ASSERT(self->lacks_values == find_missing_values(self));
    return self->lacks_values;
}

void manifest_follow_catalog(job_manifest *self)
{
    self->lacks_values = manifest_lacks_values(self);
    self->catalog_revision = self->catalog->revision;
}

corf_status manifest_refuse_stale(const job_manifest *self)
{
    if (self->number == 0)
        return fail(CORF_ROLLED_BACK, "the job was rolled back to its start");
    return fail(CORF_ROLLED_BACK, "the job was rolled back to checkpoint %" PRIu64, self->number);
}
