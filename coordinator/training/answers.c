#include "coordinator/training/answers.h"

Wire__View answers_view(job_answers *self, const member *to)
{
    job *job = self->job;
    const batch_queue *queue = self->manifest->queue;
    Wire__View view = WIRE__VIEW__INIT;
    view.stamp = job_stamp(job);
    view.position = self->journal->position;
    view.global_step = job->global_step;
    view.steps = to->id.role == ROLE_TRAINER ? clock_of(to)->steps : 0;
    view.generation = self->roster->generation;
    view.rollbacks = job->rollbacks;
    view.batches_lost = job->batches_lost;
    view.map_version = self->placement->map_version;
    view.checkpoints = job_has_folder(job);
    view.values_unsaved = view.checkpoints && manifest_lacks_values(self->manifest);
    view.dropped = self->manifest->catalog->dropped;
    view.folder_is_awaited = self->checkpoints->folder_is_awaited;
    view.suspect = self->suspect;
    view.rank = to->rank;
    view.world_size = (uint32_t)self->roster->trainers.count;
    view.sync = job_is_sync(job);
    view.stopped_epochs = queue->epoch + queue->stopped;
    view.heartbeat_timeout = job->config.heartbeat_timeout;
    view.orphan_timeout = job->config.orphan_timeout;
    view.durable = job->config.durable;
    return view;
}

void answers_set_suspect(job_answers *self, uint64_t incarnation)
{
    self->suspect = incarnation;
}

Wire__Answer answer_to(uint32_t channel, uint64_t number)
{
    Wire__Answer answer = WIRE__ANSWER__INIT;
    answer.channel = channel;
    answer.number = number;
    return answer;
}

void answer_stranger(job *job, peer_id peer, Wire__Answer answer, corf_status status, slice payload)
{
    answer.status = status;
    if (status != CORF_OK)
        answer.text = (char *)error_text();
    if (peer != 0)
        outbox_send(
            job->out, &ENVELOPE(ANSWER, answer, &answer),
            (packet){.peer = peer, .frames = {payload}, .frame_count = payload.owner != NULL});
}

void answers_send(job_answers *self, const member *to, Wire__Answer answer, slice payload)
{
    Wire__View view = answers_view(self, to);
    answer.view = &view;
    answer_stranger(self->job, to->peer, answer, answer.status, payload);
}

void answers_repeat(job_answers *self, const member *to, rpc_channel channel)
{
    const reply_cache *last = &to->channels[channel];
    ASSERT_RULE(1, last->answered);
    Wire__Answer answer = answer_to(channel, last->number);
    answer.batches = last->batches.items;
    answer.n_batches = last->batches.count;
    answer.status = last->status;
    if (last->status != CORF_OK)
        error_set("%s", last->text);
    answers_send(self, to, answer, (slice){0});
}

void answers_conclude(job_answers *self, member *to, rpc_channel channel, corf_status status)
{
    reply_cache_remember(&to->channels[channel], status);
    self->remembered++;
    if (channel == CHANNEL_STEP)
        member_wait(to, WORKING);
    answers_repeat(self, to, channel);
}

void answers_release(job_answers *self, activity awaited, corf_status status)
{
    ASSERT(awaited != WORKING);
    EACH_TRAINER (trainer, self->roster)
        if (trainer->activity == awaited)
            answers_conclude(self, trainer, CHANNEL_STEP, status);
}

void answer_with_dismissal(job *job, peer_id peer, corf_status status, const char *text)
{
    Wire__Refusal dismissal = WIRE__REFUSAL__INIT;
    dismissal.status = status;
    dismissal.text = (char *)text;
    Wire__View view = WIRE__VIEW__INIT;
    view.dismissal = &dismissal;
    if (peer != 0)
        outbox_send(job->out, &ENVELOPE(VIEW, view, &view), (packet){.peer = peer});
}
