/* A worker in a pipeline. It keeps each micro-batch that it sends forward until the gradients have
 * come, so that another worker can do it over. */
#include <inttypes.h>

#include "common/sized.h"
#include "communicator/tensors.h"

/* A micro-batch that has gone forward. */
typedef struct errand {
    uint64_t id;
    uint64_t worker, serial; /* of the present attempt; `worker` is 0 between two */
    uint32_t failures;
    bool lost_beyond; /* its worker has given it up */
    slice body;
    letter *answer;
} errand;

/* One that has been given to the program, which owes its gradients. */
typedef struct debt {
    uint64_t id, sender, serial;
} debt;

struct corf_stage {
    corf_comm *comm;
    char name[NAME_SIZE], previous[NAME_SIZE], next[NAME_SIZE];
    uint32_t in_flight;
    LIST(errand) errands;
    LIST(debt) debts;
    uint64_t serials, ids;
    letter *given; /* last, to the program */
    tensors tensors;
};

void stage_free(corf_stage *stage)
{
    if (stage == NULL)
        return;
    EACH (one, &stage->errands) {
        slice_drop(&one->body);
        letter_free(one->answer);
    }
    letter_free(stage->given);
    free(stage->errands.items);
    free(stage->debts.items);
    free(stage->tensors.items);
    free(stage);
}

/* ---- The other workers ---- */

static bool works_in(const Wire__Peer *one, const char *stage)
{
    return one != NULL && !one->stopped && strcmp(one->stage, stage) == 0;
}

/* A trainer that has opened no stage may be about to open this one. */
static const Wire__Peer *find_active(const Wire__Roster *roster, const char *stage)
{
    for (size_t i = 0; i < roster->n_peers; i++) {
        const Wire__Peer *one = roster->peers[i];
        if (works_in(one, stage) || (one->rank >= 0 && one->stage[0] == '\0'))
            return one;
    }
    return NULL;
}

static bool has_ended(const Wire__Roster *roster, const char *stage)
{
    for (size_t i = 0; i < roster->n_stopped_stages; i++)
        if (strcmp(roster->stopped_stages[i], stage) == 0)
            return find_active(roster, stage) == NULL;
    return false;
}

static size_t load_of(const corf_stage *self, const Wire__Peer *worker)
{
    size_t load = 0;
    EACH (one, &self->errands)
        load += one->worker == worker->incarnation && one->answer == NULL;
    return load;
}

/* The least busy one with room; among equals, they take turns. */
static const Wire__Peer *choose_worker(const corf_stage *self)
{
    const peers *all = self->comm->peers;
    const Wire__Peer *best = NULL;
    size_t least = self->in_flight;
    for (size_t i = 0; i < all->roster->n_peers; i++) {
        const Wire__Peer *one =
            all->roster->peers[(all->place + self->serials + i) % all->roster->n_peers];
        if (works_in(one, self->next) && load_of(self, one) < least) {
            best = one;
            least = load_of(self, one);
        }
    }
    return best;
}

static corf_status explain(const corf_stage *self, const char *stage, corf_status status)
{
    const peers *all = self->comm->peers;
    if (status != CORF_TIMEOUT)
        return status;
    EACH (one, &self->errands)
        if (one->worker != 0 && one->answer == NULL)
            return peers_blame(all, peers_find(all, one->worker), status);
    const Wire__Peer *active = find_active(all->roster, stage);
    if (active == NULL)
        return fail(status, "%s: stage '%s' has no workers", error_text(), stage);
    if (works_in(active, stage))
        return peers_blame(all, active, status);
    return fail(status, "%s from stage '%s': %s has yet to open a stage", error_text(), stage,
                active->name);
}

/* ---- Errands ---- */

static corf_status dispatch(corf_stage *self, errand *sent, const Wire__Peer *worker)
{
    label marked = {.kind = WIRE__LABEL__KIND__FORWARD, .number = self->serials + 1};
    TRY(channel_post(self->comm, worker, marked, sent->body));
    sent->worker = worker->incarnation;
    sent->serial = ++self->serials;
    return CORF_OK;
}

static void take_answer(corf_stage *self, letter *answer)
{
    EACH (one, &self->errands) {
        if (one->answer != NULL || one->worker != answer->from ||
            one->serial != answer->label.number)
            continue;
        slice_drop(&one->body);
        one->lost_beyond = answer->label.topic != 0;
        if (!one->lost_beyond) {
            one->answer = answer;
            return;
        }
        one->worker = 0;
    }
    letter_free(answer);
}

static bool is_given_up(const corf_stage *self, const errand *one)
{
    return one->lost_beyond || one->failures >= self->comm->options.max_attempts;
}

/* Takes in the gradients that have come, and sends again what has lost its worker. */
static corf_status tend(corf_stage *self)
{
    peers *all = self->comm->peers;
    while (all->backward.first != NULL)
        take_answer(self, letters_remove(&all->backward, NULL));
    EACH (one, &self->errands) {
        const Wire__Peer *worker = peers_find(all, one->worker);
        if (one->answer != NULL || works_in(worker, self->next))
            continue;
        one->failures += one->worker != 0 && worker == NULL;
        one->worker = 0;
        if (!is_given_up(self, one) && (worker = choose_worker(self)) != NULL)
            TRY(dispatch(self, one, worker));
    }
    return CORF_OK;
}

static corf_status wait_on(waiter *waiting, corf_stage *self, const char *stage)
{
    TRY(explain(self, stage, wait_more(waiting, AWAIT_PEERS)));
    return tend(self);
}

static bool is_settled(const corf_stage *self, const errand *one)
{
    return one->answer != NULL || is_given_up(self, one);
}

static errand *find_errand(const corf_stage *self, bool settled)
{
    EACH (one, &self->errands)
        if (is_settled(self, one) == settled)
            return one;
    return NULL;
}

static corf_status report_loss(const corf_stage *self, const errand *lost)
{
    if (lost->lost_beyond)
        return fail(CORF_UNAVAILABLE,
                    "micro-batch %" PRIu64
                    " is given up: workers of a stage after '%s' have died with it",
                    lost->id, self->next);
    return fail(CORF_UNAVAILABLE,
                "micro-batch %" PRIu64 " is given up: %u workers of stage '%s' have died with it",
                lost->id, lost->failures, self->next);
}

/* ---- Opening and stopping ---- */

static corf_status announce(waiter *waiting, corf_stage *self, bool stopped)
{
    corf_comm *comm = waiting->comm;
    peers *all = comm->peers;
    all->presence.stage = self->name;
    all->presence.stopped |= stopped;
    session_beat(&comm->talk, comm_now(comm));
    while (peers_have_news(all))
        TRY(wait_more(waiting, AWAIT_COORDINATOR));
    return CORF_OK;
}

void corf_stage_options_init(corf_stage_options *options, size_t size)
{
    corf_stage_options defaults = CORF_STAGE_OPTIONS_INIT;
    sized_give(options, size, &defaults, sizeof defaults);
}

static corf_status take_options(const corf_stage_options *given, corf_stage_options *options)
{
    *options = (corf_stage_options)CORF_STAGE_OPTIONS_INIT;
    TRY(sized_take(options, offsetof(corf_stage_options, reserved), given,
                   "CORF_STAGE_OPTIONS_INIT"));
    if (options->in_flight == 0)
        return fail(CORF_INVALID, "in_flight must be at least 1");
    if (options->previous == NULL && options->next == NULL)
        return fail(CORF_INVALID, "a stage needs a previous one, a next one, or both");
    return CORF_OK;
}

static corf_status take_neighbour(const char *own, const char *given, char name[NAME_SIZE])
{
    if (given == NULL)
        return CORF_OK;
    TRY(text_check_name("a stage's name", given, CORF_MAX_NAME));
    if (strcmp(given, own) == 0)
        return fail(CORF_INVALID, "stage '%s' cannot follow itself", own);
    text_copy(name, NAME_SIZE, given);
    return CORF_OK;
}

static corf_status open_stage(corf_comm *comm, const corf_stage *wanted, corf_stage **stage)
{
    waiter waiting = wait_for(comm, "a stage to open");
    TRY(peers_enter(&waiting));
    peers *all = comm->peers;
    if (all->stage == NULL) {
        if ((all->stage = malloc(sizeof *wanted)) == NULL)
            return fail_no_memory();
        *all->stage = *wanted;
    } else if (all->stage_is_open || strcmp(all->stage->name, wanted->name) != 0) {
        return fail(CORF_INVALID, "a communicator opens one stage, and this one has opened '%s'",
                    all->stage->name);
    }
    TRY(announce(&waiting, all->stage, false));
    all->stage_is_open = true;
    *stage = all->stage;
    return CORF_OK;
}

corf_status corf_stage_open(corf_comm *comm, const char *name, const corf_stage_options *options,
                            corf_stage **stage)
{
    REQUIRE(comm);
    REQUIRE(options);
    REQUIRE(stage);
    TRY(text_check_name("a stage's name", name, CORF_MAX_NAME));
    corf_stage_options own;
    TRY(take_options(options, &own));
    corf_stage wanted = {.comm = comm, .in_flight = own.in_flight};
    TEXT_COPY(wanted.name, name);
    TRY(take_neighbour(name, own.previous, wanted.previous));
    TRY(take_neighbour(name, own.next, wanted.next));
    TRY(comm_enter(comm));
    return comm_leave(comm, open_stage(comm, &wanted, stage));
}

/* Its gradients must have arrived first, or their micro-batches would be done over. */
static corf_status stop(waiter *waiting, corf_stage *self)
{
    TRY(tend(self));
    while (find_errand(self, false) != NULL)
        TRY(wait_on(waiting, self, self->next));
    TRY(peers_flush(waiting));
    TRY(announce(waiting, self, true));
    EACH (one, &self->errands)
        if (one->answer == NULL)
            return report_loss(self, one);
    return CORF_OK;
}

corf_status corf_stage_stop(corf_stage *stage)
{
    REQUIRE(stage);
    TRY(comm_enter(stage->comm));
    waiter waiting = wait_for(stage->comm, "the last gradients");
    return comm_leave(stage->comm, stop(&waiting, stage));
}

/* ---- Sending ---- */

static corf_status forward(corf_stage *self, uint64_t id, slice body)
{
    if (self->next[0] == '\0')
        return fail(CORF_INVALID, "stage '%s' is the last", self->name);
    waiter waiting = wait_for(self->comm, "room for a micro-batch");
    const Wire__Peer *worker;
    TRY(tend(self));
    while ((worker = choose_worker(self)) == NULL && !self->comm->peers->presence.stopped)
        TRY(wait_on(&waiting, self, self->next));
    if (self->comm->peers->presence.stopped)
        return fail(CORF_INVALID, "this worker of stage '%s' has stopped", self->name);
    EACH (one, &self->errands)
        if (one->id == id)
            return fail(CORF_INVALID, "micro-batch %" PRIu64 " is in flight already", id);
    if (!list_room(&self->errands, 1))
        return fail_no_memory();
    errand sent = {.id = id, .body = body};
    TRY(dispatch(self, &sent, worker));
    slice_hold(body);
    self->errands.items[self->errands.count++] = sent;
    return CORF_OK;
}

static debt *find_debt(const corf_stage *self, uint64_t id)
{
    EACH (one, &self->debts)
        if (one->id == id)
            return one;
    return NULL;
}

static corf_status pay(corf_stage *self, debt *owed, slice body, bool given_up)
{
    const Wire__Peer *sender = peers_find(self->comm->peers, owed->sender);
    label marked = {.kind = WIRE__LABEL__KIND__BACKWARD, .topic = given_up, .number = owed->serial};
    if (sender != NULL)
        TRY(channel_post(self->comm, sender, marked, body));
    list_remove(&self->debts, (size_t)(owed - self->debts.items), 1);
    return CORF_OK;
}

static corf_status backward(corf_stage *self, uint64_t id, slice body)
{
    debt *owed = find_debt(self, id);
    if (owed == NULL)
        return fail(CORF_INVALID, "no micro-batch %" PRIu64 " awaits its gradients", id);
    return pay(self, owed, body, false);
}

static corf_status pass(corf_stage *self, uint64_t id, const corf_tensor *given, size_t count,
                        corf_status (*send)(corf_stage *, uint64_t, slice))
{
    if (self == NULL || (given == NULL && count > 0))
        return fail(CORF_INVALID, "the stage, or its tensors, are NULL");
    TRY(comm_check_process(self->comm));
    slice body;
    TRY(tensors_pack(self->comm, given, count, &body));
    corf_status status = comm_enter(self->comm);
    if (status == CORF_OK)
        status = comm_leave(self->comm, send(self, id, body));
    slice_drop(&body);
    return status;
}

corf_status corf_stage_forward(corf_stage *stage, uint64_t id, const corf_tensor *tensors,
                               size_t count)
{
    return pass(stage, id, tensors, count, forward);
}

corf_status corf_stage_backward(corf_stage *stage, uint64_t id, const corf_tensor *gradients,
                                size_t count)
{
    return pass(stage, id, gradients, count, backward);
}

/* ---- Receiving ---- */

static corf_status give(corf_stage *self, letter *came, corf_micro_batch *batch)
{
    letter_free(self->given);
    self->given = came;
    TRY(tensors_unpack(came->body, &self->tensors));
    batch->tensors = self->tensors.items;
    batch->count = self->tensors.count;
    progress_step(self->comm);
    return CORF_OK;
}

/* Or the stage before would wait for its gradients, while this one waits for that to end. */
static corf_status pass_loss_back(corf_stage *self, uint64_t id)
{
    debt *owed = find_debt(self, id);
    if (owed == NULL)
        return CORF_OK;
    slice nothing;
    TRY(body_new(self->comm, 0, &nothing, &(uint8_t *){NULL}));
    corf_status status = pay(self, owed, nothing, true);
    slice_drop(&nothing);
    return status;
}

static corf_status give_gradients(corf_stage *self, errand *settled, corf_micro_batch *batch)
{
    if (settled->answer == NULL)
        TRY(pass_loss_back(self, settled->id));
    errand was = *settled;
    list_remove(&self->errands, (size_t)(settled - self->errands.items), 1);
    slice_drop(&was.body);
    *batch = (corf_micro_batch){.id = was.id, .backward = true};
    return was.answer != NULL ? give(self, was.answer, batch) : report_loss(self, &was);
}

static corf_status give_input(corf_stage *self, corf_micro_batch *batch)
{
    if (!list_room(&self->debts, 1))
        return fail_no_memory();
    letter *input = letters_remove(&self->comm->peers->forward, NULL);
    *batch = (corf_micro_batch){.id = self->ids++};
    self->debts.items[self->debts.count++] = (debt){batch->id, input->from, input->label.number};
    return give(self, input, batch);
}

/* No one waits for the work of a sender that has gone, or of a worker that has stopped. */
static bool has_input(peers *all)
{
    while (all->forward.first != NULL &&
           (all->presence.stopped || peers_find(all, all->forward.first->from) == NULL))
        letter_free(letters_remove(&all->forward, NULL));
    return all->forward.first != NULL;
}

static corf_status take_next(corf_stage *self, corf_micro_batch *batch)
{
    peers *all = self->comm->peers;
    waiter waiting = wait_for(self->comm, "a micro-batch");
    TRY(tend(self));
    for (;;) {
        errand *settled = find_errand(self, true);
        if (settled != NULL)
            return give_gradients(self, settled, batch);
        if (has_input(all))
            return give_input(self, batch);
        bool idle = self->errands.count == 0;
        if (idle && (self->previous[0] == '\0' || all->presence.stopped))
            return fail(CORF_DONE, "no micro-batch is in flight");
        if (idle && has_ended(all->roster, self->previous))
            TRY(stop(&waiting, self));
        else
            TRY(wait_on(&waiting, self, idle ? self->previous : self->next));
    }
}

corf_status corf_stage_recv(corf_stage *stage, corf_micro_batch *batch)
{
    REQUIRE(stage);
    REQUIRE(batch);
    TRY(comm_enter(stage->comm));
    return comm_leave(stage->comm, take_next(stage, batch));
}
