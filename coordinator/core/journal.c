/* The one ordered stream from the coordinator to the shards: the map, tables, writers and
 * commits. A record is kept until every shard has applied it, and sent again to one that has missed
 * it. */
#include <inttypes.h>

#include "coordinator/job.h"

static const window_limits limits = {
    .messages = 1024, .bytes = SIZE_MAX, .patience = 400 * MILLISECOND};

static uint64_t last_sent(const follower *shard)
{
    return shard->applied + shard->window.messages;
}

static void feed(job *self, const member *server, follower *shard)
{
    if (server->begins == 0 || shard->peer == 0)
        return;
    uint64_t before_first = self->position - self->journal.count;
    shard->applied = MAX(shard->applied, before_first);
    while (last_sent(shard) < self->position && window_has_room(&shard->window, &limits)) {
        slice record = self->journal.items[last_sent(shard) - before_first];
        outbox_post(self->out, &(packet){.peer = shard->peer, .header = record});
        window_add(&shard->window, &limits, 0, self->now);
    }
}

void journal_append(job *self, Wire__Record *record)
{
    record->position = ++self->position;
    slice packed = outbox_pack(self->out, &ENVELOPE(RECORD, record, record));
    must(packed.owner != NULL && list_push(&self->journal, packed));
    save_entry(self, packed, "journal/%020" PRIu64, self->position);
    self->dirty = true;
    EACH (server, &self->servers)
        EACH (shard, &(*server)->shards)
            feed(self, *server, shard);
}

void journal_enlist(member *server, uint64_t begins)
{
    server->begins = begins;
    EACH (shard, &server->shards) {
        shard->applied = begins > 0 ? begins - 1 : 0;
        window_go_back(&shard->window);
    }
}

uint64_t journal_census(job *self)
{
    Wire__Nothing nothing = WIRE__NOTHING__INIT;
    journal_append(self, &RECORD(CENSUS, census, &nothing));
    return self->position;
}

uint64_t journal_applied(const job *self)
{
    uint64_t applied = self->position;
    EACH (server, &self->servers)
        EACH (shard, &(*server)->shards)
            applied = (*server)->begins != 0 ? MIN(applied, shard->applied) : applied;
    return applied;
}

static void trim(job *self)
{
    uint64_t before_first = self->position - self->journal.count;
    uint64_t applied = journal_applied(self);
    size_t done = applied > before_first ? applied - before_first : 0;
    for (size_t i = 0; i < done; i++) {
        save_entry(self, (slice){0}, "journal/%020" PRIu64, before_first + i + 1);
        slice_drop(&self->journal.items[i]);
    }
    list_remove(&self->journal, 0, done);
}

static void keep_numbers(numbers *kept, const uint64_t *given, size_t count)
{
    kept->count = 0;
    for (size_t i = 0; i < MIN(count, CORF_MAX_TABLES); i++)
        must(list_push(kept, given[i]));
}

/* What one server cannot load, no other can either. */
static void take_failure(job *self, member *server, const Wire__Report *report)
{
    corf_status status = fail_within(wire_raise(report->failure), "%s", server->name);
    if (server->begins < self->placement.loading && report->position + 1 == self->placement.loading)
        job_fail(self, status, true);
    else if (!self->data_lost)
        member_dismiss(self, server, CAUSE_BROKEN, CORF_EVICTED);
}

static void take_progress(job *self, follower *shard, peer_id peer, const Wire__Report *report)
{
    window *flight = &shard->window;
    window_hear(flight);
    if (report->position > shard->applied) {
        window_remove(flight, MIN(report->position - shard->applied, flight->messages), 0);
        window_advance(flight, &limits, self->now);
        shard->applied = report->position;
    }
    if (shard->peer != peer || (report->resend && window_may_repeat(flight, &limits, self->now)))
        window_go_back(flight);
    shard->peer = peer;
}

void journal_report(job *self, member *server, peer_id peer, const Wire__Report *report)
{
    if (report->worker >= server->shards.count)
        return;
    if (report->position > self->position) {
        job_fail(self,
                 fail(CORF_CORRUPT,
                      "%s has applied decisions that the coordinator's --data-dir has lost, as "
                      "after a crash of its machine; start the job again from a checkpoint",
                      server->name),
                 true);
        return;
    }
    if (report->failure != NULL) {
        take_failure(self, server, report);
        return;
    }

    follower *shard = &server->shards.items[report->worker];
    take_progress(self, shard, peer, report);
    if (report->n_rows > 0) {
        keep_numbers(&shard->rows, report->rows, report->n_rows);
        keep_numbers(&shard->bytes, report->bytes, report->n_bytes);
    }
    feed(self, server, shard);

    shard->reported_at = self->now;
    figures_add(self, &shard->tally, report->counters, report->n_counters);
    accusation_note(self, &shard->accusation, report->unreachable);
    placement_report(self, server, report);
    checkpoints_report(self, server, report);
    audit_report(self, server, report);
    self->unsettled |= self->placement.loading != 0;
}

void journal_resend(job *self)
{
    trim(self);
    if (self->data_lost)
        return;
    EACH (server, &self->servers) {
        EACH (shard, &(*server)->shards) {
            feed(self, *server, shard);
            if (window_is_waiting(&shard->window) && self->now >= shard->window.probe_at)
                window_probe_shard(&shard->window, &limits, self->out, (*server)->incarnation,
                                   last_sent(shard), (packet){.peer = shard->peer}, self->now);
        }
    }
}
