/* ASYNC: a push goes at once, unless its table has enough on the way. Those that queue up behind
 * them are summed. */
#include "communicator/modes/mode.h"

/* One write being applied and one travelling keep a server busy. */
enum { IN_FLIGHT = 2 };

static void release(table *self, size_t most_in_flight)
{
    table_set *set = self->set;
    write_queue_release(&set->writes, &self->queue, set->core->options.max_merge, most_in_flight);
}

static corf_status push(waiter *waiting, table_set *set, write_group group)
{
    TRY(write_queue_make_room(&set->writes, waiting, group));
    EACH (write, &group) {
        table *target = table_of(&(*write)->op);
        write_queue_hold(&set->writes, &target->queue, write_group_take(write));
        release(target, IN_FLIGHT);
    }
    return CORF_OK;
}

static void send_queued(table *self)
{
    release(self, SIZE_MAX);
}

static corf_status prefetch(table *self, plan *keys)
{
    read_op *read;
    TRY(read_new(&self->remote, keys, WIRE__READ__KIND__VALUES, &read));
    send_queued(self);
    row_cache_prefetch(&self->cache, read);
    return CORF_OK;
}

/* A trainer reads its own writes, once they are acknowledged. */
static void acknowledged(table *self, uint64_t write_index)
{
    row_cache_require(&self->cache, write_index);
    release(self, IN_FLIGHT);
}

const mode mode_async = {
    .steps = STEPS_COUNTED,
    .push = push,
    .prefetch = prefetch,
    .send_queued = send_queued,
    .acknowledged = acknowledged,
};
