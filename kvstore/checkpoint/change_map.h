/* Maps each key that a table's deltas mention to the position of its last mention. It is a hash
 * table with linear probing in a temporary file, mapped into memory. Entries are in the order of
 * the keys' hashes, as a snapshot's rows mostly are, so that one chunk touches few pages. */
#pragma once

#include "corf.h"
#include "kvstore/memory/hashing.h"

/* No more than one partition falls into a region, so keys are spread evenly within it. */
enum { CHANGE_REGIONS = CORF_MAX_PARTITIONS };

typedef struct change_entry {
    uint64_t hash, position;
} change_entry;

/* Starts as all zeros. Expect every hash that will be noted, open it, then note and look up. */
typedef struct change_map {
    uint64_t starts[CHANGE_REGIONS + 1];
    change_entry *entries;
} change_map;

void change_map_expect(change_map *self, uint64_t hash);

/* `descriptor` is an empty file, which the caller may close after this. A failure sets errno. */
bool change_map_open(change_map *self, int descriptor);
void change_map_close(change_map *self);

/* Positions are above 0, which stands for never. */
void change_map_note(change_map *self, uint64_t hash, uint64_t position);
uint64_t change_map_last(const change_map *self, uint64_t hash);

/* Leaves the pages that have been touched to the file system's cache. */
void change_map_release(const change_map *self);
