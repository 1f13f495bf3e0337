#include "common/protocol/timings.h"

#include "common/base/text.h"

nanoseconds *timings_section(timings *self, const char *name)
{
    for (size_t i = 0; i < self->count; i++)
        if (strcmp(self->sections[i].name, name) == 0)
            return &self->sections[i].time;
    if (self->count == MAX_SECTIONS)
        return NULL;
    struct section_time *added = &self->sections[self->count++];
    TEXT_COPY(added->name, name);
    added->time = 0;
    return &added->time;
}

static void raise_to(nanoseconds *time, nanoseconds other)
{
    if (time != NULL && other > *time)
        *time = duration_from_wire(other);
}

void timings_raise(timings *self, const Wire__Timings *message)
{
    if (message == NULL)
        return;
    raise_to(&self->first, message->first);
    raise_to(&self->between, message->between);
    for (size_t i = 0; i < message->n_sections; i++)
        raise_to(timings_section(self, message->sections[i]->name), message->sections[i]->time);
}

Wire__Timings *timings_to_wire(timings *self, timings_message *storage)
{
    wire__timings__init(&storage->message);
    storage->message.first = self->first;
    storage->message.between = self->between;
    storage->message.n_sections = self->count;
    storage->message.sections = storage->pointers;
    for (size_t i = 0; i < self->count; i++) {
        wire__section__init(&storage->sections[i]);
        storage->sections[i].name = self->sections[i].name;
        storage->sections[i].time = self->sections[i].time;
        storage->pointers[i] = &storage->sections[i];
    }
    return &storage->message;
}
