/* What the trainers of federated rounds must agree on, and what each reports. */
#ifndef CORF_COMMON_ROUND_PLAN_H
#define CORF_COMMON_ROUND_PLAN_H

#include "common/text.h"
#include "common/wire.h"

corf_status round_plan_check(const Wire__Plan *plan);
corf_status round_offer_check(const Wire__Offer *offer);

bool round_plans_agree(const Wire__Plan *a, const Wire__Plan *b);

/* The plan must have been checked. */
void round_plan_describe(const Wire__Plan *plan, char text[SENTENCE_SIZE]);

#endif
