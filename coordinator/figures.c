#include "coordinator/job.h"

/* Heartbeats come at least once a second, so a member that misses a few does nothing. */
static const nanoseconds rates_last = 3 * SECOND;

void figures_add(job *self, tally *of, const uint64_t *counts, size_t count)
{
    for (size_t i = 0; i < MIN(count, COUNTERS); i++) {
        if (counts[i] <= of->counts[i])
            continue;
        self->figures.totals[i] += counts[i] - of->counts[i];
        of->counts[i] = counts[i];
    }
    of->counts_at = self->now;
    if (of->heard)
        return;
    /* What it did before, perhaps under an earlier coordinator, took an unknown time. */
    of->heard = true;
    memcpy(of->sampled, of->counts, sizeof of->sampled);
    of->sampled_at = self->now;
}

static void keep_reading(member *of, reading latest)
{
    EACH (known, &of->readings) {
        if (known->index == latest.index) {
            *known = latest;
            return;
        }
    }
    must(list_push(&of->readings, latest));
}

static void hear_scalar(job *self, member *from, const Wire__Scalar *message)
{
    figures *all = &self->figures;
    char name[SCALAR_NAME_SIZE];
    TEXT_COPY(name, message->name);
    text_make_printable(name);
    int at = scalars_index(&all->scalars, name);
    if (at < 0) {
        if (!all->overflowed)
            job_event(self, LOG_WARNING,
                      "the scalar '%s' of %s is not shown, nor any later one: a job may have %d",
                      name, from->name, CORF_MAX_SCALARS);
        all->overflowed = true;
        return;
    }
    all->scalars.reported[at].sum += message->sum;
    all->scalars.reported[at].count += message->count;
    all->last[at] = message->sum / (double)message->count;
    keep_reading(from, (reading){(size_t)at, all->last[at]});
}

void figures_hear(job *self, member *from, const Wire__Heartbeat *beat)
{
    figures_add(self, &from->tally, beat->counters, beat->n_counters);
    for (size_t i = 0; i < MIN(beat->n_scalars, CORF_MAX_SCALARS); i++)
        if (beat->scalars[i]->count > 0)
            hear_scalar(self, from, beat->scalars[i]);
}

void figures_values(const job *self, double values[CORF_MAX_SCALARS])
{
    average of_members[CORF_MAX_SCALARS] = {0};
    EACH (one, &self->members) {
        EACH (latest, &(*one)->readings) {
            of_members[latest->index].sum += latest->value;
            of_members[latest->index].count++;
        }
    }
    for (size_t i = 0; i < CORF_MAX_SCALARS; i++)
        values[i] = of_members[i].count > 0 ? of_members[i].sum / (double)of_members[i].count
                                            : self->figures.last[i];
}

/* A rate is taken between two of the member's own messages. Between two samples, which may have
 * none or two of them, a steady rate would look jagged. */
static void add_rates(const job *self, tally *of, double rates[COUNTERS])
{
    double seconds = to_seconds(of->counts_at - of->sampled_at);
    bool is_current = self->now - of->counts_at < rates_last;
    for (size_t i = 0; i < COUNTERS && is_current; i++) {
        if (seconds > 0)
            of->rates[i] = (double)(of->counts[i] - of->sampled[i]) / seconds;
        rates[i] += of->rates[i];
    }
    memcpy(of->sampled, of->counts, sizeof of->sampled);
    of->sampled_at = of->counts_at;
}

void coordinator_sample(job *self, job_sample *sample, nanoseconds now)
{
    figures *all = &self->figures;
    self->now = now;
    *sample = (job_sample){.scalars = all->scalars};
    memset(all->scalars.reported, 0, sizeof all->scalars.reported);
    EACH (one, &self->members) {
        add_rates(self, &(*one)->tally, sample->rates);
        EACH (shard, &(*one)->shards)
            add_rates(self, &shard->tally, sample->rates);
    }
    /* The step also jumps when it is restored, which happens with no trainer at work. */
    if (all->sampled_at != 0 && now > all->sampled_at && self->global_step > all->sampled_step)
        sample->steps =
            (double)(self->global_step - all->sampled_step) / to_seconds(now - all->sampled_at);
    all->sampled_step = self->global_step;
    all->sampled_at = self->trainers.count > 0 ? now : 0;
}
