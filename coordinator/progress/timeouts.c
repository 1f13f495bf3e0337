#include "coordinator/progress/timeouts.h"

enum { TIMEOUT_MARGIN = 5 };

void timeouts_observe(hang_timeouts *self, const Wire__Timings *longest)
{
    timings_raise(&self->longest, longest);
}

static void calibrate(nanoseconds *timeout, nanoseconds longest, nanoseconds floor)
{
    if (timeout == NULL || longest == 0)
        return;
    nanoseconds estimate = MIN(TIMEOUT_MARGIN * longest, SECOND * SECOND);
    *timeout = MAX(*timeout == 0 ? estimate : (*timeout + estimate) / 2, floor);
}

corf_status timeouts_serve_calibrate(hang_timeouts *self, member_request *request)
{
    nanoseconds floor = request->message->calibrate->floor;
    if (floor < 0 || floor > NEVER)
        return fail(CORF_INVALID, "malformed message: the time-outs' floor is out of range");
    const timings *longest = &self->longest;
    timings *current = &self->current;
    timeouts_observe(self, request->message->calibrate->longest);
    if (longest->first == 0 && longest->between == 0 && longest->count == 0)
        return fail(CORF_INVALID, "there is nothing to calibrate on: take some steps first");
    calibrate(&current->first, longest->first, floor);
    calibrate(&current->between, longest->between, floor);
    for (size_t i = 0; i < longest->count; i++)
        calibrate(timings_section(current, longest->sections[i].name), longest->sections[i].time,
                  floor);
    job_log(self->job, LOG_INFO, "%s calibrated the time-outs: %.3g s at first, then %.3g s",
            request->from->id.name, to_seconds(current->first), to_seconds(current->between));
    job_announce(self->job);
    return CORF_OK;
}

Wire__Timings *timeouts_describe(hang_timeouts *self)
{
    return timings_to_wire(&self->current, &self->message);
}

void timeouts_capture(hang_timeouts *self, Checkpoint__Job *saved)
{
    arena *memory = &self->job->scratch;
    timings *current = &self->current;
    saved->first_timeout = current->first;
    saved->between_timeout = current->between;
    REPEATED_RESERVE(memory, saved, sections, current->count);
    for (size_t i = 0; i < current->count; i++) {
        Checkpoint__Section *section =
            REPEATED_NEW(memory, saved, sections, &checkpoint__section__descriptor);
        section->name = current->sections[i].name;
        section->timeout = current->sections[i].time;
    }
}

void timeouts_adopt(hang_timeouts *self, const Checkpoint__Job *saved)
{
    self->current = (timings){.first = duration_from_wire(saved->first_timeout),
                              .between = duration_from_wire(saved->between_timeout)};
    for (size_t i = 0; i < saved->n_sections; i++) {
        nanoseconds *timeout = timings_section(&self->current, saved->sections[i]->name);
        if (timeout != NULL)
            *timeout = duration_from_wire(saved->sections[i]->timeout);
    }
}

/* They change only with an answer that is remembered, or when a checkpoint is loaded. */
void timeouts_keep(hang_timeouts *self, archive *archive, Saved__Job *saved)
{
    if (archive->restores)
        timings_raise(&self->current, saved->timeouts);
    else
        saved->timeouts = timeouts_describe(self);
}
