/* How often each key of one partition has been pushed without being admitted: 8 bytes a key, in a
 * table that is at most 85% full. Keys whose hashes agree in the top 48 bits share a count. */
#ifndef CORF_KVSTORE_SIGHTINGS_H
#define CORF_KVSTORE_SIGHTINGS_H

#include "kvstore/slab.h"

/* Starts as all zeros. */
typedef struct sightings {
    uint64_t *slots; /* as in a snapshot's piece; 0: empty */
    size_t capacity, count;
    size_t recent;   /* seen since sightings_age() */
    size_t expected; /* for the caller, to add up what it will reserve */
} sightings;

enum { SIGHTING_COUNT = 0x7fff, SIGHTING_RECENT = 0x8000, SIGHTING_BYTES = 12 };

/* Makes room for `more` keys. False for lack of memory. */
bool sightings_reserve(sightings *seen, size_t more, account *account);
void sightings_free(sightings *seen, account *account);

/* Counts `more`, and returns the count. There must be room. */
uint32_t sightings_add(sightings *seen, uint64_t hash, uint32_t more);

/* Sets a slot from a snapshot. There must be room. */
void sightings_put(sightings *seen, uint64_t slot);

void sightings_forget(sightings *seen, uint64_t hash);
void sightings_forget_range(sightings *seen, uint64_t first, uint64_t last);

/* Forgets the keys that were not seen since the last call. */
void sightings_age(sightings *seen);

#endif
