#include "coordinator/membership/views.h"

DEFINE_FACET(map_version_of, uint64_t, FACET_VIEWS)

void views_note_map(member *from, uint64_t map_version)
{
    *map_version_of(from) = map_version;
}

void views_send(job_views *self, const member *to, Wire__View view)
{
    job *job = self->job;
    if (job->releasing) {
        answer_with_dismissal(job, to->peer, job->servers_rescue ? CORF_ABORTED : CORF_DONE,
                              job->servers_rescue ? job->failure.text : "the job was stopped");
        return;
    }
    view.timeouts = timeouts_describe(self->timeouts);
    bool lacks_map = to->admitted && to->id.role != ROLE_SERVER &&
                     *map_version_of(to) < self->placement->map_version;
    if (to->peer != 0)
        outbox_send(job->out, &ENVELOPE(VIEW, view, &view),
                    (packet){.peer = to->peer,
                             .frames = {lacks_map ? self->placement->map : (slice){0}},
                             .frame_count = lacks_map});
    directory_send(self->directory, to);
}
