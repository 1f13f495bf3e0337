/* Estimates of whether the tables fit on some of the servers, from the last usage poll. */
#pragma once

#include "coordinator/core/roster.h"

/* The bytes that one replica of all tables takes. */
uint64_t capacity_used(const roster *roster);

/* The staying server with the least memory, or NULL if none has a limit. `leaver` may be NULL. */
const server_member *capacity_smallest(const roster *roster, const server_member *leaver);

/* CORF_LIMIT unless each staying server but `leaver` could hold an even share of the replicas, of
 * which each takes `bytes`. */
corf_status capacity_check(const roster *roster, uint64_t bytes, const server_member *leaver);
