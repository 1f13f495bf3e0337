/* Two members may both be alive and yet not reach each other. When one has said so for as long as
 * silence is borne, the job goes on without whichever can be spared. No last copy is given up. */
#include "coordinator/job.h"

void accusation_note(const job *self, accusation *kept, uint64_t against)
{
    if (kept->against != against)
        *kept = (accusation){.against = against, .since = self->now};
    kept->repeated_at = self->now;
}

static bool accuses(const member *one, const member *server)
{
    bool does = one->accusation.against == server->incarnation;
    EACH (shard, &one->shards)
        does |= shard->accusation.against == server->incarnation;
    return does;
}

static size_t count_accusers(const members *among, const member *server)
{
    size_t count = 0;
    EACH (one, among)
        count += accuses(*one, server);
    return count;
}

/* The accused, once the time is up. One that the coordinator does not hear either is left to the
 * deadlines of silence. */
static member *ripe(job *self, accusation *made)
{
    nanoseconds timeout = self->config.heartbeat_timeout;
    member *accused = member_find(self, made->against);
    if (accused == NULL || accused->role != WIRE__JOIN__ROLE__SERVER ||
        self->now - accused->spoke_at >= timeout / 2)
        made->since = self->now;
    return made->repeated_at - made->since >= timeout ? accused : NULL;
}

static void evict(job *self, member *gone, const member *accuser, const member *accused)
{
    member_dismiss(self, gone, CAUSE_CUT_OFF,
                   fail(CORF_EVICTED, "%s was evicted: %s cannot reach %s at %s", gone->name,
                        accuser->name, accused->name, accused->shards.items[0].address));
}

static void judge_servers(job *self, member *accuser, member *accused)
{
    bool turned = count_accusers(&self->members, accuser) > count_accusers(&self->members, accused);
    member *suspect = turned ? accuser : accused;
    share held = placement_share(self, suspect);
    if (held.sole == 0 && held.copies > 0) {
        evict(self, suspect, accuser, accused);
        return;
    }
    job_event(self, LOG_WARNING, "%s cannot reach %s at %s, and stops copying to it", accuser->name,
              accused->name, accused->shards.items[0].address);
    placement_cut(self, accuser, accused);
}

static bool is_serving(const job *self, const member *server)
{
    EACH (shard, &server->shards)
        if (self->now - shard->reported_at > MAX(self->config.heartbeat_timeout / 2, 2 * SECOND))
            return false;
    return true;
}

/* Once for all who complain of that server, whose calls would tell only when they time out. */
static void report_impasse(job *self, const member *accuser, const member *accused)
{
    if (accuser->accusation.reported)
        return;
    job_event(self, LOG_WARNING,
              "%s cannot reach %s at %s, which holds a last copy; check its --listen and "
              "--advertise, its log, and any firewall",
              accuser->name, accused->name, accused->shards.items[0].address);
    EACH (trainer, &self->trainers)
        (*trainer)->accusation.reported |= (*trainer)->accusation.against == accused->incarnation;
}

/* Returns whether it has evicted someone. */
static bool judge_trainer(job *self, member *accuser, member *accused)
{
    bool most = 2 * count_accusers(&self->trainers, accused) > self->trainers.count;
    bool at_fault = most || !is_serving(self, accused);
    if (at_fault && placement_share(self, accused).sole > 0) {
        report_impasse(self, accuser, accused);
        return false;
    }
    evict(self, at_fault ? accused : accuser, accuser, accused);
    return true;
}

static bool judge_one(job *self)
{
    EACH (server, &self->servers) {
        EACH (shard, &(*server)->shards) {
            member *accused = ripe(self, &shard->accusation);
            if (accused != NULL) {
                judge_servers(self, *server, accused);
                return true;
            }
        }
    }
    EACH (trainer, &self->trainers) {
        member *accused = ripe(self, &(*trainer)->accusation);
        if (accused != NULL && judge_trainer(self, *trainer, accused))
            return true;
    }
    return false;
}

/* Trainers that wait for the accuser, as in a SYNC step, would never find the fault themselves,
 * and it would be blamed on the accuser alone. */
static uint64_t find_suspect(const job *self)
{
    const accusation *oldest = NULL;
    EACH (trainer, &self->trainers) {
        const accusation *made = &(*trainer)->accusation;
        if (made->against != 0 && (oldest == NULL || made->since < oldest->since))
            oldest = made;
    }
    return oldest != NULL ? oldest->against : 0;
}

/* A verdict may be the cure for the other complaints too, so their time begins again. A server that
 * is loading answers no one. */
void accusations_judge(job *self)
{
    self->suspect = find_suspect(self);
    if (job_has_data(self) && self->placement.loading == 0 && !judge_one(self))
        return;
    EACH (one, &self->members) {
        (*one)->accusation.since = self->now;
        EACH (shard, &(*one)->shards)
            shard->accusation.since = self->now;
    }
}
