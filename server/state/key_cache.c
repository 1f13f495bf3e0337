#include "server/state/key_cache.h"

typedef struct cached_fragment {
    uint32_t first, count;           /* Among the cached keys. */
    uint32_t lookup_at, lookup_size; /* In the index. */
    bool may_be_named;
} cached_fragment;

static cached_fragment *fragments_of(const cached_keys *self)
{
    return (cached_fragment *)self->index->data;
}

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

static void empty_slot(shard_key_cache *self, cached_keys *cached)
{
    size_t bytes = cached->keys.owner != NULL ? cached->keys.owner->capacity : 0;
    ASSERT(bytes <= self->bytes);
    self->bytes -= bytes;
    slice_drop(&cached->keys);
    buffer_drop(cached->index);
    cached->index = NULL;
    cached->count = cached->unnamed = 0;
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
                empty_slot(self, cached);
    }
    return self->bytes + bytes <= capacity;
}

static size_t lookup_size(const shard_tables *tables, const fragment *read)
{
    bool is_wanted = read->flags & FRAGMENT_CACHED;
    return is_wanted ? store_lookup_size(tables_at(tables, read->table)->rows, read->count) : 0;
}

static bool make_index(cached_keys *cached, const shard_tables *tables, const payload *payload)
{
    const fragment *reads = payload_fragments(payload);
    size_t first_lookup = wire_align_share(payload->fragment_count * sizeof(cached_fragment));
    size_t size = first_lookup;
    for (size_t i = 0; i < payload->fragment_count; i++)
        size += wire_align_share(lookup_size(tables, &reads[i]));
    cached->index = buffer_take(tables->context->out->pool, size);
    if (cached->index == NULL)
        return false;
    cached_fragment next = {.lookup_at = (uint32_t)first_lookup};
    for (; cached->count < payload->fragment_count; cached->count++) {
        const fragment *read = &reads[cached->count];
        next.count = read->count;
        next.lookup_size = (uint32_t)lookup_size(tables, read);
        next.may_be_named = read->flags & FRAGMENT_CACHED;
        if (next.lookup_size > 0)
            memset(cached->index->data + next.lookup_at, 0, sizeof(store_lookup));
        fragments_of(cached)[cached->count] = next;
        cached->unnamed += next.may_be_named;
        next.first += next.count;
        next.lookup_at += (uint32_t)wire_align_share(next.lookup_size);
    }
    return true;
}

const cached_keys *key_cache_put(shard_key_cache *self, uint64_t writer, const Wire__Read *read,
                                 const shard_tables *tables, const payload *payload)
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
    empty_slot(self, cached);
    buffer_pool *pool = self->context->out->pool;
    /* The pool may round the buffer up to twice the size. */
    if (make_room(self, 2 * payload->keys.size))
        cached->keys = slice_copy(pool, payload->keys.data, payload->keys.size);
    if (cached->keys.owner == NULL)
        return NULL;
    cached->read = read->rpc->id;
    cached->since = self->context->now;
    self->bytes += cached->keys.owner->capacity;
    if (make_index(cached, tables, payload))
        return cached;
    empty_slot(self, cached);
    return NULL;
}

slice cached_keys_lookup(const cached_keys *self, size_t index)
{
    ASSERT(index < self->count);
    const cached_fragment *kept = &fragments_of(self)[index];
    if (kept->lookup_size == 0)
        return (slice){0};
    return (slice){self->index, self->index->data + kept->lookup_at, kept->lookup_size};
}

/* The cache slot that has what a write's fragment names, or NULL. */
static cached_keys *find_named(const shard_key_cache *self, uint64_t writer, const fragment *write)
{
    cached_keys *cached = write->cache_slot != 0 ? find(self, writer, write->cache_slot) : NULL;
    bool is_hit = cached != NULL && cached->read == write->cached_read &&
                  write->cached_fragment < cached->count &&
                  fragments_of(cached)[write->cached_fragment].may_be_named;
    return is_hit ? cached : NULL;
}

static slice keys_within(slice keys, size_t first, size_t count)
{
    if (count == 0)
        return (slice){0};
    return (slice){keys.owner, (const uint64_t *)keys.data + first, count * sizeof(uint64_t)};
}

static corf_status list_keys(const shard_key_cache *self, uint64_t writer, const payload *write,
                             slice *parts)
{
    size_t taken = 0;
    size_t total = 0;
    for (size_t i = 0; i < write->fragment_count; i++) {
        const fragment *next = &payload_fragments(write)[i];
        total += next->count;
        if (next->cache_slot == 0) {
            if (next->count > write->key_count - taken)
                return malformed("its fragments have more keys than it has");
            parts[i] = keys_within(write->keys, taken, next->count);
            taken += next->count;
            continue;
        }
        const cached_keys *cached = find_named(self, writer, next);
        const cached_fragment *kept = cached ? &fragments_of(cached)[next->cached_fragment] : NULL;
        if (kept == NULL || kept->count != next->count)
            return CORF_NOT_FOUND;
        parts[i] = keys_within(cached->keys, kept->first, kept->count);
    }
    if (total > MAX_FRAME_BYTES / sizeof(uint64_t))
        return malformed("it names more keys than a frame holds");
    return taken == write->key_count ? CORF_OK : malformed("it has keys beyond its fragments");
}

corf_status key_cache_gather(const shard_key_cache *self, uint64_t writer, const payload *write,
                             slice *keys)
{
    buffer_pool *pool = self->context->out->pool;
    buffer *scratch = buffer_take(pool, write->fragment_count * sizeof(slice));
    if (scratch == NULL)
        return fail_no_memory();
    slice *parts = (slice *)scratch->data;
    corf_status status = list_keys(self, writer, write, parts);
    if (status == CORF_OK && !slices_join(pool, parts, write->fragment_count, keys))
        status = fail_no_memory();
    buffer_drop(scratch);
    return status;
}

slice key_cache_find_lookup(const shard_key_cache *self, uint64_t writer, const fragment *write)
{
    const cached_keys *cached = find_named(self, writer, write);
    return cached != NULL ? cached_keys_lookup(cached, write->cached_fragment) : (slice){0};
}

void key_cache_release(shard_key_cache *self, uint64_t writer, const payload *write)
{
    for (size_t i = 0; i < write->fragment_count; i++) {
        const fragment *next = &payload_fragments(write)[i];
        cached_keys *cached = find_named(self, writer, next);
        if (cached == NULL)
            continue;
        fragments_of(cached)[next->cached_fragment].may_be_named = false;
        if (--cached->unnamed == 0)
            empty_slot(self, cached);
    }
}

void key_cache_forget(shard_key_cache *self, uint64_t writer)
{
    size_t first = place_of(self, writer, 0);
    size_t end = place_of(self, writer, UINT32_MAX);
    for (size_t i = first; i < end; i++)
        empty_slot(self, &self->list.items[i]);
    list_remove(&self->list, first, end - first);
}
