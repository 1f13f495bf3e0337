#include "coordinator/membership/reachability.h"

#include "coordinator/core/disks.h"

typedef struct failure_report {
    uint64_t unreachable; /* 0: all servers answer */
    nanoseconds since, repeated_at;
    bool is_logged; /* as one about which nothing can be done */
} failure_report;

/* The member's own report, and then those of each of its shards. */
static failure_report *reports_of(const member *reporter)
{
    return member_facet(reporter, FACET_REACHABILITY,
                        (1 + member_workers(reporter)) * sizeof(failure_report));
}

void reachability_hear(job_reachability *self, member *from, size_t source, uint64_t unreachable)
{
    ASSERT(source <= member_workers(from));
    failure_report *report = &reports_of(from)[source];
    if (report->unreachable != unreachable)
        *report = (failure_report){.unreachable = unreachable, .since = self->job->now};
    report->repeated_at = self->job->now;
}

static size_t count_reporters(const member_list *members, const member *server)
{
    size_t count = 0;
    EACH_POINTER (member, members) {
        bool has_reported = false;
        for (size_t i = 0; i <= member_workers(member); i++)
            has_reported |= reports_of(member)[i].unreachable == server->id.incarnation;
        count += has_reported;
    }
    return count;
}

/* The unreachable server, once the report's time is up. One that the coordinator does not hear
 * either is left to the deadlines of silence, and one whose disk hangs to judge_disk(). */
static member *find_overdue(const job_reachability *self, failure_report *report)
{
    nanoseconds timeout = self->job->config.heartbeat_timeout;
    member *server = roster_find(self->roster, report->unreachable);
    if (member_as_server(server) == NULL || self->job->now - server->spoke_at >= timeout / 2 ||
        disk_of(server)->is_hung)
        report->since = self->job->now;
    return report->repeated_at - report->since >= timeout ? server : NULL;
}

/* Leaves the description as this thread's error message too. */
static const char *describe(const member *reporter, const member *server)
{
    error_set("%s cannot reach %s at %s", reporter->id.name, server->id.name,
              member_as_server(server)->shards.items[0].address);
    return error_text();
}

static void evict(job_reachability *self, member *culprit, const char *fault)
{
    ASSERT_RULE(21, placement_share(self->placement, culprit).sole == 0);
    departures_dismiss(self->departures, culprit, CAUSE_CUT_OFF,
                       fail(CORF_EVICTED, "%s was evicted: %s", culprit->id.name, fault));
}

static void judge_server(job_reachability *self, member *reporter, member *server)
{
    const member_list *members = &self->roster->members;
    member *culprit =
        count_reporters(members, reporter) > count_reporters(members, server) ? reporter : server;
    server_share share = placement_share(self->placement, culprit);
    if (share.sole == 0 && share.replicas > 0) {
        evict(self, culprit, describe(reporter, server));
        return;
    }
    job_log(self->job, LOG_WARNING, "%s, and stops copying to it", describe(reporter, server));
    placement_cut(self->placement, member_as_server(reporter), member_as_server(server));
}

static bool are_shards_heard(const job_reachability *self, const member *server)
{
    nanoseconds patience = MAX(self->job->config.heartbeat_timeout / 2, 2 * SECOND);
    for (size_t i = 1; i <= member_workers(server); i++)
        if (self->job->now - reports_of(server)[i].repeated_at > patience)
            return false;
    return true;
}

/* This is logged once for all who report that server, whose calls would tell only on timing out. */
static void log_impasse(job_reachability *self, const member *reporter, const member *server)
{
    if (reports_of(reporter)->is_logged)
        return;
    job_log(self->job, LOG_WARNING,
            "%s, which holds a last copy; check its --listen and --advertise, its log, and any "
            "firewall",
            describe(reporter, server));
    EACH_TRAINER (trainer, self->roster)
        reports_of(trainer)->is_logged |=
            reports_of(trainer)->unreachable == server->id.incarnation;
}

/* Returns whether it has evicted someone. */
static bool judge_trainer(job_reachability *self, member *reporter, member *server)
{
    const member_list *trainers = &self->roster->trainers;
    bool is_server_at_fault =
        2 * count_reporters(trainers, server) > trainers->count || !are_shards_heard(self, server);
    if (is_server_at_fault && placement_share(self->placement, server).sole > 0) {
        log_impasse(self, reporter, server);
        return false;
    }
    evict(self, is_server_at_fault ? server : reporter, describe(reporter, server));
    return true;
}

/* Returns whether it has evicted the server. */
static bool judge_disk(job_reachability *self, member *server)
{
    if (disk_of(server)->stalled < self->job->config.heartbeat_timeout)
        return false;
    server_share share = placement_share(self->placement, server);
    if (share.sole > 0 || share.replicas == 0)
        return false;
    char hang[REASON_SIZE];
    disk_describe_hang(server, hang);
    departures_dismiss(self->departures, server, CAUSE_BROKEN,
                       fail(CORF_EVICTED, "%s was evicted: %s", server->id.name, hang));
    return true;
}

static bool judge_one(job_reachability *self)
{
    EACH_SERVER (server, self->roster)
        if (judge_disk(self, &server->member))
            return true;
    EACH_SERVER (reporter, self->roster) {
        for (size_t i = 1; i <= reporter->shards.count; i++) {
            member *server = find_overdue(self, &reports_of(&reporter->member)[i]);
            if (server != NULL) {
                judge_server(self, &reporter->member, server);
                return true;
            }
        }
    }
    EACH_TRAINER (reporter, self->roster) {
        member *server = find_overdue(self, reports_of(reporter));
        if (server != NULL && judge_trainer(self, reporter, server))
            return true;
    }
    return false;
}

/* Trainers that wait for the reporter, as in a SYNC step, would never find the fault themselves,
 * and it would be blamed on the reporter alone. So they are told which server to try. */
static uint64_t find_suspect(const roster *roster)
{
    const failure_report *oldest = NULL;
    EACH_TRAINER (trainer, roster) {
        const failure_report *report = reports_of(trainer);
        if (report->unreachable != 0 && (oldest == NULL || report->since < oldest->since))
            oldest = report;
    }
    return oldest != NULL ? oldest->unreachable : 0;
}

/* Acting on one report may cure the others too, so their time begins again. It also does while the
 * servers are loading, since they then answer no one. */
void reachability_sweep(job_reachability *self)
{
    answers_set_suspect(self->answers, find_suspect(self->roster));
    if (placement_is_serving(self->placement) && !judge_one(self))
        return;
    EACH_MEMBER (member, self->roster)
        for (size_t i = 0; i <= member_workers(member); i++)
            reports_of(member)[i].since = self->job->now;
}
