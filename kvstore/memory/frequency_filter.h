/* Counts how often each key of one partition has been pushed without being admitted. It is a hash
 * table with linear probing, at most 85% full, with 8 bytes a key: the top 48 bits of the hash, a
 * bit for "pushed recently", and the count. Keys whose hashes agree in those bits share a count. */
#pragma once

#include "kvstore/memory/account.h"
#include "kvstore/memory/hashing.h"

/* Starts as all zeros. */
typedef struct frequency_filter {
    uint64_t *entries; /* as a snapshot stores them; 0 is empty */
    size_t capacity, count;
    size_t recent;   /* the keys that were pushed since frequency_age() */
    size_t expected; /* the keys that the next frequency_reserve() makes room for */
} frequency_filter;

/* The fields of an entry, and what a key costs on average. */
enum { FREQUENCY_COUNT = 0x7fff, FREQUENCY_RECENT = 0x8000, FREQUENCY_BYTES = 12 };

static inline void frequency_expect(frequency_filter *filter)
{
    filter->expected++;
}

/* Makes room for one key for each frequency_expect() since the last call. Returns false for lack
 * of memory. */
bool frequency_reserve(frequency_filter *filter, account *account);
void frequency_free(frequency_filter *filter, account *account);

/* Adds to a key's count, and returns it. There must be room. */
uint32_t frequency_add(frequency_filter *filter, uint64_t hash, uint32_t more);

/* Sets an entry from a snapshot. There must be room. */
void frequency_put(frequency_filter *filter, uint64_t entry);

void frequency_forget(frequency_filter *filter, uint64_t hash);
void frequency_forget_range(frequency_filter *filter, hash_range range);

/* Forgets the keys that were not pushed since the last call. */
void frequency_age(frequency_filter *filter);
