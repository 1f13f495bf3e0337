/* Whether the training loop is getting on. The communicator's thread is the judge: it outlives a
 * loop that hangs, and it knows when the loop is only waiting for others. */
#include <stdio.h>

#include "communicator/comm.h"

static nanoseconds work_clock(const progress *watch, nanoseconds now)
{
    return (watch->waiting > 0 ? watch->waiting_since : now) - watch->waited;
}

static nanoseconds work_now(corf_comm *comm)
{
    return work_clock(&comm->progress, comm_now(comm));
}

void progress_wait(corf_comm *comm, bool begins)
{
    progress *watch = &comm->progress;
    if (begins && watch->waiting++ == 0)
        watch->waiting_since = comm_now(comm);
    if (!begins && --watch->waiting == 0)
        watch->waited += comm_now(comm) - watch->waiting_since;
}

void progress_begin(corf_comm *comm)
{
    comm->progress.last_sign = comm->progress.last_step = work_now(comm);
}

static void note_sign(corf_comm *comm)
{
    progress *watch = &comm->progress;
    nanoseconds now = work_now(comm);
    nanoseconds *longest = watch->begun ? &comm->talk.longest.between : &comm->talk.longest.first;
    if (watch->depth == 0)
        *longest = MAX(*longest, now - watch->last_sign + 1);
    watch->last_sign = now;
    watch->begun = true;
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

void progress_step(corf_comm *comm)
{
    progress *watch = &comm->progress;
    note_sign(comm);
    watch->step_times[watch->step_count++ % STEP_SAMPLES] = watch->last_sign - watch->last_step + 1;
    watch->last_step = watch->last_sign;
    if (watch->step_count >= 3) /* the first often includes warming up */
        comm->talk.step_time = median_step(watch);
}

static nanoseconds section_timeout(corf_comm *comm, const struct open_section *section)
{
    if (section->timeout > 0)
        return section->timeout;
    const nanoseconds *calibrated = timings_section(&comm->talk.timeouts, section->name);
    return calibrated != NULL ? *calibrated : 0;
}

typedef struct limit {
    nanoseconds due, allowed;
    const char *section;
} limit;

static limit nearest_limit(corf_comm *comm)
{
    const progress *watch = &comm->progress;
    limit nearest = {.due = NEVER};
    for (const struct open_section *open = watch->sections; open < watch->sections + watch->depth;
         open++) {
        nanoseconds allowed = section_timeout(comm, open);
        if (allowed > 0 && open->began + allowed < nearest.due)
            nearest = (limit){open->began + allowed, allowed, open->name};
    }
    if (nearest.due != NEVER)
        return nearest;

    /* A section with no time-out has the one that the program gave for the time between
     * heartbeats. The calibrated one knows nothing of it. */
    const corf_options *options = &comm->options;
    nanoseconds allowed =
        from_seconds(watch->begun ? options->progress_timeout : options->first_progress_timeout);
    nanoseconds calibrated = watch->begun ? comm->talk.timeouts.between : comm->talk.timeouts.first;
    if (calibrated > 0 && watch->depth == 0)
        allowed = calibrated;
    const char *section = watch->depth > 0 ? watch->sections[watch->depth - 1].name : NULL;
    return allowed > 0 ? (limit){watch->last_sign + allowed, allowed, section} : nearest;
}

nanoseconds progress_tick(corf_comm *comm, nanoseconds now)
{
    if (!comm->joined || comm->closing || comm->options.role != CORF_TRAINER)
        return NEVER;
    limit nearest = nearest_limit(comm);
    if (nearest.due == NEVER || comm->progress.waiting > 0)
        return NEVER;
    nanoseconds left = nearest.due - work_clock(&comm->progress, now);
    if (left > 0)
        return now + left;

    char reason[SENTENCE_SIZE];
    double seconds = to_seconds(nearest.allowed);
    if (nearest.section != NULL)
        snprintf(reason, sizeof reason, "it was in section '%.63s' for over %.3g s",
                 nearest.section, seconds);
    else
        snprintf(reason, sizeof reason, "no %sstep or heartbeat came within %.3g s",
                 comm->progress.begun ? "" : "first ", seconds);
    session_leave(&comm->talk, WIRE__HEARTBEAT__FAREWELL__HUNG, reason, now);
    comm_end(comm, fail(CORF_EVICTED, "this trainer was evicted as hung: %s", reason));
    return NEVER;
}

corf_status corf_heartbeat(corf_comm *comm)
{
    REQUIRE(comm);
    TRY(comm_enter(comm));
    note_sign(comm);
    return comm_leave(comm, CORF_OK);
}

static corf_status begin_section(corf_comm *comm, const char *name, double timeout)
{
    progress *watch = &comm->progress;
    if (!(timeout >= 0))
        return fail(CORF_INVALID, "a section's time-out must be 0 or more, not %g", timeout);
    if (watch->depth == SECTION_DEPTH)
        return fail(CORF_LIMIT, "%d sections may be open at once, at most", SECTION_DEPTH);
    if (timings_section(&comm->talk.longest, name) == NULL)
        return fail(CORF_LIMIT, "sections may have %d different names at most", MAX_SECTIONS);
    note_sign(comm);
    struct open_section *open = &watch->sections[watch->depth++];
    TEXT_COPY(open->name, name);
    open->began = watch->last_sign;
    open->timeout = from_seconds(timeout);
    return CORF_OK;
}

corf_status corf_section_begin(corf_comm *comm, const char *name, double timeout)
{
    REQUIRE(comm);
    TRY(text_check_name("the section's name", name, SECTION_NAME_SIZE - 1));
    TRY(comm_enter(comm));
    return comm_leave(comm, begin_section(comm, name, timeout));
}

static corf_status end_section(corf_comm *comm, const char *name)
{
    progress *watch = &comm->progress;
    size_t at = watch->depth;
    while (at > 0 && strcmp(watch->sections[at - 1].name, name) != 0)
        at--;
    if (at == 0)
        return fail(CORF_INVALID, "section '%s' is not open", name);
    note_sign(comm);
    nanoseconds *longest = timings_section(&comm->talk.longest, name);
    *longest = MAX(*longest, watch->last_sign - watch->sections[at - 1].began + 1);
    for (; at < watch->depth; at++)
        watch->sections[at - 1] = watch->sections[at];
    watch->depth--;
    return CORF_OK;
}

corf_status corf_section_end(corf_comm *comm, const char *name)
{
    REQUIRE(comm);
    TRY(text_check_name("the section's name", name, SECTION_NAME_SIZE - 1));
    TRY(comm_enter_to_clean_up(comm));
    return comm_leave(comm, end_section(comm, name));
}
