/* Named tensors as the body of a message: their count, a heading for each, and then the values of
 * each, padded to 8 bytes. Neither function needs the lock. */
#pragma once

#include "common/protocol/wire.h"

typedef LIST(corf_tensor) tensor_list;

/* `*body` must be empty. */
corf_status tensors_pack(buffer_pool *pool, const corf_tensor *tensors, size_t count, slice *body);

/* The tensors point into the body. */
corf_status tensors_unpack(slice body, tensor_list *result);
