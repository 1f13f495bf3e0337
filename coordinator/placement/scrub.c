#include "coordinator/placement/scrub.h"

void scrub_cancel(replica_scrub *self)
{
    if (self->position == 0)
        return;
    self->position = 0;
    journal_append(self->journal, &RECORD(SCRUB, scrub, false));
    placement_wake(self->placement);
}

bool scrub_hear_report(replica_scrub *self, const server_member *server, const Wire__Report *report)
{
    const Wire__Scrub *result = report->scrub;
    if (result == NULL || self->position == 0 || result->position != self->position)
        return false;
    for (size_t i = 0; i < MIN(result->n_partitions, result->n_sums); i++) {
        uint32_t partition = result->partitions[i];
        if (partition >= self->chains.count)
            continue;
        const partition_chain *chain = &self->placement->chains.items[partition];
        uint32_t index = chain_index_of(chain, server);
        if (index >= chain_replicas(chain))
            continue;
        self->chains.items[partition].reported |= 1U << index;
        self->chains.items[partition].sums[index] = result->sums[i];
    }
    return true;
}

static void begin(replica_scrub *self)
{
    self->chains.count = 0;
    while (self->chains.count < self->placement->chains.count)
        must(list_push(&self->chains, (chain_checksums){0}));
    self->position = journal_append(self->journal, &RECORD(SCRUB, scrub, true));
}

static void conclude(replica_scrub *self)
{
    self->concluded = self->position;
    self->replicas = self->unequal.count = 0;
    for (uint64_t partition = 0; partition < self->chains.count; partition++) {
        const uint64_t *sums = self->chains.items[partition].sums;
        uint32_t replicas = chain_replicas(&self->placement->chains.items[partition]);
        self->replicas += replicas;
        bool are_equal = true;
        for (uint32_t i = 1; i < replicas; i++)
            are_equal &= sums[i] == sums[0];
        if (!are_equal)
            must(list_push(&self->unequal, partition));
    }
    if (self->unequal.count > 0)
        job_log(self->journal->job, LOG_ERROR, "the copies of %zu partitions differ",
                self->unequal.count);
    scrub_cancel(self);
}

void scrub_reconcile(replica_scrub *self, bool is_wanted)
{
    if (self->position == 0) {
        if (is_wanted && placement_is_steady(self->placement))
            begin(self);
        return;
    }
    ASSERT(self->chains.count == self->placement->chains.count);
    bool is_valid = is_wanted && placement_has_data(self->placement);
    bool is_complete = true;
    for (size_t i = 0; i < self->chains.count; i++) {
        const partition_chain *chain = &self->placement->chains.items[i];
        is_valid &= chain->changed_at < self->position;
        is_complete &= self->chains.items[i].reported + 1 == 1U << chain_replicas(chain);
    }
    if (!is_valid)
        scrub_cancel(self);
    else if (is_complete)
        conclude(self);
}

void scrub_free(replica_scrub *self)
{
    free(self->chains.items);
    free(self->unequal.items);
}
