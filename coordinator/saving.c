/* The job as entries to store; saved.proto lists them. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "coordinator/saved_fields.h"

static void forget_given(job *self)
{
    for (size_t i = 0; i < self->changes_given; i++)
        slice_drop(&self->changes.items[i].value);
    list_remove(&self->changes, 0, self->changes_given);
    self->changes_given = 0;
}

void save_entry(job *self, slice value, const char *format, ...)
{
    if (!self->config.durable)
        return;
    change noted = {.value = slice_hold(value)};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(noted.key, sizeof noted.key, format, arguments);
    va_end(arguments);
    must(list_push(&self->changes, noted));
}

static void save_message(job *self, const ProtobufCMessage *message, const char *key)
{
    slice packed = pack_message(self, message);
    save_entry(self, packed, "%s", key);
    slice_drop(&packed);
}

void save_table(job *self, size_t table)
{
    const table_entry *entry = self->tables.items[table];
    uint8_t definition[TABLE_SPEC_MAX_ENCODED];
    Saved__Table saved = SAVED__TABLE__INIT;
    saved.definition =
        (ProtobufCBinaryData){table_spec_encode(&entry->spec, definition), definition};
    saved.awaits_values = entry->awaits_values;
    saved.uploader = entry->uploader;
    saved.status = entry->status;
    char key[32];
    snprintf(key, sizeof key, "table/%04zu", table);
    save_message(self, &saved.base, key);
}

void save_departure(job *self, const departure *gone)
{
    Saved__Departure saved = SAVED__DEPARTURE__INIT;
    COPY_DEPARTURE(&saved, gone);
    saved.name = (char *)gone->name;
    saved.host = (char *)gone->host;
    saved.text = (char *)gone->text;
    char key[32];
    snprintf(key, sizeof key, "departed/%020" PRIu64, gone->at);
    save_message(self, &saved.base, key);
}

static Saved__Contribution *describe_contribution(arena *memory, uint64_t serial)
{
    if (serial == 0)
        return NULL;
    Saved__Contribution *saved = message_of(memory, &saved__contribution__descriptor);
    saved->serial = serial;
    return saved;
}

static Saved__Member *describe_member(arena *memory, member *from)
{
    Saved__Member *saved = message_of(memory, &saved__member__descriptor);
    COPY_MEMBER(saved, from);
    saved->name = from->name;
    saved->host = from->host;
    saved->peer = presence_describe(memory, &from->presence);
    saved->offer = participant_describe(memory, from);
    saved->engagement = from->participant.engagement;
    saved->contribution = describe_contribution(memory, from->contribution);
    saved->lanes = array_of(memory, LANES, sizeof(Saved__Exchange *));
    for (lane in = 0; in < LANES; in++) {
        Saved__Exchange *last = message_of(memory, &saved__exchange__descriptor);
        COPY_EXCHANGE(last, &from->lanes[in]);
        last->text = from->lanes[in].text;
        last->batches = from->lanes[in].batches.items;
        last->n_batches = from->lanes[in].batches.count;
        saved->lanes[saved->n_lanes++] = last;
    }
    saved->shards = array_of(memory, from->shards.count, sizeof(char *));
    EACH (shard, &from->shards)
        saved->shards[saved->n_shards++] = shard->address;
    return saved;
}

static Saved__Queue *describe_queue(arena *memory, const queue *from)
{
    Saved__Queue *saved = message_of(memory, &saved__queue__descriptor);
    COPY_QUEUE(saved, from);
    saved->tickets = array_of(memory, from->tickets.count, sizeof(Saved__Ticket *));
    EACH (one, &from->tickets) {
        Saved__Ticket *entry = message_of(memory, &saved__ticket__descriptor);
        COPY_TICKET(entry, one);
        entry->holder = one->holder != NULL ? one->holder->incarnation : 0;
        entry->contribution = describe_contribution(memory, one->contribution);
        saved->tickets[saved->n_tickets++] = entry;
    }
    return saved;
}

static void save_job(job *self)
{
    arena memory;
    arena_init_unbounded(&memory);
    timings_message timeouts;
    Saved__Job saved = SAVED__JOB__INIT;
    COPY_JOB(&saved, self);
    saved.version = SAVED_VERSION;
    saved.partitions = self->config.partitions;
    saved.folder = self->config.folder;
    saved.over = self->releasing || self->data_lost;
    saved.lost = self->lost.status != CORF_OK ? self->lost.text : "";
    saved.loading = self->placement.loading;
    saved.attempted = self->checkpoints.attempted;
    saved.batches_unsaved = self->checkpoints.batches_unsaved;
    saved.run_name = self->run.name;
    saved.run_needs_name = self->run.needs_name;
    saved.run_has_looped = self->run.has_looped;
    saved.failure = self->failed.text;
    saved.failure_status = self->failed.status;
    saved.shrunk_by = self->shrunk_by;
    saved.roster = peers_describe(&memory, &self->peers);
    saved.rounds = rounds_describe(&memory, &self->rounds);
    saved.settings = self->has_settings ? &self->settings : NULL;
    saved.timeouts = timings_to_wire(&self->timeouts, &timeouts);
    saved.queue = self->queue.begun ? describe_queue(&memory, &self->queue) : NULL;
    saved.members = array_of(&memory, self->members.count, sizeof(Saved__Member *));
    EACH (one, &self->servers)
        saved.members[saved.n_members++] = describe_member(&memory, *one);
    EACH (one, &self->trainers)
        saved.members[saved.n_members++] = describe_member(&memory, *one);
    EACH (one, &self->members)
        if ((*one)->role != WIRE__JOIN__ROLE__SERVER && (*one)->rank < 0)
            saved.members[saved.n_members++] = describe_member(&memory, *one);
    save_message(self, &saved.base, "job");
    arena_free(&memory);
}

const change *coordinator_changes(job *self, size_t *count)
{
    forget_given(self);
    if (self->dirty && self->config.durable)
        save_job(self);
    self->dirty = false;
    *count = self->changes_given = self->changes.count;
    return self->changes.items;
}
