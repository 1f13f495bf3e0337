#include "common/figures.h"

#include "common/text.h"

int scalars_index(scalars *all, const char *name)
{
    for (size_t i = 0; i < all->count; i++)
        if (strcmp(all->names[i], name) == 0)
            return (int)i;
    if (all->count == CORF_MAX_SCALARS)
        return -1;
    TEXT_COPY(all->names[all->count], name);
    return (int)all->count++;
}

void scalars_take(scalars *all, scalars_message *room, Wire__Heartbeat *beat)
{
    beat->scalars = room->pointers;
    for (size_t i = 0; i < all->count; i++) {
        if (all->reported[i].count == 0)
            continue;
        Wire__Scalar *one = &room->items[i];
        wire__scalar__init(one);
        one->name = all->names[i];
        one->sum = all->reported[i].sum;
        one->count = all->reported[i].count;
        beat->scalars[beat->n_scalars++] = one;
        all->reported[i] = (average){0};
    }
}
