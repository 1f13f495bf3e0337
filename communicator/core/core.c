#include "communicator/core/core.h"

#include <inttypes.h>

#include "common/base/descriptors.h"
#include "common/transport/forking.h"

enum { IDLE_BUFFER_BYTES = 256 << 20 };

static const nanoseconds trim_every = 5 * SECOND;
static const nanoseconds longest_farewell = 3 * SECOND;

/* This is longer than any retransmission is put off. */
static const nanoseconds starvation_memory = 10 * SECOND;

corf_status core_init(comm_core *core, const corf_options *options, uint64_t incarnation,
                      step_kind steps)
{
    *core =
        (comm_core){.lock = {.mutex = PTHREAD_MUTEX_INITIALIZER},
                    .fork_depth = forking_depth(),
                    .options = *options,
                    .out = {.pool = buffer_pool_new(IDLE_BUFFER_BYTES), .incarnation = incarnation},
                    .view = {.rank = -1},
                    .step = {.kind = steps, .current = {.contribution = 1}},
                    .progress = {.session = &core->session, .options = &core->options}};
    TEXT_COPY(core->name, options->name != NULL ? options->name : "");
    TEXT_COPY(core->address, options->coordinator);
    core->options.name = core->options.coordinator = NULL;
    core->options.listen = core->options.advertise = core->options.secret_file = NULL;
    core->options.checkpoint_dir = core->options.run_name = core->options.memory = NULL;
    return core->out.pool != NULL ? CORF_OK : fail_no_memory();
}

void core_free(comm_core *core)
{
    ASSERT_UNLOCKED(core);
    session_free(&core->session);
    outbox_free(&core->out);
    buffer_pool_free(core->out.pool);
    pthread_mutex_destroy(&core->lock.mutex);
}

void core_attach(comm_core *core, driver *shell)
{
    ASSERT(core->driver == NULL);
    core->driver = shell;
    session_init(&core->session, &core->out, core->address, core_now(core));
}

void core_note_joined(comm_core *core)
{
    core->rollbacks = core->session.view.rollbacks;
    core->has_joined = true;
    progress_start(&core->progress, core_now(core));
}

void core_follow_rollback(comm_core *core)
{
    ASSERT(core->rollbacks != core->session.view.rollbacks);
    core->rollbacks = core->session.view.rollbacks;
    step_set_undone(&core->step, true);
}

void core_end(comm_core *core, corf_status status)
{
    ASSERT(status != CORF_OK);
    if (core_has_ended(core))
        return;
    failure_keep(&core->ended, core_admit_shortage(core, status));
    if (core->session.joining)
        session_leave(&core->session, WIRE__HEARTBEAT__INTENT__ABORTING, core->ended.text,
                      core_now(core));
    core_wake(core);
}

static void await_dismissal(comm_core *core, nanoseconds since)
{
    const session *session = &core->session;
    nanoseconds deadline = since + MIN(longest_farewell, from_seconds(core->options.timeout));
    while (session->member && session->ended.status == CORF_OK && !core->has_stopped &&
           core_now(core) < deadline)
        core_sleep(core, deadline);
}

corf_status core_abort(comm_core *core, const char *message, bool aborts_job)
{
    session *session = &core->session;
    if (core_has_ended(core))
        return aborts_job ? failure_raise(&core->ended) : CORF_OK;
    session_leave(session,
                  aborts_job ? WIRE__HEARTBEAT__INTENT__ABORTING_JOB
                             : WIRE__HEARTBEAT__INTENT__ABORTING,
                  message, core_now(core));
    core_end(core, fail(CORF_ABORTED, "aborted: %s", message));
    if (!aborts_job)
        return CORF_OK;
    await_dismissal(core, core_now(core));
    if (session->dismissed && session->ended.status == CORF_ABORTED)
        return CORF_OK;
    if (session->dismissed)
        return fail_within(failure_raise(&session->ended), "the job was not aborted");
    return fail(CORF_UNAVAILABLE,
                "this communicator is aborted, but the coordinator at %s has not confirmed that "
                "the others are",
                core->address);
}

void core_begin_stop(comm_core *core, double longest_wait)
{
    ASSERT(!core->is_stopping);
    core->options.timeout = MIN(core->options.timeout, longest_wait);
    core->is_stopping = true;
    core->stopper = pthread_self();
    core_wake(core);
}

void core_finish_stop(comm_core *core, nanoseconds since)
{
    ASSERT(core->is_stopping && pthread_equal(core->stopper, pthread_self()));
    if (core->session.joining)
        session_leave(&core->session, WIRE__HEARTBEAT__INTENT__LEAVING, "", core_now(core));
    core_end(core, fail(CORF_ABORTED, "the communicator was stopped"));
    await_dismissal(core, since);
    core->has_stopped = true;
    core->driver->halt(core->driver);
}

nanoseconds core_watch(comm_core *core, nanoseconds now)
{
    if (core->out.starved)
        core->starved_until = now + starvation_memory;
    core->out.starved = false;
    if (!core->has_joined || core->is_stopping || core_has_ended(core) ||
        core->options.role != CORF_TRAINER)
        return NEVER;
    char reason[REASON_SIZE];
    nanoseconds due = progress_check(&core->progress, now, reason);
    if (due > now)
        return due;
    session_leave(&core->session, WIRE__HEARTBEAT__INTENT__HUNG, reason, now);
    core_end(core, fail(CORF_EVICTED, "this trainer was evicted as hung: %s", reason));
    return NEVER;
}

nanoseconds core_tick(comm_core *core, nanoseconds now)
{
    nanoseconds next = session_tick(&core->session, now);
    if (core->session.ended.status != CORF_OK)
        core_end(core, failure_raise(&core->session.ended));
    const Wire__View *view = &core->session.view;
    if (!core->step.current.any || core->step.kind == STEPS_COUNTED)
        core->view = (program_view){view->rank, (int32_t)view->world_size, view->generation,
                                    view->rollbacks};
    if (now >= core->trim_at) {
        buffer_pool_trim(core->out.pool);
        core->trim_at = now + trim_every;
    }
    return next;
}

corf_status core_check_process(const comm_core *core)
{
    if (core->fork_depth == forking_depth())
        return CORF_OK;
    return fail(CORF_FORKED, "this communicator belongs to the parent of a fork; a child that "
                             "needs one must start its own");
}

corf_status core_check_running(const comm_core *core)
{
    ASSERT_LOCKED(core);
    TRY(failure_raise(&core->ended));
    if (core->is_stopping && !pthread_equal(core->stopper, pthread_self()))
        return fail(CORF_ABORTED, "the communicator was stopped");
    return CORF_OK;
}

corf_status core_enter_even_if_ended(comm_core *core)
{
    return core_lock_unless_forked(core) ? CORF_OK : core_check_process(core);
}

static corf_status unlock_on_failure(comm_core *core, corf_status status)
{
    if (status != CORF_OK)
        lock_release(&core->lock);
    return status;
}

corf_status core_enter_to_clean_up(comm_core *core)
{
    TRY(core_enter_even_if_ended(core));
    return unlock_on_failure(core, core_check_running(core));
}

corf_status core_enter(comm_core *core)
{
    TRY(core_enter_to_clean_up(core));
    return unlock_on_failure(core, failures_report(&core->failures, FAILED_WRITE));
}

corf_status core_enter_as_trainer(comm_core *core, const char *doing)
{
    if (core->options.role != CORF_TRAINER)
        return fail(CORF_INVALID, "%s is for trainers, and this communicator is a client", doing);
    return core_enter(core);
}

corf_status core_leave(comm_core *core, corf_status status)
{
    /* Sending also receives, which may overwrite this thread's error message. */
    failure result;
    result.status = CORF_OK;
    failure_keep(&result, status);
    core->driver->send(core->driver);
    lock_release(&core->lock);
    return failure_raise(&result);
}

bool core_lock_unless_forked(comm_core *core)
{
    if (core->fork_depth != forking_depth())
        return false;
    lock_acquire(&core->lock);
    return true;
}

void core_unlock_unless_forked(comm_core *core)
{
    if (core->fork_depth == forking_depth())
        lock_release(&core->lock);
}

bool core_try_take_channel(comm_core *core, rpc_channel channel)
{
    ASSERT_LOCKED(core);
    bool was_free = !core->channel_is_taken[channel];
    core->channel_is_taken[channel] = true;
    return was_free;
}

void core_release_channel(comm_core *core, rpc_channel channel)
{
    ASSERT(core->channel_is_taken[channel]);
    core->channel_is_taken[channel] = false;
    core_wake(core);
}

void core_sleep(comm_core *core, nanoseconds deadline)
{
    progress_begin_wait(&core->progress, core_now(core));
    core->driver->wait(core->driver, deadline);
    ASSERT_LOCKED(core);
    progress_end_wait(&core->progress, core_now(core));
}

corf_status core_admit_shortage(comm_core *core, corf_status status)
{
    if (status != CORF_TIMEOUT && status != CORF_UNAVAILABLE && status != CORF_EVICTED)
        return status;
    if (core_now(core) < core->starved_until)
        return fail_within(status, "this process was out of memory, and lost messages");
    uint64_t limit = descriptors_limit_reached();
    if (limit == 0)
        return status;
    return fail_within(
        status, "this process has used all its %" PRIu64 " descriptors (`ulimit -n`)", limit);
}

corf_status core_fail_rolled_back(const comm_core *core)
{
    return fail(CORF_ROLLED_BACK,
                "the job has lost a server and gone back to its last checkpoint; go on from "
                "global step %" PRIu64,
                core->session.view.global_step);
}

uint64_t core_global_step(const comm_core *core)
{
    const session *session = &core->session;
    uint64_t uncounted = session->report.steps - MIN(session->view.steps, session->report.steps);
    return session->view.global_step + (session->view.sync ? 0 : uncounted);
}
