#include "coordinator/http/history.h"

#include <math.h>

static void add_point(history_point *sum, const history_point *later)
{
    sum->at = later->at;
    sum->samples += later->samples;
    sum->steps += later->steps;
    for (size_t i = 0; i < COUNTERS; i++)
        sum->rates[i] += later->rates[i];
    for (size_t i = 0; i < CORF_MAX_SCALARS; i++) {
        sum->scalars[i].sum += later->scalars[i].sum;
        sum->scalars[i].count += later->scalars[i].count;
    }
}

static void make_room(history *self)
{
    if (!self->is_whole) {
        self->first = (self->first + 1) % HISTORY_POINTS;
        self->count--;
        return;
    }
    ASSERT(self->first == 0 && self->count % 2 == 0);
    self->count /= 2;
    self->halvings++;
    for (size_t i = 0; i < self->count; i++) {
        history_point pair = self->points[2 * i];
        add_point(&pair, &self->points[2 * i + 1]);
        self->points[i] = pair;
    }
}

void history_add(history *self, const job_sample *sample, nanoseconds now)
{
    history_point next = {.at = now, .samples = 1, .steps = sample->steps};
    memcpy(next.rates, sample->rates, sizeof next.rates);
    memcpy(next.scalars, sample->scalars.reported, sizeof next.scalars);
    self->names = sample->scalars;
    if (self->halvings > 0 && self->points[self->count - 1].samples >> self->halvings == 0) {
        add_point(&self->points[self->count - 1], &next);
        return;
    }
    if (self->count == HISTORY_POINTS)
        make_room(self);
    self->points[(self->first + self->count++) % HISTORY_POINTS] = next;
}

/* The rates come first, and then ratios of them. */
static const struct series {
    const char *name;
    counter numerator, denominator; /* with COUNTERS as the second, it is per second */
    double scale;
} series[] = {
    {"pulled_rows_per_second", COUNT_PULLED_ROWS, COUNTERS, 1},
    {"pushed_rows_per_second", COUNT_PUSHED_ROWS, COUNTERS, 1},
    {"pulled_bytes_per_second", COUNT_PULLED_BYTES, COUNTERS, 1},
    {"pushed_bytes_per_second", COUNT_PUSHED_BYTES, COUNTERS, 1},
    {"pull_seconds", COUNT_PULL_MICROSECONDS, COUNT_PULLS, 1e-6},
    {"push_seconds", COUNT_PUSH_MICROSECONDS, COUNT_PUSHES, 1e-6},
    {"staleness", COUNT_STALENESS_SUM, COUNT_STALENESS_SAMPLES, 1},
};

static void append_ratio(json_t *lists, const char *name, double sum, double count)
{
    if (json_object_get(lists, name) == NULL)
        json_object_set_new(lists, name, json_array());
    bool is_known = count > 0 && fabs(sum) < 1e308;
    json_array_append_new(json_object_get(lists, name),
                          is_known ? json_real(sum / count) : json_null());
}

json_t *history_json(const history *self, nanoseconds now)
{
    json_t *root = json_object();
    json_t *reported = json_object();
    for (size_t at = 0; at < self->count; at++) {
        const history_point *point = &self->points[(self->first + at) % HISTORY_POINTS];
        append_ratio(root, "seconds_ago", to_seconds(now - point->at), 1);
        append_ratio(root, "steps_per_second", point->steps, point->samples);
        for (const struct series *line = series; line < series + COUNT_OF(series); line++)
            append_ratio(root, line->name, point->rates[line->numerator] * line->scale,
                         line->denominator == COUNTERS ? point->samples
                                                       : point->rates[line->denominator]);
        for (size_t i = 0; i < self->names.count; i++)
            append_ratio(reported, self->names.names[i], point->scalars[i].sum,
                         (double)point->scalars[i].count);
    }
    json_object_set_new(root, "scalars", reported);
    return root;
}
