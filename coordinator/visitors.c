/* The two requests that need no membership: the status, and stopping the job. */
#include "coordinator/job.h"

enum { MOST_VISITORS = 256 };

/* A status waits this long for the servers' present figures, then makes do with older ones. */
static const nanoseconds census_time = 500 * MILLISECOND;

void visitors_receive(job *self, peer_id peer, const Wire__Request *message)
{
    EACH (known, &self->visitors)
        if (known->peer == peer && known->number == message->number)
            return;
    if (self->visitors.count == MOST_VISITORS)
        return;
    visitor come = {.peer = peer,
                    .lane = message->lane,
                    .number = message->number,
                    .stopping = message->what_case == WIRE__REQUEST__WHAT_STOP,
                    .deadline = self->now + census_time};
    if (come.stopping) {
        coordinator_stop(self, "someone asked for that", self->now);
    } else if (self->map.owner != NULL && !self->data_lost && !self->stopping) {
        Wire__Nothing nothing = WIRE__NOTHING__INIT;
        journal_append(self, &RECORD(CENSUS, census, &nothing));
        come.census = self->position;
    }
    must(list_push(&self->visitors, come));
}

static bool is_due(const job *self, const visitor *waiting)
{
    if (self->outcome != JOB_GOES_ON)
        return true;
    return !waiting->stopping &&
           (self->now >= waiting->deadline || journal_applied(self) >= waiting->census);
}

void visitors_settle(job *self)
{
    for (size_t i = self->visitors.count; i-- > 0;) {
        visitor waiting = self->visitors.items[i];
        if (!is_due(self, &waiting))
            continue;
        slice json = waiting.stopping ? (slice){0} : status_json(self);
        Wire__Answer answer = answer_to(waiting.lane, waiting.number);
        answer_now(self, NULL, waiting.peer, &answer, CORF_OK, json);
        slice_drop(&json);
        list_remove(&self->visitors, i, 1);
    }
}
