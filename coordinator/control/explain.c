#include "coordinator/control/explain.h"

#include <stdio.h>

#include "coordinator/core/listing.h"

static bool awaits_checkpoint(const job_modules *modules, const member *waiter)
{
    if (modules->checkpoints.attempt.phase == CHECKPOINT_IDLE)
        return false;
    if (waiter == NULL)
        return modules->job.stopping;
    return waiter->activity == WANTS_BATCH ? loops_await_checkpoint(&modules->loops)
                                           : waiter->activity == WORKING;
}

static bool holds_back(const job_modules *modules, const member *trainer, const member *waiter)
{
    activity awaited = waiter->activity;
    if (awaited == WANTS_ROUND || awaited == IN_ROUND)
        return rounds_await(&modules->rounds, trainer);
    if (awaited == WORKING && groups_are_closing(&modules->groups, waiter))
        return groups_await(&modules->groups, trainer);
    if (awaited == IN_STEP && !job_is_sync(&modules->job))
        return clock_of(trainer)->clock < clock_of(waiter)->clock;
    return trainer->activity != awaited || !waiter->admitted;
}

static void list_trainers(const job_modules *modules, const member *waiter, listing names)
{
    char name[REASON_SIZE];
    EACH (lease, &modules->queue.leases) {
        if (waiter->activity == WANTS_BATCH && lease->holder != waiter &&
            (lease->state == LEASE_HELD || lease->state == LEASE_RESERVED)) {
            snprintf(name, sizeof name, "%s with batch %" PRIu64, lease->holder->id.name,
                     lease->batch);
            listing_add(&names, name);
        }
    }
    if (names.count > 0)
        return;
    EACH_TRAINER (trainer, &modules->roster) {
        if (holds_back(modules, trainer, waiter)) {
            snprintf(name, sizeof name, "%s (rank %d)", trainer->id.name, trainer->rank);
            listing_add(&names, name);
        }
    }
}

void explain_wait(job_modules *modules, const member *waiter, char text[REASON_SIZE])
{
    const placement *placement = &modules->placement;
    const journal *journal = &modules->journal;
    text[0] = '\0';
    if (modules->job.data_lost)
        return;
    if (modules->checkpoints.reread == REREAD_ASKED) {
        text_append(text, REASON_SIZE,
                    "the checkpoint folder, where the servers of the last job may still be saving");
    } else if (!placement_exists(placement)) {
        text_append(text, REASON_SIZE, "servers: %zu of %u have joined",
                    modules->roster.servers.count, modules->job.config.servers);
        journal_list_servers(journal, text, ", namely ", UINT64_MAX);
    } else if (roster_is_unconfirmed(&modules->roster)) {
        text_append(text, REASON_SIZE, "the members of the job in --data-dir");
        journal_list_servers(journal, text, ", such as ", UINT64_MAX);
        text_append(text, REASON_SIZE, "; if none comes back, a new job begins");
    } else if (placement_has_loss(placement)) {
        text_append(text, REASON_SIZE, "a server to roll back on: %s", placement->loss.text);
    } else if (placement->loading != 0) {
        text_append(text, REASON_SIZE, "checkpoint %" PRIu64, modules->manifest.number);
        journal_list_servers(journal, text, ", being loaded by ", placement->loading);
    } else if (awaits_checkpoint(modules, waiter)) {
        checkpoints_explain(&modules->checkpoints, text);
    } else if (job_has_failed(&modules->job) && waiter == NULL) {
        return; /* no trainer can join a job that has failed */
    } else if (!modules->roster.started && (waiter == NULL || !waiter->admitted)) {
        joining_explain(&modules->joining, text);
    } else if (waiter != NULL && !rounds_explain(&modules->rounds, waiter, text)) {
        list_trainers(modules, waiter, LISTING(text, ""));
    }
}
