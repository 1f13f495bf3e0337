/* The replicas of one partition, in the order of chain replication, and where they ought to be. */
#pragma once

#include "coordinator/core/roster.h"

#define UNPUBLISHED UINT64_MAX

typedef struct chain_link {
    server_member *server;
    uint32_t worker;
} chain_link;

typedef struct partition_chain {
    chain_link links[MAX_REPLICAS + 1]; /* from the head to the tail */
    uint32_t length;
    bool learning;       /* the tail is a learner, which is still being filled */
    bool frozen;         /* it takes no writes, so that its head can change */
    bool ready;          /* the learner has caught up, or the frozen replicas are alike */
    uint64_t changed_at; /* the position of the map that last changed it, or UNPUBLISHED */
    chain_link target[MAX_REPLICAS];
} partition_chain;

/* By partition. */
typedef LIST(partition_chain) chain_list;

/* A learner does not count. */
static inline uint32_t chain_replicas(const partition_chain *self)
{
    return self->length - self->learning;
}

/* The chain's length if the server is not in it. */
static inline uint32_t chain_index_of(const partition_chain *self, const server_member *server)
{
    uint32_t index = 0;
    while (index < self->length && self->links[index].server != server)
        index++;
    return index;
}
