#include "kvstore/snapshot/change_log.h"

#include "common/base/list.h"
#include "kvstore/memory/slab.h"

enum {
    ROWS_PER_KEY = 8, /* a log has at most this part of its table's keys, beyond the first few */
    FEW_KEYS = 16,
    BUDGET_SHARE = 16, /* for the logs of all tables */
};

typedef struct generation_start {
    uint32_t generation;
    size_t place; /* of its first key */
} generation_start;

typedef struct logged_keys {
    SLAB_LIST(uint64_t) keys;
    SLAB_LIST(generation_start) starts; /* of the generations that have keys, ascending */
} logged_keys;

/* Returns the place in `starts` of the first generation after this one. */
static size_t seek(const logged_keys *log, uint32_t generation)
{
    size_t place;
    list_search(&log->starts, place, start, start->generation <= generation);
    return place;
}

static size_t keys_before(const logged_keys *log, size_t place)
{
    return place < log->starts.count ? log->starts.items[place].place : log->keys.count;
}

static bool has_room(const logged_keys *log, const budget *budget, uint64_t rows)
{
    size_t growth = slab_growth(&log->keys.slab, slab_list_bytes(&log->keys, log->keys.count + 1));
    return log->keys.count < rows / ROWS_PER_KEY + FEW_KEYS &&
           (budget->limit == 0 || budget->changes.bytes + growth <= budget->limit / BUDGET_SHARE) &&
           (growth == 0 || budget->has_tier || budget_allows(budget, growth));
}

static bool append(logged_keys *log, account *account, uint64_t key, uint32_t generation)
{
    generation_start start = {generation, log->keys.count};
    bool has_started =
        log->starts.count > 0 && log->starts.items[log->starts.count - 1].generation == generation;
    return (has_started || slab_list_push(&log->starts, start, account)) &&
           slab_list_push(&log->keys, key, account);
}

static bool try_to_add(change_log *self, budget *budget, uint64_t key, uint32_t generation,
                       uint64_t rows)
{
    if (!self->logged)
        self->logged = account_allocate(&budget->changes, sizeof *self->logged);
    logged_keys *log = self->logged;
    return log && has_room(log, budget, rows) && append(log, &budget->changes, key, generation);
}

/* A full log leaves out the older half of its generations, so that a base which is kept for long
 * does not make the deltas of newer ones walk. */
void change_log_add(change_log *self, budget *budget, uint64_t key, uint32_t generation,
                    uint64_t rows)
{
    while (self->unlogged_generation != generation &&
           !try_to_add(self, budget, key, generation, rows)) {
        size_t count = self->logged ? self->logged->starts.count : 0;
        self->unlogged_generation =
            count > 0 ? self->logged->starts.items[(count - 1) / 2].generation : generation;
        change_log_forget(self, budget, self->unlogged_generation);
    }
}

bool change_log_find(const change_log *self, uint32_t base, uint32_t last, const uint64_t **keys,
                     size_t *count)
{
    const logged_keys *log = self->logged;
    size_t first = log ? keys_before(log, seek(log, base)) : 0;
    *count = log ? keys_before(log, seek(log, last)) - first : 0;
    *keys = *count > 0 ? log->keys.items + first : NULL;
    return self->unlogged_generation <= base;
}

void change_log_forget(change_log *self, budget *budget, uint32_t generation)
{
    logged_keys *log = self->logged;
    if (!log)
        return;
    size_t starts = seek(log, generation);
    size_t keys = keys_before(log, starts);
    list_remove(&log->starts, 0, starts);
    list_remove(&log->keys, 0, keys);
    EACH (start, &log->starts)
        start->place -= keys;
    if (log->starts.count > 0) {
        slab_list_trim(&log->keys, &budget->changes);
        return;
    }
    slab_free(&log->keys.slab, &budget->changes);
    slab_free(&log->starts.slab, &budget->changes);
    account_free(&budget->changes, log, sizeof *log);
    self->logged = NULL;
}
