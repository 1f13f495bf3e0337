/* A tier in memory that counts, and fails when told to. It never has garbage. */
#pragma once

#include "kvstore/tier/tier.h"

typedef struct fake_tier {
    tier tier;
    atomic_bool fail_writes, fail_reads;
    atomic_bool hold_prefetches; /* they wait, after reading */
    atomic_size_t bytes, most_bytes, written_bytes;
    atomic_size_t own_reads; /* the pages that the thread which made it has read */
    atomic_size_t prefetches;
    struct fake_data *data;
} fake_tier;

fake_tier *fake_tier_new(void);

/* These are for damaging a tier whose store has no threads. The first returns the number of some
 * page that has not been erased, or 0. The second returns the size of a copy, for free(). */
uint64_t fake_tier_find_page(fake_tier *fake, uint64_t choice);
size_t fake_tier_copy_page(fake_tier *fake, uint64_t number, char **bytes);
void fake_tier_replace_page(fake_tier *fake, uint64_t number, const void *bytes, size_t size);
