/* The chains of copies, and the steps that bring each to its target. A copy is added only at the
 * tail, as a learner. Any copy can be taken out at any time. The order changes only while the chain
 * is frozen and its copies are alike. */
#include "coordinator/job.h"

enum { MOST_LEARNERS = 16 }; /* that wait for one shard */

/* Each change of heads makes every communicator sort out what it has in flight. */
static const nanoseconds between_handovers = 500 * MILLISECOND;
static const nanoseconds unfit_for = 30 * SECOND;

uint32_t chain_place_of(const chain *in, const member *server)
{
    uint32_t place = 0;
    while (place < in->length && in->copies[place].server != server)
        place++;
    return place;
}

static void touch(job *self, chain *edited)
{
    edited->changed_at = UNPUBLISHED;
    edited->ready = false;
    self->placement.edited = self->placement.restless = self->unsettled = true;
}

/* A learner goes with its source, since no other can finish what that has begun. */
void chain_remove(job *self, chain *from, uint32_t place)
{
    if (from->learning && place + 2 >= from->length) {
        from->learning = false;
        from->length--;
    }
    if (place < from->length) {
        from->length--;
        memmove(&from->copies[place], &from->copies[place + 1],
                (from->length - place) * sizeof *from->copies);
    }
    self->placement.heads_moved |= place == 0;
    touch(self, from);
}

void placement_replan(job *self)
{
    self->placement.outdated = self->placement.restless = self->unsettled = true;
}

bool placement_lose(job *self, const member *server)
{
    bool last = false;
    EACH_CHAIN (one, self) {
        uint32_t place = chain_place_of(one, server);
        if (place == one->length)
            continue;
        chain_remove(self, one, place);
        last |= one->length == 0;
    }
    placement_replan(self);
    return last;
}

void placement_cut(job *self, const member *before, member *server)
{
    server->unfit_until = self->now + unfit_for;
    EACH_CHAIN (one, self) {
        uint32_t place = chain_place_of(one, server);
        if (place > 0 && place < one->length && one->copies[place - 1].server == before)
            chain_remove(self, one, place);
    }
}

share placement_share(const job *self, const member *server)
{
    share counted = {0};
    EACH_CHAIN (one, self) {
        uint32_t place = chain_place_of(one, server);
        counted.heads += place == 0 && one->length > 0;
        counted.copies += place < chain_copies(one);
        counted.arriving += place < one->length && place == chain_copies(one);
        counted.sole += place == 0 && chain_copies(one) == 1;
    }
    return counted;
}

/* The chain of a partition in a report, if the shard spoke of it as it is now. */
static chain *reported(job *self, const Wire__Report *report, uint32_t partition)
{
    if (!job_is_placed(self) || partition >= self->config.partitions)
        return NULL;
    chain *one = &self->placement.chains[partition];
    return report->position >= one->changed_at ? one : NULL;
}

static void note_ready(job *self, chain *one)
{
    one->ready = self->placement.restless = self->unsettled = true;
}

void placement_report(job *self, const member *server, const Wire__Report *report)
{
    for (size_t i = 0; i < report->n_filled; i++) {
        chain *one = reported(self, report, report->filled[i]);
        if (one != NULL && one->learning)
            note_ready(self, one);
    }
    for (size_t i = 0; i < report->n_settled; i++) {
        chain *one = reported(self, report, report->settled[i]);
        if (one != NULL && one->frozen)
            note_ready(self, one);
    }
    for (size_t i = 0; i < report->n_unfilled; i++) {
        chain *one = reported(self, report, report->unfilled[i]);
        if (one == NULL || !one->learning)
            continue;
        member *learner = one->copies[one->length - 1].server;
        if (learner->unfit_until <= self->now)
            job_event(self, LOG_WARNING,
                      "%s could not copy to %s, and will try again in %.0f s: %s", server->name,
                      learner->name, to_seconds(unfit_for), report->unfilled_why);
        learner->unfit_until = self->now + unfit_for;
        chain_remove(self, one, one->length - 1);
    }
}

static bool is_target(const job *self, const chain *of, uint32_t place)
{
    for (uint32_t i = 0; i < self->placement.width; i++)
        if (of->target[i].server == of->copies[place].server)
            return true;
    return false;
}

static const copy *first_missing(const job *self, const chain *from)
{
    for (uint32_t i = 0; i < self->placement.width; i++)
        if (chain_place_of(from, from->target[i].server) == from->length)
            return &from->target[i];
    return NULL;
}

bool chain_is_moving(const job *self, const chain *one)
{
    return self->placement.width > 0 &&
           (one->frozen || one->learning || one->length != self->placement.width ||
            first_missing(self, one) != NULL || one->copies[0].server != one->target[0].server);
}

static follower *shard_of(copy held)
{
    return &held.server->shards.items[held.worker];
}

static void add_learner(job *self, chain *to, copy learner)
{
    follower *source = shard_of(to->copies[to->length - 1]);
    if (source->learners >= MOST_LEARNERS || learner.server->unfit_until > self->now)
        return;
    source->learners++;
    to->copies[to->length++] = learner;
    to->learning = true;
    touch(self, to);
}

static void thaw(job *self, chain *one)
{
    uint32_t place = self->placement.width > 0 ? chain_place_of(one, one->target[0].server) : 0;
    if (place > 0 && place < one->length) {
        copy head = one->copies[place];
        memmove(&one->copies[1], &one->copies[0], place * sizeof head);
        one->copies[0] = head;
        self->placement.heads_moved = true;
    }
    one->frozen = false;
    touch(self, one);
}

/* Every target has its copy, or there is one copy too many. */
static void hand_over(job *self, chain *one)
{
    uint32_t first_kept = 0;
    while (first_kept < one->length && !is_target(self, one, first_kept))
        first_kept++;
    if (first_missing(self, one) == NULL &&
        one->copies[first_kept].server != one->target[0].server) {
        one->frozen = true;
        touch(self, one);
        return;
    }
    for (uint32_t place = one->length; place-- > 0 && one->length > self->placement.width;)
        if (!is_target(self, one, place))
            chain_remove(self, one, place);
}

static void take_step(job *self, chain *one, bool may_hand_over)
{
    const copy *missing = first_missing(self, one);
    if (one->learning && !is_target(self, one, one->length - 1)) {
        chain_remove(self, one, one->length - 1);
    } else if (one->learning && one->ready) {
        one->learning = false;
        touch(self, one);
    } else if (one->learning || one->frozen) {
        return;
    } else if (missing != NULL && one->length <= self->placement.width) {
        add_learner(self, one, *missing);
    } else if (may_hand_over) {
        hand_over(self, one);
        self->placement.handover_at = self->now + between_handovers;
    }
}

static void count_learners(job *self)
{
    EACH (server, &self->servers)
        EACH (shard, &(*server)->shards)
            shard->learners = 0;
    EACH_CHAIN (one, self)
        if (one->learning)
            shard_of(one->copies[one->length - 2])->learners++;
}

static void take_steps(job *self)
{
    placement *all = &self->placement;
    bool may_hand_over = self->now >= all->handover_at && !scans_are_open(self) &&
                         self->checkpoints.phase != CHECKPOINT_WRITING;
    bool may_move = self->audit.position == 0 && all->loading == 0 && !self->stopping;
    bool was_moving = all->moving;
    all->moving = false;
    count_learners(self);
    EACH_CHAIN (one, self) {
        if (one->frozen && one->ready)
            thaw(self, one);
        else if (may_move && chain_is_moving(self, one))
            take_step(self, one, may_hand_over);
        all->moving |= chain_is_moving(self, one);
    }
    if (was_moving && !all->moving && all->width > 0)
        job_event(self, LOG_INFO, "every partition is in its place, with %u cop%s", all->width,
                  all->width == 1 ? "y" : "ies");
}

void placement_settle(job *self)
{
    placement *all = &self->placement;
    if (!all->restless || !job_has_data(self))
        return;
    all->restless = false;
    if (all->outdated)
        planner_aim(self);
    all->outdated = false;

    /* A shard must see that it has lost a place before it is given one in that chain again. */
    if (!all->edited)
        take_steps(self);
    if (all->edited)
        map_publish(self);
    all->restless |= all->moving && self->unsettled;
}
