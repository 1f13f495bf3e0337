#include "coordinator/training/loops.h"

/* A trainer's latest loop. */
typedef struct trainer_loop {
    uint64_t loop; /* counts its loops; 0 before the first */
    uint64_t epoch, batch_count;
    uint32_t want;     /* how many batches it would like to lease; in SYNC, whether to reserve */
    bool reports_only; /* it waits for its step's commit, and not for a slot */
} trainer_loop;

DEFINE_FACET(loop_of, trainer_loop, FACET_LOOP)

static bool agrees_with_queue(const batch_loops *self, const member *trainer)
{
    const trainer_loop *loop = loop_of(trainer);
    return loop->epoch == self->queue->epoch && loop->batch_count == self->queue->count;
}

static bool is_in_open_epoch(const batch_loops *self, const member *trainer)
{
    return clock_of(trainer)->in_loop && queue_is_open(self->queue) &&
           agrees_with_queue(self, trainer);
}

/* An unfinished epoch is given up only when no trainer is in it, or on its way to it. */
static bool is_epoch_wanted(const batch_loops *self)
{
    if (!queue_is_open(self->queue))
        return false;
    EACH_TRAINER (trainer, self->roster) {
        bool is_behind =
            loop_of(trainer)->loop == 0 || loop_of(trainer)->epoch < self->queue->epoch;
        if (is_in_open_epoch(self, trainer) ||
            (is_behind && (trainer->activity == WORKING || trainer->activity == WANTS_BATCH)))
            return true;
    }
    return false;
}

void loops_reset(batch_loops *self)
{
    self->closing = self->opening = 0;
}

static bool is_resolved(const batch_loops *self, uint64_t checkpoint)
{
    return !job_has_folder(self->job) ||
           (checkpoint != 0 && checkpoints_outcome(self->checkpoints, checkpoint) != CORF_OK);
}

static void open_next_epoch(batch_loops *self)
{
    batch_queue *queue = self->queue;
    const trainer_loop *next = NULL;
    EACH_TRAINER (trainer, self->roster) {
        const trainer_loop *loop = loop_of(trainer);
        if (clock_of(trainer)->in_loop && (!queue->begun || loop->epoch > queue->epoch) &&
            (next == NULL || loop->epoch < next->epoch))
            next = loop;
    }
    if (next == NULL || is_epoch_wanted(self)) {
        self->opening = 0;
        return;
    }
    if (!checkpoints_gate(self->checkpoints, &self->opening))
        return;
    ASSERT_RULE(20, is_resolved(self, self->opening));
    if (queue_is_open(queue))
        job_log(self->job, LOG_WARNING,
                "every trainer has left epoch %" PRIu64 " early, after %" PRIu64 " batches",
                queue->epoch, queue->finished);
    queue_open(queue, next->epoch, next->batch_count);
    loops_reset(self);
    run_note_new_epoch(self->run);
    clocks_level(self->roster);
    self->revision++;
}

/* Where a trainer of this job has agreed with the queue, any disagreement is among trainers, and
 * not with the run that was resumed. */
static corf_status check_loop(const batch_loops *self, const Wire__Batches *message)
{
    TRY(run_check_epoch(self->run, message->epoch));
    EACH_TRAINER (trainer, self->roster)
        if (loop_of(trainer)->loop != 0 && agrees_with_queue(self, trainer))
            return CORF_OK;
    return run_check_count(self->run, message->epoch, message->count);
}

static corf_status enter(batch_loops *self, member *trainer, const Wire__Batches *message)
{
    trainer_loop *loop = loop_of(trainer);
    if (job_is_sync(self->job) && self->job->settings.batches_per_step == 0)
        return fail(CORF_INVALID, "a batch loop in SYNC needs batches_per_step");
    if (message->loop <= loop->loop)
        return CORF_OK;
    TRY(check_loop(self, message));
    run_note_work(self->run);
    queue_release(self->queue, trainer, false);
    loop->loop = message->loop;
    loop->epoch = message->epoch;
    loop->batch_count = message->count;
    clocks_set_in_loop(trainer, true);
    clocks_resume(self->roster, trainer);
    open_next_epoch(self);
    return CORF_OK;
}

static corf_status leave(batch_loops *self, member_request *request)
{
    corf_status status = CORF_OK;
    if (is_in_open_epoch(self, request->from) && !request->is_stale)
        status = queue_take_dropped(self->queue, request->from, request->message->batches);
    queue_release(self->queue, request->from, false);
    request->fails_job = status != CORF_OK;
    return status;
}

/* A trainer that asks for a slot has none in hand. One that stops the loop names any that it has
 * been granted and has not begun, so it has begun any other. */
static void settle_held_slots(batch_loops *self, const member *trainer,
                              const Wire__Batches *message)
{
    bool asks = message->action == WIRE__BATCHES__ACTION__TAKE && message->wait;
    bool stops = message->action == WIRE__BATCHES__ACTION__STOP;
    size_t slots = MIN(self->job->settings.batches_per_step, self->queue->leases.count);
    for (size_t i = 0; i < slots; i++) {
        batch_lease *slot = &self->queue->leases.items[i];
        if (slot->holder != trainer || slot->state != LEASE_HELD)
            continue;
        bool is_named = message->n_dropped > 0 && message->dropped[0] == slot->batch;
        if (asks || (stops && is_named && slot->is_tentative))
            queue_decline(slot);
        else if (stops)
            queue_confirm(slot);
    }
}

corf_status loops_serve(batch_loops *self, member_request *request)
{
    const Wire__Batches *message = request->message->batches;
    Wire__Batches__Action action = message->action;
    member *trainer = request->from;
    trainer_loop *loop = loop_of(trainer);
    bool waits = action == WIRE__BATCHES__ACTION__TAKE && message->wait;
    if ((unsigned)action > WIRE__BATCHES__ACTION__CLOSE)
        return fail(CORF_INVALID, "malformed message: there is no action %d", action);
    if (waits && request->message->channel != CHANNEL_STEP)
        return fail(CORF_INVALID, "malformed message: only the step channel can wait");
    ASSERT_RULE(16, action == WIRE__BATCHES__ACTION__CLOSE || !request->is_stale);
    if (message->interrupts_run) {
        run_note_ending(self->run, CORF_END_INTERRUPTED);
        return CORF_OK;
    }
    /* Such a loop has been refused, and closing it is no further mistake. */
    if (action == WIRE__BATCHES__ACTION__CLOSE && check_loop(self, message) != CORF_OK)
        return CORF_OK;

    TRY(enter(self, trainer, message));
    clocks_count(self->roster, trainer, message->steps, request->is_stale);
    if (action == WIRE__BATCHES__ACTION__TAKE)
        loop->want = MIN(message->want, MAX_LEASE);
    bool is_current = message->loop == loop->loop;
    bool is_inside = is_current && is_in_open_epoch(self, trainer);
    if (is_inside && !request->is_stale)
        queue_report(self->queue, trainer, message);
    if (is_inside && job_is_sync(self->job))
        settle_held_slots(self, trainer, message);
    if (is_inside && action == WIRE__BATCHES__ACTION__TAKE)
        run_note_work(self->run);

    number_list *granted = &trainer->channels[request->message->channel].batches;
    if (waits) {
        member_wait(trainer, WANTS_BATCH);
        loop->reports_only = message->reports_only;
    } else if (action == WIRE__BATCHES__ACTION__CLOSE && is_current) {
        return leave(self, request);
    } else if (action == WIRE__BATCHES__ACTION__STOP && is_inside) {
        queue_stop(self->queue);
    } else if (action == WIRE__BATCHES__ACTION__RESERVE && is_inside && job_is_sync(self->job)) {
        queue_reserve(self->queue, trainer, granted);
    } else if (action == WIRE__BATCHES__ACTION__TAKE && is_inside && !job_is_sync(self->job)) {
        queue_lease(self->queue, trainer, loop->want, false, granted);
    }
    return CORF_OK;
}

/* With the queue in the record, what servers rescue is of one step, the batches included. */
static void commit_slots(batch_loops *self)
{
    size_t count = queue_fill(self->queue, self->job->settings.batches_per_step);
    const batch_lease *slots = self->queue->leases.items;
    for (size_t i = 0; i < count; i++)
        if (slots[i].state != LEASE_REPORTED)
            return;
    if (count == 0 || commits_are_held(self->commits))
        return;
    Wire__Commit *commit = commits_begin(self->commits, count);
    for (size_t i = 0; i < count; i++)
        commits_add(self->commits, commit, slots[i].holder, slots[i].contribution, false);
    commit->queue = job_can_save(self->job) ? queue_capture(self->queue, count) : NULL;
    commits_finish(self->commits, commit);
    queue_commit(self->queue, count);
}

static bool waits_in_epoch(const batch_loops *self, const member *trainer)
{
    return trainer->activity == WANTS_BATCH && loop_of(trainer)->epoch == self->queue->epoch;
}

/* A reservation may move the leases. */
static void announce_slot(batch_loops *self, member *trainer)
{
    if (loop_of(trainer)->want > 0)
        queue_reserve(self->queue, trainer, &trainer->channels[CHANNEL_STEP].batches);
    answers_conclude(self->answers, trainer, CHANNEL_STEP, CORF_OK);
}

/* A trainer that only reports is granted a slot that it has reserved, so that it need not ask. */
static void offer_slot(batch_loops *self, batch_lease *slot, member *trainer)
{
    number_list *granted = &trainer->channels[CHANNEL_STEP].batches;
    if (!waits_in_epoch(self, trainer) || granted->count > 0)
        return;
    if (!loop_of(trainer)->reports_only)
        queue_grant(slot, LEASE_HELD, trainer, granted);
    else if (slot->state == LEASE_RESERVED)
        queue_grant_tentatively(slot, granted);
}

/* A trainer that only reports goes on after the commit, or at once if the step needs it again. */
static bool may_go_on(const member *trainer, const batch_lease *slots, size_t count)
{
    bool is_uncommitted = false;
    for (const batch_lease *slot = slots; slot < slots + count; slot++) {
        if (slot->state == LEASE_FREE || (slot->state == LEASE_RESERVED && slot->holder == trainer))
            return true;
        is_uncommitted |= slot->holder == trainer;
    }
    return count > 0 && !is_uncommitted;
}

static void deal_slots(batch_loops *self)
{
    size_t count = queue_fill(self->queue, self->job->settings.batches_per_step);
    batch_lease *slots = self->queue->leases.items;
    for (size_t i = 0; i < count; i++)
        if (slots[i].state == LEASE_RESERVED)
            offer_slot(self, &slots[i], slots[i].holder);

    /* Starting with another trainer each step shares the work when there are fewer slots. */
    const member_list *trainers = &self->roster->trainers;
    size_t next = 0;
    for (size_t i = 0; i < trainers->count; i++) {
        while (next < count && slots[next].state != LEASE_FREE)
            next++;
        if (next < count)
            offer_slot(self, &slots[next],
                       trainers->items[(i + self->job->global_step) % trainers->count]);
    }

    /* Reservations come last, or they would take slots from the trainers that are waiting. */
    EACH_TRAINER (trainer, self->roster)
        if (waits_in_epoch(self, trainer) && trainer->channels[CHANNEL_STEP].batches.count > 0)
            announce_slot(self, trainer);
    EACH_TRAINER (trainer, self->roster)
        if (loop_of(trainer)->reports_only && waits_in_epoch(self, trainer) &&
            may_go_on(trainer, self->queue->leases.items, count))
            answers_conclude(self->answers, trainer, CHANNEL_STEP, CORF_OK);
}

/* CORF_OK while the trainer's loop is open, or still to open. */
static corf_status check_waiting(const batch_loops *self, const member *trainer)
{
    const batch_queue *queue = self->queue;
    const trainer_loop *loop = loop_of(trainer);
    bool is_same_epoch = queue->begun && loop->epoch == queue->epoch;
    if (is_same_epoch && loop->batch_count != queue->count)
        return fail(CORF_CONFLICT,
                    "epoch %" PRIu64 " has %" PRIu64 " batches, but this trainer asks for %" PRIu64
                    ": all trainers must run the same batch loops in the same order, so one that "
                    "validates must do so without a batch loop",
                    queue->epoch, queue->count, loop->batch_count);
    if (!clock_of(trainer)->in_loop || (is_same_epoch && queue->ended) ||
        (queue->begun && loop->epoch < queue->epoch))
        return fail(CORF_DONE, "the loop has no more batches");
    return roster_check_group(self->roster);
}

static void serve_waiting(batch_loops *self, member *trainer)
{
    corf_status status = check_waiting(self, trainer);
    number_list *granted = &trainer->channels[CHANNEL_STEP].batches;
    if (status != CORF_OK) {
        queue_release(self->queue, trainer, false);
        answers_conclude(self->answers, trainer, CHANNEL_STEP, status);
        self->revision++;
    } else if (!job_is_sync(self->job) && is_in_open_epoch(self, trainer)) {
        queue_lease(self->queue, trainer, loop_of(trainer)->want, true, granted);
        if (granted->count > 0) {
            clocks_resume(self->roster, trainer);
            answers_conclude(self->answers, trainer, CHANNEL_STEP, CORF_OK);
        }
    }
}

static void end_if_through(batch_loops *self)
{
    if (!queue_is_through(self->queue) || !checkpoints_gate(self->checkpoints, &self->closing))
        return;
    ASSERT_RULE(20, is_resolved(self, self->closing));
    queue_end(self->queue);
}

void loops_reconcile(batch_loops *self)
{
    bool has_slots = job_is_sync(self->job) && self->job->settings.batches_per_step > 0;
    queue_prune(self->queue);
    if (queue_is_open(self->queue) && has_slots)
        commit_slots(self);
    if (queue_is_open(self->queue))
        end_if_through(self);
    EACH_TRAINER (trainer, self->roster)
        if (trainer->activity == WANTS_BATCH)
            serve_waiting(self, trainer);
    if (queue_is_open(self->queue) && has_slots && !self->queue->is_in_doubt)
        deal_slots(self);
    open_next_epoch(self);
}

bool loops_await_checkpoint(const batch_loops *self)
{
    return self->opening != 0 || (self->closing != 0 && !self->queue->ended);
}

void loops_keep_member(member *trainer, archive *archive, Saved__Member *saved)
{
    trainer_loop *self = loop_of(trainer);
    KEEP_LAZILY(loop);
    KEEP_LAZILY(epoch);
    KEEP_LAZILY(batch_count);
    KEEP_LAZILY(want);
}
