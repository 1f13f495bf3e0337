/* The key cache, as in ps-lite. It keeps the keys of a read, so that the push that follows need not
 * bring them again, and the store need not search for their rows again.
 *
 * The writer chooses the cache slot, so it knows what it displaces. Nothing depends on the cache: a
 * write whose keys are gone gets a NACK before it has used a sequence number. */
#pragma once

#include "server/state/tables.h"

typedef struct cached_keys {
    uint64_t writer;
    uint32_t cache_slot;
    uint64_t read; /* The id of the read that brought them. */
    nanoseconds since;
    slice keys;   /* Has no owner while the cache slot is empty. */
    slice lookup; /* Empty, or a store_lookup for the read to fill in. */
} cached_keys;

typedef struct shard_key_cache {
    const shard_context *context;
    LIST(cached_keys) list; /* Sorted by writer and cache slot. */
    size_t bytes;           /* The memory of the keys. Their lookups take up to as much again. */
    nanoseconds sweep_at;   /* When it may next look for keys that no write has named. */
} shard_key_cache;

/* Caches the keys, if the read asks for that and there is room. Otherwise it returns NULL. The
 * results of this function and the next last until another read is cached or a writer forgotten. */
const cached_keys *key_cache_put(shard_key_cache *self, uint64_t writer, const Wire__Read *read,
                                 const shard_table *table, const payload *payload);

/* The keys that the write names, or NULL if they are not there. */
cached_keys *key_cache_find(shard_key_cache *self, uint64_t writer, const Wire__Write *write);

/* Empties a cache slot. A write may name it only once. */
void key_cache_release(shard_key_cache *self, cached_keys *cached);

void key_cache_forget(shard_key_cache *self, uint64_t writer);
