#include "tools/run/shutdown.h"

#include "common/checkpoint/folder.h"
#include "tools/process/util.h"
#include "tools/run/save_folders.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Each request to stop waits this long, and signals are taken between the requests. */
#define STOP_TIMEOUT (2 * SECOND)

/* A coordinator that has not said for this long that it is stopping is given up. */
#define STOP_SILENCE (10 * SECOND)

#define SAVE_AGAIN_AFTER (2 * SECOND)

/* A server without a coordinator has begun to save this long after SIGTERM. */
#define RESCUE_DELAY (4 * SECOND)

typedef enum stop_result {
    STOP_DONE,
    STOP_REFUSED,   /* The last checkpoint has failed. The job stays up, and may be asked again. */
    STOP_FAILED,    /* The coordinator has failed or is silent, but the servers may still save. */
    STOP_ABANDONED, /* The user has given up the last checkpoint. */
} stop_result;

static corf_ending choose_ending(const supervisor *run)
{
    if (!plan_save_folder(run->plan))
        return CORF_END_DISCARD;
    if (!run->plan->command)
        return CORF_END_PLAIN;
    return run->exit_status == EXIT_SUCCESS ? CORF_END_FINISHED : CORF_END_INTERRUPTED;
}

/* A refusal has the status of whatever made the checkpoint fail, so only its agreed opening words
 * tell it from other errors. The coordinator has logged the cause already. */
static stop_result classify_stop_error(void)
{
    if (strstr(corf_last_error(), STOP_REFUSAL))
        return STOP_REFUSED;
    say("%s", corf_last_error());
    return STOP_FAILED;
}

static void pause_for_input(supervisor *run, int milliseconds)
{
    poll(NULL, 0, milliseconds);
    supervisor_take_signals(run);
    supervisor_reap(run);
}

/* The last checkpoint may take long, so this waits for as long as the coordinator says that it is
 * stopping, unless the user insists. */
static stop_result stop_job(supervisor *run)
{
    corf_options job = CORF_OPTIONS_INIT;
    job.coordinator = run->daemons.address;
    job.timeout = to_seconds(STOP_TIMEOUT);
    corf_ending ending = choose_ending(run);
    bool saves = ending != CORF_END_DISCARD;
    bool is_abandoned = false;
    uint32_t interruptions = 0;
    nanoseconds heard_at = clock_now();
    for (bool is_first = true; run->daemons.coordinator.id; is_first = false) {
        corf_status status = corf_job_end(&job, ending);
        if (status != CORF_TIMEOUT && status != CORF_UNAVAILABLE)
            return status == CORF_OK ? STOP_DONE : classify_stop_error();
        supervisor_poll_job(run);
        if (run->job.is_stopping)
            heard_at = clock_now();
        pause_for_input(run, 0);
        /* A signal that came before the offer below only repeats the one that ended the run. */
        if (is_first)
            interruptions = run->interruptions;
        if (is_first && run->job.is_stopping && saves)
            say("waiting for the job to stop; Ctrl-C gives up its last checkpoint");
        is_abandoned =
            run->interruptions > interruptions || (!saves && getppid() != run->context->parent);
        if (is_abandoned || clock_now() - heard_at > STOP_SILENCE) {
            say("the job did not stop in time; killing it");
            break;
        }
    }
    if (run->daemons.has_stopped)
        return STOP_DONE;
    return is_abandoned ? STOP_ABANDONED : STOP_FAILED;
}

static stop_result stop_job_in_any_folder(supervisor *run, save_folders *folders)
{
    stop_result result = stop_job(run);
    while (result == STOP_REFUSED && save_folders_try_spare(folders))
        result = stop_job(run);
    return result;
}

/* While no folder can be written the tables are only in memory, so the job is kept up for someone
 * to make room. */
static stop_result retry_stopping(supervisor *run, save_folders *folders)
{
    supervisor_take_signals(run);
    uint32_t interruptions = MAX(run->interruptions, 1);
    nanoseconds deadline = clock_now() + from_seconds(run->job.orphan_timeout);
    say("no folder can take the job's tables, so it stays up and tries again for %g s: make room "
        "in %s. A second signal gives them up",
        run->job.orphan_timeout, plan_save_folder(run->plan));
    stop_result ending = STOP_FAILED;
    while (clock_now() < deadline) {
        nanoseconds retry_at = MIN(clock_now() + SAVE_AGAIN_AFTER, deadline);
        while (clock_now() < retry_at && run->interruptions <= interruptions)
            pause_for_input(run, 10);
        if (run->interruptions > interruptions) {
            ending = STOP_ABANDONED;
            break;
        }
        stop_result result = stop_job_in_any_folder(run, folders);
        if (result != STOP_REFUSED)
            return result;
    }
    say("giving up on the job's last checkpoint");
    return ending;
}

/* A job that has lost its tables stops too, and only the coordinator's exit status tells of
 * that. */
static stop_result await_coordinator_exit(supervisor *run)
{
    nanoseconds deadline = clock_now() + STOP_SILENCE;
    for (supervisor_reap(run); run->daemons.coordinator.id && clock_now() < deadline;
         supervisor_reap(run))
        poll(NULL, 0, 1);
    return run->daemons.has_stopped ? STOP_DONE : STOP_FAILED;
}

static void await_rescue(supervisor *run, const save_folders *folders)
{
    supervisor_reap(run);
    save_folders_leave_spare(folders);
    daemons_begin_rescue(&run->daemons);
    uint32_t interruptions = run->interruptions;
    nanoseconds begun_by = clock_now() + RESCUE_DELAY;
    while (daemons_have_servers(&run->daemons) && run->interruptions == interruptions &&
           (clock_now() < begun_by || !save_folders_complete_rescue(folders)))
        pause_for_input(run, 10);
}

static void tell_of_tables(supervisor *run, const save_folders *folders, bool is_saved)
{
    if (!is_saved)
        (void)save_folders_complete_rescue(folders);
    bool has_failed = run->exit_status != EXIT_SUCCESS;
    bool is_in_spare = save_folders_conclude(
        folders, (run_outcome){is_saved, has_failed, run->job.has_failed_to_load});
    /* The run must not look good, since whatever comes next would find an older model in
     * --checkpoint-dir. */
    if (is_in_spare && run->plan->checkpoint_dir && (!has_failed || run->interruptions > 0))
        supervisor_fail(run);
}

int shutdown_run(supervisor *run)
{
    ASSERT(run->state == RUN_ENDING);
    save_folders folders = {.plan = run->plan, .context = run->context};
    bool saves = run->has_trained && plan_save_folder(run->plan);
    stop_result result = STOP_DONE;
    if (*run->daemons.address) {
        result = stop_job_in_any_folder(run, &folders);
        if (result == STOP_REFUSED)
            result = retry_stopping(run, &folders);
        if (result == STOP_DONE && saves)
            result = await_coordinator_exit(run);
    }
    /* A run whose last checkpoint fails has failed, even if it was interrupted. */
    if (result != STOP_DONE &&
        (run->exit_status == EXIT_SUCCESS || (saves && run->interruptions > 0)))
        supervisor_fail(run);
    if (result == STOP_FAILED && saves)
        await_rescue(run, &folders);
    context_clear_up(run->context); /* No checkpoint can appear after this. */
    if (saves)
        tell_of_tables(run, &folders, result == STOP_DONE);
    return run->exit_status;
}
