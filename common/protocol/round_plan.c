#include "common/protocol/round_plan.h"

#include <inttypes.h>

#include "common/base/clock.h"

/* The sum over all trainers must not overflow. */
static const uint64_t most_samples = UINT64_C(1) << 40;

corf_status round_plan_check(const Wire__Plan *plan)
{
    if (plan->selection > CORF_SELECT_CUSTOM)
        return fail(CORF_INVALID, "there is no selection %u", plan->selection);
    if (!(plan->share > 0 && plan->share <= 1))
        return fail(CORF_INVALID, "share must be above 0 and at most 1, not %g", plan->share);
    if (plan->local_steps == 0 || plan->quorum == 0)
        return fail(CORF_INVALID, "local_steps and quorum must be at least 1");
    if (plan->deadline <= 0)
        return fail(CORF_INVALID, "a round's deadline must be above 0");
    return CORF_OK;
}

corf_status round_offer_check(const Wire__Offer *offer)
{
    if (offer->device[0] != '\0')
        TRY(text_check_name("the device's name", offer->device, CORF_MAX_DEVICE));
    if (offer->samples > most_samples)
        return fail(CORF_LIMIT, "%" PRIu64 " samples are over the limit of 2^40", offer->samples);
    if (!(offer->compute >= 0 && offer->bandwidth >= 0))
        return fail(CORF_INVALID, "compute and bandwidth must be 0 or more, not %g and %g",
                    offer->compute, offer->bandwidth);
    return CORF_OK;
}

bool round_plans_agree(const Wire__Plan *a, const Wire__Plan *b)
{
    return a->rounds == b->rounds && a->selection == b->selection && a->share == b->share &&
           a->local_steps == b->local_steps && a->quorum == b->quorum &&
           a->deadline == b->deadline && a->seed == b->seed;
}

void round_plan_describe(const Wire__Plan *plan, char text[REASON_SIZE])
{
    static const char *const selections[] = {"all", "random", "fastest", "custom"};
    text[0] = '\0';
    text_append(text, REASON_SIZE,
                "rounds=%" PRIu64 ", select=%s, share=%g, local_steps=%u, quorum=%u, deadline=%g, "
                "seed=%" PRIu64,
                plan->rounds, selections[plan->selection], plan->share, plan->local_steps,
                plan->quorum, to_seconds(plan->deadline), plan->seed);
}
