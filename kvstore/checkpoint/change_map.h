/* For each key that a table's deltas mention, when they last do. It is a hash table in a temporary
 * file, mapped into memory. Slots are in the order of the keys' hashes, as a snapshot's rows
 * mostly are, so that one piece touches few pages. */
#ifndef CORF_KVSTORE_CHECKPOINT_CHANGES_H
#define CORF_KVSTORE_CHECKPOINT_CHANGES_H

#include "common/base.h"
#include "common/error.h"

/* No more than one partition falls into a region, so keys are spread evenly within it. */
enum { CHANGE_REGIONS = CORF_MAX_PARTITIONS };

typedef struct change_slot {
    uint64_t hash, moment;
} change_slot;

/* Begins zeroed. Expect every hash that will be noted, then map, then note and look up. */
typedef struct change_map {
    uint64_t starts[CHANGE_REGIONS + 1];
    change_slot *slots;
} change_map;

void change_map_expect(change_map *self, uint64_t hash);

/* `descriptor` is an empty file, which the caller may close after this. A failure sets errno. */
bool change_map_open(change_map *self, int descriptor);
void change_map_close(change_map *self);

/* Moments are above 0, which stands for never. */
void change_map_note(change_map *self, uint64_t hash, uint64_t moment);
uint64_t change_map_last(const change_map *self, uint64_t hash);

/* Leaves the pages that have been touched to the file system's cache. */
void change_map_release(const change_map *self);

#endif
