#include "coordinator/training/steps.h"

corf_status steps_take_end(roster *roster, member_request *request)
{
    ASSERT_RULE(16, !request->is_stale);
    const Wire__Step *step = request->message->step;
    if (job_is_sync(roster->job) && clock_of(request->from)->in_loop)
        return fail(CORF_INVALID, "a batch loop ends its steps itself");
    clocks_count(roster, request->from, step->steps, request->is_stale);
    clocks_set_contribution(request->from, step->contribution);
    return CORF_OK;
}

corf_status steps_serve_barrier(roster *roster, member_request *request)
{
    clocks_count(roster, request->from, request->message->barrier->steps, request->is_stale);
    member_wait(request->from, IN_BARRIER);
    return CORF_OK;
}

static void release_within_bound(roster *roster, job_answers *answers)
{
    uint64_t limits[] = {clocks_limit(roster, false), clocks_limit(roster, true)};
    EACH_TRAINER (trainer, roster)
        if (trainer->activity == IN_STEP &&
            clock_of(trainer)->clock <= limits[clock_of(trainer)->in_loop])
            answers_conclude(answers, trainer, CHANNEL_STEP, CORF_OK);
}

/* The slots are the trainers in rank order; those in a barrier or a collective are left out. */
static void commit_step(roster *roster, step_commits *commits)
{
    Wire__Commit *commit = commits_begin(commits, roster->trainers.count);
    EACH_TRAINER (trainer, roster)
        if (trainer->activity == IN_STEP)
            commits_add(commits, commit, trainer, clock_of(trainer)->contribution, false);
    commits_finish(commits, commit);
}

void steps_reconcile(roster *roster, job_answers *answers, step_commits *commits)
{
    bool is_sync = job_is_sync(roster->job);
    if (!is_sync)
        release_within_bound(roster, answers);
    corf_status status = roster_check_group(roster);
    if (status != CORF_OK) {
        answers_release(answers, IN_BARRIER, status);
        if (is_sync)
            answers_release(answers, IN_STEP, status);
        return;
    }

    bool is_any_in_step = false;
    EACH_TRAINER (trainer, roster) {
        activity awaited = trainer->activity;
        if (awaited != IN_STEP && awaited != IN_BARRIER && !activity_is_collective(awaited))
            return;
        is_any_in_step |= awaited == IN_STEP;
    }
    if (!is_any_in_step) {
        clocks_level(roster);
        answers_release(answers, IN_BARRIER, CORF_OK);
    } else if (is_sync && !commits_are_held(commits)) {
        commit_step(roster, commits);
        answers_release(answers, IN_STEP, CORF_OK);
    }
}
