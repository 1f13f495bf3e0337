/* Whom a member trusts, and where it listens for the others, should that ever be needed. */
#ifndef CORF_COMMUNICATOR_LISTENING_H
#define CORF_COMMUNICATOR_LISTENING_H

#include "common/trust.h"

typedef struct listening {
    trust trust;
    endpoint at;
    char advertised[HOST_SIZE];
} listening;

/* From the options and the environment. */
corf_status listening_load_trust(const corf_options *options, trust *loaded);

/* The same for the whole plan. Opens nothing. */
corf_status listening_plan(const corf_options *options, listening *plan);

#endif
