/* The message of an RPC. It is made anew for each transmission, from its operations' keys and
 * values, which are copied only where several do not lie side by side. */
#pragma once

#include "communicator/rpc/rpc.h"

/* Makes the message's header and frames, which the caller drops. `header` has the fields that
 * belong to the link, and `cache` is the link's too. Returns false when memory is out. */
bool rpc_encode(const rpc *request, Wire__RpcHeader header, uint64_t server, cache_slots *cache,
                outbox *out, nanoseconds now, packet *message);
