/* Where a member listens for the others, should that ever be needed. */
#ifndef CORF_COMMUNICATOR_LISTENING_H
#define CORF_COMMUNICATOR_LISTENING_H

#include "common/address.h"

typedef struct listening {
    endpoint at;
    char advertised[HOST_SIZE];
} listening;

/* From the options and the environment. Anything but loopback needs `insecure`. Opens nothing. */
corf_status listening_plan(const corf_options *options, listening *plan);

#endif
