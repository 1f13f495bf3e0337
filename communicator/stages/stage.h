/* A worker in pipeline-parallel training. It sends each micro-batch to the least loaded worker of
 * the next stage, and keeps it until its gradients have come, so that another worker can do it over
 * (upstream backup). The public calls on a stage's handle are here too. */
#pragma once

#include "communicator/peers/peers.h"

/* As corf_stage_open(), and called without the lock. `*own` is the communicator's one stage, which
 * is NULL at first, and stays even if this fails. */
corf_status stage_open(peer_set *members, corf_stage **own, const char *name,
                       const corf_stage_options *options);

/* Takes NULL. */
void stage_free(corf_stage *stage);
