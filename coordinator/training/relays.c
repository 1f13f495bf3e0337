#include "coordinator/training/relays.h"

/* The copies that have come of a trainer's latest report. */
typedef struct relayed_report {
    uint64_t number;
    uint32_t count;
    uint64_t has_copy[CORF_MAX_PARTITIONS / 64];
} relayed_report;

DEFINE_FACET(relayed_report_of, relayed_report, FACET_RELAY)

bool relays_count(member *trainer, const Wire__Request *report, const Wire__Relay *relay)
{
    relayed_report *self = relayed_report_of(trainer);
    if (report->number < self->number || relay->copy >= relay->copies ||
        relay->copies > CORF_MAX_PARTITIONS)
        return false;
    if (report->number > self->number)
        *self = (relayed_report){.number = report->number};
    uint64_t *word = &self->has_copy[relay->copy / 64];
    uint64_t bit = UINT64_C(1) << relay->copy % 64;
    bool is_new = (*word & bit) == 0;
    *word |= bit;
    self->count += is_new;
    return is_new && self->count == relay->copies;
}
