/* What the coordinator says to members. */
#include "coordinator/job.h"

uint64_t view_stamp(job *self)
{
    return self->term << 44 | ++self->views;
}

Wire__View view_for(job *self, const member *to)
{
    Wire__View view = WIRE__VIEW__INIT;
    view.stamp = view_stamp(self);
    view.position = self->position;
    view.global_step = self->global_step;
    view.steps = to->steps;
    view.generation = self->generation;
    view.rollbacks = self->rollbacks;
    view.batches_lost = self->batches_lost;
    view.routes = self->placement.epoch;
    view.checkpoints = job_has_folder(self);
    view.values_unsaved = view.checkpoints && catalog_has_unsaved_values(self);
    view.dropped = self->dropped_tables;
    view.folder_is_awaited = self->checkpoints.folder_is_awaited;
    view.suspect = self->suspect;
    view.rank = to->rank;
    view.world_size = (uint32_t)self->trainers.count;
    view.sync = job_is_sync(self);
    view.stopped_epochs = self->queue.epoch + self->queue.stopped;
    view.heartbeat_timeout = self->config.heartbeat_timeout;
    view.orphan_timeout = self->config.orphan_timeout;
    view.durable = self->config.durable;
    return view;
}

void view_send(job *self, const member *to, Wire__View *view)
{
    if (self->servers_rescue) {
        view_send_dismissal(self, to->peer, CORF_ABORTED, self->failed.text);
        return;
    }
    if (self->releasing) {
        view_send_dismissal(self, to->peer, CORF_DONE, "the job was stopped");
        return;
    }
    timings_message timeouts;
    view->timeouts = timings_to_wire(&self->timeouts, &timeouts);
    bool reroutes =
        to->admitted && to->role != WIRE__JOIN__ROLE__SERVER && to->routes < self->placement.epoch;
    if (to->peer != 0)
        outbox_send(self->out, &ENVELOPE(VIEW, view, view),
                    (packet){.peer = to->peer,
                             .frames = {reroutes ? self->map : (slice){0}},
                             .frame_count = reroutes});
    view->timeouts = NULL;
    roster_send(self, to);
}

void view_send_dismissal(job *self, peer_id peer, corf_status status, const char *text)
{
    Wire__Refusal dismissal = WIRE__REFUSAL__INIT;
    dismissal.status = status;
    dismissal.text = (char *)text;
    Wire__View view = WIRE__VIEW__INIT;
    view.dismissal = &dismissal;
    if (peer != 0)
        outbox_send(self->out, &ENVELOPE(VIEW, view, &view), (packet){.peer = peer});
}

Wire__Answer answer_to(uint32_t in, uint64_t number)
{
    Wire__Answer answer = WIRE__ANSWER__INIT;
    answer.lane = in;
    answer.number = number;
    return answer;
}

void answer_now(job *self, const member *to, peer_id peer, Wire__Answer *answer, corf_status status,
                slice payload)
{
    Wire__View view;
    if (to != NULL) {
        view = view_for(self, to);
        answer->view = &view;
    }
    answer->status = status;
    if (status != CORF_OK)
        answer->text = (char *)error_text();
    if (peer != 0)
        outbox_send(
            self->out, &ENVELOPE(ANSWER, answer, answer),
            (packet){.peer = peer, .frames = {payload}, .frame_count = payload.owner != NULL});
    answer->view = NULL;
}

void answer_again(job *self, member *to, lane in)
{
    const exchange *last = &to->lanes[in];
    Wire__Answer answer = answer_to(in, last->number);
    answer.batches = last->batches.items;
    answer.n_batches = last->batches.count;
    if (last->status != CORF_OK)
        error_set("%s", last->text);
    answer_now(self, to, to->peer, &answer, last->status, (slice){0});
}

void answer_once(job *self, member *to, lane in, corf_status status)
{
    exchange *last = &to->lanes[in];
    last->answered = true;
    last->status = status;
    free(last->text);
    last->text = NULL;
    if (status != CORF_OK)
        must((last->text = strdup(error_text())) != NULL);
    if (in == LANE_STEP)
        to->activity = WORKING;
    self->dirty = true;
    answer_again(self, to, in);
}
