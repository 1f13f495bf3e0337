/* The job-wide mapping of names to bytes. */
#include "coordinator/job.h"

/* Where the name is, or would go. */
static size_t place_of(const job *self, const char *name, bool *found)
{
    size_t place;
    list_search(&self->state, place, one, strcmp(one->name, name) < 0);
    *found = place < self->state.count && strcmp(self->state.items[place].name, name) == 0;
    return place;
}

static void erase(job *self, size_t place)
{
    state_entry *entry = &self->state.items[place];
    self->state_bytes -= entry->value.size;
    self->state_name_bytes -= strlen(entry->name) + 1;
    self->state_changes++;
    slice_drop(&entry->value);
    list_remove(&self->state, place, 1);
}

void state_put(job *self, const char *name, slice value)
{
    bool found;
    size_t place = place_of(self, name, &found);
    if (found)
        erase(self, place);
    state_entry entry = {.value = slice_copy(self->out->pool, value.data, value.size)};
    TEXT_COPY(entry.name, name);
    must(entry.value.owner != NULL && list_insert(&self->state, place, entry));
    self->state_changes++;
    self->state_bytes += value.size;
    self->state_name_bytes += strlen(name) + 1;
}

void state_store(job *self, const char *name, slice value)
{
    state_put(self, name, value);
    bool found;
    save_entry(self, self->state.items[place_of(self, name, &found)].value, "state/%s", name);
}

void state_clear(job *self)
{
    while (self->state.count > 0) {
        save_entry(self, (slice){0}, "state/%s", self->state.items[self->state.count - 1].name);
        erase(self, self->state.count - 1);
    }
}

static void send_value(job *self, const request *asked, slice value)
{
    Wire__Answer answer = answer_to(asked->lane, asked->message->number);
    answer_now(self, asked->from, asked->from->peer, &answer, CORF_OK, value);
}

static void send_names(job *self, const request *asked)
{
    buffer *names = buffer_take(self->out->pool, self->state_name_bytes);
    must(names != NULL);
    char *end = (char *)names->data;
    EACH (entry, &self->state)
        end = stpcpy(end, entry->name) + 1;
    send_value(self, asked, (slice){names, names->data, (size_t)(end - (char *)names->data)});
    buffer_drop(names);
}

static corf_status set(job *self, const char *name, slice value)
{
    bool found;
    size_t place = place_of(self, name, &found);
    size_t others = self->state_bytes - (found ? self->state.items[place].value.size : 0);
    if (others + value.size > CORF_MAX_STATE)
        return fail(CORF_LIMIT,
                    "the job's state is limited to 16 MiB: '%s' has %zu bytes, and its other "
                    "entries %zu",
                    name, value.size, others);
    if (!found && self->state_name_bytes + strlen(name) + 1 > CORF_MAX_STATE)
        return fail(CORF_LIMIT, "the names in the job's state are limited to 16 MiB in all");
    state_store(self, name, value);
    return CORF_OK;
}

corf_status state_serve(job *self, const request *asked)
{
    const Wire__State *message = asked->message->state;
    if ((unsigned)message->action > WIRE__STATE__ACTION__NAMES)
        return fail(CORF_INVALID, "malformed message: there is no action %d", message->action);
    if (message->action == WIRE__STATE__ACTION__NAMES) {
        send_names(self, asked);
        return CORF_OK;
    }
    TRY(text_check_name("the state's name", message->name, CORF_MAX_NAME));
    bool found;
    size_t place = place_of(self, message->name, &found);
    if (message->action == WIRE__STATE__ACTION__SET) {
        TRY(set(self, message->name, asked->payload));
    } else if (!found) {
        return fail(CORF_NOT_FOUND, "the job's state has no '%s'", message->name);
    } else if (message->action == WIRE__STATE__ACTION__REMOVE) {
        erase(self, place);
        save_entry(self, (slice){0}, "state/%s", message->name);
    } else {
        send_value(self, asked, self->state.items[place].value);
        return CORF_OK;
    }
    answer_once(self, asked->from, asked->lane, CORF_OK);
    return CORF_OK;
}
