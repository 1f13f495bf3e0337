/* Who joins a round: by one of the rules here, or as a program decides. */
#include <inttypes.h>
#include <math.h>
#include <xxhash.h>

#include "common/hash.h"
#include "coordinator/job.h"

typedef struct candidate {
    member *trainer;
    double merit, tiebreak;
} candidate;

static int by_merit(const void *first, const void *second)
{
    const candidate *a = first;
    const candidate *b = second;
    if (a->merit != b->merit)
        return a->merit > b->merit ? -1 : 1;
    if (a->tiebreak != b->tiebreak)
        return a->tiebreak > b->tiebreak ? -1 : 1;
    return a->trainer->rank < b->trainer->rank ? -1 : 1;
}

/* A draw depends on the name, and not on who else is there, so that a run can be repeated. */
static candidate assess(const job *self, member *trainer)
{
    const Wire__Plan *plan = &self->rounds.plan;
    if (plan->selection == CORF_SELECT_FASTEST)
        return (candidate){trainer, trainer->participant.compute, trainer->participant.bandwidth};
    uint64_t seed = hash_key(plan->seed) + self->global_step;
    return (candidate){trainer,
                       (double)XXH3_64bits_withSeed(trainer->name, strlen(trainer->name), seed), 0};
}

/* Before a round opens. They are not waited for again until they have reported. */
static void pass_over_the_silent(job *self)
{
    EACH (one, &self->trainers)
        if ((*one)->participant.engagement == AVAILABLE && (*one)->activity == WORKING)
            (*one)->participant.engagement = LATE;
}

static void tell_the_rest_to_wait(job *self)
{
    EACH (one, &self->trainers)
        if ((*one)->activity == WANTS_ROUND)
            rounds_order(self, *one, CORF_WAIT, 0);
}

void selection_make(job *self)
{
    const Wire__Plan *plan = &self->rounds.plan;
    pass_over_the_silent(self);
    LIST(candidate) able = {0};
    EACH (one, &self->trainers)
        if ((*one)->activity == WANTS_ROUND && (*one)->participant.samples > 0)
            must(list_push(&able, assess(self, *one)));
    if (able.count > 1)
        qsort(able.items, able.count, sizeof(candidate), by_merit);
    double share = plan->selection == CORF_SELECT_ALL ? 1 : plan->share;
    size_t wanted = MAX((size_t)lround(share * (double)able.count), plan->quorum);
    for (size_t i = 0; i < MIN(wanted, able.count); i++)
        rounds_order(self, able.items[i].trainer, CORF_JOIN, plan->local_steps);
    free(able.items);
    tell_the_rest_to_wait(self);
}

static corf_status check_custom(const job *self)
{
    if (self->rounds.planned && self->rounds.plan.selection != CORF_SELECT_CUSTOM)
        return fail(CORF_INVALID,
                    "the trainers have asked for a built-in selection, not a custom one");
    return CORF_OK;
}

static slice pack_reports(job *self)
{
    arena memory;
    arena_init_unbounded(&memory);
    Wire__Offers reports = WIRE__OFFERS__INIT;
    reports.offers = array_of(&memory, self->trainers.count, sizeof(Wire__Offer *));
    EACH (one, &self->trainers)
        if ((*one)->activity == WANTS_ROUND)
            reports.offers[reports.n_offers++] = participant_describe(&memory, *one);
    slice packed = pack_message(self, &reports.base);
    arena_free(&memory);
    return packed;
}

/* The asker polls. */
corf_status selection_show(job *self, const request *asked)
{
    TRY(check_custom(self));
    if (rounds_are_over(self))
        return fail(CORF_DONE, "the rounds are over");
    Wire__Answer answer = answer_to(asked->lane, asked->message->number);
    answer.value = self->global_step;
    slice reports = {0};
    if (rounds_are_gathered(self))
        reports = pack_reports(self);
    else
        answer.verdict = WIRE__ANSWER__VERDICT__WAIT;
    answer_now(self, asked->from, asked->from->peer, &answer, CORF_OK, reports);
    slice_drop(&reports);
    return CORF_OK;
}

/* One that has gone since it reported is passed over. */
static corf_status check_choice(job *self, const Wire__Choice *choice)
{
    const member *named = member_named(self, choice->name);
    if (choice->verdict > CORF_FINISH)
        return fail(CORF_INVALID, "there is no verdict %u", choice->verdict);
    if (named == NULL) {
        EACH (gone, &self->departed)
            if (strcmp(gone->name, choice->name) == 0)
                return CORF_OK;
        return fail(CORF_NOT_FOUND, "the job has no trainer named '%.255s'", choice->name);
    }
    if (choice->verdict == CORF_JOIN && named->activity == WANTS_ROUND &&
        named->participant.samples == 0)
        return fail(CORF_INVALID, "%s has no samples, and cannot join", named->name);
    return CORF_OK;
}

static corf_status check_decision(job *self, const Wire__Decision *decision)
{
    TRY(check_custom(self));
    if (!self->rounds.planned || self->rounds.training || decision->round != self->global_step)
        return fail(CORF_CONFLICT, "round %" PRIu64 " is not waiting to be decided",
                    decision->round);
    size_t joining = 0;
    for (size_t i = 0; i < decision->n_choices; i++) {
        TRY(check_choice(self, decision->choices[i]));
        joining += decision->choices[i]->verdict == CORF_JOIN;
    }
    if (joining > 0 && joining < self->rounds.plan.quorum)
        return fail(CORF_INVALID, "%zu trainers are to join, and the quorum is %u", joining,
                    self->rounds.plan.quorum);
    return CORF_OK;
}

corf_status selection_take(job *self, const request *asked)
{
    const Wire__Decision *decision = asked->message->decision;
    TRY(check_decision(self, decision));
    pass_over_the_silent(self);
    for (size_t i = 0; i < decision->n_choices; i++) {
        const Wire__Choice *choice = decision->choices[i];
        member *named = member_named(self, choice->name);
        uint32_t steps =
            choice->local_steps != 0 ? choice->local_steps : self->rounds.plan.local_steps;
        if (named != NULL && named->activity == WANTS_ROUND)
            rounds_order(self, named, (corf_verdict)choice->verdict, steps);
    }
    tell_the_rest_to_wait(self);
    answer_once(self, asked->from, asked->lane, CORF_OK);
    return CORF_OK;
}
