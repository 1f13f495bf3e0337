/* Handing batches out. In SYNC the first batches_per_step tickets are the slots of the current
 * step; in the other modes a trainer leases several at a time. */
#include "coordinator/job.h"

ticket *tickets_find(queue *batches, uint64_t batch)
{
    size_t place;
    list_search(&batches->tickets, place, one, one->batch < batch);
    bool found = place < batches->tickets.count && batches->tickets.items[place].batch == batch;
    return found ? &batches->tickets.items[place] : NULL;
}

/* Takes tickets from the cursor until there are `count`, and returns how many of those there are.
 */
static size_t fill(queue *batches, size_t count)
{
    while (batches->tickets.count < count && batches->cursor < batches->count && !batches->stopped)
        must(list_push(&batches->tickets, (ticket){.batch = batches->cursor++}));
    return MIN(count, batches->tickets.count);
}

static void grant(ticket *one, ticket_state state, member *to, numbers *granted)
{
    one->state = state;
    one->holder = to;
    must(list_push(granted, one->batch));
}

bool ticket_is_suspect(const job *self, const ticket *one)
{
    return one->attempts > 0 || self->settings.max_attempts == 1;
}

/* When a trainer dies, any of its leased batches may be the cause. So a batch that has come back
 * goes only to a trainer that holds nothing else, and trainers are starved until one does. */
void tickets_lease(job *self, member *to, bool holds_none, numbers *granted)
{
    queue *batches = &self->queue;
    if (batches->stopped)
        return;
    size_t unheld = 0;
    EACH (one, &batches->tickets)
        unheld += one->state == FREE;

    /* Leases shrink towards the end, so that everyone finishes together. */
    uint64_t share = (batches->count - batches->cursor) / (4 * self->trainers.count) + 1;
    size_t wanted = self->settings.max_attempts == 1 ? 1 : MIN(share, MAX(to->want, holds_none));
    if (wanted > unheld)
        fill(batches, batches->tickets.count + wanted - unheld);

    EACH (one, &batches->tickets) {
        if (!ticket_is_suspect(self, one) || (one->state != FREE && one->holder != to))
            continue;
        if (one->state == FREE && holds_none)
            grant(one, HELD, to, granted);
        return;
    }
    EACH (one, &batches->tickets)
        if (one->state == FREE && granted->count < wanted)
            grant(one, HELD, to, granted);
}

/* A trainer may reserve only its share of each step, or reading ahead would put whole steps on
 * one trainer while the others wait. */
void tickets_reserve(job *self, member *to, numbers *granted)
{
    queue *batches = &self->queue;
    size_t slots = self->settings.batches_per_step;
    size_t share = divide_up(slots, self->trainers.count);
    size_t reserved = 0;
    EACH (one, &batches->tickets)
        reserved += one->holder == to && one->state == RESERVED;
    if (reserved >= MAX_LEASE)
        return;

    for (size_t first = 0; first < fill(batches, first + slots); first += slots) {
        size_t held = 0;
        ticket *unheld = NULL;
        for (size_t i = first; i < MIN(first + slots, batches->tickets.count); i++) {
            ticket *one = &batches->tickets.items[i];
            held += one->holder == to;
            if (unheld == NULL && one->state == FREE)
                unheld = one;
        }
        if (unheld != NULL && held < share) {
            grant(unheld, RESERVED, to, granted);
            return;
        }
    }
}

void tickets_commit(job *self)
{
    queue *batches = &self->queue;
    size_t count = fill(batches, self->settings.batches_per_step);
    for (size_t i = 0; i < count; i++)
        if (batches->tickets.items[i].state != REPORTED)
            return;
    if (count == 0 || commits_are_held(self))
        return;
    slot *slots = calloc(count + 1, sizeof *slots);
    must(slots != NULL);
    for (size_t i = 0; i < count; i++)
        slots[i] = (slot){.by = batches->tickets.items[i].holder,
                          .contribution = batches->tickets.items[i].contribution};
    commit_batches(self, slots, count);
    free(slots);
    list_remove(&batches->tickets, 0, count);
    batches->finished += count;
}

static bool waits_in_epoch(const job *self, const member *trainer)
{
    return trainer->activity == WANTS_BATCH && trainer->epoch == self->queue.epoch;
}

static bool wants_slot(const job *self, const member *trainer)
{
    return waits_in_epoch(self, trainer) && !trainer->reports_only;
}

static void give_slot(job *self, ticket *one, member *to)
{
    grant(one, HELD, to, &to->lanes[LANE_STEP].batches);
    answer_once(self, to, LANE_STEP, CORF_OK);
}

static void deal(job *self, ticket *slots, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (slots[i].state == RESERVED && wants_slot(self, slots[i].holder))
            give_slot(self, &slots[i], slots[i].holder);

    /* Starting the round elsewhere each step shares the work when slots are fewer than trainers. */
    size_t next = 0;
    for (size_t i = 0; i < self->trainers.count; i++) {
        while (next < count && slots[next].state != FREE)
            next++;
        if (next == count)
            return;
        member *trainer = self->trainers.items[(i + self->global_step) % self->trainers.count];
        if (wants_slot(self, trainer))
            give_slot(self, &slots[next], trainer);
    }
}

/* A trainer that only reports goes on after the commit, or at once if the step needs it again. */
static bool may_go_on(const member *trainer, const ticket *slots, size_t count)
{
    bool uncommitted = false;
    for (const ticket *one = slots; one < slots + count; one++) {
        if (one->state == FREE || (one->state == RESERVED && one->holder == trainer))
            return true;
        uncommitted |= one->holder == trainer;
    }
    return count > 0 && !uncommitted;
}

void tickets_deal_slots(job *self)
{
    size_t count = fill(&self->queue, self->settings.batches_per_step);
    ticket *slots = self->queue.tickets.items;
    deal(self, slots, count);
    EACH (one, &self->trainers)
        if ((*one)->reports_only && waits_in_epoch(self, *one) && may_go_on(*one, slots, count))
            answer_once(self, *one, LANE_STEP, CORF_OK);
}
