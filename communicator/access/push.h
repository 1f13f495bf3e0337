/* The calls that write to tables. The path of a push is:
 *
 *   write_input_convert()   makes a write of each table's distinct keys and summed gradients
 *   the mode's push()       sends them, queues them for merging, or applies them to the local rows
 *   write_queue_send()      or write_queue_release(), later, keeps each until it is acknowledged
 *   router_send_write()     adds it to the bundle of all that is about to be sent
 *   core_leave()            has the driver tick the router, and then send the outbox
 *   bundle_pack()           in that tick, packs the writes into an RPC for each shard
 *   link_submit()           puts each RPC's message, from rpc_encode(), in the outbox
 *
 * The public calls on one table are here too. */
#pragma once

#include "communicator/access/handle.h"

/* As corf_push_many(). It is called without the lock. */
corf_status push_tables(training *work, const corf_lookup *lookups, size_t count);
