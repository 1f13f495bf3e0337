#include "kvstore/tier/live_pages.h"

uint64_t live_pages_add(live_pages *self, uint64_t count, uint64_t bytes)
{
    ASSERT(count > 0);
    pthread_mutex_lock(&self->lock);
    live_run run = {self->last_page + 1, count, bytes};
    bool is_added = list_push(&self->runs, run);
    self->last_page += count;
    self->bytes += is_added ? bytes : 0;
    pthread_mutex_unlock(&self->lock);
    return is_added ? run.first : 0;
}

static void tidy(live_pages *self)
{
    size_t kept = 0;
    EACH (run, &self->runs)
        if (run->count > 0)
            self->runs.items[kept++] = *run;
    self->runs.count = kept;
    self->erased = 0;
}

uint64_t live_pages_erase(live_pages *self, uint64_t first)
{
    pthread_mutex_lock(&self->lock);
    size_t place;
    list_search(&self->runs, place, run, run->first < first);
    ASSERT(place < self->runs.count);
    live_run *run = &self->runs.items[place];
    ASSERT(run->first == first && run->count > 0);
    uint64_t bytes = run->bytes;
    run->count = 0;
    self->bytes -= bytes;
    if (++self->erased > self->runs.count / 2)
        tidy(self);
    pthread_mutex_unlock(&self->lock);
    return bytes;
}

uint64_t live_pages_count(live_pages *self, uint64_t first, uint64_t last)
{
    pthread_mutex_lock(&self->lock);
    size_t place;
    list_search(&self->runs, place, run, run->first + run->count <= first);
    uint64_t count = 0;
    for (; place < self->runs.count && self->runs.items[place].first <= last; place++) {
        const live_run *run = &self->runs.items[place];
        count += MIN(run->first + run->count, last + 1) - MAX(run->first, first);
    }
    pthread_mutex_unlock(&self->lock);
    return count;
}
