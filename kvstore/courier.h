/* A thread that takes errands to the tier and back, in order, for one store's thread. */
#ifndef CORF_KVSTORE_COURIER_H
#define CORF_KVSTORE_COURIER_H

#include "kvstore/store.h"
#include "kvstore/tier.h"

typedef struct errand {
    struct errand *next;
    bool writes; /* or reads */
    tier_entry *entries;
    size_t count;
    failure failure;
} errand;

typedef struct courier courier;

/* Without config->wake there is no thread, and an errand is done as it is sent. */
corf_status courier_new(const store_config *config, courier **made);

/* All errands must have been collected. Takes NULL. */
void courier_free(courier *courier);

/* The errand is the courier's until it is collected. */
void courier_send(courier *courier, errand *errand);

/* The oldest errand if it is done, or NULL. With `wait`, NULL only if none is out. */
errand *courier_collect(courier *courier, bool wait);

/* Does an errand on the calling thread. */
void errand_run(errand *errand, tier *tier);

#endif
