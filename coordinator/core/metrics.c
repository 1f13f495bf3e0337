#include "coordinator/core/metrics.h"

/* Heartbeats come at least once a second, so a member that has missed a few counts as idle. */
static const nanoseconds rates_last = 3 * SECOND;

member_metrics *metrics_of(const member *owner)
{
    return member_facet(owner, FACET_METRICS,
                        sizeof(member_metrics) + (1 + member_workers(owner)) * sizeof(counter_set));
}

static void add_counts(job_metrics *self, counter_set *set, const uint64_t *counts, size_t count)
{
    for (size_t i = 0; i < MIN(count, COUNTERS); i++) {
        if (counts[i] <= set->counts[i])
            continue;
        self->totals[i] += counts[i] - set->counts[i];
        set->counts[i] = counts[i];
    }
    set->counts_at = self->job->now;
    if (set->is_known)
        return;
    /* What the member did before, perhaps under an earlier coordinator, took an unknown time. */
    set->is_known = true;
    memcpy(set->sampled, set->counts, sizeof set->sampled);
    set->sampled_at = set->counts_at;
}

static void hear_scalar(job_metrics *self, member *from, const Wire__Scalar *message)
{
    char name[SCALAR_NAME_SIZE];
    TEXT_COPY(name, message->name);
    text_make_printable(name);
    int index = scalars_index(&self->scalars, name);
    if (index < 0) {
        if (!self->has_overflowed)
            job_log(self->job, LOG_WARNING,
                    "the scalar '%s' of %s is not shown, nor any later one: a job may have %d",
                    name, from->id.name, CORF_MAX_SCALARS);
        self->has_overflowed = true;
        return;
    }
    self->scalars.reported[index].sum += message->sum;
    self->scalars.reported[index].count += message->count;
    self->last[index] = message->sum / (double)message->count;

    member_metrics *own = metrics_of(from);
    size_t at = 0;
    while (at < own->scalar_count && own->scalars[at].index != (size_t)index)
        at++;
    ASSERT(at < CORF_MAX_SCALARS);
    own->scalar_count += at == own->scalar_count;
    own->scalars[at] = (struct scalar_reading){(size_t)index, self->last[index]};
}

void metrics_hear_heartbeat(job_metrics *self, member *from, const Wire__Heartbeat *beat)
{
    if (from->rank >= 0)
        metrics_of(from)->step_time = duration_from_wire(beat->step_time);
    add_counts(self, metrics_of(from)->counters, beat->counters, beat->n_counters);
    for (size_t i = 0; i < MIN(beat->n_scalars, CORF_MAX_SCALARS); i++)
        if (beat->scalars[i]->count > 0)
            hear_scalar(self, from, beat->scalars[i]);
}

void metrics_hear_report(job_metrics *self, member *from, const Wire__Report *report)
{
    ASSERT(report->worker < member_workers(from));
    add_counts(self, &metrics_of(from)->counters[1 + report->worker], report->counters,
               report->n_counters);
}

void metrics_scalar_values(const job_metrics *self, double values[CORF_MAX_SCALARS])
{
    average means[CORF_MAX_SCALARS] = {0};
    EACH_MEMBER (member, self->roster) {
        const member_metrics *own = metrics_of(member);
        for (size_t i = 0; i < own->scalar_count; i++) {
            means[own->scalars[i].index].sum += own->scalars[i].value;
            means[own->scalars[i].index].count++;
        }
    }
    for (size_t i = 0; i < CORF_MAX_SCALARS; i++)
        values[i] = means[i].count > 0 ? means[i].sum / (double)means[i].count : self->last[i];
}

/* A rate is taken between two of the member's own messages. Between two samples, which may have
 * none or two of them, a steady rate would look jagged. */
static void add_rates(counter_set *set, nanoseconds now, double rates[COUNTERS])
{
    double seconds = to_seconds(set->counts_at - set->sampled_at);
    for (size_t i = 0; i < COUNTERS && now - set->counts_at < rates_last; i++) {
        if (seconds > 0)
            set->rates[i] = (double)(set->counts[i] - set->sampled[i]) / seconds;
        rates[i] += set->rates[i];
    }
    memcpy(set->sampled, set->counts, sizeof set->sampled);
    set->sampled_at = set->counts_at;
}

void metrics_sample(job_metrics *self, job_sample *sample)
{
    nanoseconds now = self->job->now;
    uint64_t step = self->job->global_step;
    *sample = (job_sample){.scalars = self->scalars};
    memset(self->scalars.reported, 0, sizeof self->scalars.reported);
    EACH_MEMBER (member, self->roster)
        for (size_t i = 0; i <= member_workers(member); i++)
            add_rates(&metrics_of(member)->counters[i], now, sample->rates);
    /* The step also jumps when it is restored, which happens with no trainer at work. */
    if (self->sampled_at != 0 && now > self->sampled_at && step > self->sampled_step)
        sample->steps = (double)(step - self->sampled_step) / to_seconds(now - self->sampled_at);
    self->sampled_step = step;
    self->sampled_at = self->roster->trainers.count > 0 ? now : 0;
}
