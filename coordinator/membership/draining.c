/* A server that is to go is left out of the plan, and dismissed once it holds nothing. */
#include "coordinator/job.h"

size_t draining_count_staying(const job *self)
{
    size_t count = 0;
    EACH (server, &self->servers)
        count += !(*server)->draining;
    return count;
}

void draining_begin(job *self, member *server)
{
    if (server->draining || server->role != WIRE__JOIN__ROLE__SERVER)
        return;
    server->draining = self->dirty = true;
    if (!self->stopping)
        job_event(self, LOG_INFO, "%s is handing its partitions over", server->name);
    placement_replan(self);
}

corf_status draining_order(job *self, const char *name, uint64_t *incarnation)
{
    member *server = member_named(self, name);
    if (server == NULL || server->role != WIRE__JOIN__ROLE__SERVER) {
        char names[SENTENCE_SIZE] = "";
        explain_server_names(self, names);
        return fail(CORF_NOT_FOUND, "the job has no server named '%.255s'%s", name, names);
    }
    if (!server->draining && draining_count_staying(self) == 1 && job_is_placed(self))
        return fail(CORF_CONFLICT,
                    "%s is the job's last server; start another first, or use `corf stop`",
                    server->name);
    *incarnation = server->incarnation;
    draining_begin(self, server);
    return CORF_OK;
}

static bool is_needed(const job *self, const member *server)
{
    if (!job_has_data(self))
        return false;
    share held = placement_share(self, server);
    return held.copies + held.arriving > 0 || self->placement.edited;
}

void draining_settle(job *self)
{
    bool nowhere_to_go = draining_count_staying(self) == 0;
    for (size_t i = self->servers.count; i-- > 0 && !self->stopping;) {
        member *server = self->servers.items[i];
        if (!server->draining || server->peer == 0 || server->closed_at != NEVER)
            continue; /* one that may be dead is left to be evicted */
        if (!is_needed(self, server))
            member_dismiss(self, server, CAUSE_DRAINED,
                           fail(CORF_DONE, "%s has left, and holds no partitions", server->name));
        else if (nowhere_to_go && job_can_save(self))
            coordinator_stop(self, "all its servers were told to terminate", self->now);
        else if (nowhere_to_go)
            member_dismiss(self, server, CAUSE_LEFT,
                           fail(CORF_DONE, "%s left: it was told to terminate", server->name));
    }
}
