/* Opening and closing rounds. */
#include <inttypes.h>

#include "common/round_plan.h"
#include "coordinator/job.h"

static bool has_other_participants(const job *self, const member *besides)
{
    EACH (one, &self->trainers)
        if (*one != besides && rounds_engage(*one))
            return true;
    return false;
}

static corf_status agree_on_plan(job *self, const member *from, const Wire__Plan *plan)
{
    rounds *all = &self->rounds;
    if (all->planned && round_plans_agree(&all->plan, plan)) {
        all->finishing &= from->participant.engagement != UNENGAGED;
        return CORF_OK;
    }
    if (all->planned && has_other_participants(self, from)) {
        char texts[2][SENTENCE_SIZE];
        round_plan_describe(&all->plan, texts[0]);
        round_plan_describe(plan, texts[1]);
        return fail(CORF_CONFLICT, "the job's rounds run with %s, but this trainer asks for %s",
                    texts[0], texts[1]);
    }
    *all = (rounds){.rollbacks = self->rollbacks};
    rounds_take_plan(all, plan);
    return CORF_OK;
}

corf_status rounds_serve_report(job *self, const request *asked)
{
    const Wire__Enlist *message = asked->message->enlist;
    member *from = asked->from;
    if (!job_is_sync(self) || from->in_loop)
        return fail(CORF_INVALID, "rounds need SYNC mode, and cannot be inside a batch loop");
    if (message->plan == NULL || message->offer == NULL)
        return fail(CORF_INVALID, "malformed message: it lacks a plan or a report");
    TRY(round_plan_check(message->plan));
    TRY(round_offer_check(message->offer));
    TRY(agree_on_plan(self, from, message->plan));
    participant_read(&from->participant, message->offer);
    from->participant.engagement = AVAILABLE;
    from->activity = WANTS_ROUND;
    return CORF_OK;
}

bool rounds_engage(const member *trainer)
{
    engagement part = trainer->participant.engagement;
    return part != UNENGAGED && part != RETIRED;
}

corf_status rounds_take_update(job *self, member *from)
{
    engagement *part = &from->participant.engagement;
    if (*part == CHOSEN) {
        from->activity = IN_ROUND;
        return CORF_OK;
    }
    bool late = *part == LATE;
    *part = AVAILABLE;
    if (late)
        return fail(CORF_CONFLICT, "the update is refused: its round has closed without it");
    return fail(CORF_CONFLICT, "the update is refused: this trainer is not in round %" PRIu64,
                self->global_step);
}

void rounds_order(job *self, member *to, corf_verdict verdict, uint32_t local_steps)
{
    static const engagement engagements[] = {
        [CORF_JOIN] = CHOSEN, [CORF_WAIT] = AVAILABLE, [CORF_FINISH] = RETIRED};
    rounds *all = &self->rounds;
    to->participant.engagement = engagements[verdict];
    all->finishing |= verdict == CORF_FINISH;
    all->training |= verdict == CORF_JOIN;
    all->began = 0;
    numbers *order = &to->lanes[LANE_STEP].batches;
    must(list_push(order, verdict) && list_push(order, self->global_step) &&
         list_push(order, verdict == CORF_JOIN ? local_steps : 0));
    answer_once(self, to, LANE_STEP, CORF_OK);
    self->unsettled = true;
}

/* A straggler is not waited for a second time. */
bool rounds_await(const job *self, const member *one)
{
    engagement part = one->participant.engagement;
    if (self->rounds.training)
        return part == CHOSEN && one->activity != IN_ROUND;
    return one->activity == WORKING && (part == UNENGAGED || part == AVAILABLE);
}

typedef struct census {
    size_t reported, able, submitted, awaited;
} census;

static census take_census(const job *self)
{
    census found = {0};
    EACH (one, &self->trainers) {
        found.reported += (*one)->activity == WANTS_ROUND;
        found.able += (*one)->activity == WANTS_ROUND && (*one)->participant.samples > 0;
        found.submitted += (*one)->activity == IN_ROUND;
        found.awaited += rounds_await(self, *one);
    }
    return found;
}

static bool is_overdue(job *self)
{
    rounds *all = &self->rounds;
    if (all->began == 0)
        all->began = self->now;
    return self->now - all->began >= all->plan.deadline;
}

static bool has_had_all_rounds(const job *self)
{
    const rounds *all = &self->rounds;
    return all->planned && all->plan.rounds != 0 && self->global_step >= all->plan.rounds;
}

bool rounds_are_over(const job *self)
{
    return has_had_all_rounds(self) ||
           (self->rounds.finishing && !has_other_participants(self, NULL));
}

bool rounds_are_gathered(job *self)
{
    census now = take_census(self);
    if (self->rounds.training || now.reported == 0 || !job_has_data(self) ||
        has_had_all_rounds(self))
        return false;
    bool overdue = is_overdue(self);
    if (now.able >= self->rounds.plan.quorum)
        return now.awaited == 0 || overdue;
    /* A program may still want to tell them to finish. */
    return now.awaited == 0 && self->rounds.plan.selection == CORF_SELECT_CUSTOM;
}

/* Those that have submitted get `status`. */
static void close_round(job *self, corf_status status)
{
    EACH (one, &self->trainers) {
        engagement *part = &(*one)->participant.engagement;
        if (*part == CHOSEN)
            *part = (*one)->activity == IN_ROUND ? AVAILABLE : LATE;
    }
    steps_release(self, IN_ROUND, status);
    self->rounds.training = false;
    self->rounds.began = 0;
    self->dirty = self->unsettled = true;
}

/* Refused updates are named too, or a trainer that is always late would fill the servers. */
static void commit_round(job *self, census now)
{
    LIST(slot) slots = {0};
    EACH (one, &self->trainers) {
        slot next = {.by = *one,
                     .contribution = (*one)->contribution,
                     .weight = (*one)->participant.samples,
                     .refused = (*one)->activity != IN_ROUND};
        if (!next.refused || (rounds_engage(*one) && (*one)->contribution != 0))
            must(list_push(&slots, next));
    }
    if (now.awaited > 0)
        job_event(self, LOG_WARNING,
                  "round %" PRIu64 " has closed at its deadline, with %zu of %zu updates",
                  self->global_step, now.submitted, now.submitted + now.awaited);
    commit_step(self, slots.items, slots.count);
    EACH (one, &slots)
        member_find(self, one->by->incarnation)->contribution = 0;
    free(slots.items);
    close_round(self, CORF_OK);
}

static void watch_training(job *self)
{
    census now = take_census(self);
    uint32_t quorum = self->rounds.plan.quorum;
    bool overdue = is_overdue(self);
    if (now.submitted + now.awaited < quorum) {
        error_set("round %" PRIu64
                  " is called off: %zu of its trainers are left, and its quorum is %u",
                  self->global_step, now.submitted + now.awaited, quorum);
        job_event(self, LOG_WARNING, "%s", error_text());
        close_round(self, CORF_CONFLICT);
    } else if (now.submitted >= quorum && (now.awaited == 0 || overdue) &&
               !commits_are_held(self)) {
        commit_round(self, now);
    }
}

/* Those that are still training have not been slow, so the next round waits for them. */
static void begin_again(job *self, corf_status status)
{
    EACH (one, &self->trainers)
        if ((*one)->participant.engagement == CHOSEN)
            (*one)->participant.engagement = AVAILABLE;
    steps_release(self, WANTS_ROUND, status);
    close_round(self, status);
}

void rounds_settle(job *self)
{
    if (!self->rounds.planned)
        return;
    if (self->rounds.rollbacks != self->rollbacks) {
        self->rounds.rollbacks = self->rollbacks;
        begin_again(self, recovery_refuse(self));
    }
    if (self->rounds.training)
        watch_training(self);
    if (has_had_all_rounds(self) && job_has_data(self)) {
        EACH (one, &self->trainers)
            if ((*one)->activity == WANTS_ROUND)
                rounds_order(self, *one, CORF_FINISH, 0);
    } else if (!self->rounds.training && steps_check_group(self) != CORF_OK) {
        steps_release(self, WANTS_ROUND, steps_check_group(self));
    } else if (rounds_are_gathered(self) && self->rounds.plan.selection != CORF_SELECT_CUSTOM) {
        selection_make(self);
    }
}

bool rounds_explain(job *self, const member *waiting, char text[SENTENCE_SIZE])
{
    census now = take_census(self);
    if (waiting->activity != WANTS_ROUND || self->rounds.training)
        return false;
    if (rounds_are_gathered(self))
        text_append(text, SENTENCE_SIZE, "a program to decide round %" PRIu64, self->global_step);
    else if (now.awaited == 0)
        text_append(text, SENTENCE_SIZE, "a quorum: %zu of %u trainers have reported samples",
                    now.able, self->rounds.plan.quorum);
    return text[0] != '\0';
}
