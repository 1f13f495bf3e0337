#include "coordinator/membership/recovery.h"

#include "coordinator/placement/capacity.h"

/* A server that a launcher restarts is back well within this, and saves the others its share. */
static const nanoseconds return_time = 5 * SECOND;

static void brief_new_servers(job_recovery *self)
{
    job *job = self->job;
    Wire__Begin begin = WIRE__BEGIN__INIT;
    REPEATED_RESERVE(&job->scratch, &begin, servers, self->roster->servers.count);
    EACH_SERVER (server, self->roster) {
        if (journal_first_record(server) != 0)
            continue;
        journal_enlist(self->journal, server);
        REPEATED_ADD(&begin, servers, server->member.id.incarnation);
    }
    if (begin.n_servers == 0)
        return;
    begin.partitions = job->config.partitions;
    begin.step = job->global_step;
    journal_append(self->journal, &RECORD(BEGIN, begin, &begin));

    table_catalog *catalog = self->manifest->catalog;
    for (size_t table = 0; table < catalog->tables.count; table++)
        catalog_announce(catalog, table);
    EACH_MEMBER (member, self->roster)
        if (member->admitted && member->id.role != ROLE_SERVER)
            journal_append(self->journal, &RECORD(ADMIT, admit, member->id.incarnation));
    placement_replan(self->placement);
}

/* Returns false if that has failed the job. */
static bool load_checkpoint(job_recovery *self)
{
    uint64_t number = self->manifest->number;
    corf_status status = manifest_adopt(self->manifest, !placement_exists(self->placement));
    if (status != CORF_OK) {
        departures_fail_job(self->departures,
                            fail_within(status, "cannot take up checkpoint %" PRIu64, number),
                            true);
        return false;
    }
    loops_reset(self->loops);
    brief_new_servers(self);
    placement_reset(self->placement, number);
    checkpoints_note_reset(self->checkpoints);
    return true;
}

/* Members are taken in the order of their incarnations. Rounds follow the rollback themselves. */
static void release_trainers(job_recovery *self)
{
    EACH_MEMBER (member, self->roster) {
        if (member->id.role == ROLE_TRAINER)
            clocks_set_contribution(member, 0);
        if (member->activity == IN_STEP || member->activity == WANTS_BATCH)
            answers_conclude(self->answers, member, CHANNEL_STEP,
                             manifest_refuse_stale(self->manifest));
    }
    clocks_level(self->roster);
}

static void roll_back(job_recovery *self)
{
    job *job = self->job;
    uint64_t reached = job->global_step;
    partition_loss loss = self->placement->loss;
    self->has_logged_wait = false;
    placement_clear_loss(self->placement);
    job_count_rollback(job, self->checkpoints->batches_unsaved);
    checkpoints_cancel(self->checkpoints, manifest_refuse_stale(self->manifest));
    scrub_cancel(self->scrub);
    if (!load_checkpoint(self))
        return;
    if (self->manifest->number == 0)
        job_log(job, LOG_WARNING,
                "rolled back from step %" PRIu64 " to the start, as there is no checkpoint: %s",
                reached, loss.text);
    else
        job_log(job, LOG_WARNING,
                "rolled back from step %" PRIu64 " to step %" PRIu64 ", of checkpoint %" PRIu64
                ": %s",
                reached, job->global_step, self->manifest->number, loss.text);
    scans_forget(self->scans);
    release_trainers(self);
}

/* Servers that cannot load the checkpoint would end the job, which a replacement can still save.
 * The size is an estimate, so it does not count against servers like those that held the tables,
 * and any servers get their try when the job has waited as long as it would for one. */
static bool may_roll_back(job_recovery *self, size_t servers, nanoseconds waited)
{
    const job_config *config = &self->job->config;
    const partition_loss *loss = &self->placement->loss;
    bool are_all_there = servers >= config->servers;
    if (servers == 0 || (!are_all_there && waited < MIN(return_time, config->heartbeat_timeout)))
        return false;
    const server_member *smallest = capacity_smallest(self->roster, NULL);
    bool are_as_before = are_all_there && smallest != NULL && loss->capacity != 0 &&
                         smallest->capacity >= loss->capacity;
    if (are_as_before || waited >= config->orphan_timeout ||
        capacity_check(self->roster, MAX(loss->bytes, self->manifest->full_bytes), NULL) == CORF_OK)
        return true;
    if (!self->has_logged_wait)
        job_log(self->job, LOG_WARNING,
                "checkpoint %" PRIu64 " does not fit on the servers that there are, so the job "
                "waits up to %g s: %s; start another server, or stop that one and start a larger",
                self->manifest->number, to_seconds(config->orphan_timeout), error_text());
    self->has_logged_wait = true;
    return false;
}

static void give_up(job_recovery *self)
{
    const char *loss = self->placement->loss.text;
    if (!job_has_folder(self->job))
        error_set("%s", loss);
    else if (self->manifest->number == 0)
        error_set("%s; there is no checkpoint yet", loss);
    else
        error_set("%s; a new job can resume from checkpoint %" PRIu64, loss,
                  self->manifest->number);
    departures_fail_job(self->departures, CORF_UNAVAILABLE, true);
}

static void recover(job_recovery *self)
{
    job *job = self->job;
    size_t servers = roster_count_staying(self->roster);
    nanoseconds waited = job->now - self->placement->loss.at;
    if (checkpoints_are_with_shell(self->checkpoints))
        return;
    if (roster_is_unconfirmed(self->roster)) {
        if (self->roster->servers.count == 0)
            job_end(job, JOB_STALE);
    } else if (!job_has_folder(job) || job->stopping ||
               (servers == 0 && waited >= job->config.orphan_timeout)) {
        give_up(self);
    } else if (may_roll_back(self, servers, waited)) {
        roll_back(self);
    }
}

/* The folder is read again, as the servers of the job before may have saved that job since this
 * coordinator began. */
static void start(job_recovery *self)
{
    const job_manifest *last = self->manifest;
    if (self->job->config.rereads_folder && !checkpoints_reread(self->checkpoints))
        return;
    if (load_checkpoint(self) && last->number != 0)
        run_log_resumption(last->run, last->number, last->inexact);
}

void recovery_reconcile(job_recovery *self)
{
    const job *job = self->job;
    if (job->data_lost || job->releasing)
        return;
    if (placement_has_loss(self->placement))
        recover(self);
    else if (placement_exists(self->placement))
        brief_new_servers(self);
    else if (roster_count_staying(self->roster) >= job->config.servers && !job->stopping)
        start(self);
    placement_finish_loading(self->placement);
}

/* What one server cannot load, no other can either. */
void recovery_hear_failure(job_recovery *self, server_member *server, const Wire__Report *report)
{
    corf_status status = fail_within(wire_raise(report->failure), "%s", server->member.id.name);
    uint64_t loading = self->placement->loading;
    if (journal_first_record(server) < loading && report->position + 1 == loading)
        departures_fail_job(self->departures, status, true);
    else if (!self->job->data_lost)
        departures_dismiss(self->departures, &server->member, CAUSE_BROKEN, CORF_EVICTED);
}
