/* The workloads, apart from S and its variants (see sparse.h). Each is in the C file named here. */
#pragma once

#include "bench/command/bench.h"

/* dense.c: Workload D pushes a large gradient, and then pulls the new values. Its baseline is SGD
 * and a copy. */
corf_status measure_dense(const bench *bench, measurement *result);

/* latency.c: Workload L pulls one key. Its baseline is the echo of a row between two threads, over
 * loopback TCP. */
corf_status measure_latency(const bench *bench, measurement *result);

/* memory.c: Workload M finds what a row of workload S adds to the servers' resident memory, as the
 * kernel counts it. Its baseline is the size of the row's key, values and optimizer state. */
corf_status measure_memory(const bench *bench, measurement *result);

/* cpu.c: The workloads CPU-N find the servers' CPU time for each key of S, while as many trainers
 * as servers share the steps. Their baseline is the time of S's, which includes the trainer's part.
 */
corf_status measure_cpu(const bench *bench, measurement *result);

/* round_trips.c: Workload R finds how many round trips a SYNC batch takes, without and with a
 * prefetch of the next batch. Its trainer reaches the job through a proxy that delays all traffic.
 * Its baseline is the pull of one key. */
corf_status measure_round_trips(const bench *bench, measurement *result);
corf_status measure_round_trips_ahead(const bench *bench, measurement *result);

/* spread.c: The workloads W find the servers' CPU time for a SYNC step whose distinct keys are
 * spread over many tables, or over many servers. Their baseline is one table on one server. */
corf_status measure_many_tables(const bench *bench, measurement *result);
corf_status measure_many_servers(const bench *bench, measurement *result);

/* servers.c: The workloads that find what more rows, replicas, moves and a server's death cost
 * workload S. Their baseline is S without them. */

/* Races S on this cluster, with its replicas or its many rows, against S on a plain one. */
corf_status measure_burden(const bench *burdened, measurement *result);

corf_status measure_move(const bench *bench, measurement *result);
corf_status measure_failover(const bench *bench, measurement *result);
