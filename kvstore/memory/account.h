/* Memory accounting: a tree of byte counts, in which each also counts in its parent. */
#pragma once

#include <stdlib.h>

#include "common/base/base.h"

typedef struct account {
    size_t bytes;
    struct account *parent;
} account;

/* All of these take NULL for memory that is not counted. */
static inline void account_add(account *account, size_t bytes)
{
    for (; account; account = account->parent)
        account->bytes += bytes;
}

static inline void account_subtract(account *account, size_t bytes)
{
    ASSERT(!account || account->bytes >= bytes);
    account_add(account, -bytes);
}

/* These are calloc() and free(), counted. */
static inline void *account_allocate(account *account, size_t bytes)
{
    void *memory = calloc(1, bytes);
    account_add(account, memory ? bytes : 0);
    return memory;
}

static inline void account_free(account *account, void *memory, size_t bytes)
{
    account_subtract(account, memory ? bytes : 0);
    free(memory);
}
