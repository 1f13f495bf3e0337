/* The key cache, as in ps-lite. It keeps the keys of a read, so that the pushes that follow need
 * not bring them again, and the store need not search for their rows again.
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
    slice keys;            /* Has no owner while the cache slot is empty. */
    buffer *index;         /* A cached_fragment for each of the read's, and then their lookups. */
    size_t count, unnamed; /* The fragments, and how many of them a write may still name. */
} cached_keys;

typedef struct shard_key_cache {
    const shard_context *context;
    LIST(cached_keys) list; /* Sorted by writer and cache slot. */
    size_t bytes;           /* The memory of the keys. Their lookups take up to as much again. */
    nanoseconds sweep_at;   /* When it may next look for keys that no write has named. */
} shard_key_cache;

/* Caches the keys, if the read asks for that and there is room. Otherwise it returns NULL. The
 * result lasts until another read is cached or a writer forgotten. Every table must exist. */
const cached_keys *key_cache_put(shard_key_cache *self, uint64_t writer, const Wire__Read *read,
                                 const shard_tables *tables, const payload *payload);

/* Lends the room for the store_lookup of the read's fragment with that index. It may be empty. */
slice cached_keys_lookup(const cached_keys *self, size_t index);

/* Gives all the keys of a write, held: those in its frame, and those that its fragments name. Fails
 * with CORF_NOT_FOUND if some of those are not there. The payload need not have been checked. */
corf_status key_cache_gather(const shard_key_cache *self, uint64_t writer, const payload *write,
                             slice *keys);

/* Lends the store_lookup of the keys that a write's fragment names. It may be empty. */
slice key_cache_find_lookup(const shard_key_cache *self, uint64_t writer, const fragment *write);

/* Forgets the keys that the write has named. They may be named only once. */
void key_cache_release(shard_key_cache *self, uint64_t writer, const payload *write);

void key_cache_forget(shard_key_cache *self, uint64_t writer);
