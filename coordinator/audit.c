/* Comparing the copies of every partition. Each sums up its rows at the same place in its chain's
 * changes, so training need not stop. The chains stay as they are meanwhile. */
#include "coordinator/job.h"

void audit_cancel(job *self)
{
    if (self->audit.position == 0)
        return;
    self->audit.position = 0;
    journal_append(self, &RECORD(AUDIT, audit, false));
    self->placement.restless = self->unsettled = true;
}

void audit_report(job *self, const member *server, const Wire__Report *report)
{
    const Wire__Audit *told = report->audit;
    if (told == NULL || self->audit.position == 0 || told->position != self->audit.position)
        return;
    for (size_t i = 0; i < MIN(told->n_partitions, told->n_sums); i++) {
        if (told->partitions[i] >= self->config.partitions)
            continue;
        chain *one = &self->placement.chains[told->partitions[i]];
        uint32_t place = chain_place_of(one, server);
        if (place >= chain_copies(one))
            continue;
        one->summed |= 1U << place;
        one->sums[place] = told->sums[i];
    }
    self->unsettled = true;
}

static void begin(job *self)
{
    EACH_CHAIN (one, self)
        one->summed = 0;
    journal_append(self, &RECORD(AUDIT, audit, true));
    self->audit.position = self->position;
}

static void conclude(job *self)
{
    audit *result = &self->audit;
    result->concluded = result->position;
    result->copies = result->unequal.count = 0;
    EACH_CHAIN (one, self) {
        result->copies += chain_copies(one);
        bool equal = true;
        for (uint32_t place = 1; place < chain_copies(one); place++)
            equal &= one->sums[place] == one->sums[0];
        if (!equal)
            must(list_push(&result->unequal, (uint64_t)(one - self->placement.chains)));
    }
    if (result->unequal.count > 0)
        job_event(self, LOG_ERROR, "the copies of %zu partitions differ", result->unequal.count);
    audit_cancel(self);
}

void audit_settle(job *self)
{
    bool wanted = visitors_want_audit(self) && job_has_data(self);
    if (self->audit.position == 0) {
        if (wanted && !self->placement.edited && !self->placement.frozen)
            begin(self);
        return;
    }
    bool whole = true;
    EACH_CHAIN (one, self) {
        wanted &= one->changed_at < self->audit.position;
        whole &= one->summed + 1 == 1U << chain_copies(one);
    }
    if (!wanted)
        audit_cancel(self);
    else if (whole)
        conclude(self);
}
