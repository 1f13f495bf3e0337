/* A store's memory budget: what counts against it, and whether more would fit. */
#pragma once

#include "common/base/error.h"
#include "kvstore/memory/account.h"

typedef struct budget {
    uint64_t limit; /* 0: there is none */
    bool has_tier;
    account total;
    account reserved;   /* of the total: set aside for staged pushes */
    account backlogs;   /* of the total: chunks that open snapshots will give back */
    account changes;    /* of the total: the logs of changed keys, for deltas */
    uint64_t allowance; /* see store_allow() */
    bool is_restoring;  /* see store_set_restoring() */
} budget;

/* A budget points into itself, so it must not be copied. */
void budget_init(budget *budget, uint64_t limit, bool has_tier);

/* Whether so many bytes more would fit now. */
static inline bool budget_allows(const budget *budget, uint64_t bytes)
{
    return budget->limit == 0 || budget->total.bytes + bytes <= budget->limit;
}

/* Returns CORF_LIMIT, with a message that says what to do. */
corf_status budget_exceeded(const budget *budget);

/* Refuses bytes that would not fit. With `grace`, the limit is a tenth higher. */
corf_status budget_check(const budget *budget, uint64_t bytes, bool grace);

/* Takes the bytes of new rows from the allowance, or refuses them. */
corf_status budget_spend_allowance(budget *budget, uint64_t bytes);

static inline void budget_set_allowance(budget *budget, uint64_t bytes)
{
    budget->allowance = bytes;
}

static inline void budget_set_restoring(budget *budget, bool is_restoring)
{
    budget->is_restoring = is_restoring;
}
