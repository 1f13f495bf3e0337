/* Tagged messages between trainers, like MPI's eager sends. The receiving communicator takes in all
 * that comes, so an unread message holds up nothing else. It is the sender that waits while too
 * much is unread, which is credit-based flow control. */
#include <inttypes.h>

#include "communicator/comm.h"

/* How often a waiting sender asks what has been read, in case the news was lost. */
static const nanoseconds ask_every = 250 * MILLISECOND;

static corf_status await_credit(peer_set *members, waiter *waiting, uint64_t incarnation)
{
    comm_core *core = members->core;
    nanoseconds ask_at = core_now(core) + ask_every;
    for (peer_stream *stream;
         (stream = peers_stream(members, incarnation)) != NULL &&
         stream->charged - stream->credited >= MAX(core->options.queue_bytes, 1);) {
        if (core_now(core) >= ask_at) {
            stream_ask_for_ack(stream);
            ask_at = core_now(core) + ask_every;
        }
        char name[NAME_SIZE];
        TEXT_COPY(name, stream->name);
        TRY(reword_timeout(wait_more_until(waiting, AWAIT_PEERS, ask_at),
                           "%s: %s has yet to receive the earlier ones", error_text(), name));
    }
    return CORF_OK;
}

static corf_status send_body(peer_set *members, int32_t rank, uint64_t tag, slice body)
{
    const peer_directory *directory = &members->directory;
    waiter waiting = wait_for(members->core, "room to send a message");
    TRY(peers_join(members, &waiting));
    TRY(failures_report(&members->core->failures, LOST_MESSAGES));
    const Wire__Peer *receiver = peer_directory_find_rank(directory, rank);
    if (receiver == NULL)
        return fail(CORF_NOT_FOUND, "there is no rank %d among the %zu trainers", rank,
                    directory->trainers);
    uint64_t incarnation = receiver->incarnation;
    TRY(await_credit(members, &waiting, incarnation));
    if ((receiver = peer_directory_find(directory, incarnation)) == NULL)
        return fail(CORF_UNAVAILABLE, "the trainer of rank %d has gone, and nothing was sent",
                    rank);
    uint64_t own_rank = (uint64_t)directory->self->rank;
    return peers_post(members, receiver, PEER_HEADER(TAGGED, .topic = tag, .number = own_rank),
                      body);
}

corf_status corf_send(corf_comm *comm, int32_t rank, const void *data, size_t size, uint64_t tag)
{
    REQUIRE(comm);
    if (size > 0)
        REQUIRE(data);
    if (size > CORF_MAX_MESSAGE)
        return fail(CORF_LIMIT, "%zu bytes are over the limit of 1 GiB for a message", size);
    comm_core *core = &comm->core;
    TRY(core_check_process(core));
    slice body = slice_copy(core->out.pool, data, size);
    corf_status status = body.owner ? core_enter_as_trainer(core, "sending") : fail_no_memory();
    if (status == CORF_OK)
        status = core_leave(core, send_body(&comm->peers, rank, tag, body));
    slice_drop(&body);
    return status;
}

static peer_message *find_tagged(const message_queue *queue, uint64_t tag)
{
    peer_message *message = queue->first;
    while (message != NULL && message->header.topic != tag)
        message = message->next;
    return message;
}

static corf_status explain_timeout(const message_queue *queue, uint64_t tag, corf_status status)
{
    if (queue->first == NULL)
        return reword_timeout(status, "%s with tag %" PRIu64, error_text(), tag);
    return reword_timeout(status, "%s with tag %" PRIu64 "; one with tag %" PRIu64 " has come",
                          error_text(), tag, queue->first->header.topic);
}

/* `*room` is allocated before the message is taken, so that none is lost for lack of memory. */
static corf_status take_message(peer_set *members, uint64_t tag, double timeout,
                                peer_message **result, void **room)
{
    message_queue *queue = &members->inboxes[INBOX_TAGGED];
    waiter waiting = wait_for(members->core, "a message");
    TRY(peers_join(members, &waiting));
    if (timeout >= 0)
        waiting.deadline = waiting.began + from_seconds(timeout);
    peer_message *message;
    while ((message = find_tagged(queue, tag)) == NULL) {
        if (members->directory.trainers == 1 && members->directory.had_company)
            return fail(
                CORF_UNAVAILABLE,
                "no message with tag %" PRIu64 " has come, and all other trainers have gone", tag);
        TRY(explain_timeout(queue, tag, wait_more(&waiting, AWAIT_PEERS)));
    }
    if ((*room = malloc(message->body.size + 1)) == NULL)
        return fail_no_memory();
    *result = message_queue_remove(queue, message);
    peer_stream *stream = peers_stream(members, message->sender);
    if (stream != NULL)
        stream_note_read(stream, message);
    return CORF_OK;
}

corf_status corf_recv(corf_comm *comm, uint64_t tag, double timeout, corf_message *message)
{
    REQUIRE(comm);
    REQUIRE(message);
    *message = (corf_message){.rank = -1};
    TRY(core_enter_as_trainer(&comm->core, "receiving"));
    peer_message *taken = NULL;
    corf_status status =
        core_leave(&comm->core, take_message(&comm->peers, tag, timeout, &taken, &message->data));
    if (taken == NULL)
        return status;
    message->size = taken->body.size;
    message->rank = (int32_t)taken->header.number;
    *(char *)mempcpy(message->data, taken->body.data, message->size) = '\0';
    message_free(taken);
    return CORF_OK;
}
