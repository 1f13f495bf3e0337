/* The plan of federated rounds, on which all trainers must agree, and the offer that each trainer
 * makes. The communicator and the coordinator check both with these functions, so they give the
 * same error messages. */
#pragma once

#include "common/base/text.h"
#include "common/protocol/wire.h"

corf_status round_plan_check(const Wire__Plan *plan);
corf_status round_offer_check(const Wire__Offer *offer);

bool round_plans_agree(const Wire__Plan *a, const Wire__Plan *b);

/* The plan must have been checked. */
void round_plan_describe(const Wire__Plan *plan, char text[REASON_SIZE]);
