/* Taking a collective through its phases, and ending it the same way on every member when the
 * trainers change. coordinator/groups.c says why that holds. */
#include "communicator/collective.h"

static const pattern *const patterns[] = {
    [ALLREDUCE] = &allreduce_pattern,
    [BROADCAST] = &broadcast_pattern,
    [SHUFFLE] = &shuffle_pattern,
};

static void start_over(collective *self)
{
    slice_drop(&self->gathered);
    slice_drop(&self->kept);
    letters_clear(&self->hands);
    free(self->made);
    free(self->exchanged.items);
    *self = (collective){.given = self->given};
}

void collective_free(collective *freed)
{
    if (freed != NULL)
        start_over(freed);
    free(freed);
}

void group_follow(corf_comm *comm)
{
    peers *all = comm->peers;
    group *ours = &all->group;
    if (!all->self->grouped)
        return;
    if (all->roster->group != ours->number) {
        ours->number = all->roster->group;
        ours->ready = ours->finished = 0;
    }
    if (all->roster->phase == WIRE__ROSTER__PHASE__CLOSING && all->presence.group != ours->number) {
        all->presence.group = ours->number;
        all->presence.ready = ours->ready;
        session_beat(&comm->talk, comm_now(comm));
    }
}

static bool has_group(const peers *all)
{
    return all->self->grouped && all->group.number > all->group.ended;
}

static corf_status form_group(waiter *waiting)
{
    corf_comm *comm = waiting->comm;
    peers *all = comm->peers;
    if (!has_group(all) && !group_has_asked(comm))
        TRY(group_ask(comm, WIRE__GATHER__ACTION__FORM, all->group.number));
    TRY(group_await_answer(waiting));
    while (!has_group(all))
        TRY(wait_more(waiting, AWAIT_COORDINATOR));
    return peers_enter(waiting);
}

void collective_copy(corf_comm *comm, void *to, const void *from, size_t size)
{
    bool large = size > 1 << 20;
    if (to == from)
        return;
    if (large) {
        comm->driver->send(comm->driver);
        pthread_mutex_unlock(&comm->lock);
    }
    memcpy(to, from, size);
    if (large)
        pthread_mutex_lock(&comm->lock);
}

static bool would_change_input(const collective *self)
{
    uintptr_t input = (uintptr_t)self->given.input;
    uintptr_t output = (uintptr_t)self->given.output;
    if (self->size == 1 && input == output)
        return false;
    return input < output + self->given.bytes && output < input + self->given.bytes;
}

static void begin_phase(collective *self, collective_phase phase)
{
    self->phase = phase;
    self->distance = 1;
    self->told = false;
}

static void begin(corf_comm *comm, collective *self)
{
    peers *all = comm->peers;
    self->number = all->group.finished + 1;
    self->place = all->place;
    self->size = all->trainers;
    self->given.call.rank = all->self->rank;
    self->least = self->most = self->given.call;
    self->in_place = self->given.input == self->given.output;
    self->began = comm_now(comm);
    begin_phase(self, MEETING);
    collective_sweep(all, self->number);
}

static void describe(const signature *call, char text[SENTENCE_SIZE])
{
    bool known = call->kind < COUNT_OF(patterns);
    text_copy(text, SENTENCE_SIZE, known ? patterns[call->kind]->what : "an unknown collective");
    if (known)
        patterns[call->kind]->describe(call, text);
}

static corf_status disagreement(const signature *a, const signature *b)
{
    const signature *calls[] = {a->rank < b->rank ? a : b, a->rank < b->rank ? b : a};
    char texts[2][SENTENCE_SIZE];
    describe(calls[0], texts[0]);
    describe(calls[1], texts[1]);
    return fail(CORF_CONFLICT, "the trainers disagree: rank %d calls %s, and rank %d %s",
                calls[0]->rank, texts[0], calls[1]->rank, texts[1]);
}

static corf_status go_through(waiter *waiting, collective *self)
{
    corf_comm *comm = waiting->comm;
    TRY(collective_check_open(comm));
    if (self->kept.owner == NULL && would_change_input(self))
        TRY(body_new(comm, self->given.bytes, &self->kept, &(uint8_t *){NULL}));
    if (self->phase == MEETING) {
        TRY(meeting_hold(waiting, self));
        begin_phase(self, EXCHANGING);
    }
    if (self->phase == EXCHANGING) {
        TRY(collective_check_open(comm));
        if (signatures_agree(&self->least, &self->most))
            TRY(patterns[self->given.call.kind]->exchange(waiting, self));
        else
            failure_keep(&self->outcome, disagreement(&self->least, &self->most));
        TRY(collective_check_open(comm));
        comm->peers->group.ready = self->number;
        begin_phase(self, CLOSING);
    }
    return meeting_close(waiting, self);
}

/* CORF_RESTARTED: the group was dissolved before this call, which then belongs to the next. */
static corf_status await_verdict(waiter *waiting, const collective *self)
{
    peers *all = waiting->comm->peers;
    TRY(group_await_answer(waiting));
    while (all->roster->phase == WIRE__ROSTER__PHASE__CLOSING)
        TRY(wait_more(waiting, AWAIT_COORDINATOR));
    TRY(peers_enter(waiting));
    if (!all->self->grouped)
        return CORF_RESTARTED;
    if (self->number <= all->roster->passed)
        return CORF_OK;
    return fail(CORF_MEMBERSHIP_CHANGED,
                "%s was called off on every trainer, and can be repeated: %s", waiting->what,
                all->roster->change);
}

static corf_status attempt(waiter *waiting, collective *self)
{
    corf_comm *comm = waiting->comm;
    if (self->phase == FORMING) {
        TRY(form_group(waiting));
        begin(comm, self);
    }
    corf_status status = go_through(waiting, self);
    if (status == CORF_MEMBERSHIP_CHANGED && comm->ended.status == CORF_OK)
        status = await_verdict(waiting, self);
    if (status != CORF_OK) {
        pthread_mutex_unlock(&comm->lock);
        ring_restore_input(self);
        pthread_mutex_lock(&comm->lock);
    }
    return status;
}

/* A call that finds one unfinished takes it over. */
static corf_status take_up(peers *all, invocation given)
{
    collective *self = all->group.pending;
    if (self == NULL && (self = all->group.pending = calloc(1, sizeof *self)) == NULL)
        return fail_no_memory();
    if (self->phase != FORMING && !signatures_agree(&self->given.call, &given.call)) {
        char text[SENTENCE_SIZE];
        describe(&self->given.call, text);
        if (all->roster->phase == WIRE__ROSTER__PHASE__OPEN)
            return fail(CORF_INVALID, "%s has been left unfinished: call that again first", text);
        self->number++; /* the group is over, so this call is the one that fails */
    }
    given.call.rank = self->given.call.rank;
    self->given = given;
    return CORF_OK;
}

/* The next call may have another array for the result. */
static void keep_result(corf_comm *comm, collective *self)
{
    if (self->phase < EXCHANGING || self->kept.owner != NULL || self->given.bytes == 0)
        return;
    uint8_t *room;
    corf_status status = body_new(comm, self->given.bytes, &self->kept, &room);
    if (status == CORF_OK)
        collective_copy(comm, room, self->given.output, self->given.bytes);
    else
        comm_end(comm, status);
}

static corf_status finish(corf_comm *comm, collective *self)
{
    comm->peers->group.finished = self->number;
    TRY(failure_raise(&self->outcome));
    if (self->made != NULL)
        *(corf_records **)self->given.output = self->made;
    self->made = NULL;
    if (self->kept.owner != NULL && self->exchanged.count == 0)
        collective_copy(comm, self->given.output, self->kept.data, self->given.bytes);
    return CORF_OK;
}

static corf_status take_part(waiter *waiting, invocation given)
{
    corf_comm *comm = waiting->comm;
    TRY(step_resume(waiting));
    TRY(peers_enter(waiting));
    TRY(take_up(comm->peers, given));
    group *ours = &comm->peers->group;
    collective *self = ours->pending;
    corf_status status;
    while ((status = attempt(waiting, self)) == CORF_RESTARTED && comm->ended.status == CORF_OK)
        start_over(self);

    if (status == CORF_OK) {
        status = finish(comm, self);
    } else if (status == CORF_MEMBERSHIP_CHANGED || status == CORF_CONFLICT) {
        ours->ended = ours->number;
    } else {
        failure why = {0};
        failure_keep(&why, status); /* a copy may receive, which may set this thread's sentence */
        if (comm->ended.status == CORF_OK)
            keep_result(comm, self);
        return failure_raise(&why);
    }
    collective_free(self);
    ours->pending = NULL;
    return status;
}

corf_status collective_run(corf_comm *comm, invocation given)
{
    const char *what = patterns[given.call.kind]->what;
    TRY(comm_enter_as_trainer(comm, what));
    waiter waiting = wait_for(comm, what);
    corf_status status = step_check_outside_loop(comm, what);
    if (status == CORF_OK)
        status = lane_take(&waiting, LANE_STEP);
    if (status == CORF_OK) {
        status = take_part(&waiting, given);
        lane_give_back(comm, LANE_STEP);
    }
    return comm_leave(comm, status);
}
