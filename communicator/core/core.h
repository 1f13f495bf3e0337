/* What every module of a communicator stands on: its lock, its driver, its outbox, its session with
 * the coordinator, and whether it is still running.
 *
 * A communicator is a monitor: one lock guards all its modules. Throughout communicator/, a
 * function is called with the lock held unless its comment says otherwise. One that takes a waiter
 * may release the lock for a while, after which anything may have changed. */
#pragma once

#include "communicator/core/driver.h"
#include "communicator/core/failures.h"
#include "communicator/core/lock.h"
#include "communicator/core/progress.h"
#include "communicator/core/step_state.h"

#define REQUIRE(pointer)                                                                           \
    do {                                                                                           \
        if ((pointer) == NULL)                                                                     \
            return fail(CORF_INVALID, "%s: `%s` is NULL", __func__, #pointer);                     \
    } while (0)

#define ASSERT_LOCKED(core) ASSERT(lock_is_held(&(core)->lock))
#define ASSERT_UNLOCKED(core) ASSERT(!lock_is_held(&(core)->lock))

/* The part of the view that the program sees. It does not change within a step. */
typedef struct program_view {
    int32_t rank, world_size;
    uint64_t generation, rollbacks;
} program_view;

typedef struct comm_core {
    owned_lock lock;
    driver *driver;
    unsigned fork_depth;
    corf_options options; /* Without their strings. */
    char name[NAME_SIZE], address[ADDRESS_SIZE];
    outbox out;
    session session;
    bool channel_is_taken[CHANNELS];
    program_view view;
    uint64_t rollbacks; /* How many of the job's this communicator has followed. */

    bool has_joined, is_stopping, has_stopped;
    pthread_t stopper; /* While it `is_stopping`, only this thread may go on. */
    failure ended;     /* Why it has ended for good. Every later call returns this. */
    pending_failures failures;
    step_state step;
    progress progress;
    nanoseconds trim_at;
    nanoseconds starved_until; /* Until then, a lack of memory may explain a peer's silence. */
} comm_core;

/* ---- Its life ---- */

/* These two need no lock. `options->coordinator` must be an address. */
corf_status core_init(comm_core *core, const corf_options *options, uint64_t incarnation,
                      step_kind steps);
void core_free(comm_core *core);

void core_attach(comm_core *core, driver *shell);
void core_note_joined(comm_core *core);
void core_follow_rollback(comm_core *core);

/* Ends the communicator with this thread's error message, and wakes all who wait. Only the first
 * end counts. */
void core_end(comm_core *core, corf_status status);

/* As corf_abort(). */
corf_status core_abort(comm_core *core, const char *message, bool aborts_job);

/* Shuts out all other threads, and limits the waits of this one to `longest_wait` seconds. */
void core_begin_stop(comm_core *core, double longest_wait);

/* Leaves the job, waits until a little after `since` for the coordinator to confirm that, and halts
 * the driver. */
void core_finish_stop(comm_core *core, nanoseconds since);

/* These do what is due, and return when to call again. The first evicts a trainer that hangs, and
 * comes before the other modules' ticks. The second comes after them. */
nanoseconds core_watch(comm_core *core, nanoseconds now);
nanoseconds core_tick(comm_core *core, nanoseconds now);

/* ---- Entering and leaving a public call ---- */

/* CORF_FORKED in any process but the one that made it. Needs no lock. */
corf_status core_check_process(const comm_core *core);

/* Fails if the communicator has ended, or another thread is stopping it. */
corf_status core_check_running(const comm_core *core);

/* These take the lock, unless they fail. Each checks more than the one before. core_enter()
 * reports a FAILED_WRITE. A call that cleans up after another failure must not, because it has to
 * do its work and its result is seldom looked at. */
corf_status core_enter_even_if_ended(comm_core *core);
corf_status core_enter_to_clean_up(comm_core *core);
corf_status core_enter(comm_core *core);
corf_status core_enter_as_trainer(comm_core *core, const char *doing);

/* Sends what is ready, releases the lock and returns `status`, with its error message. */
corf_status core_leave(comm_core *core, corf_status status);

/* For a getter, which also works in a forked child. There the lock may be held by a thread that
 * does not exist, so these do nothing, and the first returns false. */
bool core_lock_unless_forked(comm_core *core);
void core_unlock_unless_forked(comm_core *core);

/* ---- Services ---- */

/* One thread at a time may use a channel to the coordinator. control_take() waits for its turn. */
bool core_try_take_channel(comm_core *core, rpc_channel channel);
void core_release_channel(comm_core *core, rpc_channel channel);

/* Sleeps until something happens, with no checks. The time does not count towards a hang. */
void core_sleep(comm_core *core, nanoseconds deadline);

/* If this process has dropped messages for lack of memory or descriptors, this says so in the error
 * message of a time-out, which would otherwise blame a healthy peer. */
corf_status core_admit_shortage(comm_core *core, corf_status status);

/* Returns CORF_ROLLED_BACK, with a message that says where to go on. */
corf_status core_fail_rolled_back(const comm_core *core);

/* The coordinator's count, plus this trainer's steps that it has not counted yet. */
uint64_t core_global_step(const comm_core *core);

static inline nanoseconds core_now(const comm_core *core)
{
    return core->driver->now(core->driver);
}

static inline void core_wake(comm_core *core)
{
    ASSERT_LOCKED(core);
    core->driver->wake(core->driver);
}

static inline bool core_has_ended(const comm_core *core)
{
    return core->ended.status != CORF_OK;
}
