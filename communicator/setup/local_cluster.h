/* The private cluster of coordinator="local": one coordinator and one server, kept by a child
 * process that runs "corf local".
 *
 * It belongs to the process, not to the thread that started it, and a terminal's Ctrl-C does not
 * reach it. It ends when the process does, however that happens and whatever its forks do. */
#pragma once

#include "common/base/clock.h"
#include "common/base/error.h"

typedef struct local_cluster local_cluster;

/* Returns when the server has joined. The cluster takes its options from `options`. A failure
 * quotes what it said. */
corf_status local_cluster_start(local_cluster **result, const corf_options *options,
                                nanoseconds timeout);

/* The coordinator's HOST:PORT, owned by the cluster. */
const char *local_cluster_address(const local_cluster *cluster);

/* Waits until its processes are gone, and frees it. In a forked child it only frees. Takes NULL.
 * Fails if the cluster has a checkpoint folder, and has not ended with a checkpoint. */
corf_status local_cluster_stop(local_cluster *cluster);
