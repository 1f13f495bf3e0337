#include "communicator/training/slots.h"

void slots_reset(loop_slots *self)
{
    self->reserved.count = 0;
    self->is_granted = self->has_spare = self->is_exhausted = false;
}

void slots_free(loop_slots *self)
{
    free(self->reserved.items);
}

static uint64_t step_of(const loop_slots *self, uint64_t batch)
{
    return batch / self->training->core->options.batches_per_step;
}

/* Guesses how many commits lie between `batch` and this trainer's next one. Without a reservation,
 * the trainers are taken to get the slots in turn. */
static uint64_t commits_before_next(const loop_slots *self, uint64_t batch)
{
    uint64_t next = UINT64_MAX;
    EACH (reserved, &self->reserved)
        next = MIN(next, *reserved);
    if (self->reserved.count > 0)
        return next > batch ? step_of(self, next) - step_of(self, batch) : 0;
    next = batch + self->training->core->session.view.world_size;
    return next >= self->channel->count || step_of(self, next) > step_of(self, batch);
}

static Wire__Batches take_message(loop_slots *self)
{
    Wire__Batches message = loop_channel_message(self->channel, WIRE__BATCHES__ACTION__TAKE);
    message.wait = true;
    message.want = self->has_asked = self->reads_ahead && !self->has_spare;
    return message;
}

corf_status slots_report(loop_slots *self, waiter *waiting, uint64_t batch, bool reports_only)
{
    Wire__Batches message = take_message(self);
    message.steps++;
    message.finished = &batch;
    message.n_finished = 1;
    message.reports_only = reports_only;
    message.contribution = self->training->core->step.current.contribution;
    TRY(step_submit(self->training, waiting, &REQUEST(BATCHES, batches, &message),
                    commits_before_next(self, batch)));
    loop_channel_note_parked(self->channel);
    return CORF_OK;
}

/* Reservations only guide guesses here, so one for which there is no memory is left out. */
static bool note_reserved(loop_slots *self, uint64_t batch)
{
    return self->reserved.count < MAX_LEASE && list_push(&self->reserved, batch);
}

/* A reservation in an earlier step has been taken back. */
static void note_granted(loop_slots *self, uint64_t batch)
{
    self->is_granted = true;
    self->granted = batch;
    for (size_t i = self->reserved.count; i-- > 0;) {
        uint64_t reserved = self->reserved.items[i];
        if (reserved != batch && step_of(self, reserved) >= step_of(self, batch))
            continue;
        self->has_spare &= i + 1 < self->reserved.count;
        list_remove(&self->reserved, i, 1);
    }
}

/* Sends `message` unless a request is parked. An answer has any slot, and then any reservation. */
static corf_status poll_for_slot(loop_slots *self, waiter *waiting, Wire__Batches *message)
{
    TRY(loop_channel_poll(self->channel, waiting, message));
    const rpc_call *answer = &waiting->core->session.calls[CHANNEL_STEP];
    if (answer->batch_count > 2)
        return fail(CORF_CORRUPT, "the coordinator has given %zu slots at once",
                    answer->batch_count);
    if (answer->batch_count == 0)
        return CORF_OK;
    note_granted(self, answer->batches[0]);
    self->is_exhausted = self->has_asked && answer->batch_count == 1;
    if (answer->batch_count == 2)
        self->has_spare = note_reserved(self, answer->batches[1]);
    return CORF_OK;
}

corf_status slots_await_answer(loop_slots *self, waiter *waiting)
{
    ASSERT(self->channel->is_parked);
    return poll_for_slot(self, waiting, &(Wire__Batches)WIRE__BATCHES__INIT);
}

corf_status slots_take(loop_slots *self, waiter *waiting, uint64_t *batch)
{
    if (self->channel->is_parked)
        TRY(slots_await_answer(self, waiting));
    /* Whether a slot that has waited for the program may still begin is the coordinator's to say.
     */
    else if (waiting->core->session.view.stopped_epochs > self->channel->epoch)
        self->is_granted = false;
    while (!self->is_granted) {
        Wire__Batches message = take_message(self);
        TRY(poll_for_slot(self, waiting, &message));
    }
    self->is_granted = self->reads_ahead = false;
    *batch = self->granted;
    return CORF_OK;
}

/* A reservation that a time-out has left is still this trainer's. It simply comes unannounced. */
static corf_status ask_for_reservation(loop_slots *self, waiter *waiting, uint64_t *batch)
{
    comm_core *core = waiting->core;
    Wire__Batches message = loop_channel_message(self->channel, WIRE__BATCHES__ACTION__RESERVE);
    TRY(control_send(core, CHANNEL_LEASE, &REQUEST(BATCHES, batches, &message)));
    TRY(control_await(waiting, CHANNEL_LEASE));
    const rpc_call *answer = &core->session.calls[CHANNEL_LEASE];
    if (!control_is_current(core, answer))
        return CORF_DONE;
    TRY(failure_raise(&answer->outcome));
    if (answer->batch_count == 0)
        return CORF_DONE;
    *batch = answer->batches[0];
    /* A spare that has come meanwhile stays the last. */
    if (note_reserved(self, *batch) && self->has_spare) {
        uint64_t *last = &self->reserved.items[self->reserved.count - 1];
        last[0] = last[-1];
        last[-1] = *batch;
    }
    return CORF_OK;
}

corf_status slots_reserve(loop_slots *self, waiter *waiting, uint64_t *batch)
{
    self->reads_ahead = true;
    if (self->has_spare) {
        self->has_spare = false;
        *batch = self->reserved.items[self->reserved.count - 1];
        return CORF_OK;
    }
    corf_status status = self->is_exhausted ? CORF_DONE : ask_for_reservation(self, waiting, batch);
    return status == CORF_DONE ? fail(status, "there is no batch to reserve now") : status;
}

void slots_decline(loop_slots *self, Wire__Batches *stop)
{
    stop->dropped = &self->granted;
    stop->n_dropped = self->is_granted;
    self->is_granted = self->has_spare = false;
}
