#include "coordinator/core/journal.h"

#include "common/protocol/window.h"
#include "coordinator/core/listing.h"

static const window_limits limits = {
    .messages = 1024, .bytes = SIZE_MAX, .patience = 400 * MILLISECOND};

typedef struct shard_cursor {
    peer_id peer;
    uint64_t applied;
    window window; /* its messages are the records that follow `applied` */
} shard_cursor;

typedef struct server_cursors {
    uint64_t first_record;
    shard_cursor shards[];
} server_cursors;

static server_cursors *cursors_of(const server_member *server)
{
    return member_facet(&server->member, FACET_JOURNAL,
                        sizeof(server_cursors) + server->shards.count * sizeof(shard_cursor));
}

#define EACH_CURSOR(cursor, server)                                                                \
    for (shard_cursor *cursor = cursors_of(server)->shards,                                        \
                      *cursor##_end = (cursor) + (server)->shards.count;                           \
         (cursor) < cursor##_end; (cursor)++)

static uint64_t last_sent(const shard_cursor *cursor)
{
    return cursor->applied + cursor->window.messages;
}

static uint64_t last_dropped(const journal *self)
{
    return self->position - self->records.count;
}

uint64_t journal_first_record(const server_member *server)
{
    return cursors_of(server)->first_record;
}

static void feed(journal *self, const server_member *server, shard_cursor *cursor)
{
    if (journal_first_record(server) == 0 || cursor->peer == 0)
        return;
    /* Cursors are not stored, but every shard had applied what was dropped before a restart. */
    cursor->applied = MAX(cursor->applied, last_dropped(self));
    while (last_sent(cursor) < self->position && window_has_room(&cursor->window, &limits)) {
        slice record = self->records.items[last_sent(cursor) - last_dropped(self)];
        outbox_post(self->job->out, &(packet){.peer = cursor->peer, .header = record});
        window_add(&cursor->window, &limits, 0, self->job->now);
    }
}

uint64_t journal_append(journal *self, Wire__Record *record)
{
    record->position = ++self->position;
    slice packed = outbox_pack(self->job->out, &ENVELOPE(RECORD, record, record));
    must(packed.owner != NULL && list_push(&self->records, packed));
    job_store(self->job, packed, "journal/%020" PRIu64, self->position);
    EACH_SERVER (server, self->roster)
        EACH_CURSOR (cursor, server)
            feed(self, server, cursor);
    return self->position;
}

uint64_t journal_poll_usage(journal *self)
{
    Wire__Nothing nothing = WIRE__NOTHING__INIT;
    return journal_append(self, &RECORD(USAGE_POLL, usage_poll, &nothing));
}

static void rewind_cursors(server_member *server)
{
    EACH_CURSOR (cursor, server) {
        cursor->applied = MAX(journal_first_record(server), 1) - 1;
        window_go_back(&cursor->window);
    }
}

void journal_enlist(journal *self, server_member *server)
{
    ASSERT(journal_first_record(server) == 0);
    cursors_of(server)->first_record = self->position + 1;
    rewind_cursors(server);
}

void journal_acknowledge(journal *self, server_member *server, peer_id peer,
                         const Wire__Report *report)
{
    ASSERT(report->worker < server->shards.count && report->position <= self->position);
    shard_cursor *cursor = &cursors_of(server)->shards[report->worker];
    window *window = &cursor->window;
    nanoseconds now = self->job->now;
    window_hear(window);
    if (report->position > cursor->applied) {
        window_remove(window, MIN(report->position - cursor->applied, window->messages), 0);
        window_advance(window, &limits, now);
        cursor->applied = report->position;
    }
    if (cursor->peer != peer || (report->resend && window_may_repeat(window, &limits, now)))
        window_go_back(window);
    cursor->peer = peer;
    feed(self, server, cursor);
}

uint64_t journal_applied(const journal *self)
{
    uint64_t applied = self->position;
    EACH_SERVER (server, self->roster)
        EACH_CURSOR (cursor, server)
            if (journal_first_record(server) != 0)
                applied = MIN(applied, cursor->applied);
    return applied;
}

static void trim(journal *self)
{
    uint64_t dropped = last_dropped(self);
    uint64_t applied = journal_applied(self);
    size_t count = applied > dropped ? applied - dropped : 0;
    ASSERT_RULE(5, count == 0 || dropped + count <= journal_applied(self));
    for (size_t i = 0; i < count; i++) {
        job_store(self->job, (slice){0}, "journal/%020" PRIu64, dropped + i + 1);
        slice_drop(&self->records.items[i]);
    }
    list_remove(&self->records, 0, count);
}

void journal_sweep(journal *self)
{
    job *job = self->job;
    trim(self);
    if (job->data_lost)
        return;
    EACH_SERVER (server, self->roster) {
        EACH_CURSOR (cursor, server) {
            feed(self, server, cursor);
            if (window_is_waiting(&cursor->window) && job->now >= cursor->window.probe_at)
                window_probe_shard(&cursor->window, &limits, job->out,
                                   server->member.id.incarnation, last_sent(cursor),
                                   (packet){.peer = cursor->peer}, job->now);
        }
    }
}

void journal_list_servers(const journal *self, char *text, const char *heading, uint64_t position)
{
    listing names = LISTING(text, heading);
    EACH_SERVER (server, self->roster) {
        bool is_behind = false;
        EACH_CURSOR (cursor, server)
            is_behind |= cursor->applied < position;
        if (is_behind)
            listing_add(&names, server->member.id.name);
    }
}

void journal_keep_server(server_member *server, archive *archive, Saved__Member *saved)
{
    KEEP_AS(begins, cursors_of(server)->first_record);
    if (archive->restores)
        rewind_cursors(server);
}

void journal_keep(journal *self, archive *archive, Saved__Job *saved)
{
    KEEP(position);
}

bool journal_restore_record(journal *self, slice packed)
{
    if (last_dropped(self) == 0)
        return false;
    must(list_push(&self->records, job_copy(self->job, packed.data, packed.size)));
    return true;
}

void journal_free(journal *self)
{
    EACH (record, &self->records)
        slice_drop(record);
    free(self->records.items);
}
