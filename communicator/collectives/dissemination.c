#include "communicator/collectives/dissemination.h"

#include "communicator/core/elements.h"

/* Up to this much in all, every member is sent every array, which saves the hops of a ring. */
enum { SMALL_BYTES = 128 << 10 };

/* A member that has waited this long tells the coordinator, so that steps go on without it. */
static const nanoseconds park_after = 50 * MILLISECOND;

void dissemination_begin(dissemination *barrier, call_signature own, nanoseconds now)
{
    ASSERT(barrier->gathered.owner == NULL);
    *barrier = (dissemination){.distance = 1, .began = now, .extremes = {own, own}};
}

void dissemination_free(dissemination *barrier)
{
    slice_drop(&barrier->gathered);
}

bool signatures_agree(const call_signature *left, const call_signature *right)
{
    return memcmp(left, right, offsetof(call_signature, rank)) == 0;
}

static bool precedes(const call_signature *left, const call_signature *right)
{
    int order = memcmp(left, right, offsetof(call_signature, rank));
    return order != 0 ? order < 0 : left->rank < right->rank;
}

/* An entry message has the extremes. Arrays of `bytes` each follow, unless the extremes differ. */
static size_t bytes_carried(const dissemination *barrier, const peer_group *group, size_t bytes)
{
    if (barrier->gathered.owner == NULL ||
        !signatures_agree(&barrier->extremes[0], &barrier->extremes[1]))
        return 0;
    return MIN(barrier->distance, group->size - barrier->distance) * bytes;
}

/* `call` is NULL in the exit barrier, whose messages are empty. */
static corf_status send_hop(dissemination *barrier, peer_group *group, const collective_call *call)
{
    size_t head = call != NULL ? sizeof barrier->extremes : 0;
    size_t carried = call != NULL ? bytes_carried(barrier, group, call->bytes) : 0;
    slice body = {0};
    TRY(slice_allocate(&body, group->core->out.pool, head + carried));
    memcpy(body.owner->data, barrier->extremes, head);
    if (carried > 0)
        memcpy(body.owner->data + head, barrier->gathered.data, carried);
    corf_status status = group_post(group, group->place + barrier->distance,
                                    call != NULL ? PEER_HEADER(ENTRY) : PEER_HEADER(EXIT), body);
    slice_drop(&body);
    barrier->has_sent = status == CORF_OK;
    return status;
}

/* Returns false if it is malformed. */
static bool read_entry(dissemination *barrier, const peer_group *group, size_t bytes, slice body)
{
    if (body.size < sizeof barrier->extremes)
        return false;
    const call_signature *theirs = body.data;
    if (precedes(&theirs[0], &barrier->extremes[0]))
        barrier->extremes[0] = theirs[0];
    if (precedes(&barrier->extremes[1], &theirs[1]))
        barrier->extremes[1] = theirs[1];
    size_t carried = bytes_carried(barrier, group, bytes);
    if (carried > 0 && body.size != sizeof barrier->extremes + carried)
        return false;
    if (carried > 0)
        memcpy(barrier->gathered.owner->data + barrier->distance * bytes, theirs + 2, carried);
    return true;
}

static corf_status wait_to_enter(dissemination *barrier, peer_group *group, waiter *waiting,
                                 size_t from)
{
    nanoseconds park_at = barrier->began + park_after;
    if (core_now(group->core) < park_at)
        return group_wait(group, waiting, from, AWAIT_PEERS, park_at);
    TRY(group_check_open(group));
    if (!barrier->is_parked || !group_has_asked(group))
        TRY(group_ask(group, WIRE__GATHER__ACTION__WAIT));
    barrier->is_parked = true;
    return group_wait(group, waiting, from, AWAIT_COORDINATOR, NEVER);
}

static corf_status run_hops(dissemination *barrier, peer_group *group, waiter *waiting,
                            const collective_call *call)
{
    Wire__PeerHeader__Kind kind =
        call != NULL ? WIRE__PEER_HEADER__KIND__ENTRY : WIRE__PEER_HEADER__KIND__EXIT;
    for (; barrier->distance < group->size; barrier->distance *= 2, barrier->has_sent = false) {
        TRY(barrier->has_sent ? group_check_open(group) : send_hop(barrier, group, call));
        size_t from = group->place + group->size - barrier->distance;
        peer_message *message;
        while ((message = group_take(group, from, kind)) == NULL)
            TRY(call != NULL ? wait_to_enter(barrier, group, waiting, from)
                             : group_wait(group, waiting, from, AWAIT_PEERS, NEVER));
        bool is_sound = call != NULL ? read_entry(barrier, group, call->bytes, message->body)
                                     : message->body.size == 0;
        message_free(message);
        if (!is_sound)
            return group_fail_malformed(group, from);
    }
    return CORF_OK;
}

corf_status dissemination_enter(dissemination *barrier, peer_group *group, waiter *waiting,
                                const collective_call *call)
{
    const call_signature *own = &call->signature;
    if (barrier->gathered.owner == NULL && call->bytes > 0 &&
        call->bytes <= SMALL_BYTES / group->size) {
        TRY(slice_allocate(&barrier->gathered, group->core->out.pool, group->size * call->bytes));
        if (own->kind == BROADCAST && own->detail != own->rank)
            memset(barrier->gathered.owner->data, 0, call->bytes);
        else
            memcpy(barrier->gathered.owner->data, call->input, call->bytes);
    }
    TRY(run_hops(barrier, group, waiting, call));

    /* No one may leave the collective before the coordinator has stopped counting this member as
     * waiting, or the step that follows might be committed without it. */
    if (barrier->is_parked)
        TRY(group_ask(group, WIRE__GATHER__ACTION__RESUME));
    barrier->is_parked = false;
    TRY(group_await_answer(group, waiting));
    barrier->distance = 1;
    return CORF_OK;
}

corf_status dissemination_exit(dissemination *barrier, peer_group *group, waiter *waiting)
{
    ASSERT(!barrier->is_parked);
    return run_hops(barrier, group, waiting, NULL);
}
