#include "coordinator/control/persistence.h"

/* Keeps all but the members and the leases. */
static void keep_summary(job_modules *self, archive *archive, Saved__Job *saved)
{
    bool is_over = self->job.releasing || self->job.data_lost;
    KEEP_AS(over, is_over);
    job_keep(&self->job, archive, saved);
    roster_keep(&self->roster, archive, saved);
    journal_keep(&self->journal, archive, saved);
    placement_keep(&self->placement, archive, saved);
    queue_keep(&self->queue, archive, saved);
    run_keep(&self->run, archive, saved);
    timeouts_keep(&self->timeouts, archive, saved);
    checkpoints_keep(&self->checkpoints, archive, saved);
    directory_keep(&self->directory, archive,
                   KEEP_MESSAGE(directory, &wire__directory__descriptor, true));
    rounds_keep(&self->rounds, archive, saved);
    archive_add(archive, self->answers.remembered);
}

/* Each kind of member has its own facets. */
static void keep_member(member *self, archive *archive, Saved__Member *saved)
{
    member_keep(self, archive, saved);
    if (self->id.role == ROLE_SERVER) {
        journal_keep_server(member_as_server(self), archive, saved);
        return;
    }
    scans_keep_member(self, archive, saved);
    directory_keep_member(self, archive, KEEP_MESSAGE(peer, &wire__peer__descriptor, true));
    if (self->id.role == ROLE_TRAINER) {
        clocks_keep_member(self, archive, saved);
        loops_keep_member(self, archive, saved);
        rounds_keep_member(self, archive, saved);
    }
}

static void describe_member(member *self, archive *archive, Saved__Job *saved)
{
    keep_member(self, archive,
                REPEATED_NEW(archive->memory, saved, members, &saved__member__descriptor));
}

/* Returns the digest. The members are in the order in which the roster must get them back. */
static uint64_t describe(job_modules *self, Saved__Job *saved, bool is_full)
{
    archive archive = {.memory = &self->job.scratch};
    saved__job__init(saved);
    saved->version = SAVED_VERSION;
    saved->folder = self->job.config.folder;
    if (self->job.config.folder_path != NULL)
        saved->folder_path = (char *)self->job.config.folder_path;
    keep_summary(self, &archive, saved);
    if (!is_full)
        return archive.digest;
    REPEATED_RESERVE(archive.memory, saved, members, self->roster.members.count);
    EACH_SERVER (server, &self->roster)
        describe_member(&server->member, &archive, saved);
    EACH_TRAINER (trainer, &self->roster)
        describe_member(trainer, &archive, saved);
    EACH_MEMBER (member, &self->roster)
        if (member->id.role != ROLE_SERVER && member->rank < 0)
            describe_member(member, &archive, saved);
    if (saved->queue != NULL)
        queue_keep_leases(&self->queue, &archive, saved->queue);
    return archive.digest;
}

void persistence_init(job_persistence *self, job_modules *modules)
{
    Saved__Job saved;
    uint64_t digest = describe(modules, &saved, false);
    *self = (job_persistence){.modules = modules, .digest = digest, .full_digest = digest};
}

static void store_decisions(job_persistence *self)
{
    Saved__Job saved;
    uint64_t digest = describe(self->modules, &saved, false);
    if (digest == self->digest) {
        ASSERT_RULE(13, describe(self->modules, &saved, true) == self->full_digest);
        return;
    }
    self->digest = digest;
    self->full_digest = describe(self->modules, &saved, true);
    job_store_message(&self->modules->job, &saved.base, "job");
}

const disk_entry *persistence_take_writes(job_persistence *self, size_t *count)
{
    job *job = &self->modules->job;
    job_drop_writes(job, self->writes_given);
    if (job->config.durable)
        store_decisions(self);
    *count = self->writes_given = job->writes.count;
    return job->writes.items;
}

static corf_status check_job(const job *job, const Saved__Job *saved)
{
    if (saved == NULL)
        return archive_damaged();
    if (saved->version != SAVED_VERSION)
        return fail(CORF_CORRUPT, "it has format version %u, and this release reads up to %d",
                    saved->version, SAVED_VERSION);
    if (saved->partitions == 0 || saved->partitions > CORF_MAX_PARTITIONS)
        return archive_damaged();
    if (saved->folder != job->config.folder && !saved->over)
        return fail(CORF_CONFLICT, "the job was started with %s",
                    saved->folder == 0    ? "no --checkpoint-dir"
                    : job_has_folder(job) ? "another --checkpoint-dir"
                                          : "a --checkpoint-dir; give the same again");
    if (!job->partitions_open && saved->partitions != job->config.partitions && !saved->over)
        return fail(CORF_CONFLICT,
                    "the job has %u partitions, not %u; to change that, stop it and resume from a "
                    "checkpoint",
                    saved->partitions, job->config.partitions);
    return CORF_OK;
}

static corf_status restore_job(job_modules *self, Saved__Job *saved)
{
    job *job = &self->job;
    archive archive = {.memory = &job->scratch, .restores = true};
    TRY(check_job(job, saved));
    keep_summary(self, &archive, saved);
    for (size_t i = 0; i < saved->n_members; i++) {
        member *member = roster_restore_member(&self->roster, saved->members[i]);
        if (member == NULL || saved->members[i]->engagement > RETIRED)
            return archive_damaged();
        keep_member(member, &archive, saved->members[i]);
    }
    if (saved->queue != NULL)
        TRY(queue_keep_leases(&self->queue, &archive, saved->queue));

    if (saved->over) {
        job_end(job, JOB_STALE);
        return CORF_OK;
    }
    const char *name = run_name(&self->run);
    if (job->config.run_name[0] != '\0' && saved->started &&
        strcmp(job->config.run_name, name) != 0)
        job_log(job, LOG_WARNING, "the stored job stays run '%s'; --run-name is for a new job",
                name);
    job_log(job, LOG_INFO, "the coordinator has restarted, and awaits its %zu members",
            saved->n_members);
    return CORF_OK;
}

static bool has_prefix(const char *key, const char *prefix)
{
    return strncmp(key, prefix, strlen(prefix)) == 0;
}

corf_status persistence_restore(job_modules *modules, const char *key, slice value)
{
#define UNPACK(type)                                                                               \
    wire_unpack(&modules->job.scratch, &saved__##type##__descriptor, value.data, value.size)
    if (strcmp(key, "job") == 0)
        return restore_job(modules, UNPACK(job));
    if (has_prefix(key, "table/"))
        return catalog_restore_table(&modules->catalog, UNPACK(table));
    if (has_prefix(key, "departed/"))
        return roster_restore_departure(&modules->roster, UNPACK(departure));
#undef UNPACK
    if (strcmp(key, "map") == 0)
        return placement_restore_map(&modules->placement, value);
    if (has_prefix(key, "state/"))
        job_state_put(&modules->state, key + strlen("state/"), value);
    else if (!has_prefix(key, "journal/") || !journal_restore_record(&modules->journal, value))
        return fail(CORF_CORRUPT, "it is not one of the coordinator's");
    return CORF_OK;
}
