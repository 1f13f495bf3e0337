/* Routes each message from a member or a shard to the modules that it concerns. To add a request,
 * give it a row in `request_kinds` and a case in serve(). */
#pragma once

#include "coordinator/control/modules.h"

/* Each returns whether the message may have ended some wait that modules_revision() does not show.
 * Any of them may dismiss members, the sender included. */
bool dispatch_request(job_modules *modules, member_request *request);
bool dispatch_relay(job_modules *modules, const member *from, const Wire__Relay *relay,
                    arena *memory);
bool dispatch_heartbeat(job_modules *modules, member *from, const Wire__Heartbeat *beat,
                        bool is_stale);
bool dispatch_report(job_modules *modules, member *from, peer_id peer, const Wire__Report *report);
