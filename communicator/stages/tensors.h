/* Named tensors as the body of a letter: their count, a heading for each, then the values of each,
 * padded to 8 bytes. Neither function needs the lock. */
#ifndef CORF_COMMUNICATOR_TENSORS_H
#define CORF_COMMUNICATOR_TENSORS_H

#include "communicator/peers.h"

typedef LIST(corf_tensor) tensors;

corf_status tensors_pack(corf_comm *comm, const corf_tensor *given, size_t count, slice *body);

/* They point into the body. */
corf_status tensors_unpack(slice body, tensors *into);

#endif
