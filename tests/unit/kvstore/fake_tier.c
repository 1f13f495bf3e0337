#include "tests/unit/kvstore/stores.h"

#include <pthread.h>
#include <sched.h>

enum { SHELVES = 256 };

/* The entries whose numbers have one top byte, in order. */
typedef struct shelf {
    tier_entry *entries;
    size_t count;
} shelf;

struct fake_data {
    pthread_t maker;
    pthread_mutex_t lock;
    uint32_t spaces;
    shelf shelves[SHELVES];
};

static uint32_t new_space(tier *tier)
{
    return ((fake_tier *)tier)->data->spaces++;
}

static shelf *shelf_of(const fake_tier *fake, uint64_t number)
{
    return &fake->data->shelves[number >> 56];
}

static bool is_before(const tier_entry *a, const tier_entry *b)
{
    return a->space != b->space ? a->space < b->space : a->number < b->number;
}

/* Where the entry is or would go. */
static size_t seek(const shelf *shelf, const tier_entry *wanted, bool *found)
{
    size_t low = 0;
    for (size_t high = shelf->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (is_before(&shelf->entries[middle], wanted))
            low = middle + 1;
        else
            high = middle;
    }
    *found = low < shelf->count && !is_before(wanted, &shelf->entries[low]);
    return low;
}

static corf_status refuse(void)
{
    error_set("the disk is broken");
    return CORF_IO;
}

static void write_entry(fake_tier *fake, const tier_entry *entry)
{
    shelf *shelf = shelf_of(fake, entry->number);
    bool found;
    size_t at = seek(shelf, entry, &found);
    shelf->entries = reallocarray(shelf->entries, shelf->count + 1, sizeof *entry);
    tier_entry *place = shelf->entries + at;
    bool kept = entry->value != NULL;
    if (found)
        free(place->value);
    memmove(place + kept, place + found, (shelf->count - at - found) * sizeof *place);
    shelf->count += (size_t)kept - found;
    fake->entries += (size_t)kept - found;
    if (kept) {
        *place = *entry;
        place->value = memcpy(malloc(entry->size), entry->value, entry->size);
    }
}

static corf_status write_entries(tier *tier, const tier_entry *entries, size_t count)
{
    fake_tier *fake = (fake_tier *)tier;
    if (fake->fail_writes)
        return refuse();
    pthread_mutex_lock(&fake->data->lock);
    for (size_t i = 0; i < count; i++)
        write_entry(fake, &entries[i]);
    pthread_mutex_unlock(&fake->data->lock);
    return CORF_OK;
}

static corf_status read_entries(tier *tier, tier_entry *entries, size_t count)
{
    fake_tier *fake = (fake_tier *)tier;
    bool own = pthread_equal(pthread_self(), fake->data->maker);
    if (fake->fail_reads)
        return refuse();
    pthread_mutex_lock(&fake->data->lock);
    for (size_t i = 0; i < count; i++) {
        const shelf *shelf = shelf_of(fake, entries[i].number);
        bool found;
        size_t at = seek(shelf, &entries[i], &found);
        if (found)
            memcpy(entries[i].value, shelf->entries[at].value, entries[i].size);
        else
            entries[i].value = NULL;
    }
    pthread_mutex_unlock(&fake->data->lock);
    fake->own_reads += own ? count : 0;
    fake->reads += count;
    while (!own && fake->hold_reads)
        sched_yield();
    return CORF_OK;
}

static corf_status scan(tier *tier, const tier_entry *first, uint64_t last, size_t *count)
{
    fake_tier *fake = (fake_tier *)tier;
    if (fake->fail_reads)
        return refuse();
    pthread_mutex_lock(&fake->data->lock);
    size_t copied = 0;
    for (shelf *shelf = shelf_of(fake, first->number); shelf <= shelf_of(fake, last); shelf++) {
        bool found;
        for (size_t at = seek(shelf, first, &found); at < shelf->count && copied < *count; at++) {
            const tier_entry *entry = &shelf->entries[at];
            if (entry->space == first->space && entry->number <= last)
                memcpy((char *)first->value + copied++ * first->size, entry->value, first->size);
        }
    }
    pthread_mutex_unlock(&fake->data->lock);
    *count = copied;
    return CORF_OK;
}

static void erase(tier *tier, uint32_t space)
{
    fake_tier *fake = (fake_tier *)tier;
    pthread_mutex_lock(&fake->data->lock);
    for (shelf *shelf = fake->data->shelves; shelf < fake->data->shelves + SHELVES; shelf++)
        for (size_t at = shelf->count; at-- > 0;)
            if (shelf->entries[at].space == space)
                write_entry(fake, &(tier_entry){space, .number = shelf->entries[at].number});
    pthread_mutex_unlock(&fake->data->lock);
}

static void close_fake(tier *tier)
{
    fake_tier *fake = (fake_tier *)tier;
    for (shelf *shelf = fake->data->shelves; shelf < fake->data->shelves + SHELVES; shelf++) {
        for (size_t i = 0; i < shelf->count; i++)
            free(shelf->entries[i].value);
        free(shelf->entries);
    }
    free(fake->data);
    free(fake);
}

fake_tier *fake_tier_new(void)
{
    fake_tier *fake = calloc(1, sizeof *fake);
    fake->tier = (tier){new_space, write_entries, read_entries, scan, erase, close_fake};
    fake->data = malloc(sizeof *fake->data);
    *fake->data = (struct fake_data){.maker = pthread_self(), .lock = PTHREAD_MUTEX_INITIALIZER};
    return fake;
}
