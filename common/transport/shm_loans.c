#include "common/transport/shm_loans.h"

/* What the owner of a frame in a slot contains. */
typedef struct slot_hold {
    atomic_uint *holders;
    buffer *mapping;
} slot_hold;

static void release(void *data)
{
    slot_hold *hold = data;
    atomic_fetch_sub(hold->holders, 1);
    buffer_drop(hold->mapping);
}

/* If the frame has an owner, that takes over one of the slot's holders. */
static slice frame_in(const shm_loans *self, buffer_pool *pool, size_t slot, size_t size)
{
    buffer *owner = buffer_take(pool, sizeof(slot_hold));
    if (owner == NULL)
        return (slice){0};
    *(slot_hold *)owner->data = (slot_hold){&self->area->holders[slot], buffer_hold(self->mapping)};
    owner->finish = release;
    return (slice){owner, self->area->slots[slot], size};
}

/* The lowest free slot is taken, so that a connection touches few pages. */
slice shm_loans_lend(const shm_loans *self, buffer_pool *pool, size_t size)
{
    size_t slot = 0;
    if (self->area == NULL || size < SHM_LEAST_LOAN || size > SHM_LOAN_BYTES)
        return (slice){0};
    while (slot < SHM_LOAN_SLOTS && self->area->holders[slot] != 0)
        slot++;
    slice frame = slot < SHM_LOAN_SLOTS ? frame_in(self, pool, slot, size) : (slice){0};
    if (frame.owner != NULL)
        self->area->holders[slot] = 1;
    return frame;
}

uint32_t shm_loans_pass(const shm_loans *self, slice frame)
{
    for (uint32_t slot = 0; self->area != NULL && slot < SHM_LOAN_SLOTS; slot++)
        if (frame.data == self->area->slots[slot]) {
            atomic_fetch_add(&self->area->holders[slot], 1);
            return slot + 1;
        }
    return 0;
}

bool shm_loans_has(const shm_loans *self, uint32_t loan, size_t size)
{
    return self->area != NULL && loan - 1 < SHM_LOAN_SLOTS && size <= SHM_LOAN_BYTES;
}

slice shm_loans_borrow(const shm_loans *self, buffer_pool *pool, uint32_t loan, size_t size)
{
    ASSERT(shm_loans_has(self, loan, size));
    size_t slot = loan - 1;
    unsigned borrowed = self->mapping->references - 1;
    slice frame = borrowed < SHM_LOAN_SLOTS / 2 ? frame_in(self, pool, slot, size) : (slice){0};
    if (frame.owner != NULL)
        return frame;
    frame = slice_copy(pool, self->area->slots[slot], size);
    atomic_fetch_sub(&self->area->holders[slot], 1);
    return frame;
}
