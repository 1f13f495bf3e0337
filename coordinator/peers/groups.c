/* The trainers of one generation form a group, and run its collectives without the coordinator.
 *
 * A member returns from a collective only when it knows that all have the result. So when the
 * trainers change, each survivor stops and tells how many results it has. The least of these counts
 * have succeeded everywhere, and the next collective, from which no one can have returned, fails
 * everywhere. */
#include "coordinator/job.h"

static bool is_in(const job *self, const member *one, uint64_t group)
{
    return one->presence.grouped && self->peers.group == group;
}

corf_status groups_serve(job *self, const request *asked)
{
    const Wire__Gather *gather = asked->message->gather;
    member *from = asked->from;
    bool current = is_in(self, from, gather->group);
    if (gather->action == WIRE__GATHER__ACTION__RESUME && !current)
        return fail(CORF_CONFLICT, "%s", self->peers.change);
    if (gather->action == WIRE__GATHER__ACTION__FORM && (current || !from->presence.grouped))
        from->activity = WANTS_GROUP;
    else if (gather->action == WIRE__GATHER__ACTION__WAIT && current)
        from->activity = IN_COLLECTIVE;
    else
        answer_once(self, from, asked->lane, CORF_OK);
    return CORF_OK;
}

void groups_begin_closing(job *self, const char *change)
{
    if (self->peers.phase != WIRE__ROSTER__PHASE__OPEN)
        return;
    self->peers.phase = WIRE__ROSTER__PHASE__CLOSING;
    TEXT_COPY(self->peers.change, change);
}

bool groups_are_closing(const job *self, const member *one)
{
    return self->peers.phase == WIRE__ROSTER__PHASE__CLOSING && one->presence.grouped;
}

bool groups_await(const job *self, const member *one)
{
    return groups_are_closing(self, one) && !one->presence.halted;
}

static void finish_closing(job *self)
{
    uint64_t passed = UINT64_MAX;
    EACH (one, &self->trainers) {
        if (groups_await(self, *one))
            return;
        if ((*one)->presence.grouped)
            passed = MIN(passed, (*one)->presence.ready);
    }
    self->peers.passed = passed;
    self->peers.phase = WIRE__ROSTER__PHASE__CLOSED;
    roster_change(self);
}

static void form(job *self)
{
    EACH (one, &self->trainers) {
        (*one)->presence.grouped = true;
        (*one)->presence.halted = false;
    }
    self->peers.group++;
    self->peers.phase = WIRE__ROSTER__PHASE__OPEN;
    roster_change(self);
    steps_release(self, WANTS_GROUP, CORF_OK);
}

/* All are told in the same way, so none is owed the failure of a later collective. */
static void dissolve(job *self, const member *in_barrier, const member *in_collective)
{
    corf_status status =
        fail(CORF_CONFLICT, "the trainers disagree: %s waits in a barrier, and %s in a collective",
             in_barrier->name, in_collective->name);
    TEXT_COPY(self->peers.change, error_text());
    self->peers.phase = WIRE__ROSTER__PHASE__CLOSED;
    roster_change(self);
    EACH (one, &self->trainers) {
        (*one)->presence.grouped = false;
        answer_once(self, *one, LANE_STEP, status);
    }
}

void groups_settle(job *self)
{
    if (self->peers.phase == WIRE__ROSTER__PHASE__CLOSING)
        finish_closing(self);
    if (self->peers.phase != WIRE__ROSTER__PHASE__OPEN)
        steps_release(self, IN_COLLECTIVE, CORF_OK);
    corf_status status = steps_check_group(self);
    if (status != CORF_OK) {
        steps_release(self, WANTS_GROUP, status);
        return;
    }

    /* For each, a member of the last group if there is one. */
    const member *in_barrier = NULL;
    const member *in_collective = NULL;
    bool reachable = true;
    EACH (one, &self->trainers) {
        if ((*one)->activity != IN_BARRIER && !activity_is_collective((*one)->activity))
            return;
        const member **kind = (*one)->activity == IN_BARRIER ? &in_barrier : &in_collective;
        if (*kind == NULL || (*one)->presence.grouped)
            *kind = *one;
        reachable &= (*one)->presence.address[0] != '\0';
    }
    if (in_collective == NULL)
        return;
    if (in_barrier == NULL && reachable && self->peers.phase == WIRE__ROSTER__PHASE__CLOSED)
        form(self);
    /* Newcomers wait for the others' next collective, and their barriers pass meanwhile. */
    if (in_barrier != NULL && (in_collective->presence.grouped || !in_barrier->presence.grouped))
        dissolve(self, in_barrier, in_collective);
}
