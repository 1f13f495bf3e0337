#include "common/protocol/metrics.h"

#include "common/base/text.h"

int scalars_index(scalars *self, const char *name)
{
    for (size_t i = 0; i < self->count; i++)
        if (strcmp(self->names[i], name) == 0)
            return (int)i;
    if (self->count == CORF_MAX_SCALARS)
        return -1;
    TEXT_COPY(self->names[self->count], name);
    return (int)self->count++;
}

void scalars_take(scalars *self, scalars_message *storage, Wire__Heartbeat *beat)
{
    beat->scalars = storage->pointers;
    for (size_t i = 0; i < self->count; i++) {
        if (self->reported[i].count == 0)
            continue;
        Wire__Scalar *scalar = &storage->items[i];
        wire__scalar__init(scalar);
        scalar->name = self->names[i];
        scalar->sum = self->reported[i].sum;
        scalar->count = self->reported[i].count;
        beat->scalars[beat->n_scalars++] = scalar;
        self->reported[i] = (average){0};
    }
}
