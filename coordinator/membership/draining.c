#include "coordinator/membership/draining.h"

#include "coordinator/core/listing.h"
#include "coordinator/placement/capacity.h"

void draining_note_no_room(job_draining *self, const server_member *server)
{
    if (server->draining)
        checkpoints_suggest(self->checkpoints);
}

void draining_begin(job_draining *self, server_member *server)
{
    if (server->draining)
        return;
    roster_drain(self->roster, server);
    if (!self->job->stopping)
        job_log(self->job, LOG_INFO, "%s is handing its partitions over", server->member.id.name);
    placement_replan(self->placement);
    if (placement_has_data(self->placement) &&
        capacity_check(self->roster, capacity_used(self->roster), NULL) != CORF_OK)
        draining_note_no_room(self, server);
}

corf_status draining_order(job_draining *self, server_member *server)
{
    const roster *roster = self->roster;
    const char *name = server->member.id.name;
    if (server->draining)
        return CORF_OK;
    if (roster_count_staying(roster) == 1 && placement_exists(self->placement))
        return fail(CORF_CONFLICT,
                    "%s is the job's last server; start another first, or use `corf stop`", name);
    bool others_hold_all =
        self->job->config.replicas >= roster->servers.count && !self->placement->moving;
    if (!others_hold_all && capacity_check(roster, capacity_used(roster), server) != CORF_OK)
        return fail(CORF_LIMIT,
                    "%s stays, as the others cannot take its partitions: %s; start another "
                    "server first",
                    name, error_text());
    draining_begin(self, server);
    return CORF_OK;
}

static bool is_needed(const placement *placement, const member *server)
{
    server_share share = placement_share(placement, server);
    return placement_has_data(placement) &&
           (share.replicas + share.learners > 0 || placement->edited);
}

void draining_reconcile(job_draining *self)
{
    bool has_nowhere_to_go = roster_count_staying(self->roster) == 0;
    for (size_t i = self->roster->servers.count; i-- > 0 && !self->job->stopping;) {
        server_member *server = self->roster->servers.items[i];
        member *leaver = &server->member;
        if (!server->draining || leaver->peer == 0 || leaver->closed_at != NEVER)
            continue; /* one that may be dead is left to be evicted */
        if (!is_needed(self->placement, leaver))
            departures_dismiss(
                self->departures, leaver, CAUSE_DRAINED,
                fail(CORF_DONE, "%s has left, and holds no partitions", leaver->id.name));
        else if (has_nowhere_to_go && job_can_save(self->job))
            departures_stop_job(self->departures, "all its servers were told to terminate", true);
        else if (has_nowhere_to_go)
            departures_dismiss(
                self->departures, leaver, CAUSE_LEFT,
                fail(CORF_DONE, "%s left: it was told to terminate", leaver->id.name));
    }
}

void draining_explain(const job_draining *self, const member *server, char text[REASON_SIZE])
{
    text_append(text, REASON_SIZE, "the handover of the %u partitions that %s still holds",
                placement_share(self->placement, server).replicas, server->id.name);
    listing shunned = LISTING(text, "; `corf status` says why no copy could be made on ");
    EACH_SERVER (other, self->roster)
        if (placement_shuns(self->placement, other))
            listing_add(&shunned, other->member.id.name);
}
