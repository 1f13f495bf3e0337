#include "coordinator/catalog/job_state.h"

/* Where the name is, or would go. */
static size_t index_of(const job_state *self, const char *name)
{
    size_t index;
    list_search(&self->entries, index, entry, strcmp(entry->name, name) < 0);
    return index;
}

static state_entry *find(const job_state *self, const char *name)
{
    size_t index = index_of(self, name);
    state_entry *entry = index < self->entries.count ? &self->entries.items[index] : NULL;
    return entry != NULL && strcmp(entry->name, name) == 0 ? entry : NULL;
}

static void forget(job_state *self, state_entry *entry)
{
    ASSERT(self->value_bytes >= entry->value.size);
    self->value_bytes -= entry->value.size;
    self->name_bytes -= strlen(entry->name) + 1;
    self->edits++;
    slice_drop(&entry->value);
    list_remove(&self->entries, (size_t)(entry - self->entries.items), 1);
}

slice job_state_put(job_state *self, const char *name, slice value)
{
    state_entry *old = find(self, name);
    if (old != NULL)
        forget(self, old);
    state_entry entry = {.value = job_copy(self->job, value.data, value.size)};
    TEXT_COPY(entry.name, name);
    size_t index = index_of(self, name);
    must(list_insert(&self->entries, index, entry));
    self->edits++;
    self->value_bytes += value.size;
    self->name_bytes += strlen(name) + 1;
    return entry.value;
}

static void store(job_state *self, const char *name, slice value)
{
    job_store(self->job, job_state_put(self, name, value), "state/%s", name);
}

static void erase(job_state *self, state_entry *entry)
{
    job_store(self->job, (slice){0}, "state/%s", entry->name);
    forget(self, entry);
}

static slice pack_names(const job_state *self)
{
    buffer *names = buffer_take(self->job->out->pool, self->name_bytes);
    must(names != NULL);
    char *end = (char *)names->data;
    EACH (entry, &self->entries)
        end = stpcpy(end, entry->name) + 1;
    return (slice){names, names->data, (size_t)(end - (char *)names->data)};
}

static corf_status set(job_state *self, const char *name, slice value)
{
    const state_entry *old = find(self, name);
    size_t others = self->value_bytes - (old != NULL ? old->value.size : 0);
    if (others + value.size > CORF_MAX_STATE)
        return fail(CORF_LIMIT,
                    "the job's state is limited to 16 MiB: '%s' has %zu bytes, and its other "
                    "entries %zu",
                    name, value.size, others);
    if (old == NULL && self->name_bytes + strlen(name) + 1 > CORF_MAX_STATE)
        return fail(CORF_LIMIT, "the names in the job's state are limited to 16 MiB in all");
    store(self, name, value);
    return CORF_OK;
}

corf_status job_state_serve(job_state *self, member_request *request)
{
    const Wire__State *message = request->message->state;
    if ((unsigned)message->action > WIRE__STATE__ACTION__NAMES)
        return fail(CORF_INVALID, "malformed message: there is no action %d", message->action);
    request->is_idempotent = message->action != WIRE__STATE__ACTION__SET &&
                             message->action != WIRE__STATE__ACTION__REMOVE;
    ASSERT_RULE(16, request->is_idempotent || !request->is_stale);
    if (message->action == WIRE__STATE__ACTION__NAMES) {
        request->answer_payload = pack_names(self);
        return CORF_OK;
    }
    TRY(text_check_name("the state's name", message->name, CORF_MAX_NAME));
    if (message->action == WIRE__STATE__ACTION__SET)
        return set(self, message->name, request->payload);
    state_entry *entry = find(self, message->name);
    if (entry == NULL)
        return fail(CORF_NOT_FOUND, "the job's state has no '%s'", message->name);
    if (message->action == WIRE__STATE__ACTION__REMOVE)
        erase(self, entry);
    else
        request->answer_payload = slice_hold(entry->value);
    return CORF_OK;
}

void job_state_capture(job_state *self, Checkpoint__Job *saved)
{
    arena *memory = &self->job->scratch;
    REPEATED_RESERVE(memory, saved, state, self->entries.count);
    EACH (entry, &self->entries) {
        Checkpoint__Entry *message =
            REPEATED_NEW(memory, saved, state, &checkpoint__entry__descriptor);
        message->name = entry->name;
        message->value = (ProtobufCBinaryData){entry->value.size, (uint8_t *)entry->value.data};
    }
}

void job_state_adopt(job_state *self, const Checkpoint__Job *saved)
{
    while (self->entries.count > 0)
        erase(self, &self->entries.items[self->entries.count - 1]);
    for (size_t i = 0; i < saved->n_state; i++) {
        const Checkpoint__Entry *entry = saved->state[i];
        store(self, entry->name, (slice){NULL, entry->value.data, entry->value.len});
    }
}

void job_state_free(job_state *self)
{
    EACH (entry, &self->entries)
        slice_drop(&entry->value);
    free(self->entries.items);
}
