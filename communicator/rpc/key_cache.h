/* The key cache, as in ps-lite: a push usually has the keys of the pull before it, so they are
 * neither sorted nor sent twice.
 *
 * A pull's keys are remembered as its plan. Each table keeps its last plans, and a call with the
 * same keys gets the same plan. A read also asks each shard to keep its ranges of plans in a cache
 * slot, and a push of such a range names the slot in place of the keys. A range is named only once,
 * so a retransmission brings its keys itself. */
#pragma once

#include "common/protocol/wire.h"
#include "communicator/rpc/plan.h"

enum { RECENT_PLANS = 2, KNOWN_PLANS = RECENT_PLANS + 1 };

/* Fewer keys are not worth a slot. */
enum { LEAST_CACHED_KEYS = 3 };

/* One table's. */
typedef struct key_cache {
    plan *recent[RECENT_PLANS];
    plan **latest;       /* The last plan of any table, since tables often share their keys. */
    uint32_t reads_left; /* How many more reads ask for a cache slot. Each push resets it. */
} key_cache;

typedef struct key_range {
    uint64_t plan; /* Its serial. */
    uint32_t table, first, count;
    uint16_t fragment; /* Its place in the read. */
    bool is_claimed;
} key_range;

/* What a link knows of one of its shard's KEY_CACHE_SLOTS. */
typedef struct cache_slot {
    uint64_t read; /* The id of the RPC that filled it, or 0 if it is free. */
    nanoseconds since;
    buffer *ranges; /* They are sorted. */
    size_t count, unclaimed;
    bool is_confirmed;
} cache_slot;

/* A zeroed set is empty. */
typedef struct cache_slots {
    cache_slot items[KEY_CACHE_SLOTS];
    uint32_t last_hit;
} cache_slots;

/* Gives the plans that a call's keys may fit, held. Some may be NULL. */
void key_cache_list(const key_cache *cache, plan *plans[KNOWN_PLANS]);
void key_cache_remember(key_cache *cache, plan *keys);
void key_cache_free(key_cache *cache);

/* Only reads that follow a push ask for cache slots, so that a table which is only read leaves
 * nothing on the shards. The second returns whether this read asks. */
void key_cache_note_push(key_cache *cache);
bool key_cache_note_read(key_cache *cache);

/* Takes a buffer of a read's ranges. Returns the number of the slot, from 1, in which the shard is
 * to keep them. */
uint32_t cache_slots_reserve(cache_slots *slots, uint64_t read, buffer *ranges, size_t count,
                             nanoseconds now);
void cache_slots_confirm(cache_slots *slots, uint64_t read, bool is_cached);

/* If a slot has these keys, names them in a write's fragment and returns true. A slot is free again
 * when all its ranges have been named. */
bool cache_slots_claim(cache_slots *slots, key_range keys, fragment *write, nanoseconds now);

void cache_slots_clear(cache_slots *slots);
