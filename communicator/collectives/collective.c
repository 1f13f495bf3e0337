#include "communicator/collectives/collective.h"

#include <inttypes.h>

#include "communicator/core/elements.h"

static const char *const names[] = {
    [ALLREDUCE] = "an allreduce", [BROADCAST] = "a broadcast", [SHUFFLE] = "a shuffle"};

void collective_reset(collective *self)
{
    dissemination_free(&self->barrier);
    ring_free(&self->ring);
    shuffle_free(&self->shuffle);
    *self = (collective){self->training, self->group, .call = self->call};
}

static void describe(const call_signature *call, char text[REASON_SIZE])
{
    text_copy(text, REASON_SIZE,
              call->kind < COUNT_OF(names) ? names[call->kind] : "an unknown collective");
    if (call->kind == ALLREDUCE)
        text_append(text, REASON_SIZE, " (%s of %" PRIu64 " %s)",
                    reduction_name((uint32_t)call->detail), call->count, element_name(call->type));
    else if (call->kind == BROADCAST)
        text_append(text, REASON_SIZE, " (%" PRIu64 " %s from rank %d)", call->count,
                    element_name(call->type), call->detail);
    else if (call->kind == SHUFFLE)
        text_append(text, REASON_SIZE, " of records");
}

/* Finds what is wrong with the calls, as every member does alike, or else any root's place. */
static corf_status check_calls(const collective *self, size_t *root)
{
    const call_signature *calls = self->barrier.extremes;
    if (!signatures_agree(&calls[0], &calls[1])) {
        size_t lower = calls[0].rank >= calls[1].rank;
        char texts[2][REASON_SIZE];
        describe(&calls[lower], texts[0]);
        describe(&calls[!lower], texts[1]);
        return fail(CORF_CONFLICT, "the trainers disagree: rank %d calls %s, and rank %d %s",
                    calls[lower].rank, texts[0], calls[!lower].rank, texts[1]);
    }
    const call_signature *own = &self->call.signature;
    if (own->kind != BROADCAST)
        return CORF_OK;
    for (*root = 0; *root < self->group->size; ++*root)
        if (group_peer(self->group, *root)->rank == own->detail)
            return CORF_OK;
    return fail(CORF_INVALID, "there is no root %d among the %zu trainers", own->detail,
                self->group->size);
}

static corf_status exchange(collective *self, waiter *waiting)
{
    size_t root = 0;
    failure_keep(&self->outcome, check_calls(self, &root));
    if (self->outcome.status != CORF_OK)
        return CORF_OK;
    if (self->call.signature.kind == SHUFFLE)
        return shuffle_exchange(&self->shuffle, self->group, waiting, &self->call);
    return ring_exchange(&self->ring, waiting, self->barrier.gathered, root);
}

static corf_status run_phases(collective *self, waiter *waiting)
{
    peer_group *group = self->group;
    TRY(group_check_open(group));
    TRY(ring_protect_input(&self->ring));
    if (self->phase == COLLECTIVE_ENTERING) {
        TRY(dissemination_enter(&self->barrier, group, waiting, &self->call));
        self->phase = COLLECTIVE_EXCHANGING;
    }
    if (self->phase == COLLECTIVE_EXCHANGING) {
        TRY(group_check_open(group));
        TRY(exchange(self, waiting));
        TRY(group_check_open(group));
        group_note_ready(group);
        self->phase = COLLECTIVE_EXITING;
    }
    return dissemination_exit(&self->barrier, group, waiting);
}

/* The group is closing, and the coordinator says whether this collective has succeeded. With
 * CORF_RESTARTED, the group was dissolved before this call, which then belongs to the next. */
static corf_status await_decision(collective *self, waiter *waiting)
{
    peer_group *group = self->group;
    const peer_directory *directory = &group->peers->directory;
    TRY(group_await_answer(group, waiting));
    while (directory->listing->phase == WIRE__DIRECTORY__PHASE__CLOSING)
        TRY(wait_more(waiting, AWAIT_COORDINATOR));
    TRY(peers_join(group->peers, waiting));
    if (!directory->self->grouped)
        return CORF_RESTARTED;
    if (group->current <= directory->listing->passed)
        return CORF_OK;
    return fail(CORF_MEMBERSHIP_CHANGED,
                "%s was called off on every trainer, and can be repeated: %s", waiting->what,
                directory->listing->change);
}

static corf_status attempt(collective *self, waiter *waiting)
{
    comm_core *core = waiting->core;
    if (self->phase == COLLECTIVE_NONE) {
        TRY(group_begin_collective(self->group, waiting));
        self->call.signature.rank = self->group->peers->directory.self->rank;
        dissemination_begin(&self->barrier, self->call.signature, core_now(core));
        ring_begin(&self->ring, self->group, &self->call);
        self->phase = COLLECTIVE_ENTERING;
    }
    corf_status status = run_phases(self, waiting);
    if (status == CORF_MEMBERSHIP_CHANGED && !core_has_ended(core))
        status = await_decision(self, waiting);
    if (status != CORF_OK) {
        lock_release(&core->lock);
        ring_restore_input(&self->ring);
        lock_acquire(&core->lock);
    }
    return status;
}

/* A call that finds a collective unfinished takes it over. */
static corf_status adopt_call(collective *self, collective_call call)
{
    if (self->phase != COLLECTIVE_NONE &&
        !signatures_agree(&self->call.signature, &call.signature)) {
        char text[REASON_SIZE];
        describe(&self->call.signature, text);
        if (self->group->peers->directory.listing->phase == WIRE__DIRECTORY__PHASE__OPEN)
            return fail(CORF_INVALID, "%s has been left unfinished: call that again first", text);
        group_skip_collective(self->group); /* The group is over, so this is the call that fails. */
    }
    call.signature.rank = self->call.signature.rank;
    self->call = call;
    return CORF_OK;
}

static corf_status deliver(collective *self)
{
    group_note_finished(self->group);
    TRY(failure_raise(&self->outcome));
    shuffle_deliver(&self->shuffle, &self->call);
    ring_deliver(&self->ring);
    return CORF_OK;
}

static corf_status take_part(collective *self, waiter *waiting, collective_call call)
{
    TRY(step_resume(self->training, waiting));
    TRY(peers_join(self->group->peers, waiting));
    TRY(adopt_call(self, call));
    corf_status status;
    while ((status = attempt(self, waiting)) == CORF_RESTARTED && !core_has_ended(waiting->core))
        collective_reset(self);

    if (status == CORF_OK) {
        status = deliver(self);
    } else if (status == CORF_MEMBERSHIP_CHANGED || status == CORF_CONFLICT) {
        group_note_ended(self->group);
    } else {
        /* Copying may receive, which may set another error message. */
        failure cause = {0};
        failure_keep(&cause, status);
        if (self->phase >= COLLECTIVE_EXCHANGING && !core_has_ended(waiting->core))
            ring_keep_result(&self->ring);
        return failure_raise(&cause);
    }
    collective_reset(self);
    return status;
}

corf_status collective_run(collective *self, collective_call call)
{
    comm_core *core = self->training->core;
    const char *what = names[call.signature.kind];
    TRY(core_enter_as_trainer(core, what));
    waiter waiting = wait_for(core, what);
    corf_status status = step_take_channel(&waiting);
    if (status == CORF_OK) {
        status = take_part(self, &waiting, call);
        core_release_channel(core, CHANNEL_STEP);
    }
    return core_leave(core, status);
}
