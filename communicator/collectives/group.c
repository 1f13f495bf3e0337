#include "communicator/collectives/group.h"

void group_follow_directory(peer_group *group)
{
    const peer_directory *directory = &group->peers->directory;
    if (!directory->self->grouped)
        return;
    if (directory->listing->group != group->number) {
        group->number = directory->listing->group;
        group->ready = group->finished = 0;
    }
    if (directory->listing->phase == WIRE__DIRECTORY__PHASE__CLOSING &&
        group->peers->advertisement.group != group->number)
        peers_advertise_group(group->peers, group->number, group->ready);
}

corf_status group_ask(peer_group *group, Wire__Gather__Action action)
{
    comm_core *core = group->core;
    ASSERT(core->channel_is_taken[CHANNEL_STEP]);
    Wire__Gather message = WIRE__GATHER__INIT;
    message.action = action;
    message.group = group->number;
    TRY(control_send(core, CHANNEL_STEP, &REQUEST(GATHER, gather, &message)));
    step_set_phase(&core->step, STEP_OPEN); /* The request withdraws a barrier that timed out. */
    group->request = core->session.calls[CHANNEL_STEP].number;
    return CORF_OK;
}

bool group_has_asked(const peer_group *group)
{
    return group->request != 0 && group->request == group->core->session.calls[CHANNEL_STEP].number;
}

corf_status group_await_answer(peer_group *group, waiter *waiting)
{
    if (!group_has_asked(group))
        return CORF_OK;
    TRY(control_await(waiting, CHANNEL_STEP));
    group->request = 0;
    return failure_raise(&group->core->session.calls[CHANNEL_STEP].outcome);
}

static bool is_formed(const peer_group *group)
{
    return group->peers->directory.self->grouped && group->number > group->last_ended;
}

/* Frees the messages that no collective will ask for any more. */
static void sweep(peer_group *group)
{
    message_queue *queue = &group->peers->inboxes[INBOX_COLLECTIVE];
    for (peer_message *message = queue->first, *next; message != NULL; message = next) {
        next = message->next;
        if (message->header.topic < group->number ||
            (message->header.topic == group->number && message->header.number < group->current))
            message_free(message_queue_remove(queue, message));
    }
}

corf_status group_begin_collective(peer_group *group, waiter *waiting)
{
    if (!is_formed(group) && !group_has_asked(group))
        TRY(group_ask(group, WIRE__GATHER__ACTION__FORM));
    TRY(group_await_answer(group, waiting));
    while (!is_formed(group))
        TRY(wait_more(waiting, AWAIT_COORDINATOR));
    TRY(peers_join(group->peers, waiting));
    if (group->peers->directory.trainers == 0)
        return fail(CORF_CORRUPT, "the coordinator has formed a group with no trainers");
    group->current = group->finished + 1;
    group->place = group->peers->directory.place;
    group->size = group->peers->directory.trainers;
    sweep(group);
    return CORF_OK;
}

/* A directory that has lost entries must have closed the group, whatever its phase says. */
static bool is_open(const peer_group *group)
{
    const peer_directory *directory = &group->peers->directory;
    return directory->listing->phase == WIRE__DIRECTORY__PHASE__OPEN && directory->self->grouped &&
           directory->listing->n_peers >= group->size;
}

void group_note_ready(peer_group *group)
{
    /* Once the group is closing, the coordinator may have been told of the old count. */
    ASSERT_RULE(24, is_open(group));
    group->ready = group->current;
}

void group_note_finished(peer_group *group)
{
    group->finished = group->current;
}

void group_note_ended(peer_group *group)
{
    group->last_ended = group->number;
}

void group_skip_collective(peer_group *group)
{
    ASSERT_RULE(24, !is_open(group));
    group->current++;
}

corf_status group_check_open(const peer_group *group)
{
    TRY(core_check_running(group->core));
    return is_open(group) ? CORF_OK : CORF_MEMBERSHIP_CHANGED;
}

const Wire__Peer *group_peer(const peer_group *group, size_t place)
{
    return group->peers->directory.listing->peers[place % group->size];
}

corf_status group_post(peer_group *group, size_t to, Wire__PeerHeader header, slice body)
{
    TRY(group_check_open(group));
    header.topic = group->number;
    header.number = group->current;
    return peers_post(group->peers, group_peer(group, to), header, body);
}

peer_message *group_take(peer_group *group, size_t from, Wire__PeerHeader__Kind kind)
{
    ASSERT(is_open(group));
    message_queue *queue = &group->peers->inboxes[INBOX_COLLECTIVE];
    uint64_t sender = group_peer(group, from)->incarnation;
    for (peer_message *message = queue->first; message != NULL; message = message->next)
        if (message->sender == sender && message->header.kind == kind &&
            message->header.topic == group->number && message->header.number == group->current)
            return message_queue_remove(queue, message);
    return NULL;
}

corf_status group_wait(peer_group *group, waiter *waiting, size_t from, awaited whom,
                       nanoseconds until)
{
    TRY(group_check_open(group));
    uint64_t neighbour = group_peer(group, from)->incarnation;
    corf_status status = wait_more_until(waiting, whom, until);
    if (status == CORF_OK)
        return group_check_open(group);
    /* If the coordinator has said who is missing, the neighbour is only waiting too. */
    bool is_explained = waiting->has_asked_why && group->core->session.waiting_for[0] != '\0';
    return is_explained ? status
                        : peer_directory_blame(&group->peers->directory, neighbour, status);
}

corf_status group_fail_malformed(peer_group *group, size_t from)
{
    core_end(group->core, fail(CORF_CORRUPT, "%s has sent a malformed part of a collective",
                               group_peer(group, from)->name));
    return CORF_CORRUPT;
}
