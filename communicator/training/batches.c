#include "communicator/training/batches.h"

#include <inttypes.h>

#include "communicator/training/leases.h"
#include "communicator/training/slots.h"

struct corf_batches {
    loop_set *loops;
    training *training;
    comm_core *core;
    loop_channel channel;
    loop_slots slots; /* They are used only in SYNC. */
    leases leases;    /* They stay empty in SYNC. */
    bool is_prepared; /* What was written before the loop is in a checkpoint, if that can be. */
    bool is_done;
    uint64_t batch;
    bool is_in_hand;  /* The program is training `batch`. */
    bool has_stepped; /* corf_batches_step() has ended a step since it was given that. */
};

static bool has_slots(const corf_batches *loop)
{
    return loop->core->step.kind == STEPS_COMMITTED;
}

static void set_running(loop_set *loops, corf_batches *loop)
{
    loops->running = loop;
    step_set_in_loop(&loops->training->core->step, loop != NULL);
}

static void forget_batches(corf_batches *loop)
{
    leases_reset(&loop->leases);
    slots_reset(&loop->slots);
    loop->is_in_hand = false;
}

void loop_set_roll_back(loop_set *loops)
{
    if (loops->running != NULL)
        forget_batches(loops->running);
}

static void free_loop(corf_batches *loop)
{
    leases_free(&loop->leases);
    slots_free(&loop->slots);
    free(loop);
}

void loop_set_free(loop_set *loops)
{
    EACH (loop, &loops->handles)
        free_loop(*loop);
    free(loops->handles.items);
}

corf_status loop_set_open(loop_set *loops, uint64_t count, int64_t epoch, corf_batches **result)
{
    comm_core *core = loops->training->core;
    if (loops->running != NULL)
        return fail(CORF_INVALID, "a batch loop is running already: finish or close it first");
    if (epoch < CORF_NEXT_EPOCH)
        return fail(CORF_INVALID, "an epoch cannot be negative");
    if (epoch >= 0 && (uint64_t)epoch < loops->passed_epochs &&
        loops->passed_rollbacks == core->rollbacks)
        return fail(CORF_INVALID,
                    "epoch %" PRId64
                    " would have no batches: this communicator is past it, and its next is %" PRIu64
                    ". Each batch loop, and each pass of any loader, is one epoch of the job: "
                    "leave out the epoch or set_epoch(), and validate outside batch loops",
                    epoch, loops->passed_epochs);
    if (core->step.kind == STEPS_COMMITTED && core->options.batches_per_step == 0)
        return fail(CORF_INVALID, "a batch loop in SYNC needs the option batches_per_step: how "
                                  "many batches make one step, whatever the number of trainers");
    if (step_is_uncommitted(&core->step))
        return fail(CORF_INVALID, "there are pushes that no step has committed: end the step "
                                  "before the batch loop");
    corf_batches *loop = malloc(sizeof *loop);
    if (loop == NULL || !list_push(&loops->handles, loop)) {
        free(loop);
        return fail_no_memory();
    }
    *loop = (corf_batches){.loops = loops,
                           .training = loops->training,
                           .core = core,
                           .channel = {.core = core,
                                       .serial = ++loops->count,
                                       .epoch = epoch >= 0 ? (uint64_t)epoch : loops->next_epoch,
                                       .count = count},
                           .slots = {.training = loops->training, .channel = &loop->channel},
                           .leases = {.training = loops->training,
                                      .channel = &loop->channel,
                                      .rejection_count = core->failures.rejection_count}};
    loops->next_epoch = loop->channel.epoch + 1;
    set_running(loops, *result = loop);
    return CORF_OK;
}

uint64_t corf_batches_epoch(const corf_batches *loop)
{
    return loop != NULL ? loop->channel.epoch : 0;
}

/* ---- Slots, in SYNC ---- */

static corf_status report_slot(corf_batches *loop, waiter *waiting, bool reports_only)
{
    if (loop->is_in_hand)
        TRY(slots_report(&loop->slots, waiting, loop->batch, reports_only));
    loop->is_in_hand = false;
    return CORF_OK;
}

static corf_status take_slot(corf_batches *loop, waiter *waiting)
{
    TRY(report_slot(loop, waiting, false));
    return slots_take(&loop->slots, waiting, &loop->batch);
}

static corf_status end_slot(corf_batches *loop, waiter *waiting)
{
    TRY(report_slot(loop, waiting, true));
    if (loop->channel.is_parked)
        return slots_await_answer(&loop->slots, waiting);
    if (!loop->core->step.current.any || loop->core->step.is_undone)
        return CORF_OK;
    return fail(CORF_INVALID, "a batch is one step in SYNC, and this batch's has ended: its later "
                              "pushes belong to the next batch");
}

/* ---- Leased batches ---- */

/* Whether corf_batches_step() has ended all the work on the batch in hand so far. */
static bool has_ended_its_steps(const corf_batches *loop)
{
    return loop->has_stepped && !loop->core->step.current.any;
}

static corf_status end_leased_batch(corf_batches *loop, waiter *waiting)
{
    ASSERT(loop->is_in_hand && !has_slots(loop));
    uint64_t exchange_count = loop->core->step.exchange_count;
    bool needs_step = !has_ended_its_steps(loop);
    if (needs_step)
        TRY(step_finish(loop->training, waiting));
    leases_note_trained(&loop->leases, loop->batch, exchange_count);
    loop->is_in_hand = false;
    return needs_step ? step_report(loop->training, waiting) : CORF_OK;
}

static corf_status take_leased_batch(corf_batches *loop, waiter *waiting)
{
    TRY(loop->is_in_hand ? end_leased_batch(loop, waiting) : step_resume(loop->training, waiting));
    return leases_take(&loop->leases, waiting, &loop->batch);
}

/* ---- The calls on a loop ---- */

static corf_status check_no_rejection(const corf_batches *loop)
{
    const pending_failures *failures = &loop->core->failures;
    if (loop->leases.rejection_count == failures->rejection_count)
        return CORF_OK;
    return fail_within(failure_raise(&failures->last_rejection),
                       "the loop cannot go on, and its batches must be given back");
}

/* A loop cannot redo what came before it, so that needs a checkpoint. If the checkpoint fails, the
 * coordinator says so, and any rollback is then reported to the program. */
static corf_status prepare(corf_batches *loop, waiter *waiting)
{
    training *work = loop->training;
    if (!loop->is_prepared && loop->core->session.view.checkpoints &&
        work->changes > work->saved_changes) {
        uint64_t changes = work->changes;
        TRY(training_flush(work, waiting));
        corf_status status = training_await_checkpoint(work, waiting, changes, &(uint64_t){0});
        if (wait_can_resume(status))
            return status;
    }
    loop->is_prepared = true;
    return core_check_running(loop->core);
}

static corf_status take_batch(corf_batches *loop, waiter *waiting)
{
    corf_status status = CORF_ROLLED_BACK;
    while (status == CORF_ROLLED_BACK) {
        (void)step_drop_undone(loop->training);
        TRY(failures_report(&loop->core->failures, LOST_WORK));
        status = has_slots(loop) ? take_slot(loop, waiting) : take_leased_batch(loop, waiting);
    }
    (void)step_drop_undone(loop->training); /* The new batch is from after every rollback so far. */
    return status;
}

/* Takes the result of asking the coordinator, and ends the loop if that is CORF_DONE. */
static corf_status note_result(corf_batches *loop, waiter *waiting, corf_status status)
{
    loop_set *loops = loop->loops;
    if (status == CORF_DONE) {
        TRY(training_flush(loop->training, waiting));
        loop->is_done = true;
        if (loops->running != NULL)
            set_running(loops, NULL);
        error_set("the loop has no more batches");
    }
    if (status == CORF_OK || status == CORF_DONE) {
        loops->passed_epochs = loop->channel.epoch + loop->is_done;
        loops->passed_rollbacks = loop->core->rollbacks;
    }
    return status;
}

typedef corf_status loop_action(corf_batches *loop, waiter *waiting, uint64_t *batch);

/* A whole public call, which does `action` with a channel taken, unless the loop is over. */
static corf_status call_on_channel(corf_batches *loop, rpc_channel channel, const char *what,
                                   loop_action *action, uint64_t *batch)
{
    TRY(core_enter(loop->core));
    waiter waiting = wait_for(loop->core, what);
    corf_status status = control_take(&waiting, channel);
    if (status == CORF_OK) {
        status =
            loop->is_done ? fail(CORF_DONE, "the loop is over") : action(loop, &waiting, batch);
        core_release_channel(loop->core, channel);
    }
    return core_leave(loop->core, status);
}

static corf_status next_batch(corf_batches *loop, waiter *waiting, uint64_t *batch)
{
    TRY(check_no_rejection(loop));
    TRY(prepare(loop, waiting));
    TRY(note_result(loop, waiting, take_batch(loop, waiting)));
    loop->is_in_hand = true;
    loop->has_stepped = false;
    *batch = loop->batch;
    return CORF_OK;
}

corf_status corf_batches_next(corf_batches *loop, uint64_t *batch)
{
    REQUIRE(loop);
    REQUIRE(batch);
    return call_on_channel(loop, CHANNEL_STEP, "the next batch", next_batch, batch);
}

/* A rollback is left for the next batch to deal with. */
static corf_status end_step(corf_batches *loop, waiter *waiting, uint64_t *no_batch)
{
    (void)no_batch;
    TRY(check_no_rejection(loop));
    corf_status status =
        has_slots(loop) ? end_slot(loop, waiting) : step_end(loop->training, waiting);
    loop->has_stepped = status == CORF_OK;
    return status == CORF_ROLLED_BACK ? CORF_OK : note_result(loop, waiting, status);
}

corf_status corf_batches_step(corf_batches *loop)
{
    REQUIRE(loop);
    return call_on_channel(loop, CHANNEL_STEP, "the end of the step", end_step, NULL);
}

static corf_status reserve(corf_batches *loop, waiter *waiting, uint64_t *batch)
{
    return has_slots(loop) ? slots_reserve(&loop->slots, waiting, batch)
                           : leases_reserve(&loop->leases, waiting, batch);
}

corf_status corf_batches_reserve(corf_batches *loop, uint64_t *batch)
{
    REQUIRE(loop);
    REQUIRE(batch);
    return call_on_channel(loop, CHANNEL_LEASE, "a batch to reserve", reserve, batch);
}

corf_status corf_batches_stop(corf_batches *loop)
{
    REQUIRE(loop);
    comm_core *core = loop->core;
    TRY(core_enter(core));
    /* After a rollback, the reason to stop lay in work that is undone. It will arise again. */
    if (loop->is_done || (core->step.is_undone && loop->is_prepared))
        return core_leave(core, CORF_OK);
    Wire__Batches message = loop_channel_message(&loop->channel, WIRE__BATCHES__ACTION__STOP);
    slots_decline(&loop->slots, &message);
    corf_status status =
        control_ask(core, "the loop to stop", &REQUEST(BATCHES, batches, &message));
    return core_leave(core, status == CORF_ROLLED_BACK ? CORF_OK : status);
}

/* ---- Leaving ---- */

static corf_status give_back(corf_batches *loop, waiter *waiting)
{
    failure finishing = {0};
    failure_keep(&finishing, leases_finish_trained(&loop->leases, waiting));
    if (wait_was_rolled_back(waiting))
        forget_batches(loop);
    Wire__Batches message = loop_channel_message(&loop->channel, WIRE__BATCHES__ACTION__CLOSE);
    message.finished = loop->leases.finished.items;
    message.n_finished = loop->leases.finished.count;
    message.dropped = &loop->batch;
    message.n_dropped = loop->is_in_hand;
    TRY(control_send(loop->core, CHANNEL_STEP, &REQUEST(BATCHES, batches, &message)));
    TRY(failure_raise(&finishing));
    return control_await(waiting, CHANNEL_STEP);
}

corf_status loop_set_leave(loop_set *loops, waiter *waiting)
{
    corf_batches *loop = loops->running;
    if (loop == NULL)
        return CORF_OK;
    set_running(loops, NULL);
    loop->is_done = true;
    if (loop->is_in_hand && has_ended_its_steps(loop))
        TRY(end_leased_batch(loop, waiting));
    if (loop->is_in_hand || loop->core->step.is_undone)
        step_drop(loop->training);
    if (!loop->channel.is_known)
        return CORF_OK;
    /* The loop will not be there to redo its batches, so they count as the program's change. */
    (void)training_count_change(loop->training, CORF_OK);
    step_set_phase(&loop->core->step, STEP_OPEN);
    return give_back(loop, waiting);
}

corf_status corf_batches_close(corf_batches *loop)
{
    if (loop == NULL)
        return CORF_OK;
    loop_set *loops = loop->loops;
    comm_core *core = loop->core;
    TRY(core_enter_even_if_ended(core));
    waiter waiting = wait_for(core, "batches to be given back");
    bool leaves = core_check_running(core) == CORF_OK && loops->running == loop;
    corf_status status = leaves ? loop_set_leave(loops, &waiting) : CORF_OK;
    if (core->is_stopping && !core->has_stopped)
        return core_leave(core, status); /* The thread that is stopping may be using the loop. */
    if (loops->running == loop)
        set_running(loops, NULL);
    for (size_t i = 0; i < loops->handles.count; i++)
        if (loops->handles.items[i] == loop)
            list_remove(&loops->handles, i, 1);
    free_loop(loop);
    return core_leave(core, status);
}

/* This may withdraw a request for a lease, whose batches go back when the trainer leaves. It need
 * not wait, because the farewell follows on the same connection. */
corf_status loop_set_interrupt(loop_set *loops)
{
    comm_core *core = loops->training->core;
    if (loops->count == 0 || core_check_running(core) != CORF_OK)
        return CORF_OK;
    Wire__Batches message = WIRE__BATCHES__INIT;
    message.action = WIRE__BATCHES__ACTION__CLOSE;
    message.interrupts_run = true;
    return control_send(core, CHANNEL_LEASE, &REQUEST(BATCHES, batches, &message));
}
