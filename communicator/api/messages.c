/* Tagged messages between trainers. The receiving communicator takes in all that comes, so that an
 * unread message holds up nothing else. It is the sender that waits, while too much is unread. */
#include <inttypes.h>

#include "communicator/peers.h"

/* How often a sender that waits asks what has been read, in case the news was lost. */
static const nanoseconds ask_every = 250 * MILLISECOND;

static corf_status take_losses(peers *all)
{
    corf_status status = failure_raise(&all->undelivered);
    all->undelivered.status = CORF_OK;
    return status;
}

static corf_status await_room(waiter *waiting, uint64_t incarnation)
{
    corf_comm *comm = waiting->comm;
    nanoseconds ask_at = comm_now(comm) + ask_every;
    for (channel *through;
         (through = channel_find(comm->peers, incarnation)) != NULL &&
         through->charged - through->credited >= MAX(comm->options.queue_bytes, 1);) {
        if (comm_now(comm) >= ask_at) {
            channel_ask_for_receipt(comm, through);
            ask_at = comm_now(comm) + ask_every;
        }
        char name[NAME_SIZE];
        TEXT_COPY(name, through->name);
        corf_status status = wait_more_until(waiting, AWAIT_PEERS, ask_at);
        if (status == CORF_TIMEOUT)
            return fail(status, "%s: %s has yet to receive the earlier ones", error_text(), name);
        TRY(status);
    }
    return CORF_OK;
}

static corf_status send_body(corf_comm *comm, int32_t rank, uint64_t tag, slice body)
{
    waiter waiting = wait_for(comm, "room to send a message");
    TRY(peers_enter(&waiting));
    peers *all = comm->peers;
    TRY(take_losses(all));
    const Wire__Peer *to = peers_find_rank(all, rank);
    if (to == NULL)
        return fail(CORF_NOT_FOUND, "there is no rank %d among the %zu trainers", rank,
                    all->trainers);
    uint64_t incarnation = to->incarnation;
    TRY(await_room(&waiting, incarnation));
    if ((to = peers_find(all, incarnation)) == NULL)
        return fail(CORF_UNAVAILABLE, "the trainer of rank %d has gone, and nothing was sent",
                    rank);
    label marked = {
        .kind = WIRE__LABEL__KIND__MESSAGE, .topic = tag, .number = (uint64_t)all->self->rank};
    TRY(channel_post(comm, to, marked, body));
    channel_find(all, incarnation)->charged += body.size + LETTER_OVERHEAD;
    return CORF_OK;
}

corf_status corf_send(corf_comm *comm, int32_t rank, const void *data, size_t size, uint64_t tag)
{
    REQUIRE(comm);
    if (size > 0)
        REQUIRE(data);
    if (size > CORF_MAX_MESSAGE)
        return fail(CORF_LIMIT, "%zu bytes are over the limit of 1 GiB for a message", size);
    TRY(comm_check_process(comm));
    slice body = slice_copy(comm->out.pool, data, size);
    corf_status status =
        body.owner != NULL ? comm_enter_as_trainer(comm, "sending") : fail_no_memory();
    if (status == CORF_OK)
        status = comm_leave(comm, send_body(comm, rank, tag, body));
    slice_drop(&body);
    return status;
}

/* Leaves `*before` at the letter ahead of it. */
static letter *find_tagged(const letters *inbox, uint64_t tag, letter **before)
{
    letter *one = inbox->first;
    for (*before = NULL; one != NULL && one->label.topic != tag; one = one->next)
        *before = one;
    return one;
}

static corf_status explain_silence(const peers *all, uint64_t tag, corf_status status)
{
    if (status != CORF_TIMEOUT)
        return status;
    const letter *other = all->messages.first;
    if (other == NULL)
        return fail(status, "%s with tag %" PRIu64, error_text(), tag);
    return fail(status, "%s with tag %" PRIu64 "; one with tag %" PRIu64 " has come", error_text(),
                tag, other->label.topic);
}

static void note_read(corf_comm *comm, const letter *read)
{
    channel *through = channel_find(comm->peers, read->from);
    if (through == NULL)
        return;
    through->consumed += read->body.size + LETTER_OVERHEAD;
    through->receipt_at = 0;
    if (read->from == comm->out.incarnation) {
        through->credited = through->consumed;
        comm->driver->wake(comm->driver);
    }
}

/* `*room` is allocated before the letter is taken, so that none is lost for lack of memory. */
static corf_status take_message(corf_comm *comm, uint64_t tag, double timeout, letter **taken,
                                void **room)
{
    waiter waiting = wait_for(comm, "a message");
    TRY(peers_enter(&waiting));
    if (timeout >= 0)
        waiting.deadline = waiting.began + from_seconds(timeout);
    peers *all = comm->peers;
    letter *before;
    const letter *found;
    while ((found = find_tagged(&all->messages, tag, &before)) == NULL) {
        if (all->trainers == 1 && all->had_company)
            return fail(
                CORF_UNAVAILABLE,
                "no message with tag %" PRIu64 " has come, and all other trainers have gone", tag);
        TRY(explain_silence(all, tag, wait_more(&waiting, AWAIT_PEERS)));
    }
    if ((*room = malloc(found->body.size + 1)) == NULL)
        return fail_no_memory();
    *taken = letters_remove(&all->messages, before);
    note_read(comm, *taken);
    return CORF_OK;
}

corf_status corf_recv(corf_comm *comm, uint64_t tag, double timeout, corf_message *message)
{
    REQUIRE(comm);
    REQUIRE(message);
    *message = (corf_message){.rank = -1};
    TRY(comm_enter_as_trainer(comm, "receiving"));
    letter *taken = NULL;
    corf_status status = comm_leave(comm, take_message(comm, tag, timeout, &taken, &message->data));
    if (taken == NULL)
        return status;
    message->size = taken->body.size;
    message->rank = (int32_t)taken->label.number;
    memcpy(message->data, taken->body.data, message->size);
    ((char *)message->data)[message->size] = '\0';
    letter_free(taken);
    return CORF_OK;
}

corf_status peers_flush(waiter *waiting)
{
    peers *all = waiting->comm->peers;
    for (size_t i = 0; all != NULL && i < all->channels.count; i++) {
        const channel *through = all->channels.items[i];
        if (through == NULL)
            continue;
        uint64_t incarnation = through->incarnation;
        uint64_t owed = through->owed;
        while ((through = channel_find(all, incarnation)) != NULL && through->acknowledged < owed) {
            corf_status status = wait_more(waiting, AWAIT_PEERS);
            TRY(peers_blame(all, peers_find(all, incarnation), status));
        }
    }
    return all != NULL ? take_losses(all) : CORF_OK;
}

bool peers_are_owed(const corf_comm *comm)
{
    if (comm->peers == NULL)
        return false;
    EACH (one, &comm->peers->channels)
        if (*one != NULL && (*one)->acknowledged < (*one)->owed)
            return true;
    return comm->peers->undelivered.status != CORF_OK;
}
