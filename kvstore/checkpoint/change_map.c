#include "kvstore/checkpoint_changes.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>

enum { REGION_BITS = 12 };
_Static_assert(CHANGE_REGIONS == 1 << REGION_BITS, "a region is a hash's top bits");

static size_t region_of(uint64_t hash)
{
    return hash >> (64 - REGION_BITS);
}

static size_t bytes_of(const change_map *self)
{
    return self->starts[CHANGE_REGIONS] * sizeof(change_slot);
}

void change_map_expect(change_map *self, uint64_t hash)
{
    self->starts[region_of(hash) + 1] += 2;
}

bool change_map_open(change_map *self, int descriptor)
{
    for (size_t region = 0; region < CHANGE_REGIONS; region++)
        self->starts[region + 1] += self->starts[region];
    if (bytes_of(self) == 0)
        return true;
    /* Or a full disk would be found out by SIGBUS. */
    errno = posix_fallocate(descriptor, 0, (off_t)bytes_of(self));
    void *mapped =
        errno == 0 ? mmap(NULL, bytes_of(self), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0)
                   : MAP_FAILED;
    if (mapped == MAP_FAILED)
        return false;
    self->slots = mapped;
    return true;
}

void change_map_close(change_map *self)
{
    if (self->slots != NULL)
        munmap(self->slots, bytes_of(self));
    self->slots = NULL;
}

/* The hash's slot or a free one; NULL if its region has neither. */
static change_slot *find(const change_map *self, uint64_t hash)
{
    const uint64_t *bounds = &self->starts[region_of(hash)];
    uint64_t size = bounds[1] - bounds[0];
    uint64_t at = (uint64_t)((unsigned __int128)(hash << REGION_BITS) * size >> 64);
    for (uint64_t tried = 0; tried < size; tried++, at = at + 1 == size ? 0 : at + 1) {
        change_slot *slot = &self->slots[bounds[0] + at];
        if (slot->moment == 0 || slot->hash == hash)
            return slot;
    }
    return NULL;
}

void change_map_note(change_map *self, uint64_t hash, uint64_t moment)
{
    change_slot *slot = find(self, hash);
    if (slot != NULL)
        *slot = (change_slot){hash, moment};
}

uint64_t change_map_last(const change_map *self, uint64_t hash)
{
    const change_slot *slot = find(self, hash);
    return slot != NULL ? slot->moment : 0;
}

void change_map_release(const change_map *self)
{
    if (self->slots != NULL)
        madvise(self->slots, bytes_of(self), MADV_DONTNEED);
}
