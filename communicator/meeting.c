/* The first and the last phase of a collective. In round k of either, each member writes to the one
 * 2^k places on, so that after log2(members) rounds each has heard from all. */
#include "communicator/collective.h"

/* Up to this much in all, every member is sent every array, which saves the exchange's hops. */
enum { SMALL_BYTES = 128 << 10 };

/* A member that has waited this long tells the coordinator, so that steps go on without it. */
static const nanoseconds park_after = 50 * MILLISECOND;

/* What a letter of the meeting begins with. Arrays follow, unless the two differ. */
typedef struct extremes {
    signature least, most;
} extremes;

/* ---- The coordinator ---- */

corf_status group_ask(corf_comm *comm, Wire__Gather__Action action, uint64_t number)
{
    Wire__Gather message = WIRE__GATHER__INIT;
    message.action = action;
    message.group = number;
    TRY(lane_ask(comm, LANE_STEP, &REQUEST(GATHER, gather, &message)));
    comm->phase = STEP_NONE; /* this withdraws a barrier that has timed out */
    comm->peers->group.request = comm->talk.calls[LANE_STEP].number;
    return CORF_OK;
}

bool group_has_asked(const corf_comm *comm)
{
    uint64_t request = comm->peers->group.request;
    return request != 0 && request == comm->talk.calls[LANE_STEP].number;
}

corf_status group_await_answer(waiter *waiting)
{
    corf_comm *comm = waiting->comm;
    if (!group_has_asked(comm))
        return CORF_OK;
    TRY(lane_await(waiting, LANE_STEP));
    comm->peers->group.request = 0;
    return failure_raise(&comm->talk.calls[LANE_STEP].outcome);
}

/* ---- Letters ---- */

corf_status collective_check_open(const corf_comm *comm)
{
    const peers *all = comm->peers;
    TRY(comm_check_running(comm));
    return all->roster->phase == WIRE__ROSTER__PHASE__OPEN && all->self->grouped
               ? CORF_OK
               : CORF_MEMBERSHIP_CHANGED;
}

static const Wire__Peer *member_at(const corf_comm *comm, const collective *self, size_t place)
{
    return comm->peers->roster->peers[place % self->size];
}

corf_status collective_post(corf_comm *comm, const collective *self, size_t to, label marked,
                            slice body)
{
    TRY(collective_check_open(comm));
    marked.topic = comm->peers->group.number;
    marked.number = self->number;
    return channel_post(comm, member_at(comm, self, to), marked, body);
}

letter *collective_take(corf_comm *comm, const collective *self, size_t from,
                        Wire__Label__Kind kind)
{
    peers *all = comm->peers;
    uint64_t sender = member_at(comm, self, from)->incarnation;
    for (letter *before = NULL, *one = all->for_collectives.first; one != NULL;
         before = one, one = one->next)
        if (one->from == sender && one->label.kind == kind &&
            one->label.topic == all->group.number && one->label.number == self->number)
            return letters_remove(&all->for_collectives, before);
    return NULL;
}

void collective_sweep(peers *all, uint64_t number)
{
    letters rest = all->for_collectives;
    all->for_collectives = (letters){0};
    while (rest.first != NULL) {
        letter *one = letters_remove(&rest, NULL);
        if (one->label.topic > all->group.number ||
            (one->label.topic == all->group.number && one->label.number >= number))
            letters_append(&all->for_collectives, one);
        else
            letter_free(one);
    }
}

corf_status collective_malformed(corf_comm *comm, const collective *self, size_t from)
{
    comm_end(comm, fail(CORF_CORRUPT, "%s has sent a malformed part of a collective",
                        member_at(comm, self, from)->name));
    return CORF_CORRUPT;
}

static corf_status wait_in_meeting(waiter *waiting, collective *self)
{
    corf_comm *comm = waiting->comm;
    nanoseconds park_at = self->began + park_after;
    if (comm_now(comm) < park_at)
        return wait_more_until(waiting, AWAIT_PEERS, park_at);
    if (!self->parked || !group_has_asked(comm))
        TRY(group_ask(comm, WIRE__GATHER__ACTION__WAIT, comm->peers->group.number));
    self->parked = true;
    return wait_more(waiting, AWAIT_COORDINATOR);
}

corf_status collective_wait(waiter *waiting, collective *self, size_t on)
{
    corf_comm *comm = waiting->comm;
    TRY(collective_check_open(comm));
    uint64_t other = member_at(comm, self, on)->incarnation;
    corf_status status =
        self->phase == MEETING ? wait_in_meeting(waiting, self) : wait_more(waiting, AWAIT_PEERS);
    if (status == CORF_OK)
        return collective_check_open(comm);
    /* If the coordinator knows who has not come, the neighbour is only waiting too. */
    bool explained = waiting->explaining && comm->talk.waiting_for[0] != '\0';
    return explained ? status : peers_blame(comm->peers, peers_find(comm->peers, other), status);
}

/* ---- Rounds ---- */

typedef struct agenda {
    Wire__Label__Kind kind;
    corf_status (*write)(corf_comm *comm, const collective *self, slice *body);
    bool (*read)(collective *self, slice body); /* false if it is malformed */
} agenda;

static corf_status tell(corf_comm *comm, collective *self, const agenda *of)
{
    slice body;
    TRY(of->write(comm, self, &body));
    corf_status status =
        collective_post(comm, self, self->place + self->distance, (label){.kind = of->kind}, body);
    slice_drop(&body);
    self->told = status == CORF_OK;
    return status;
}

static corf_status go_round(waiter *waiting, collective *self, const agenda *of)
{
    corf_comm *comm = waiting->comm;
    for (; self->distance < self->size; self->distance *= 2, self->told = false) {
        TRY(self->told ? collective_check_open(comm) : tell(comm, self, of));
        size_t from = self->place + self->size - self->distance;
        letter *heard;
        while ((heard = collective_take(comm, self, from, of->kind)) == NULL)
            TRY(collective_wait(waiting, self, from));
        bool sound = of->read(self, heard->body);
        letter_free(heard);
        if (!sound)
            return collective_malformed(comm, self, from);
    }
    return CORF_OK;
}

/* ---- The meeting ---- */

bool signatures_agree(const signature *a, const signature *b)
{
    return memcmp(a, b, offsetof(signature, rank)) == 0;
}

static bool precedes(const signature *a, const signature *b)
{
    int order = memcmp(a, b, offsetof(signature, rank));
    return order != 0 ? order < 0 : a->rank < b->rank;
}

/* Of the arrays in a letter of this round. */
static size_t bytes_carried(const collective *self)
{
    if (self->gathered.owner == NULL || !signatures_agree(&self->least, &self->most))
        return 0;
    return MIN(self->distance, self->size - self->distance) * self->given.bytes;
}

static corf_status write_greeting(corf_comm *comm, const collective *self, slice *body)
{
    size_t carried = bytes_carried(self);
    uint8_t *bytes;
    TRY(body_new(comm, sizeof(extremes) + carried, body, &bytes));
    memcpy(bytes, &(extremes){self->least, self->most}, sizeof(extremes));
    if (carried > 0)
        memcpy(bytes + sizeof(extremes), self->gathered.data, carried);
    return CORF_OK;
}

static bool read_greeting(collective *self, slice body)
{
    if (body.size < sizeof(extremes))
        return false;
    const extremes *theirs = body.data;
    if (precedes(&theirs->least, &self->least))
        self->least = theirs->least;
    if (precedes(&self->most, &theirs->most))
        self->most = theirs->most;
    size_t carried = bytes_carried(self);
    if (carried > 0 && body.size != sizeof(extremes) + carried)
        return false;
    if (carried > 0)
        memcpy(self->gathered.owner->data + self->distance * self->given.bytes, theirs + 1,
               carried);
    return true;
}

static corf_status bring_array(corf_comm *comm, collective *self)
{
    size_t bytes = self->given.bytes;
    if (self->gathered.owner != NULL || bytes == 0 || bytes > SMALL_BYTES / self->size)
        return CORF_OK;
    uint8_t *own;
    TRY(body_new(comm, self->size * bytes, &self->gathered, &own));
    if (self->given.call.kind == BROADCAST && self->given.call.detail != self->given.call.rank)
        memset(own, 0, bytes);
    else
        memcpy(own, self->given.input, bytes);
    return CORF_OK;
}

corf_status meeting_hold(waiter *waiting, collective *self)
{
    static const agenda greetings = {WIRE__LABEL__KIND__MEETING, write_greeting, read_greeting};
    corf_comm *comm = waiting->comm;
    TRY(bring_array(comm, self));
    TRY(go_round(waiting, self, &greetings));

    /* No one can leave the collective before the coordinator has stopped counting this member as
     * waiting, or the step that follows might be committed without it. */
    if (self->parked)
        TRY(group_ask(comm, WIRE__GATHER__ACTION__RESUME, comm->peers->group.number));
    self->parked = false;
    return group_await_answer(waiting);
}

/* ---- The closing ---- */

static corf_status write_nothing(corf_comm *comm, const collective *self, slice *body)
{
    (void)self;
    return body_new(comm, 0, body, &(uint8_t *){NULL});
}

static bool read_nothing(collective *self, slice body)
{
    (void)self;
    return body.size == 0;
}

corf_status meeting_close(waiter *waiting, collective *self)
{
    static const agenda farewells = {WIRE__LABEL__KIND__READY, write_nothing, read_nothing};
    return go_round(waiting, self, &farewells);
}
