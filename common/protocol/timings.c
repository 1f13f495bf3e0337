#include "common/timings.h"

#include "common/text.h"

nanoseconds *timings_section(timings *all, const char *name)
{
    for (size_t i = 0; i < all->count; i++)
        if (strcmp(all->sections[i].name, name) == 0)
            return &all->sections[i].time;
    if (all->count == MAX_SECTIONS)
        return NULL;
    struct section_time *added = &all->sections[all->count++];
    TEXT_COPY(added->name, name);
    added->time = 0;
    return &added->time;
}

static void raise_to(nanoseconds *time, nanoseconds other)
{
    if (time != NULL && other > *time)
        *time = duration_from_wire(other);
}

void timings_raise(timings *all, const Wire__Timings *message)
{
    if (message == NULL)
        return;
    raise_to(&all->first, message->first);
    raise_to(&all->between, message->between);
    for (size_t i = 0; i < message->n_sections; i++)
        raise_to(timings_section(all, message->sections[i]->name), message->sections[i]->time);
}

Wire__Timings *timings_to_wire(timings *all, timings_message *room)
{
    wire__timings__init(&room->message);
    room->message.first = all->first;
    room->message.between = all->between;
    room->message.n_sections = all->count;
    room->message.sections = room->pointers;
    for (size_t i = 0; i < all->count; i++) {
        wire__section__init(&room->sections[i]);
        room->sections[i].name = all->sections[i].name;
        room->sections[i].time = all->sections[i].time;
        room->pointers[i] = &room->sections[i];
    }
    return &room->message;
}
