#include "coordinator/control/persistence.h"

#define ARRIVALS_KEY "joined/%020zu"

/* Keeps the part of the summary that a trainer's or a client's arrival changes. */
static void keep_arrivals(job_modules *self, archive *archive, Saved__Job *saved)
{
    roster_keep(&self->roster, archive, saved);
    journal_keep(&self->journal, archive, saved);
}

/* Keeps the rest of the summary, which is all but the members and the leases. */
static void keep_decisions(job_modules *self, archive *archive, Saved__Job *saved)
{
    bool is_over = self->job.releasing || self->job.data_lost;
    KEEP_AS(over, is_over);
    job_keep(&self->job, archive, saved);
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

static uint64_t describe_member(member *self, arena *memory, Saved__Job *saved)
{
    archive archive = {.memory = memory};
    keep_member(self, &archive, REPEATED_NEW(memory, saved, members, &saved__member__descriptor));
    return archive.digest;
}

/* Adds those that arrived after `since`, in the order in which the roster must get them back.
 * Returns the sum of their digests. */
static uint64_t describe_members(job_modules *self, uint64_t since, Saved__Job *saved)
{
    arena *memory = &self->job.scratch;
    uint64_t sum = 0;
    REPEATED_RESERVE(memory, saved, members, self->roster.members.count);
    EACH_SERVER (server, &self->roster)
        if (server->member.arrival > since)
            sum += describe_member(&server->member, memory, saved);
    EACH_TRAINER (trainer, &self->roster)
        if (trainer->arrival > since)
            sum += describe_member(trainer, memory, saved);
    EACH_MEMBER (member, &self->roster)
        if (member->id.role != ROLE_SERVER && member->rank < 0 && member->arrival > since)
            sum += describe_member(member, memory, saved);
    return sum;
}

/* Adds all the members and the leases to a summary, and returns their digest. */
static uint64_t describe_details(job_modules *self, Saved__Job *saved)
{
    archive archive = {.memory = &self->job.scratch};
    if (saved->queue != NULL)
        queue_keep_leases(&self->queue, &archive, saved->queue);
    return archive.digest + describe_members(self, 0, saved);
}

static summary_digest describe_summary(job_modules *self, Saved__Job *saved)
{
    archive decisions = {.memory = &self->job.scratch};
    archive arrivals = decisions;
    saved__job__init(saved);
    saved->version = SAVED_VERSION;
    saved->folder = self->job.config.folder;
    if (self->job.config.folder_path != NULL)
        saved->folder_path = (char *)self->job.config.folder_path;
    keep_decisions(self, &decisions, saved);
    keep_arrivals(self, &arrivals, saved);
    return (summary_digest){.decisions = decisions.digest,
                            .arrivals = arrivals.digest,
                            .ticks = self->roster.ticks,
                            .edits = self->roster.edits,
                            .position = self->journal.position};
}

void persistence_init(job_persistence *self, job_modules *modules)
{
    Saved__Job saved;
    *self = (job_persistence){.modules = modules, .summary = describe_summary(modules, &saved)};
    self->details = describe_details(modules, &saved);
}

/* Whether new trainers and clients account for all that has been counted since the last store.
 * Each has ticked the roster's clock, and each admission is an edit and a journal record. */
static bool have_only_arrived(const job_persistence *self, const summary_digest *now)
{
    summary_digest expected = self->summary;
    if (now->decisions != expected.decisions || now->ticks == expected.ticks ||
        self->modules->roster.servers.count == 0)
        return false;
    EACH_MEMBER (member, &self->modules->roster) {
        bool is_new = member->arrival > self->summary.ticks && member->id.role != ROLE_SERVER;
        expected.ticks += is_new;
        expected.edits += is_new && member->admitted;
        expected.position += is_new && member->admitted;
    }
    return now->ticks == expected.ticks && now->edits == expected.edits &&
           now->position == expected.position;
}

static void store_decisions(job_persistence *self)
{
    job *job = &self->modules->job;
    Saved__Job saved;
    summary_digest now = describe_summary(self->modules, &saved);
    if (now.decisions == self->summary.decisions && now.arrivals == self->summary.arrivals) {
        ASSERT_RULE(13, describe_details(self->modules, &saved) == self->details);
        return;
    }
    if (have_only_arrived(self, &now)) {
        self->details += describe_members(self->modules, self->summary.ticks, &saved);
        job_store_message(job, &saved.base, ARRIVALS_KEY, self->arrival_entries++);
    } else {
        self->details = describe_details(self->modules, &saved);
        job_store_message(job, &saved.base, "job");
        while (self->arrival_entries > 0)
            job_store(job, (slice){0}, ARRIVALS_KEY, --self->arrival_entries);
    }
    self->summary = now;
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
    if (saved->version == 0 || saved->version > SAVED_VERSION)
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

static corf_status restore_members(job_modules *self, Saved__Job *saved)
{
    archive archive = {.memory = &self->job.scratch, .restores = true};
    keep_arrivals(self, &archive, saved);
    for (size_t i = 0; i < saved->n_members; i++) {
        member *member = roster_restore_member(&self->roster, saved->members[i]);
        if (member == NULL || saved->members[i]->engagement > RETIRED)
            return archive_damaged();
        keep_member(member, &archive, saved->members[i]);
    }
    return CORF_OK;
}

/* The entry's lazily kept fields are ignored, because they must agree with those of the members in
 * the entry "job". */
static corf_status restore_arrivals(job_persistence *self, Saved__Job *saved)
{
    job_modules *modules = self->modules;
    if (saved == NULL || modules->roster.servers.count == 0 ||
        saved->position < modules->journal.position)
        return archive_damaged();
    self->arrival_entries++;
    if (saved->settings != NULL)
        job_take_settings(&modules->job, saved->settings);
    return restore_members(modules, saved);
}

static corf_status restore_job(job_modules *self, Saved__Job *saved)
{
    job *job = &self->job;
    archive archive = {.memory = &job->scratch, .restores = true};
    TRY(check_job(job, saved));
    keep_decisions(self, &archive, saved);
    TRY(restore_members(self, saved));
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
    job_log(job, LOG_INFO, "the coordinator has restarted, and awaits its members");
    return CORF_OK;
}

static bool has_prefix(const char *key, const char *prefix)
{
    return strncmp(key, prefix, strlen(prefix)) == 0;
}

corf_status persistence_restore(job_persistence *self, const char *key, slice value)
{
    job_modules *modules = self->modules;
#define UNPACK(type)                                                                               \
    wire_unpack(&modules->job.scratch, &saved__##type##__descriptor, value.data, value.size)
    if (strcmp(key, "job") == 0)
        return restore_job(modules, UNPACK(job));
    if (has_prefix(key, "joined/"))
        return restore_arrivals(self, UNPACK(job));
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
