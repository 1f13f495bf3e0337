#include "communicator/stages/stage.h"

#include <inttypes.h>

#include "common/base/sized.h"
#include "communicator/core/elements.h"
#include "communicator/stages/tensors.h"

/* A micro-batch that this worker has sent forward. */
typedef struct sent_batch {
    uint64_t id;
    uint64_t worker, serial; /* Of the present attempt. Between attempts, `worker` is 0. */
    uint32_t failures;
    bool is_lost_beyond; /* Its worker has given it up. */
    slice body;
    peer_message *gradients;
} sent_batch;

/* One that the program has been given, and has yet to answer with gradients. */
typedef struct received_batch {
    uint64_t id, sender, serial;
} received_batch;

struct corf_stage {
    comm_core *core;
    peer_set *peers;
    const peer_directory *directory;
    char name[NAME_SIZE], previous[NAME_SIZE], next[NAME_SIZE];
    uint32_t most_in_flight;
    bool is_open;
    LIST(sent_batch) sent;
    LIST(received_batch) received;
    uint64_t last_serial, next_id;
    peer_message *current; /* The last that the program was given. `tensors` point into it. */
    tensor_list tensors;
};

void stage_free(corf_stage *stage)
{
    if (stage == NULL)
        return;
    EACH (batch, &stage->sent) {
        slice_drop(&batch->body);
        message_free(batch->gradients);
    }
    message_free(stage->current);
    free(stage->sent.items);
    free(stage->received.items);
    free(stage->tensors.items);
    free(stage);
}

static bool has_stopped(const corf_stage *stage)
{
    return stage->peers->advertisement.stopped;
}

/* ---- The other workers ---- */

static bool works_in(const Wire__Peer *peer, const char *name)
{
    return peer != NULL && !peer->stopped && strcmp(peer->stage, name) == 0;
}

/* A trainer that has opened no stage counts too, since it may be about to open this one. */
static const Wire__Peer *find_active(const Wire__Directory *listing, const char *name)
{
    for (size_t i = 0; i < listing->n_peers; i++) {
        const Wire__Peer *peer = listing->peers[i];
        if (works_in(peer, name) || (peer->rank >= 0 && peer->stage[0] == '\0'))
            return peer;
    }
    return NULL;
}

static bool has_ended(const Wire__Directory *listing, const char *name)
{
    for (size_t i = 0; i < listing->n_stopped_stages; i++)
        if (strcmp(listing->stopped_stages[i], name) == 0)
            return find_active(listing, name) == NULL;
    return false;
}

/* Gives the least loaded worker that has room, or NULL. Among equals, they take turns. */
static const Wire__Peer *choose_worker(const corf_stage *stage)
{
    const Wire__Directory *listing = stage->directory->listing;
    const Wire__Peer *best = NULL;
    size_t least = stage->most_in_flight;
    for (size_t i = 0; i < listing->n_peers; i++) {
        const Wire__Peer *peer =
            listing->peers[(stage->directory->place + stage->last_serial + i) % listing->n_peers];
        if (!works_in(peer, stage->next))
            continue;
        size_t load = 0;
        EACH (batch, &stage->sent)
            load += batch->worker == peer->incarnation && batch->gradients == NULL;
        if (load < least) {
            best = peer;
            least = load;
        }
    }
    return best;
}

/* `name` is that of the stage that the wait was for. */
static corf_status explain_timeout(const corf_stage *stage, const char *name, corf_status status)
{
    if (status != CORF_TIMEOUT)
        return status;
    EACH (batch, &stage->sent)
        if (batch->worker != 0 && batch->gradients == NULL)
            return peer_directory_blame(stage->directory, batch->worker, status);
    const Wire__Peer *active = find_active(stage->directory->listing, name);
    if (active == NULL)
        return fail(status, "%s: stage '%s' has no workers", error_text(), name);
    if (works_in(active, name))
        return peer_directory_blame(stage->directory, active->incarnation, status);
    return fail(status, "%s from stage '%s': %s has yet to open a stage", error_text(), name,
                active->name);
}

/* ---- Micro-batches that have gone forward ---- */

static corf_status send_to(corf_stage *stage, sent_batch *batch, const Wire__Peer *worker)
{
    ASSERT(batch->worker == 0 && batch->gradients == NULL);
    TRY(peers_post(stage->peers, worker, PEER_HEADER(FORWARD, .number = stage->last_serial + 1),
                   batch->body));
    batch->worker = worker->incarnation;
    batch->serial = ++stage->last_serial;
    return CORF_OK;
}

static void take_gradients(corf_stage *stage, peer_message *message)
{
    EACH (batch, &stage->sent) {
        if (batch->gradients != NULL || batch->worker != message->sender ||
            batch->serial != message->header.number)
            continue;
        slice_drop(&batch->body);
        batch->is_lost_beyond = message->header.topic != 0;
        if (!batch->is_lost_beyond) {
            batch->gradients = message;
            return;
        }
        batch->worker = 0;
    }
    message_free(message);
}

static bool is_given_up(const corf_stage *stage, const sent_batch *batch)
{
    return batch->is_lost_beyond || batch->failures >= stage->core->options.max_attempts;
}

/* Takes in the gradients that have come, and sends again whatever has lost its worker. */
static corf_status update_sent(corf_stage *stage)
{
    message_queue *queue = &stage->peers->inboxes[INBOX_BACKWARD];
    while (queue->first != NULL)
        take_gradients(stage, message_queue_remove(queue, queue->first));
    EACH (batch, &stage->sent) {
        const Wire__Peer *worker = peer_directory_find(stage->directory, batch->worker);
        if (batch->gradients != NULL || works_in(worker, stage->next))
            continue;
        batch->failures += batch->worker != 0 && worker == NULL;
        batch->worker = 0;
        if (!is_given_up(stage, batch) && (worker = choose_worker(stage)) != NULL)
            TRY(send_to(stage, batch, worker));
    }
    return CORF_OK;
}

static corf_status wait_on(corf_stage *stage, waiter *waiting, const char *name)
{
    TRY(explain_timeout(stage, name, wait_more(waiting, AWAIT_PEERS)));
    return update_sent(stage);
}

/* A micro-batch is over when it has its gradients, or is given up. */
static sent_batch *find_sent(const corf_stage *stage, bool is_over)
{
    EACH (batch, &stage->sent)
        if ((batch->gradients != NULL || is_given_up(stage, batch)) == is_over)
            return batch;
    return NULL;
}

static corf_status report_loss(const corf_stage *stage, const sent_batch *batch)
{
    if (batch->is_lost_beyond)
        return fail(CORF_UNAVAILABLE,
                    "micro-batch %" PRIu64
                    " is given up: workers of a stage after '%s' have died with it",
                    batch->id, stage->next);
    return fail(CORF_UNAVAILABLE,
                "micro-batch %" PRIu64 " is given up: %u workers of stage '%s' have died with it",
                batch->id, batch->failures, stage->next);
}

/* ---- Opening and stopping ---- */

void corf_stage_options_init(corf_stage_options *options, size_t size)
{
    corf_stage_options defaults = CORF_STAGE_OPTIONS_INIT;
    sized_give(options, size, &defaults, sizeof defaults);
}

static corf_status copy_neighbour(const char *own, const char *neighbour, char name[NAME_SIZE])
{
    if (neighbour == NULL)
        return CORF_OK;
    TRY(text_check_name("a stage's name", neighbour, CORF_MAX_NAME));
    if (strcmp(neighbour, own) == 0)
        return fail(CORF_INVALID, "stage '%s' cannot follow itself", own);
    text_copy(name, NAME_SIZE, neighbour);
    return CORF_OK;
}

/* After a time-out, the same stage can be opened again. */
static corf_status advertise(const corf_stage *wanted, corf_stage **own)
{
    waiter waiting = wait_for(wanted->core, "a stage to open");
    TRY(peers_join(wanted->peers, &waiting));
    if (*own == NULL) {
        if ((*own = malloc(sizeof *wanted)) == NULL)
            return fail_no_memory();
        **own = *wanted;
    } else if ((*own)->is_open || strcmp((*own)->name, wanted->name) != 0) {
        return fail(CORF_INVALID, "a communicator opens one stage, and this one has opened '%s'",
                    (*own)->name);
    }
    TRY(peers_advertise_stage(wanted->peers, &waiting, (*own)->name, false));
    (*own)->is_open = true;
    return CORF_OK;
}

corf_status stage_open(peer_set *members, corf_stage **own, const char *name,
                       const corf_stage_options *options)
{
    TRY(text_check_name("a stage's name", name, CORF_MAX_NAME));
    corf_stage_options full = CORF_STAGE_OPTIONS_INIT;
    TRY(sized_take(&full, offsetof(corf_stage_options, reserved), options,
                   "CORF_STAGE_OPTIONS_INIT"));
    if (full.in_flight == 0)
        return fail(CORF_INVALID, "in_flight must be at least 1");
    if (full.previous == NULL && full.next == NULL)
        return fail(CORF_INVALID, "a stage needs a previous one, a next one, or both");
    corf_stage wanted = {members->core, members, &members->directory,
                         .most_in_flight = full.in_flight};
    TEXT_COPY(wanted.name, name);
    TRY(copy_neighbour(name, full.previous, wanted.previous));
    TRY(copy_neighbour(name, full.next, wanted.next));
    TRY(core_enter(members->core));
    return core_leave(members->core, advertise(&wanted, own));
}

/* The gradients that it has sent must arrive first, or their micro-batches would be done over. */
static corf_status stop(corf_stage *stage, waiter *waiting)
{
    TRY(update_sent(stage));
    while (find_sent(stage, false) != NULL)
        TRY(wait_on(stage, waiting, stage->next));
    TRY(peers_flush(stage->peers, waiting));
    TRY(peers_advertise_stage(stage->peers, waiting, stage->name, true));
    EACH (batch, &stage->sent)
        if (batch->gradients == NULL)
            return report_loss(stage, batch);
    return CORF_OK;
}

corf_status corf_stage_stop(corf_stage *stage)
{
    REQUIRE(stage);
    TRY(core_enter(stage->core));
    waiter waiting = wait_for(stage->core, "the last gradients");
    return core_leave(stage->core, stop(stage, &waiting));
}

/* ---- Sending ---- */

static corf_status forward(corf_stage *stage, uint64_t id, slice body)
{
    if (stage->next[0] == '\0')
        return fail(CORF_INVALID, "stage '%s' is the last", stage->name);
    waiter waiting = wait_for(stage->core, "room for a micro-batch");
    const Wire__Peer *worker;
    TRY(update_sent(stage));
    while ((worker = choose_worker(stage)) == NULL && !has_stopped(stage))
        TRY(wait_on(stage, &waiting, stage->next));
    if (has_stopped(stage))
        return fail(CORF_INVALID, "this worker of stage '%s' has stopped", stage->name);
    EACH (other, &stage->sent)
        if (other->id == id)
            return fail(CORF_INVALID, "micro-batch %" PRIu64 " is in flight already", id);
    if (!list_room(&stage->sent, 1))
        return fail_no_memory();
    sent_batch batch = {.id = id, .body = body};
    TRY(send_to(stage, &batch, worker));
    slice_hold(body);
    stage->sent.items[stage->sent.count++] = batch;
    return CORF_OK;
}

static received_batch *find_received(const corf_stage *stage, uint64_t id)
{
    EACH (batch, &stage->received)
        if (batch->id == id)
            return batch;
    return NULL;
}

static corf_status answer(corf_stage *stage, received_batch *batch, slice body, bool gives_up)
{
    const Wire__Peer *sender = peer_directory_find(stage->directory, batch->sender);
    if (sender != NULL)
        TRY(peers_post(stage->peers, sender,
                       PEER_HEADER(BACKWARD, .topic = gives_up, .number = batch->serial), body));
    list_remove(&stage->received, (size_t)(batch - stage->received.items), 1);
    return CORF_OK;
}

static corf_status backward(corf_stage *stage, uint64_t id, slice body)
{
    received_batch *batch = find_received(stage, id);
    if (batch == NULL)
        return fail(CORF_INVALID, "no micro-batch %" PRIu64 " awaits its gradients", id);
    return answer(stage, batch, body, false);
}

static corf_status send_call(corf_stage *stage, uint64_t id, const corf_tensor *tensors,
                             size_t count, corf_status (*send)(corf_stage *, uint64_t, slice))
{
    if (stage == NULL || (tensors == NULL && count > 0))
        return fail(CORF_INVALID, "the stage, or its tensors, are NULL");
    TRY(core_check_process(stage->core));
    slice body = {0};
    TRY(tensors_pack(stage->core->out.pool, tensors, count, &body));
    corf_status status = core_enter(stage->core);
    if (status == CORF_OK)
        status = core_leave(stage->core, send(stage, id, body));
    slice_drop(&body);
    return status;
}

corf_status corf_stage_forward(corf_stage *stage, uint64_t id, const corf_tensor *tensors,
                               size_t count)
{
    return send_call(stage, id, tensors, count, forward);
}

corf_status corf_stage_backward(corf_stage *stage, uint64_t id, const corf_tensor *gradients,
                                size_t count)
{
    return send_call(stage, id, gradients, count, backward);
}

/* ---- Receiving ---- */

static corf_status give(corf_stage *stage, peer_message *message, corf_micro_batch *result)
{
    message_free(stage->current);
    stage->current = message;
    TRY(tensors_unpack(message->body, &stage->tensors));
    result->tensors = stage->tensors.items;
    result->count = stage->tensors.count;
    progress_note_step(&stage->core->progress, core_now(stage->core));
    return CORF_OK;
}

/* Without this, the stage before would wait for gradients, while this one waits for that to end. */
static corf_status pass_loss_back(corf_stage *stage, uint64_t id)
{
    received_batch *batch = find_received(stage, id);
    if (batch == NULL)
        return CORF_OK;
    slice empty = {0};
    TRY(slice_allocate(&empty, stage->core->out.pool, 0));
    corf_status status = answer(stage, batch, empty, true);
    slice_drop(&empty);
    return status;
}

static corf_status give_gradients(corf_stage *stage, sent_batch *entry, corf_micro_batch *result)
{
    sent_batch batch = *entry;
    if (batch.gradients == NULL)
        TRY(pass_loss_back(stage, batch.id));
    list_remove(&stage->sent, (size_t)(entry - stage->sent.items), 1);
    slice_drop(&batch.body);
    *result = (corf_micro_batch){.id = batch.id, .backward = true};
    return batch.gradients ? give(stage, batch.gradients, result) : report_loss(stage, &batch);
}

static corf_status take_next(corf_stage *stage, corf_micro_batch *result)
{
    message_queue *inputs = &stage->peers->inboxes[INBOX_FORWARD];
    waiter waiting = wait_for(stage->core, "a micro-batch");
    TRY(update_sent(stage));
    for (;;) {
        sent_batch *batch = find_sent(stage, true);
        if (batch != NULL)
            return give_gradients(stage, batch, result);
        /* No one waits for the work of a sender that has gone, or of a worker that has stopped. */
        peer_message *input;
        while ((input = inputs->first) != NULL &&
               (has_stopped(stage) || peer_directory_find(stage->directory, input->sender) == NULL))
            message_free(message_queue_remove(inputs, input));
        if (input != NULL) {
            received_batch entry = {stage->next_id, input->sender, input->header.number};
            if (!list_push(&stage->received, entry))
                return fail_no_memory();
            *result = (corf_micro_batch){.id = stage->next_id++};
            return give(stage, message_queue_remove(inputs, input), result);
        }
        bool is_idle = stage->sent.count == 0;
        if (is_idle && (stage->previous[0] == '\0' || has_stopped(stage)))
            return fail(CORF_DONE, "no micro-batch is in flight");
        if (is_idle && has_ended(stage->directory->listing, stage->previous))
            TRY(stop(stage, &waiting));
        else
            TRY(wait_on(stage, &waiting, is_idle ? stage->previous : stage->next));
    }
}

corf_status corf_stage_recv(corf_stage *stage, corf_micro_batch *batch)
{
    REQUIRE(stage);
    REQUIRE(batch);
    TRY(core_enter(stage->core));
    return core_leave(stage->core, take_next(stage, batch));
}
