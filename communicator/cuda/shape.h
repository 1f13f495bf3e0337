/* Checks a pull or a push against its table's definition, and works out its sizes. */
#pragma once

#include "communicator/cuda/lookup.h"

typedef struct transfer_shape {
    uint32_t dim;       /* 0 for a dense table */
    size_t count;       /* distinct keys, or a dense table's values */
    size_t bus_values;  /* floats that cross the bus */
    size_t user_values; /* in the caller's array */
} transfer_shape;

/* Waits for the lookup's keys, if there is one. `what` names the caller's array in error
 * messages. */
corf_status shape_of(cuda_device *device, const corf_cuda_pull_request *request, const char *what,
                     transfer_shape *shape);
