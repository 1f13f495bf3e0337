#include "kvstore/tier/replacement.h"

#include "common/base/list.h"

enum {
    HOT_USES = 4,       /* a step's prefetch, pull and push are fewer */
    HOT_PERCENT = 70,   /* of the rows in memory; the rest must hold what is being prefetched */
    GHOST_SHARE = 256,  /* each filter takes this part of the budget */
    GHOSTS_PER_WORD = 4 /* which makes 1 answer in 100 wrong */
};

bool replacement_init(replacement *self, budget *budget)
{
    size_t size = MIN(budget->limit / GHOST_SHARE / sizeof(uint64_t) + 1, (uint64_t)UINT32_MAX);
    for (size_t i = 0; i < COUNT_OF(self->ghosts); i++)
        self->ghosts[i] =
            (bloom_filter){account_allocate(&budget->total, size * sizeof(uint64_t)), size};
    return self->ghosts[0].words && self->ghosts[1].words;
}

void replacement_free(replacement *self)
{
    free(self->ghosts[0].words);
    free(self->ghosts[1].words);
}

static void count_use(uint8_t *usage, unsigned flags)
{
    unsigned uses = *usage & USAGE_COUNT;
    *usage = (*usage & USAGE_HOT) | flags | (uses + (uses < USAGE_COUNT));
}

size_t replacement_note_pull(record_set *records, const uint32_t *rows, size_t count)
{
    size_t fetched = 0;
    for (size_t i = 0; i < count; i++) {
        if (rows[i] == NO_ROW)
            continue;
        fetched += (*usage_at(records, rows[i]) & USAGE_FETCHED) != 0;
        count_use(usage_at(records, rows[i]), USAGE_RECENT | USAGE_AWAITED);
    }
    return fetched;
}

/* A row that has had its one pull and its push may leave at once, which leaves the room to those
 * that are still waiting for theirs. */
void replacement_note_write(record_set *records, const uint32_t *rows, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (rows[i] == NO_ROW)
            continue;
        uint8_t *usage = usage_at(records, rows[i]);
        bool is_done = (*usage & (USAGE_COUNT | USAGE_AWAITED)) == (1 | USAGE_AWAITED);
        count_use(usage, is_done ? 0 : USAGE_RECENT);
    }
}

static uint64_t ghost_of(const cold_rows *cold, uint64_t key)
{
    return hash_key(hash_key(key) + cold->disk->number);
}

void replacement_note_fetch(const replacement *self, const cold_rows *cold, uint32_t row)
{
    uint64_t ghost = ghost_of(cold, record_at(cold->records, row)->key);
    bool has_returned =
        bloom_may_have(&self->ghosts[0], ghost) || bloom_may_have(&self->ghosts[1], ghost);
    *usage_at(cold->records, row) |=
        USAGE_FETCHED | USAGE_AWAITED | (has_returned ? HOT_USES - 1 : 0);
}

void replacement_note_departure(replacement *self, const cold_rows *cold, uint64_t key)
{
    if (self->ghost_count++ >= self->ghost_limit) {
        bloom_filter oldest = self->ghosts[1];
        memset(oldest.words, 0, oldest.size * sizeof *oldest.words);
        self->ghosts[1] = self->ghosts[0];
        self->ghosts[0] = oldest;
        self->ghost_count = 0;
    }
    bloom_add(&self->ghosts[0], ghost_of(cold, key));
}

bool replacement_spares(record_set *records, uint32_t row)
{
    uint8_t *usage = usage_at(records, row);
    if (*usage & USAGE_HOT)
        return true;
    if ((*usage & USAGE_COUNT) >= HOT_USES)
        records_set_hot(records, row, true);
    else if (*usage & USAGE_RECENT)
        *usage &= ~USAGE_RECENT;
    else if (*usage & USAGE_AWAITED)
        *usage &= ~USAGE_AWAITED;
    else
        return false;
    return true;
}

/* Returns whether the row was hot, and is no longer. */
static bool cool_row(record_set *records, uint32_t row)
{
    uint8_t *usage = usage_at(records, row);
    if (!(*usage & USAGE_HOT))
        return false;
    unsigned uses = *usage & USAGE_COUNT;
    *usage = (*usage & ~USAGE_COUNT) | uses / 2;
    if (uses < HOT_USES)
        records_set_hot(records, row, false);
    return uses < HOT_USES;
}

void replacement_cool(replacement *self, const cold_list *tables)
{
    uint64_t rows = 0, bytes = 0, hot_bytes = 0;
    EACH (cold, tables) {
        const record_set *records = (*cold)->records;
        rows += records->count;
        bytes += records->count * records->record_bytes;
        hot_bytes += records->hot_count * records->record_bytes;
    }
    /* Clearing a filter must not cost more than filling it. */
    size_t words = self->ghosts[0].size;
    self->ghost_limit = MIN(MAX(rows / 2, words / 16), words * GHOSTS_PER_WORD);
    for (clock_hand *hand = &self->hot_hand; hot_bytes > bytes / 100 * HOT_PERCENT;) {
        record_set *records = tables->items[hand->table]->records;
        if (hand->row >= records->count || records->hot_count == 0)
            *hand = (clock_hand){.table = (hand->table + 1) % tables->count};
        else if (cool_row(records, hand->row++))
            hot_bytes -= records->record_bytes;
    }
}
