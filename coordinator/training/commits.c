#include "coordinator/training/commits.h"

DEFINE_FACET(hold_deadline_of, nanoseconds, FACET_HOLD)

corf_status commits_serve_hold(step_commits *self, member_request *request)
{
    bool holds = request->message->hold;
    *hold_deadline_of(request->from) =
        holds ? self->job->now + self->job->config.heartbeat_timeout : 0;
    self->may_be_held |= holds;
    return CORF_OK;
}

bool commits_are_held(step_commits *self)
{
    if (!placement_is_steady(self->placement))
        return true;
    if (!self->may_be_held)
        return false;
    EACH_MEMBER (member, self->roster)
        if (*hold_deadline_of(member) > self->job->now)
            return true;
    self->may_be_held = false;
    return false;
}

Wire__Commit *commits_begin(step_commits *self, size_t most)
{
    arena *memory = &self->job->scratch;
    Wire__Commit *commit = message_new(memory, &wire__commit__descriptor);
    REPEATED_RESERVE(memory, commit, slots, most);
    REPEATED_RESERVE(memory, commit, refused, most);
    return commit;
}

void commits_add(step_commits *self, Wire__Commit *commit, const member *writer, uint64_t serial,
                 bool is_refused)
{
    Wire__Contribution *entry = message_new(&self->job->scratch, &wire__contribution__descriptor);
    entry->writer = writer->id.incarnation;
    entry->serial = serial;
    if (is_refused)
        REPEATED_ADD(commit, refused, entry);
    else
        REPEATED_ADD(commit, slots, entry);
}

void commits_finish(step_commits *self, Wire__Commit *commit)
{
    ASSERT(placement_is_steady(self->placement));
    commit->step = self->job->global_step;
    commit->tables = (uint32_t)self->catalog->tables.count;
    job_set_step(self->job, commit->step + 1);
    journal_append(self->journal, &RECORD(COMMIT, commit, commit));
}
