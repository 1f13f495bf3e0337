#include "communicator/training/leases.h"

/* A lease should last about this long: enough for a slow link, and little to redo after a death. */
static const nanoseconds lease_time = 100 * MILLISECOND;

enum { MOST_WANTED = 64 };

void leases_reset(leases *self)
{
    self->leased.count = self->trained.count = self->finished.count = 0;
    self->reserved = self->reported = 0;
    self->is_asking = false;
}

void leases_free(leases *self)
{
    free(self->leased.items);
    free(self->trained.items);
    free(self->finished.items);
}

static corf_status take_grant(leases *self, const rpc_call *answer)
{
    TRY(failure_raise(&answer->outcome));
    if (!list_room(&self->leased, answer->batch_count))
        return fail_no_memory();
    for (size_t i = 0; i < answer->batch_count; i++)
        self->leased.items[self->leased.count++] = answer->batches[i];
    self->last_grant = answer->batch_count;
    ASSERT(self->reported <= self->finished.count);
    list_remove(&self->finished, 0, self->reported);
    self->reported = 0;
    return CORF_OK;
}

/* Takes in the answer in CHANNEL_LEASE if it has come, or with `waits`, when it has. */
static corf_status collect_grant(leases *self, waiter *waiting, bool waits)
{
    const rpc_call *answer = &waiting->core->session.calls[CHANNEL_LEASE];
    while (waits && self->is_asking && answer->pending)
        TRY(wait_more(waiting, AWAIT_COORDINATOR));
    if (!self->is_asking || answer->pending)
        return CORF_OK;
    self->is_asking = false;
    return take_grant(self, answer);
}

void leases_note_trained(leases *self, uint64_t batch, uint64_t exchange_count)
{
    const comm_core *core = self->training->core;
    uint64_t last_write =
        mode_trains_locally(self->training->mode) ? UINT64_MAX : core->step.sealed.last_write;
    ASSERT(self->trained.count < self->trained.capacity); /* leases_take() has made room. */
    self->trained.items[self->trained.count++] = (trained_batch){batch, last_write, exchange_count};
    nanoseconds duration = core_now(core) - self->taken_at;
    self->pace = (self->pace == 0 ? duration : (3 * self->pace + duration) / 4) + 1;
}

static corf_status list_finished(leases *self)
{
    const comm_core *core = self->training->core;
    const write_queue *writes = &self->training->tables->writes;
    EACH (entry, &self->trained)
        if (entry->last_write == UINT64_MAX && entry->exchange_count < core->step.exchange_count)
            entry->last_write = writes->last_serial;
    while (self->trained.count > 0 && self->rejection_count == core->failures.rejection_count) {
        trained_batch oldest = self->trained.items[0];
        if (oldest.last_write == UINT64_MAX || !write_queue_is_done(writes, oldest.last_write))
            break;
        if (!list_push(&self->finished, oldest.batch))
            return fail_no_memory();
        list_remove(&self->trained, 0, 1);
    }
    return CORF_OK;
}

corf_status leases_finish_trained(leases *self, waiter *waiting)
{
    training *work = self->training;
    if (mode_trains_locally(work->mode) && self->trained.count > 0)
        TRY(work->mode->flush(waiting, work->tables));
    TRY(list_finished(self));
    if (self->trained.count > 0)
        TRY(write_queue_await(&work->tables->writes, waiting,
                              self->trained.items[self->trained.count - 1].last_write));
    TRY(failures_report(&work->core->failures, FAILED_WRITE));
    return list_finished(self);
}

static Wire__Batches take_message(leases *self)
{
    Wire__Batches message = loop_channel_message(self->channel, WIRE__BATCHES__ACTION__TAKE);
    message.want = self->pace > 0 ? (uint32_t)MIN(lease_time / self->pace + 1, MOST_WANTED) : 1;
    message.want = MAX(message.want, 2 * (uint32_t)self->reserved); /* This keeps a reader ahead. */
    message.finished = self->finished.items;
    message.n_finished = self->reported = self->finished.count;
    return message;
}

static corf_status ask_for_more(leases *self)
{
    TRY(list_finished(self));
    Wire__Batches message = take_message(self);
    TRY(control_send(self->training->core, CHANNEL_LEASE, &REQUEST(BATCHES, batches, &message)));
    self->is_asking = true;
    return CORF_OK;
}

/* After a stop, batches that have not begun are reported as finished: no one will train them. */
static corf_status drop_if_stopped(leases *self)
{
    if (self->training->core->session.view.stopped_epochs <= self->channel->epoch)
        return CORF_OK;
    if (!list_room(&self->finished, self->leased.count))
        return fail_no_memory();
    EACH (batch, &self->leased)
        self->finished.items[self->finished.count++] = *batch;
    self->leased.count = self->reserved = 0;
    return CORF_OK;
}

/* A trainer reports all its batches before it waits for one, or the epoch could never end. */
static corf_status wait_for_batch(leases *self, waiter *waiting)
{
    if (!self->channel->is_parked) {
        TRY(leases_finish_trained(self, waiting));
        TRY(collect_grant(self, waiting, true));
        if (self->leased.count > 0)
            return CORF_OK;
    }
    Wire__Batches message = take_message(self);
    TRY(loop_channel_poll(self->channel, waiting, &message));
    return take_grant(self, &waiting->core->session.calls[CHANNEL_STEP]);
}

corf_status leases_take(leases *self, waiter *waiting, uint64_t *batch)
{
    if (!list_room(&self->trained, 1))
        return fail_no_memory();
    TRY(collect_grant(self, waiting, self->leased.count == 0));
    TRY(drop_if_stopped(self));
    while (self->leased.count == 0) {
        TRY(wait_for_batch(self, waiting));
        TRY(drop_if_stopped(self));
    }
    ASSERT(self->reserved <= self->leased.count);
    bool is_low = self->leased.count - 1 <= MAX(self->last_grant / 2, self->reserved);
    if (is_low && !self->is_asking && !waiting->core->channel_is_taken[CHANNEL_LEASE])
        TRY(ask_for_more(self));
    *batch = self->leased.items[0];
    list_remove(&self->leased, 0, 1);
    self->reserved -= self->reserved > 0;
    self->taken_at = core_now(waiting->core);
    return CORF_OK;
}

corf_status leases_reserve(leases *self, waiter *waiting, uint64_t *batch)
{
    TRY(collect_grant(self, waiting, self->reserved == self->leased.count));
    if (self->reserved == self->leased.count && !self->channel->is_parked &&
        self->reserved < MAX_LEASE) {
        TRY(ask_for_more(self));
        TRY(collect_grant(self, waiting, true));
    }
    if (self->reserved == self->leased.count)
        return fail(CORF_DONE, "there is no batch to reserve now");
    *batch = self->leased.items[self->reserved++];
    return CORF_OK;
}
