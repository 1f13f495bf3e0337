/* Batch loops. In SYNC, each batch is a slot that the coordinator gives out and commits. */
#include <inttypes.h>

#include "communicator/loop.h"

void loop_free(corf_batches *loop)
{
    free(loop->leased.items);
    free(loop->trained.items);
    free(loop->finished.items);
    free(loop);
}

void loop_start_over(corf_batches *loop)
{
    loop->leased.count = loop->trained.count = loop->finished.count = 0;
    loop->announced = loop->told = 0;
    loop->in_hand = loop->granted = loop->leasing = false;
}

Wire__Batches loop_message(corf_batches *loop, Wire__Batches__Action action)
{
    Wire__Batches message = WIRE__BATCHES__INIT;
    message.action = action;
    message.loop = loop->serial;
    message.epoch = loop->epoch;
    message.count = loop->count;
    message.steps = loop->comm->talk.steps;
    loop->entered = true;
    return message;
}

corf_status loop_park(waiter *waiting, corf_batches *loop, Wire__Batches *message)
{
    message->wait = true;
    if (!loop->parked)
        TRY(lane_ask(loop->comm, LANE_STEP, &REQUEST(BATCHES, batches, message)));
    loop->comm->phase = STEP_NONE; /* a barrier that timed out is withdrawn by that */
    loop->parked = true;
    TRY(lane_await(waiting, LANE_STEP));
    loop->parked = false;
    const call *answer = &loop->comm->talk.calls[LANE_STEP];
    return call_is_current(loop->comm, answer) ? failure_raise(&answer->outcome)
                                               : rollback_announce(loop->comm);
}

static corf_status open_loop(corf_comm *comm, uint64_t count, int64_t epoch, corf_batches **made)
{
    if (comm->loop != NULL)
        return fail(CORF_INVALID, "a batch loop is running already: finish or close it first");
    if (epoch < CORF_NEXT_EPOCH)
        return fail(CORF_INVALID, "an epoch cannot be negative");
    if (epoch >= 0 && (uint64_t)epoch < comm->epochs_passed && comm->passed_in == comm->rollbacks)
        return fail(CORF_INVALID,
                    "epoch %" PRId64
                    " would have no batches: this communicator is past it, and its next is %" PRIu64
                    ". Each batch loop, and each pass of any loader, is one epoch of the job: "
                    "leave out the epoch or set_epoch(), and validate outside batch loops",
                    epoch, comm->epochs_passed);
    if (comm->mode->commits && comm->options.batches_per_step == 0)
        return fail(CORF_INVALID, "a batch loop in SYNC needs the option batches_per_step: how "
                                  "many batches make one step, whatever the number of trainers");
    if (step_is_uncommitted(comm))
        return fail(CORF_INVALID, "there are pushes that no step has committed: end the step "
                                  "before the batch loop");
    corf_batches *loop = malloc(sizeof *loop);
    if (loop == NULL || !list_push(&comm->loops, loop)) {
        free(loop);
        return fail_no_memory();
    }
    *loop = (corf_batches){.comm = comm,
                           .serial = ++comm->loop_count,
                           .epoch = epoch >= 0 ? (uint64_t)epoch : comm->next_epoch,
                           .count = count,
                           .refusals = comm->refusals};
    comm->next_epoch = loop->epoch + 1;
    *made = comm->loop = loop;
    return CORF_OK;
}

corf_status corf_batches_open(corf_comm *comm, uint64_t count, int64_t epoch, corf_batches **loop)
{
    REQUIRE(comm);
    REQUIRE(loop);
    *loop = NULL;
    TRY(comm_enter_as_trainer(comm, "a batch loop"));
    return comm_leave(comm, open_loop(comm, count, epoch, loop));
}

/* Reports the batch in hand, if any, and waits for the next slot or only for the commit. */
static corf_status exchange_slot(waiter *waiting, corf_batches *loop, bool reports_only)
{
    corf_comm *comm = loop->comm;
    bool reports = loop->in_hand;
    if (reports) {
        TRY(step_finish(waiting));
        loop->in_hand = false;
    }
    Wire__Batches message = loop_message(loop, WIRE__BATCHES__ACTION__TAKE);
    message.finished = &loop->batch;
    message.n_finished = reports;
    message.reports_only = reports_only;
    message.contribution = reports ? comm->ending.contribution : 0;
    TRY(loop_park(waiting, loop, &message));
    const call *answer = &comm->talk.calls[LANE_STEP];
    if (answer->batch_count > 1)
        return fail(CORF_CORRUPT, "the coordinator has given %zu slots at once",
                    answer->batch_count);
    /* The answer may be to the other kind of request, which a time-out had left. */
    loop->granted = answer->batch_count == 1;
    if (loop->granted)
        loop->batch = answer->batches[0];
    return CORF_OK;
}

static corf_status next_slot(waiter *waiting, corf_batches *loop)
{
    while (!loop->granted)
        TRY(exchange_slot(waiting, loop, false));
    loop->granted = false;
    return CORF_OK;
}

/* A rollback is not to leave the loop, so it needs a checkpoint of what came before. If that fails,
 * the coordinator says so, and a rollback will. */
static corf_status prepare(waiter *waiting, corf_batches *loop)
{
    corf_comm *comm = loop->comm;
    if (!loop->prepared && comm->talk.view.checkpoints && comm->plain_changes > comm->plain_saved) {
        TRY(comm_flush(waiting));
        corf_status status = checkpoint_await(waiting, &(uint64_t){0});
        if (status == CORF_TIMEOUT || status == CORF_INTERRUPTED)
            return status;
    }
    loop->prepared = true;
    return comm_check_running(comm);
}

static corf_status take_batch(waiter *waiting, corf_batches *loop)
{
    corf_comm *comm = loop->comm;
    corf_status status = CORF_ROLLED_BACK;
    while (status == CORF_ROLLED_BACK) {
        (void)rollback_drop_step(comm);
        TRY(rollback_take_losses(comm));
        status = comm->mode->commits ? next_slot(waiting, loop) : leases_next(waiting, loop);
    }
    (void)rollback_drop_step(comm); /* the new batch is from after any rollback so far */
    return status;
}

static corf_status check_unspoiled(const corf_batches *loop)
{
    if (loop->refusals == loop->comm->refusals)
        return CORF_OK;
    corf_status status = failure_raise(&loop->comm->refusal);
    return fail_within(status, "the loop cannot go on, and its batches must be given back");
}

/* Takes the result of asking the coordinator, and ends the loop if that is CORF_DONE. */
static corf_status note_progress(waiter *waiting, corf_batches *loop, corf_status status)
{
    corf_comm *comm = loop->comm;
    if (status == CORF_DONE) {
        TRY(comm_flush(waiting));
        loop->done = true;
        comm->loop = NULL;
        error_set("the loop has no more batches");
    }
    if (status == CORF_OK || status == CORF_DONE) {
        comm->epochs_passed = loop->epoch + loop->done;
        comm->passed_in = comm->rollbacks;
    }
    return status;
}

/* Does `action` in a lane, unless the loop is over. */
static corf_status in_lane(corf_batches *loop, lane in, const char *what,
                           corf_status (*action)(waiter *, corf_batches *, uint64_t *),
                           uint64_t *batch)
{
    corf_comm *comm = loop->comm;
    TRY(comm_enter(comm));
    waiter waiting = wait_for(comm, what);
    corf_status status = lane_take(&waiting, in);
    if (status == CORF_OK) {
        status = loop->done ? fail(CORF_DONE, "the loop is over") : action(&waiting, loop, batch);
        lane_give_back(comm, in);
    }
    return comm_leave(comm, status);
}

static corf_status next(waiter *waiting, corf_batches *loop, uint64_t *batch)
{
    TRY(check_unspoiled(loop));
    TRY(prepare(waiting, loop));
    TRY(note_progress(waiting, loop, take_batch(waiting, loop)));
    loop->in_hand = true;
    loop->stepped = false;
    *batch = loop->batch;
    return CORF_OK;
}

corf_status corf_batches_next(corf_batches *loop, uint64_t *batch)
{
    REQUIRE(loop);
    REQUIRE(batch);
    return in_lane(loop, LANE_STEP, "the next batch", next, batch);
}

static corf_status end_slot(waiter *waiting, corf_batches *loop)
{
    if (loop->in_hand || loop->parked)
        return exchange_slot(waiting, loop, true);
    if (!loop->comm->step.pushed || loop->comm->undone)
        return CORF_OK;
    return fail(CORF_INVALID, "a batch is one step in SYNC, and this batch's has ended: its later "
                              "pushes belong to the next batch");
}

/* A rollback is left for the next batch to deal with. */
static corf_status step_in_loop(waiter *waiting, corf_batches *loop, uint64_t *no_batch)
{
    (void)no_batch;
    TRY(check_unspoiled(loop));
    corf_status status = loop->comm->mode->commits ? end_slot(waiting, loop) : step_end(waiting);
    loop->stepped = status == CORF_OK;
    return status == CORF_ROLLED_BACK ? CORF_OK : note_progress(waiting, loop, status);
}

corf_status corf_batches_step(corf_batches *loop)
{
    REQUIRE(loop);
    return in_lane(loop, LANE_STEP, "the end of the step", step_in_loop, NULL);
}

/* A reservation that a time-out has left is still the trainer's, and simply comes unannounced. */
static corf_status reserve(waiter *waiting, corf_batches *loop, uint64_t *batch)
{
    if (!loop->comm->mode->commits)
        return leases_reserve(waiting, loop, batch);
    Wire__Batches message = loop_message(loop, WIRE__BATCHES__ACTION__RESERVE);
    TRY(lane_ask(loop->comm, LANE_LEASE, &REQUEST(BATCHES, batches, &message)));
    TRY(lane_await(waiting, LANE_LEASE));
    const call *answer = &loop->comm->talk.calls[LANE_LEASE];
    bool current = call_is_current(loop->comm, answer);
    if (current)
        TRY(failure_raise(&answer->outcome));
    if (!current || answer->batch_count == 0)
        return fail(CORF_DONE, "there is no batch to reserve now");
    *batch = answer->batches[0];
    return CORF_OK;
}

corf_status corf_batches_reserve(corf_batches *loop, uint64_t *batch)
{
    REQUIRE(loop);
    REQUIRE(batch);
    return in_lane(loop, LANE_LEASE, "a batch to reserve", reserve, batch);
}

corf_status corf_batches_stop(corf_batches *loop)
{
    REQUIRE(loop);
    corf_comm *comm = loop->comm;
    TRY(comm_enter(comm));
    /* The reason to stop lay in work that has been undone, and will arise again. */
    if (loop->done || (comm->undone && loop->prepared))
        return comm_leave(comm, CORF_OK);
    waiter waiting = wait_for(comm, "the loop to stop");
    Wire__Batches message = loop_message(loop, WIRE__BATCHES__ACTION__STOP);
    const call *answer;
    corf_status status =
        comm_call(&waiting, &REQUEST(BATCHES, batches, &message), (slice){0}, &answer);
    return comm_leave(comm, status == CORF_ROLLED_BACK ? CORF_OK : status);
}

uint64_t corf_batches_epoch(const corf_batches *loop)
{
    return loop != NULL ? loop->epoch : 0;
}

static corf_status give_back(waiter *waiting, corf_batches *loop)
{
    corf_comm *comm = loop->comm;
    failure unsettled = {0};
    failure_keep(&unsettled, leases_settle(waiting, loop));
    if (wait_was_rolled_back(waiting))
        loop_start_over(loop);
    Wire__Batches message = loop_message(loop, WIRE__BATCHES__ACTION__CLOSE);
    message.finished = loop->finished.items;
    message.n_finished = loop->finished.count;
    message.dropped = &loop->batch;
    message.n_dropped = loop->in_hand;
    TRY(lane_ask(comm, LANE_STEP, &REQUEST(BATCHES, batches, &message)));
    TRY(failure_raise(&unsettled));
    return lane_await(waiting, LANE_STEP);
}

corf_status loop_leave(waiter *waiting)
{
    corf_comm *comm = waiting->comm;
    corf_batches *loop = comm->loop;
    if (loop == NULL)
        return CORF_OK;
    comm->loop = NULL;
    loop->done = true;
    if (loop->in_hand && leases_batch_has_stepped(loop))
        TRY(leases_end_batch(waiting, loop));
    if (loop->in_hand || comm->undone)
        step_drop(comm);
    if (!loop->entered)
        return CORF_OK;
    comm->plain_changes++; /* it will not be there to redo its batches */
    comm->phase = STEP_NONE;
    return give_back(waiting, loop);
}

corf_status corf_batches_close(corf_batches *loop)
{
    if (loop == NULL)
        return CORF_OK;
    corf_comm *comm = loop->comm;
    TRY(comm_check_process(comm));
    pthread_mutex_lock(&comm->lock);
    waiter waiting = wait_for(comm, "batches to be given back");
    bool running = comm_check_running(comm) == CORF_OK;
    corf_status status = comm->loop == loop && running ? loop_leave(&waiting) : CORF_OK;
    if (comm->closing && !comm->stopped)
        return comm_leave(comm, status); /* the thread that is stopping may be using it */
    if (comm->loop == loop)
        comm->loop = NULL;
    for (size_t i = 0; i < comm->loops.count; i++)
        if (comm->loops.items[i] == loop)
            list_remove(&comm->loops, i, 1);
    loop_free(loop);
    return comm_leave(comm, status);
}
