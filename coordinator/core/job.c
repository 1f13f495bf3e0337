#include "coordinator/core/job.h"

enum { MOST_EVENTS = 64, STAMP_BITS = 44 };

/* The pause after an announcement, for each member that it went to. Beyond 500 members, heartbeats
 * bring the news sooner. */
static const nanoseconds rest_for_each_member = 2 * MILLISECOND;

void job_init(job *self, const job_config *config, outbox *out)
{
    *self = (job){.config = *config,
                  .partitions_open = config->partitions == 0,
                  .out = out,
                  .announce_at = NEVER};
    job_suggest_partitions(self, DEFAULT_PARTITIONS);
    out->rollbacks = 0;
    arena_init(&self->scratch);
    wire__settings__init(&self->settings);
}

void job_free(job *self)
{
    job_drop_writes(self, self->writes.count);
    free(self->writes.items);
    free(self->events.items);
    arena_free(&self->scratch);
}

void job_keep(job *self, archive *archive, Saved__Job *saved)
{
    KEEP(term);
    KEEP(rollbacks);
    KEEP(batches_lost);
    KEEP(stopping);
    KEEP(must_stop);
    KEEP_AS(failure_status, self->failure.status);
    KEEP_TEXT(failure, self->failure.text);
    KEEP_LAZILY(global_step); /* in SYNC it moves with the journal */
    KEEP_LAZILY_AS(partitions, self->config.partitions);
    if (!archive->restores) {
        saved->settings = self->has_settings ? &self->settings : NULL;
        return;
    }
    if (saved->settings != NULL)
        job_take_settings(self, saved->settings);
    self->failure.status = status_from_wire(saved->failure_status);
    self->out->rollbacks = self->rollbacks;
    self->partitions_open = false;
    self->term++;
}

void job_enter(job *self, nanoseconds now)
{
    self->now = now;
    arena_free(&self->scratch);
    self->scratch.cap = SIZE_MAX / 2; /* its sizes come from no socket */
}

void job_log(job *self, log_level level, const char *format, ...)
{
    job_event event = {.at = self->now};
    FORMAT_ARGUMENTS(event.text, format);
    if (self->events.count == MOST_EVENTS)
        list_remove(&self->events, 0, 1);
    must(list_push(&self->events, event));
    log_line(level, "%s", event.text);
}

void job_store(job *self, slice value, const char *format, ...)
{
    if (!self->config.durable)
        return;
    disk_entry entry = {.value = slice_hold(value)};
    FORMAT_ARGUMENTS(entry.key, format);
    must(list_push(&self->writes, entry));
}

void job_store_message(job *self, const ProtobufCMessage *message, const char *format, ...)
{
    if (!self->config.durable)
        return;
    disk_entry entry = {.value = job_pack(self, message)};
    FORMAT_ARGUMENTS(entry.key, format);
    must(list_push(&self->writes, entry));
}

void job_drop_writes(job *self, size_t count)
{
    ASSERT(count <= self->writes.count);
    for (size_t i = 0; i < count; i++)
        slice_drop(&self->writes.items[i].value);
    list_remove(&self->writes, 0, count);
}

slice job_pack(job *self, const ProtobufCMessage *message)
{
    slice packed = wire_pack(self->out->pool, message);
    must(packed.owner != NULL);
    return packed;
}

slice job_copy(job *self, const void *data, size_t size)
{
    slice copy = slice_copy(self->out->pool, data, size);
    must(copy.owner != NULL);
    return copy;
}

void *job_unpack(job *self, const ProtobufCMessageDescriptor *type, slice packed)
{
    void *message = wire_unpack(&self->scratch, type, packed.data, packed.size);
    must(message != NULL);
    return message;
}

uint64_t job_stamp(job *self)
{
    ASSERT_RULE(13, (self->stamps + 1) >> STAMP_BITS == 0);
    return self->term << STAMP_BITS | ++self->stamps;
}

void job_announce(job *self)
{
    self->announce_at = self->now;
}

void job_announce_arrival(job *self)
{
    self->announce_at = MIN(self->announce_at, self->rested_at);
}

bool job_take_announcement(job *self, size_t members)
{
    if (self->now < self->announce_at)
        return false;
    self->announce_at = NEVER;
    self->rested_at = self->now + (nanoseconds)members * rest_for_each_member;
    return true;
}

void job_take_settings(job *self, const Wire__Settings *settings)
{
    ProtobufCMessage base = self->settings.base; /* the other may point into its arena */
    self->settings = *settings;
    self->settings.base = base;
    self->has_settings = true;
}

void job_suggest_partitions(job *self, uint32_t partitions)
{
    if (self->partitions_open)
        self->config.partitions = partitions;
}

void job_set_step(job *self, uint64_t step)
{
    self->global_step = step;
}

void job_count_rollback(job *self, bool loses_batches)
{
    self->out->rollbacks = ++self->rollbacks;
    if (loses_batches)
        self->batches_lost = self->rollbacks;
}

bool job_mark_failed(job *self, corf_status status, bool data_lost)
{
    ASSERT(status != CORF_OK);
    if (self->data_lost || (job_has_failed(self) && !data_lost))
        return false;
    self->failure.status = CORF_OK;
    failure_keep(&self->failure, fail_within(status, "the job has failed"));
    self->data_lost = data_lost;
    self->stop_has_failed = data_lost && self->stopping && job_has_folder(self);
    self->revision++;
    return true;
}

bool job_mark_stopping(job *self, bool must_stop)
{
    self->must_stop |= must_stop;
    if (self->stopping)
        return false;
    self->stopping = true;
    self->revision++;
    return true;
}

void job_call_off_stop(job *self)
{
    ASSERT(!self->releasing);
    self->stopping = self->must_stop;
}

void job_mark_releasing(job *self, bool servers_rescue)
{
    ASSERT(self->stopping && !self->releasing);
    self->releasing = true;
    job_announce(self);
    self->servers_rescue = servers_rescue;
}

void job_end(job *self, job_outcome outcome)
{
    self->outcome = outcome;
}
