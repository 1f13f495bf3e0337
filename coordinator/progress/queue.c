#include "coordinator/progress/queue.h"

static void clear(batch_queue *self)
{
    self->begun = self->stopped = self->ended = self->is_in_doubt = false;
    self->epoch = self->count = self->cursor = self->finished = self->leases.count = 0;
}

bool queue_is_through(const batch_queue *self)
{
    return self->leases.count == 0 && (self->stopped || self->cursor == self->count);
}

batch_lease *queue_find(const batch_queue *self, uint64_t batch)
{
    size_t index;
    list_search(&self->leases, index, lease, lease->batch < batch);
    bool is_there = index < self->leases.count && self->leases.items[index].batch == batch;
    return is_there ? &self->leases.items[index] : NULL;
}

void queue_open(batch_queue *self, uint64_t epoch, uint64_t count)
{
    ASSERT(!self->begun || epoch > self->epoch);
    clear(self);
    self->begun = true;
    self->epoch = epoch;
    self->count = count;
}

/* Ends the doubt over a stopped step, if its slots allow that. */
static void settle_doubt(batch_queue *self)
{
    bool has_begun = false;
    bool may_have_begun = false;
    EACH (slot, &self->leases) {
        has_begun |= slot->state >= LEASE_HELD && !slot->is_tentative;
        may_have_begun |= slot->state >= LEASE_HELD;
    }
    self->is_in_doubt = may_have_begun && !has_begun;
    if (!may_have_begun)
        self->leases.count = 0;
}

/* A SYNC step that has begun is completed, so that where a loop stops does not depend on who
 * computes what. */
void queue_stop(batch_queue *self)
{
    ASSERT(queue_is_open(self));
    self->stopped = true;
    job_announce(self->job);
    if (!job_is_sync(self->job))
        return;
    self->leases.count = MIN(self->job->settings.batches_per_step, self->leases.count);
    settle_doubt(self);
}

void queue_end(batch_queue *self)
{
    ASSERT(queue_is_open(self) && queue_is_through(self));
    self->ended = true;
}

void queue_prune(batch_queue *self)
{
    if (self->is_in_doubt)
        settle_doubt(self);
    for (size_t i = self->leases.count; i-- > 0 && self->stopped && !job_is_sync(self->job);)
        if (self->leases.items[i].state == LEASE_FREE)
            list_remove(&self->leases, i, 1);
}

size_t queue_fill(batch_queue *self, size_t count)
{
    while (self->leases.count < count && self->cursor < self->count && !self->stopped)
        must(list_push(&self->leases, (batch_lease){.batch = self->cursor++}));
    return MIN(count, self->leases.count);
}

void queue_grant(batch_lease *lease, lease_state state, member *trainer, number_list *granted)
{
    ASSERT(lease->state == LEASE_FREE ||
           (lease->state == LEASE_RESERVED && lease->holder == trainer));
    lease->state = state;
    lease->holder = trainer;
    must(list_push(granted, lease->batch));
}

void queue_grant_tentatively(batch_lease *lease, number_list *granted)
{
    ASSERT(lease->state == LEASE_RESERVED);
    queue_grant(lease, LEASE_HELD, lease->holder, granted);
    lease->is_tentative = true;
}

void queue_confirm(batch_lease *lease)
{
    ASSERT(lease->state == LEASE_HELD);
    lease->is_tentative = false;
}

void queue_decline(batch_lease *lease)
{
    ASSERT(lease->state == LEASE_HELD);
    lease->state = LEASE_RESERVED;
    lease->is_tentative = false;
}

/* Whether the batch goes out alone, so that a failure can be blamed on it. */
static bool is_suspect(const batch_queue *self, const batch_lease *lease)
{
    return lease->attempts > 0 || self->job->settings.max_attempts == 1;
}

/* When a trainer dies, any of its leased batches may be the cause. So a batch that has come back
 * goes only to a trainer that holds nothing else, and trainers are starved until one does. */
void queue_lease(batch_queue *self, member *trainer, size_t wanted, bool holds_none,
                 number_list *granted)
{
    ASSERT(queue_is_open(self) && !job_is_sync(self->job));
    if (self->stopped)
        return;
    size_t available = 0;
    EACH (lease, &self->leases)
        available += lease->state == LEASE_FREE;

    /* Leases shrink towards the end, so that everyone finishes together. */
    uint64_t share = (self->count - self->cursor) / (4 * self->roster->trainers.count) + 1;
    wanted = self->job->settings.max_attempts == 1 ? 1 : MIN(share, MAX(wanted, holds_none));
    if (wanted > available)
        queue_fill(self, self->leases.count + wanted - available);

    EACH (lease, &self->leases) {
        if (!is_suspect(self, lease) || (lease->state != LEASE_FREE && lease->holder != trainer))
            continue;
        if (lease->state == LEASE_FREE && holds_none)
            queue_grant(lease, LEASE_HELD, trainer, granted);
        return;
    }
    EACH (lease, &self->leases)
        if (lease->state == LEASE_FREE && granted->count < wanted)
            queue_grant(lease, LEASE_HELD, trainer, granted);
}

/* A trainer may reserve only its share of each step, or reading ahead would put whole steps on
 * one trainer while the others wait. */
void queue_reserve(batch_queue *self, member *trainer, number_list *granted)
{
    size_t slots = self->job->settings.batches_per_step;
    ASSERT(queue_is_open(self) && slots > 0);
    size_t share = divide_up(slots, self->roster->trainers.count);
    size_t reserved = 0;
    EACH (lease, &self->leases)
        reserved += lease->holder == trainer && lease->state == LEASE_RESERVED;
    if (reserved >= MAX_LEASE)
        return;

    for (size_t first = 0; first < queue_fill(self, first + slots); first += slots) {
        size_t own = 0;
        batch_lease *available = NULL;
        for (size_t i = first; i < MIN(first + slots, self->leases.count); i++) {
            batch_lease *lease = &self->leases.items[i];
            own += lease->holder == trainer;
            if (available == NULL && lease->state == LEASE_FREE)
                available = lease;
        }
        if (available != NULL && own < share) {
            queue_grant(available, LEASE_RESERVED, trainer, granted);
            return;
        }
    }
}

void queue_report(batch_queue *self, const member *trainer, const Wire__Batches *message)
{
    for (size_t i = 0; i < message->n_finished; i++) {
        batch_lease *lease = queue_find(self, message->finished[i]);
        if (lease == NULL || lease->holder != trainer || lease->state != LEASE_HELD)
            continue;
        if (job_is_sync(self->job)) {
            lease->state = LEASE_REPORTED;
            lease->is_tentative = false;
            lease->contribution = message->contribution;
        } else {
            list_remove(&self->leases, (size_t)(lease - self->leases.items), 1);
            self->finished++;
        }
    }
}

void queue_commit(batch_queue *self, size_t count)
{
    ASSERT(count > 0 && self->leases.items[count - 1].state == LEASE_REPORTED);
    list_remove(&self->leases, 0, count);
    self->finished += count;
}

/* Returns whether that counts as a failed attempt. */
static bool take_back(batch_lease *lease, bool is_blamed)
{
    is_blamed &= lease->state == LEASE_HELD;
    lease->attempts += is_blamed;
    lease->state = LEASE_FREE;
    lease->holder = NULL;
    lease->is_tentative = false;
    return is_blamed;
}

static corf_status blame(const batch_queue *self, const batch_lease *poison, const member *trainer,
                         const char *how)
{
    if (poison == NULL)
        return CORF_OK;
    return fail(CORF_ABORTED,
                "batch %" PRIu64 " of epoch %" PRIu64 " was given back %u time%s, which is "
                "max_attempts; last by %s, %s",
                poison->batch, self->epoch, poison->attempts, poison->attempts == 1 ? "" : "s",
                trainer->id.name, how);
}

corf_status queue_take_dropped(batch_queue *self, const member *trainer,
                               const Wire__Batches *message)
{
    const batch_lease *poison = NULL;
    for (size_t i = 0; i < message->n_dropped; i++) {
        batch_lease *lease = queue_find(self, message->dropped[i]);
        if (lease == NULL || lease->holder != trainer)
            continue;
        take_back(lease, !self->stopped);
        if (lease->attempts >= self->job->settings.max_attempts && !self->stopped)
            poison = lease;
    }
    return blame(self, poison, trainer, "which left the loop; to end a loop for everyone, stop it");
}

corf_status queue_release(batch_queue *self, member *trainer, bool is_blamed)
{
    const batch_lease *poison = NULL;
    EACH (lease, &self->leases) {
        bool was_alone = job_is_sync(self->job) || is_suspect(self, lease);
        if (lease->holder == trainer && take_back(lease, is_blamed) && was_alone &&
            lease->attempts >= self->job->settings.max_attempts)
            poison = lease;
    }
    clocks_set_in_loop(trainer, false);
    return blame(self, poison, trainer, "which died or hung");
}

/* A saved.Queue and a checkpoint.Queue name these alike. */
#define KEEP_POSITION()                                                                            \
    (KEEP(epoch), KEEP(count), KEEP(stopped), KEEP_LAZILY(cursor), KEEP_LAZILY(finished))

/* A batch that is out counts as unfinished. Outside SYNC some of its pushes may be in the rows. */
static void keep_in_checkpoint(batch_queue *self, archive *archive, Checkpoint__Queue *saved)
{
    KEEP_POSITION();
    KEEP_LENGTH(unfinished, &self->leases);
    for (size_t i = 0; i < self->leases.count; i++) {
        KEEP_MESSAGE(unfinished[i], &checkpoint__batch__descriptor, true);
        KEEP_AS(unfinished[i]->number, self->leases.items[i].batch);
        KEEP_AS(unfinished[i]->attempts, self->leases.items[i].attempts);
    }
}

Checkpoint__Queue *queue_capture(batch_queue *self, size_t committed)
{
    ASSERT(committed <= self->leases.count);
    if (!self->begun)
        return NULL;
    Checkpoint__Queue *saved = message_new(&self->job->scratch, &checkpoint__queue__descriptor);
    keep_in_checkpoint(self, &(archive){.memory = &self->job->scratch}, saved);
    saved->finished += committed;
    saved->unfinished += committed;
    saved->n_unfinished = self->is_in_doubt ? 0 : saved->n_unfinished - committed;
    return saved;
}

void queue_adopt(batch_queue *self, Checkpoint__Queue *saved)
{
    clear(self);
    if (saved == NULL)
        return;
    keep_in_checkpoint(self, &(archive){.restores = true}, saved);
    self->begun = true;
    self->ended = queue_is_through(self);
}

static void keep_position(batch_queue *self, archive *archive, Saved__Queue *saved)
{
    KEEP_POSITION();
    KEEP(ended);
    KEEP_LAZILY(is_in_doubt);
}

void queue_keep(batch_queue *self, archive *archive, Saved__Job *saved)
{
    keep_position(self, archive, KEEP_MESSAGE(queue, &saved__queue__descriptor, self->begun));
    self->begun = saved->queue != NULL;
    archive_add(archive, self->begun);
}

static void keep_lease(batch_lease *self, const roster *roster, archive *archive,
                       Saved__Lease *saved)
{
    KEEP_LAZILY(batch);
    KEEP_LAZILY(state);
    KEEP_LAZILY(attempts);
    KEEP_LAZILY(is_tentative);
    clocks_keep_contribution(
        &self->contribution, archive,
        KEEP_MESSAGE(contribution, &saved__contribution__descriptor, self->contribution != 0));
    if (archive->restores)
        self->holder = roster_find(roster, saved->holder);
    else if (self->holder != NULL)
        saved->holder = self->holder->id.incarnation;
}

corf_status queue_keep_leases(batch_queue *self, archive *archive, Saved__Queue *saved)
{
    KEEP_LENGTH(leases, &self->leases);
    for (size_t i = 0; i < self->leases.count; i++) {
        batch_lease *lease = &self->leases.items[i];
        keep_lease(lease, self->roster, archive,
                   KEEP_MESSAGE(leases[i], &saved__lease__descriptor, true));
        if (lease->state > LEASE_REPORTED ||
            (lease->state == LEASE_FREE) != (lease->holder == NULL))
            return archive_damaged();
    }
    return CORF_OK;
}
