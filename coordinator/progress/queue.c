/* The batch queue: which epoch is open, who is in it, and what comes back from them. */
#include <inttypes.h>

#include "coordinator/job.h"

void queue_clear(queue *batches)
{
    list_remove(&batches->tickets, 0, batches->tickets.count);
    free(batches->tickets.items);
    *batches = (queue){0};
}

bool queue_is_through(const queue *batches)
{
    return batches->tickets.count == 0 && (batches->stopped || batches->cursor == batches->count);
}

static bool is_in_open_epoch(const job *self, const member *trainer)
{
    const queue *batches = &self->queue;
    return trainer->in_loop && batches->begun && !batches->ended &&
           trainer->epoch == batches->epoch && trainer->batch_count == batches->count;
}

/* An unfinished epoch is given up only when no trainer is in it, or on its way to it. */
static bool epoch_is_wanted(const job *self)
{
    const queue *batches = &self->queue;
    if (!batches->begun || batches->ended)
        return false;
    EACH (one, &self->trainers) {
        bool behind = (*one)->loop == 0 || (*one)->epoch < batches->epoch;
        if (is_in_open_epoch(self, *one) ||
            (behind && ((*one)->activity == WORKING || (*one)->activity == WANTS_BATCH)))
            return true;
    }
    return false;
}

static void open_next_epoch(job *self)
{
    queue *batches = &self->queue;
    const member *first = NULL;
    EACH (one, &self->trainers)
        if ((*one)->in_loop && (!batches->begun || (*one)->epoch > batches->epoch) &&
            (first == NULL || (*one)->epoch < first->epoch))
            first = *one;
    if (first == NULL || epoch_is_wanted(self)) {
        batches->opening = 0;
        return;
    }
    if (!checkpoints_gate(self, &batches->opening))
        return;
    if (batches->begun && !batches->ended)
        job_event(self, LOG_WARNING,
                  "every trainer has left epoch %" PRIu64 " early, after %" PRIu64 " batches",
                  batches->epoch, batches->finished);
    queue_clear(batches);
    *batches = (queue){.begun = true, .epoch = first->epoch, .count = first->batch_count};
    self->run.needs_name = false;
    steps_level(self);
    self->dirty = self->unsettled = true;
}

/* Returns whether that was its last attempt. */
static bool give_back(job *self, ticket *one, bool blamed)
{
    bool alone = job_is_sync(self) || ticket_is_suspect(self, one);
    blamed &= one->state == HELD;
    one->attempts += blamed;
    one->state = FREE;
    one->holder = NULL;
    return blamed && alone && one->attempts >= self->settings.max_attempts;
}

static void fail_on(job *self, const ticket *poison, const member *by, const char *how)
{
    error_set("batch %" PRIu64 " of epoch %" PRIu64 " was given back %u time%s, which is "
              "max_attempts; last by %s, %s",
              poison->batch, self->queue.epoch, poison->attempts, poison->attempts == 1 ? "" : "s",
              by->name, how);
    job_fail(self, CORF_ABORTED, false);
}

void queue_release(job *self, member *trainer, bool blamed)
{
    const ticket *poison = NULL;
    EACH (one, &self->queue.tickets)
        if (one->holder == trainer && give_back(self, one, blamed))
            poison = one;
    trainer->in_loop = false;
    if (poison != NULL)
        fail_on(self, poison, trainer, "which died or hung");
}

static void take_finished(job *self, member *from, const Wire__Batches *message)
{
    queue *batches = &self->queue;
    for (size_t i = 0; i < message->n_finished; i++) {
        ticket *one = tickets_find(batches, message->finished[i]);
        if (one == NULL || one->holder != from || one->state != HELD)
            continue;
        if (job_is_sync(self)) {
            one->state = REPORTED;
            one->contribution = message->contribution;
        } else {
            list_remove(&batches->tickets, (size_t)(one - batches->tickets.items), 1);
            batches->finished++;
        }
    }
}

/* Returns false if that has failed the job. */
static bool close_loop(job *self, member *from, const Wire__Batches *message)
{
    const ticket *poison = NULL;
    for (size_t i = 0; i < message->n_dropped && is_in_open_epoch(self, from) && !from->stale;
         i++) {
        ticket *one = tickets_find(&self->queue, message->dropped[i]);
        if (one == NULL || one->holder != from)
            continue;
        give_back(self, one, !self->queue.stopped);
        if (one->attempts >= self->settings.max_attempts && !self->queue.stopped)
            poison = one;
    }
    queue_release(self, from, false);
    if (poison != NULL)
        fail_on(self, poison, from, "which left the loop; to end a loop for everyone, stop it");
    return poison == NULL;
}

/* A SYNC step that has begun is completed, so that where a loop stops does not depend on who
 * computes what. */
static void stop_epoch(job *self)
{
    queue *batches = &self->queue;
    batches->stopped = self->announce = true;
    if (!job_is_sync(self))
        return;
    size_t slots = MIN(self->settings.batches_per_step, batches->tickets.count);
    bool begun = false;
    for (size_t i = 0; i < slots; i++)
        begun |= batches->tickets.items[i].state >= HELD;
    size_t kept = begun ? slots : 0;
    list_remove(&batches->tickets, kept, batches->tickets.count - kept);
}

static corf_status enter(job *self, member *from, const Wire__Batches *message)
{
    if (job_is_sync(self) && self->settings.batches_per_step == 0)
        return fail(CORF_INVALID, "a batch loop in SYNC needs batches_per_step");
    if (message->loop > from->loop) {
        TRY(runs_check_loop(self, message->epoch));
        runs_note_loop(self);
        queue_release(self, from, false);
        from->loop = message->loop;
        from->epoch = message->epoch;
        from->batch_count = message->count;
        from->in_loop = true;
        steps_resume(self, from);
        open_next_epoch(self);
    }
    return CORF_OK;
}

corf_status queue_serve(job *self, const request *asked)
{
    const Wire__Batches *message = asked->message->batches;
    member *from = asked->from;
    numbers *granted = &from->lanes[asked->lane].batches;
    bool waits = message->action == WIRE__BATCHES__ACTION__TAKE && message->wait;
    if ((unsigned)message->action > WIRE__BATCHES__ACTION__CLOSE)
        return fail(CORF_INVALID, "malformed message: there is no action %d", message->action);
    if (waits && asked->lane != LANE_STEP)
        return fail(CORF_INVALID, "malformed message: only the step lane can wait");
    if (message->interrupts_run)
        self->run.trainers_end = CORF_END_INTERRUPTED;
    /* Such a loop has been refused, and closing it is no further mistake. */
    bool is_refused = message->action == WIRE__BATCHES__ACTION__CLOSE &&
                      runs_check_loop(self, message->epoch) != CORF_OK;
    if (message->interrupts_run || is_refused) {
        answer_once(self, from, asked->lane, CORF_OK);
        return CORF_OK;
    }
    TRY(enter(self, from, message));
    steps_count(self, from, message->steps);
    from->want = MIN(message->want, MAX_LEASE);
    bool current = message->loop == from->loop;
    bool inside = current && is_in_open_epoch(self, from);
    if (inside && !from->stale)
        take_finished(self, from, message);

    if (waits) {
        from->activity = WANTS_BATCH;
        from->reports_only = message->reports_only;
        return CORF_OK;
    }
    if (message->action == WIRE__BATCHES__ACTION__CLOSE && current) {
        if (!close_loop(self, from, message))
            return CORF_OK;
    } else if (message->action == WIRE__BATCHES__ACTION__STOP && inside) {
        stop_epoch(self);
    } else if (message->action == WIRE__BATCHES__ACTION__RESERVE && inside && job_is_sync(self)) {
        tickets_reserve(self, from, granted);
    } else if (message->action == WIRE__BATCHES__ACTION__TAKE && inside && !job_is_sync(self)) {
        tickets_lease(self, from, false, granted);
    }
    answer_once(self, from, asked->lane, CORF_OK);
    return CORF_OK;
}

/* CORF_OK while the trainer's loop is open, or still to open. */
static corf_status standing_of(const job *self, const member *trainer)
{
    const queue *batches = &self->queue;
    bool same = batches->begun && trainer->epoch == batches->epoch;
    if (same && trainer->batch_count != batches->count)
        return fail(CORF_CONFLICT,
                    "epoch %" PRIu64 " has %" PRIu64 " batches, but this trainer asks for %" PRIu64
                    ": all trainers must run the same batch loops in the same order, so one that "
                    "validates must do so without a batch loop",
                    batches->epoch, batches->count, trainer->batch_count);
    if (!trainer->in_loop || (same && batches->ended) ||
        (batches->begun && trainer->epoch < batches->epoch))
        return fail(CORF_DONE, "the loop has no more batches");
    return steps_check_group(self);
}

static void notice_end(job *self)
{
    queue *batches = &self->queue;
    for (size_t i = batches->tickets.count; i-- > 0 && batches->stopped && !job_is_sync(self);)
        if (batches->tickets.items[i].state == FREE)
            list_remove(&batches->tickets, i, 1);
    if (queue_is_through(batches) && checkpoints_gate(self, &batches->closing)) {
        batches->ended = true;
        self->dirty = true;
    }
}

static void serve_waiting(job *self, member *trainer)
{
    corf_status status = standing_of(self, trainer);
    numbers *granted = &trainer->lanes[LANE_STEP].batches;
    if (status != CORF_OK) {
        queue_release(self, trainer, false);
        answer_once(self, trainer, LANE_STEP, status);
        self->unsettled = true;
    } else if (!job_is_sync(self) && is_in_open_epoch(self, trainer)) {
        tickets_lease(self, trainer, true, granted);
        if (granted->count > 0) {
            steps_resume(self, trainer);
            answer_once(self, trainer, LANE_STEP, CORF_OK);
        }
    }
}

void queue_settle(job *self)
{
    queue *batches = &self->queue;
    bool open = batches->begun && !batches->ended;
    bool by_slots = open && job_is_sync(self) && self->settings.batches_per_step > 0;
    if (by_slots)
        tickets_commit(self);
    if (open)
        notice_end(self);
    EACH (one, &self->trainers)
        if ((*one)->activity == WANTS_BATCH)
            serve_waiting(self, *one);
    if (by_slots && !batches->ended)
        tickets_deal_slots(self);
    open_next_epoch(self);
}
