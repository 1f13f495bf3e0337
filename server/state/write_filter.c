#include "server/state/write_filter.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/hash.h"

/* A filter has 8 to 16 cells for each key that a step writes, and grows when that falls to 4. */
enum { CELLS_PER_KEY = 8, LEAST_CELLS_PER_KEY = 4, LEAST_BITS = 8, MOST_BITS = 20 };

/* A filter that has not been asked for so many steps is forgotten. */
enum { LONGEST_UNASKED = 64 };

/* The keys of a shard's partitions share high bits of their hashes. */
static size_t cell_of(uint64_t key, unsigned bits)
{
    return hash_key(key) & (((size_t)1 << bits) - 1);
}

static void size_for(write_filter *self, size_t keys)
{
    ASSERT(self->cells == NULL);
    self->bits = MAX(self->bits, LEAST_BITS);
    while (self->bits < MOST_BITS && (size_t)1 << self->bits < CELLS_PER_KEY * keys)
        self->bits++;
}

void write_filter_open(write_filter *self, size_t keys)
{
    self->asked_at = *self->step;
    if (self->cells != NULL)
        return;
    size_for(self, keys);
    self->cells = malloc((size_t)1 << self->bits);
    if (self->cells != NULL)
        memset(self->cells, (uint8_t)*self->step, (size_t)1 << self->bits);
}

void write_filter_forget(write_filter *self)
{
    free(self->cells);
    self->cells = NULL;
}

void write_filter_note(write_filter *self, const uint64_t *keys, size_t count)
{
    if (self->cells == NULL)
        return;
    uint64_t step = *self->step;
    ASSERT(step >= self->asked_at);
    self->written = (step == self->counted_step ? self->written : 0) + count;
    self->counted_step = step;
    unsigned bits = self->bits;
    bool is_crowded = bits < MOST_BITS && LEAST_CELLS_PER_KEY * self->written > (size_t)1 << bits;
    if (is_crowded || step - self->asked_at > LONGEST_UNASKED) {
        write_filter_forget(self);
        size_for(self, self->written);
        return;
    }
    uint8_t *cells = self->cells;
    for (size_t i = 0; i < count; i++)
        cells[cell_of(keys[i], bits)] = (uint8_t)step;
}

/* A cell whose byte has wrapped around looks younger than it is, which errs on the safe side. */
size_t write_filter_select(const write_filter *self, uint64_t since, const uint64_t *keys,
                           size_t count, uint8_t *is_written, uint64_t *written)
{
    uint64_t step = *self->step;
    const uint8_t *cells = self->cells;
    unsigned bits = self->bits;
    size_t selected = 0;
    for (size_t i = 0; i < count; i++) {
        bool is_selected =
            cells == NULL || (uint8_t)(step - cells[cell_of(keys[i], bits)]) <= step - since;
        is_written[i] = is_selected;
        written[selected] = keys[i];
        selected += is_selected; /* A branch here would be mispredicted. */
    }
    return selected;
}
