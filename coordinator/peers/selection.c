#include "coordinator/peers/selection.h"

#include <math.h>
#include <xxhash.h>

typedef struct round_candidate {
    member *trainer;
    double merit, tiebreak;
} round_candidate;

static int by_merit(const void *first, const void *second)
{
    const round_candidate *a = first;
    const round_candidate *b = second;
    if (a->merit != b->merit)
        return a->merit > b->merit ? -1 : 1;
    if (a->tiebreak != b->tiebreak)
        return a->tiebreak > b->tiebreak ? -1 : 1;
    return a->trainer->rank < b->trainer->rank ? -1 : 1;
}

/* A draw depends on the name, and not on who else is there, so that a run can be repeated. */
static round_candidate assess(const job_rounds *rounds, member *trainer)
{
    const participant *report = participant_of(trainer);
    if (rounds->plan.selection == CORF_SELECT_FASTEST)
        return (round_candidate){trainer, report->compute, report->bandwidth};
    const char *name = trainer->id.name;
    uint64_t seed = hash_key(rounds->plan.seed) + rounds->job->global_step;
    return (round_candidate){trainer, (double)XXH3_64bits_withSeed(name, strlen(name), seed), 0};
}

void selection_reconcile(job_rounds *rounds)
{
    const Wire__Plan *plan = &rounds->plan;
    if (!rounds->planned || !rounds_are_gathered(rounds) || plan->selection == CORF_SELECT_CUSTOM)
        return;
    rounds_pass_over_silent(rounds);
    round_candidate *able =
        array_new(&rounds->job->scratch, rounds->roster->trainers.count, sizeof *able);
    size_t count = 0;
    EACH_TRAINER (trainer, rounds->roster)
        if (trainer->activity == WANTS_ROUND && participant_of(trainer)->samples > 0)
            able[count++] = assess(rounds, trainer);
    ASSERT(count >= plan->quorum);
    qsort(able, count, sizeof *able, by_merit);
    double share = plan->selection == CORF_SELECT_ALL ? 1 : plan->share;
    size_t wanted = MAX((size_t)lround(share * (double)count), plan->quorum);
    for (size_t i = 0; i < MIN(wanted, count); i++)
        rounds_order(rounds, able[i].trainer, CORF_JOIN, plan->local_steps);
    rounds_order_rest(rounds, CORF_WAIT);
}

static corf_status check_custom(const job_rounds *rounds)
{
    if (rounds->planned && rounds->plan.selection != CORF_SELECT_CUSTOM)
        return fail(CORF_INVALID,
                    "the trainers have asked for a built-in selection, not a custom one");
    return CORF_OK;
}

static slice pack_offers(const job_rounds *rounds)
{
    arena *memory = &rounds->job->scratch;
    Wire__Offers offers = WIRE__OFFERS__INIT;
    REPEATED_RESERVE(memory, &offers, offers, rounds->roster->trainers.count);
    EACH_TRAINER (trainer, rounds->roster)
        if (trainer->activity == WANTS_ROUND)
            rounds_keep_offer(trainer, &(archive){0},
                              REPEATED_NEW(memory, &offers, offers, &wire__offer__descriptor));
    return job_pack(rounds->job, &offers.base);
}

corf_status selection_serve_offers(job_rounds *rounds, member_request *request)
{
    TRY(check_custom(rounds));
    if (rounds_are_over(rounds))
        return fail(CORF_DONE, "the rounds are over");
    request->answer.value = rounds->job->global_step;
    if (rounds_are_gathered(rounds))
        request->answer_payload = pack_offers(rounds);
    else
        request->answer.result = WIRE__ANSWER__RESULT__WAIT;
    return CORF_OK;
}

/* A trainer that has left since it reported is passed over. */
static corf_status check_choice(const roster *roster, const Wire__Choice *choice)
{
    const member *trainer = roster_find_name(roster, choice->name);
    if (choice->verdict > CORF_FINISH)
        return fail(CORF_INVALID, "there is no verdict %u", choice->verdict);
    if (trainer == NULL && roster_find_departed_name(roster, choice->name) == NULL)
        return fail(CORF_NOT_FOUND, "the job has no trainer named '%.255s'", choice->name);
    if (trainer != NULL && choice->verdict == CORF_JOIN && trainer->activity == WANTS_ROUND &&
        participant_of(trainer)->samples == 0)
        return fail(CORF_INVALID, "%s has no samples, and cannot join", trainer->id.name);
    return CORF_OK;
}

static corf_status check_decision(const job_rounds *rounds, const Wire__Decision *decision)
{
    TRY(check_custom(rounds));
    if (!rounds->planned || rounds->training || decision->round != rounds->job->global_step)
        return fail(CORF_CONFLICT, "round %" PRIu64 " is not waiting to be decided",
                    decision->round);
    size_t joining = 0;
    for (size_t i = 0; i < decision->n_choices; i++) {
        TRY(check_choice(rounds->roster, decision->choices[i]));
        joining += decision->choices[i]->verdict == CORF_JOIN;
    }
    if (joining > 0 && joining < rounds->plan.quorum)
        return fail(CORF_INVALID, "%zu trainers are to join, and the quorum is %u", joining,
                    rounds->plan.quorum);
    return CORF_OK;
}

corf_status selection_serve_decision(job_rounds *rounds, member_request *request)
{
    const Wire__Decision *decision = request->message->decision;
    TRY(check_decision(rounds, decision));
    rounds_pass_over_silent(rounds);
    for (size_t i = 0; i < decision->n_choices; i++) {
        const Wire__Choice *choice = decision->choices[i];
        member *trainer = roster_find_name(rounds->roster, choice->name);
        uint32_t steps = choice->local_steps != 0 ? choice->local_steps : rounds->plan.local_steps;
        if (trainer != NULL && trainer->activity == WANTS_ROUND)
            rounds_order(rounds, trainer, (corf_verdict)choice->verdict, steps);
    }
    rounds_order_rest(rounds, CORF_WAIT);
    return CORF_OK;
}
