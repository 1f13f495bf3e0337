#include "server/state/key_cache.h"

static size_t place_of(const shard_key_cache *self, uint64_t writer, uint32_t cache_slot)
{
    size_t place;
    list_search(&self->list, place, cached,
                cached->writer != writer ? cached->writer < writer
                                         : cached->cache_slot < cache_slot);
    return place;
}

static cached_keys *find(const shard_key_cache *self, uint64_t writer, uint32_t cache_slot)
{
    size_t place = place_of(self, writer, cache_slot);
    cached_keys *cached = place < self->list.count ? &self->list.items[place] : NULL;
    return cached != NULL && cached->writer == writer && cached->cache_slot == cache_slot ? cached
                                                                                          : NULL;
}

void key_cache_release(shard_key_cache *self, cached_keys *cached)
{
    size_t bytes = cached->keys.owner != NULL ? cached->keys.owner->capacity : 0;
    ASSERT(bytes <= self->bytes);
    self->bytes -= bytes;
    slice_drop(&cached->keys);
    slice_drop(&cached->lookup);
}

/* Keys are never evicted while a write may still name them, because that write would then have to
 * be sent twice. */
static bool make_room(shard_key_cache *self, size_t bytes)
{
    nanoseconds now = self->context->now;
    size_t capacity = self->context->config.key_cache_bytes;
    if (self->bytes + bytes > capacity && now >= self->sweep_at) {
        self->sweep_at = now + KEY_CACHE_TTL;
        EACH (cached, &self->list)
            if (cached->since < now - 2 * KEY_CACHE_TTL)
                key_cache_release(self, cached);
    }
    return self->bytes + bytes <= capacity;
}

const cached_keys *key_cache_put(shard_key_cache *self, uint64_t writer, const Wire__Read *read,
                                 const shard_table *table, const payload *payload)
{
    if (read->cache_slot == 0 || read->cache_slot > KEY_CACHE_SLOTS)
        return NULL;
    cached_keys *cached = find(self, writer, read->cache_slot);
    if (cached == NULL) {
        size_t place = place_of(self, writer, read->cache_slot);
        cached_keys empty = {.writer = writer, .cache_slot = read->cache_slot};
        if (!list_insert(&self->list, place, empty))
            return NULL;
        cached = &self->list.items[place];
    }
    key_cache_release(self, cached);
    buffer_pool *pool = self->context->out->pool;
    /* The pool may round the buffer up to twice the size. */
    if (make_room(self, 2 * payload->keys.size))
        cached->keys = slice_copy(pool, payload->keys.data, payload->keys.size);
    if (cached->keys.owner == NULL)
        return NULL;
    cached->read = read->rpc->id;
    cached->since = self->context->now;
    self->bytes += cached->keys.owner->capacity;
    size_t size = store_lookup_size(table->rows, payload->key_count);
    cached->lookup = size > 0 ? slice_new(pool, size) : (slice){0};
    if (cached->lookup.owner != NULL)
        memset(cached->lookup.owner->data, 0, sizeof(store_lookup));
    return cached;
}

cached_keys *key_cache_find(shard_key_cache *self, uint64_t writer, const Wire__Write *write)
{
    cached_keys *cached = find(self, writer, write->cache_slot);
    bool is_hit = cached != NULL && cached->keys.owner && cached->read == write->cached_read;
    return is_hit ? cached : NULL;
}

void key_cache_forget(shard_key_cache *self, uint64_t writer)
{
    size_t first = place_of(self, writer, 0);
    size_t end = place_of(self, writer, UINT32_MAX);
    for (size_t i = first; i < end; i++)
        key_cache_release(self, &self->list.items[i]);
    list_remove(&self->list, first, end - first);
}
