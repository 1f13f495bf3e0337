/* Finds out which transport a workload has measured. The options cannot tell, since shared memory
 * falls back on TCP. So this asks the kernel whether a pull's keys have passed through this
 * process's TCP sockets. */
#pragma once

#include "bench/command/bench.h"

typedef enum transport_kind { OVER_TCP, OVER_SHARED_MEMORY, TRANSPORT_KINDS } transport_kind;

corf_status observe_transport(const bench *bench, transport_kind *kind);
