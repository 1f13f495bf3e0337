#include "kvstore/checkpoint/change_map.h"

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
    return self->starts[CHANGE_REGIONS] * sizeof(change_entry);
}

void change_map_expect(change_map *self, uint64_t hash)
{
    self->starts[region_of(hash) + 1] += 2;
}

bool change_map_open(change_map *self, int descriptor)
{
    ASSERT(self->entries == NULL);
    for (size_t region = 0; region < CHANGE_REGIONS; region++)
        self->starts[region + 1] += self->starts[region];
    if (bytes_of(self) == 0)
        return true;
    /* Otherwise a full disk would be found out by SIGBUS. */
    errno = posix_fallocate(descriptor, 0, (off_t)bytes_of(self));
    void *mapped =
        errno == 0 ? mmap(NULL, bytes_of(self), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0)
                   : MAP_FAILED;
    if (mapped == MAP_FAILED)
        return false;
    self->entries = mapped;
    return true;
}

void change_map_close(change_map *self)
{
    if (self->entries != NULL)
        munmap(self->entries, bytes_of(self));
    self->entries = NULL;
}

/* Returns the hash's entry or a free one, or NULL if its region has neither. */
static change_entry *find(const change_map *self, uint64_t hash)
{
    const uint64_t *bounds = &self->starts[region_of(hash)];
    uint64_t size = bounds[1] - bounds[0];
    uint64_t at = probe_first(hash << REGION_BITS, size);
    for (uint64_t tried = 0; tried < size; tried++, at = probe_next(at, size)) {
        change_entry *entry = &self->entries[bounds[0] + at];
        if (entry->position == 0 || entry->hash == hash)
            return entry;
    }
    return NULL;
}

void change_map_note(change_map *self, uint64_t hash, uint64_t position)
{
    change_entry *entry = find(self, hash);
    if (entry != NULL)
        *entry = (change_entry){hash, position};
}

uint64_t change_map_last(const change_map *self, uint64_t hash)
{
    const change_entry *entry = find(self, hash);
    return entry != NULL ? entry->position : 0;
}

void change_map_release(const change_map *self)
{
    if (self->entries != NULL)
        madvise(self->entries, bytes_of(self), MADV_DONTNEED);
}
