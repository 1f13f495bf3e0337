#include "kvstore/memory/budget.h"

enum { GRACE_SHARE = 10 };

void budget_init(budget *budget, uint64_t limit, bool has_tier)
{
    ASSERT(limit != 0 || !has_tier);
    *budget = (struct budget){.limit = limit, .has_tier = has_tier, .allowance = UINT64_MAX};
    budget->reserved.parent = budget->backlogs.parent = budget->changes.parent = &budget->total;
}

corf_status budget_exceeded(const budget *budget)
{
    const char *advice = ", add servers, or give --data-dir so that cold rows can go to disk";
    return fail(CORF_LIMIT,
                "the memory budget is used up (%.1f MiB for this server thread); raise --memory%s",
                (double)budget->limit / MIB, budget->has_tier ? "" : advice);
}

corf_status budget_check(const budget *budget, uint64_t bytes, bool grace)
{
    uint64_t limit = budget->limit + (grace ? budget->limit / GRACE_SHARE : 0);
    bool fits = budget_allows(budget, bytes) || budget->total.bytes + bytes <= limit;
    return fits ? CORF_OK : budget_exceeded(budget);
}

corf_status budget_spend_allowance(budget *budget, uint64_t bytes)
{
    if (bytes > budget->allowance)
        return fail(CORF_LIMIT,
                    "a server that holds a copy has no room for new rows, in its --memory or on "
                    "its machine; add servers, or give it more memory or a --data-dir");
    budget->allowance -= budget->allowance != UINT64_MAX ? bytes : 0;
    return CORF_OK;
}
