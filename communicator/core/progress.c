#include "communicator/core/progress.h"

#include <stdio.h>

static nanoseconds work_clock(const progress *watch, nanoseconds now)
{
    return (watch->waiting_threads > 0 ? watch->waiting_since : now) - watch->waited;
}

void progress_start(progress *watch, nanoseconds now)
{
    watch->last_sign = watch->last_step = work_clock(watch, now);
}

void progress_begin_wait(progress *watch, nanoseconds now)
{
    if (watch->waiting_threads++ == 0)
        watch->waiting_since = now;
}

void progress_end_wait(progress *watch, nanoseconds now)
{
    ASSERT(watch->waiting_threads > 0);
    if (--watch->waiting_threads == 0)
        watch->waited += now - watch->waiting_since;
}

void progress_note_sign(progress *watch, nanoseconds now)
{
    timings *longest = &watch->session->report.longest;
    nanoseconds *gap = watch->has_begun ? &longest->between : &longest->first;
    if (watch->depth == 0)
        *gap = MAX(*gap, work_clock(watch, now) - watch->last_sign + 1);
    watch->last_sign = work_clock(watch, now);
    watch->has_begun = true;
}

static nanoseconds median_step(const progress *watch)
{
    size_t count = MIN(watch->step_count, STEP_SAMPLES);
    nanoseconds sorted[STEP_SAMPLES] = {0};
    for (size_t i = 0; i < count; i++) {
        size_t at = i;
        for (; at > 0 && sorted[at - 1] > watch->step_times[i]; at--)
            sorted[at] = sorted[at - 1];
        sorted[at] = watch->step_times[i];
    }
    return sorted[count / 2];
}

void progress_note_step(progress *watch, nanoseconds now)
{
    progress_note_sign(watch, now);
    watch->step_times[watch->step_count++ % STEP_SAMPLES] = watch->last_sign - watch->last_step + 1;
    watch->last_step = watch->last_sign;
    if (watch->step_count >= 3) /* The first step often includes warming up. */
        watch->session->report.step_time = median_step(watch);
}

corf_status progress_begin_section(progress *watch, const char *name, double timeout,
                                   nanoseconds now)
{
    if (!(timeout >= 0))
        return fail(CORF_INVALID, "a section's time-out must be 0 or more, not %g", timeout);
    if (watch->depth == SECTION_DEPTH)
        return fail(CORF_LIMIT, "%d sections may be open at once, at most", SECTION_DEPTH);
    if (timings_section(&watch->session->report.longest, name) == NULL)
        return fail(CORF_LIMIT, "sections may have %d different names at most", MAX_SECTIONS);
    progress_note_sign(watch, now);
    open_section *section = &watch->sections[watch->depth++];
    *section = (open_section){.began = watch->last_sign, .timeout = from_seconds(timeout)};
    TEXT_COPY(section->name, name);
    return CORF_OK;
}

corf_status progress_end_section(progress *watch, const char *name, nanoseconds now)
{
    size_t at = watch->depth;
    while (at > 0 && strcmp(watch->sections[at - 1].name, name) != 0)
        at--;
    if (at == 0)
        return fail(CORF_INVALID, "section '%s' is not open", name);
    progress_note_sign(watch, now);
    nanoseconds *longest = timings_section(&watch->session->report.longest, name);
    ASSERT(longest != NULL);
    *longest = MAX(*longest, watch->last_sign - watch->sections[at - 1].began + 1);
    list_close_gap(watch->sections, &watch->depth, at - 1, 1, sizeof(open_section));
    return CORF_OK;
}

typedef struct progress_limit {
    nanoseconds due, allowed;
    const char *section;
} progress_limit;

static progress_limit nearest_limit(const progress *watch)
{
    timings *calibrated = &watch->session->timeouts;
    progress_limit nearest = {.due = NEVER};
    for (size_t i = 0; i < watch->depth; i++) {
        const open_section *section = &watch->sections[i];
        const nanoseconds *allowed =
            section->timeout > 0 ? &section->timeout : timings_section(calibrated, section->name);
        if (allowed != NULL && *allowed > 0 && section->began + *allowed < nearest.due)
            nearest = (progress_limit){section->began + *allowed, *allowed, section->name};
    }
    if (nearest.due != NEVER)
        return nearest;

    /* A section with no time-out falls under the program's limit for the time between heartbeats.
     * The calibrated limit does not apply, because it was measured outside sections. */
    const corf_options *options = watch->options;
    nanoseconds allowed = watch->has_begun ? calibrated->between : calibrated->first;
    if (allowed <= 0 || watch->depth > 0)
        allowed = from_seconds(watch->has_begun ? options->progress_timeout
                                                : options->first_progress_timeout);
    const char *section = watch->depth > 0 ? watch->sections[watch->depth - 1].name : NULL;
    return allowed > 0 ? (progress_limit){watch->last_sign + allowed, allowed, section} : nearest;
}

nanoseconds progress_check(const progress *watch, nanoseconds now, char reason[REASON_SIZE])
{
    progress_limit nearest = nearest_limit(watch);
    if (nearest.due == NEVER || watch->waiting_threads > 0)
        return NEVER;
    nanoseconds left = nearest.due - work_clock(watch, now);
    if (left > 0)
        return now + left;
    if (nearest.section != NULL)
        snprintf(reason, REASON_SIZE, "it was in section '%.63s' for over %.3g s", nearest.section,
                 to_seconds(nearest.allowed));
    else
        snprintf(reason, REASON_SIZE, "no %sstep or heartbeat came within %.3g s",
                 watch->has_begun ? "" : "first ", to_seconds(nearest.allowed));
    return now;
}
