#include "coordinator/peers/groups.h"

typedef struct group_seat {
    bool grouped;   /* the trainer is in the latest group */
    bool halted;    /* it has told `ready`, which can no longer rise */
    uint64_t ready; /* how many of the group's collectives it has the result of */
} group_seat;

DEFINE_FACET(seat_of, group_seat, FACET_GROUP)

static void set_phase(trainer_groups *self, Wire__Directory__Phase phase)
{
    self->phase = phase;
    self->revision++;
    job_announce(self->roster->job);
}

corf_status groups_serve(trainer_groups *self, member_request *request)
{
    const Wire__Gather *gather = request->message->gather;
    bool is_grouped = seat_of(request->from)->grouped;
    bool is_current = is_grouped && self->group == gather->group;
    if (gather->action == WIRE__GATHER__ACTION__RESUME && !is_current)
        return fail(CORF_CONFLICT, "%s", self->change);
    if (gather->action == WIRE__GATHER__ACTION__FORM && (is_current || !is_grouped))
        member_wait(request->from, WANTS_GROUP);
    else if (gather->action == WIRE__GATHER__ACTION__WAIT && is_current)
        member_wait(request->from, IN_COLLECTIVE);
    return CORF_OK;
}

void groups_begin_closing(trainer_groups *self, const char *change)
{
    if (self->phase != WIRE__DIRECTORY__PHASE__OPEN)
        return;
    TEXT_COPY(self->change, change);
    set_phase(self, WIRE__DIRECTORY__PHASE__CLOSING);
}

bool groups_are_closing(const trainer_groups *self, const member *trainer)
{
    return self->phase == WIRE__DIRECTORY__PHASE__CLOSING && seat_of(trainer)->grouped;
}

bool groups_await(const trainer_groups *self, const member *trainer)
{
    return groups_are_closing(self, trainer) && !seat_of(trainer)->halted;
}

bool groups_hear(trainer_groups *self, member *from, const Wire__Advertisement *advertisement)
{
    if (advertisement->group != self->group || !groups_await(self, from))
        return false;
    *seat_of(from) = (group_seat){.grouped = true, .halted = true, .ready = advertisement->ready};
    return true;
}

static void finish_closing(trainer_groups *self)
{
    uint64_t passed = UINT64_MAX;
    EACH_TRAINER (trainer, self->roster) {
        if (groups_await(self, trainer))
            return;
        if (seat_of(trainer)->grouped)
            passed = MIN(passed, seat_of(trainer)->ready);
    }
    self->passed = passed;
    set_phase(self, WIRE__DIRECTORY__PHASE__CLOSED);
}

static void form(trainer_groups *self)
{
    ASSERT_RULE(24, self->phase == WIRE__DIRECTORY__PHASE__CLOSED);
    EACH_TRAINER (trainer, self->roster) {
        ASSERT_RULE(24, trainer->activity == WANTS_GROUP);
        *seat_of(trainer) = (group_seat){.grouped = true};
    }
    self->group++;
    set_phase(self, WIRE__DIRECTORY__PHASE__OPEN);
    answers_release(self->answers, WANTS_GROUP, CORF_OK);
}

/* All are told in the same way, so none is owed the failure of a later collective. */
static void dissolve(trainer_groups *self, const member *in_barrier, const member *in_collective)
{
    error_set("the trainers disagree: %s waits in a barrier, and %s in a collective",
              in_barrier->id.name, in_collective->id.name);
    TEXT_COPY(self->change, error_text());
    set_phase(self, WIRE__DIRECTORY__PHASE__CLOSED);
    EACH_TRAINER (trainer, self->roster) {
        seat_of(trainer)->grouped = false;
        answers_conclude(self->answers, trainer, CHANNEL_STEP, CORF_CONFLICT);
    }
}

void groups_reconcile(trainer_groups *self, bool all_listen)
{
    if (self->phase == WIRE__DIRECTORY__PHASE__CLOSING)
        finish_closing(self);
    if (self->phase != WIRE__DIRECTORY__PHASE__OPEN)
        answers_release(self->answers, IN_COLLECTIVE, CORF_OK);
    corf_status status = roster_check_group(self->roster);
    if (status != CORF_OK) {
        answers_release(self->answers, WANTS_GROUP, status);
        return;
    }

    /* Each of these is a member of the last group if it can be. */
    const member *in_barrier = NULL;
    const member *in_collective = NULL;
    EACH_TRAINER (trainer, self->roster) {
        if (trainer->activity != IN_BARRIER && !activity_is_collective(trainer->activity))
            return;
        const member **example = trainer->activity == IN_BARRIER ? &in_barrier : &in_collective;
        if (*example == NULL || seat_of(trainer)->grouped)
            *example = trainer;
    }
    if (in_collective == NULL)
        return;
    if (in_barrier == NULL && all_listen && self->phase == WIRE__DIRECTORY__PHASE__CLOSED)
        form(self);
    /* Newcomers wait for the others' next collective, and their barriers pass meanwhile. */
    if (in_barrier != NULL && (seat_of(in_collective)->grouped || !seat_of(in_barrier)->grouped))
        dissolve(self, in_barrier, in_collective);
}

void groups_keep(trainer_groups *self, archive *archive, Wire__Directory *saved)
{
    KEEP(group);
    KEEP(phase);
    KEEP(passed);
    KEEP_TEXT(change, self->change);
}

void groups_keep_member(member *trainer, archive *archive, Wire__Peer *saved)
{
    KEEP_AS(grouped, seat_of(trainer)->grouped);
}
