/* The chains as a wire.Map: for the journal, for communicators, and for the coordinator's disk. */
#pragma once

#include "coordinator/placement/chain.h"

/* The message is in the job's scratch memory. */
Wire__Map *map_encode(const roster *roster, const chain_list *chains);

/* Fills in empty chains from a map, which may be NULL. A server that is gone becomes NULL. */
corf_status map_decode(const roster *roster, const Wire__Map *map, chain_list *chains);
