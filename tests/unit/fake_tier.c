#include "tests/unit/stores.h"

#include <pthread.h>
#include <sched.h>

/* The entries are one sorted array. */
struct fake_data {
    pthread_t maker;
    pthread_mutex_t lock;
    uint32_t spaces;
    tier_entry *entries;
};

static uint32_t new_space(tier *tier)
{
    return ((fake_tier *)tier)->data->spaces++;
}

/* Where the entry is or would go. */
static size_t seek(const fake_tier *fake, const tier_entry *wanted, bool *found)
{
    const tier_entry *entries = fake->data->entries;
    size_t low = 0;
    for (size_t high = fake->entries; low < high;) {
        const tier_entry *middle = &entries[(low + high) / 2];
        if (middle->space < wanted->space ||
            (middle->space == wanted->space && middle->number < wanted->number))
            low = (low + high) / 2 + 1;
        else
            high = (low + high) / 2;
    }
    *found = low < fake->entries && entries[low].space == wanted->space &&
             entries[low].number == wanted->number;
    return low;
}

static corf_status refuse(void)
{
    error_set("the disk is broken");
    return CORF_IO;
}

static corf_status write_entries(tier *tier, const tier_entry *entries, size_t count)
{
    fake_tier *fake = (fake_tier *)tier;
    if (fake->fail_writes)
        return refuse();
    pthread_mutex_lock(&fake->data->lock);
    fake->data->entries =
        reallocarray(fake->data->entries, fake->entries + count + 1, sizeof *entries);
    for (size_t i = 0; i < count; i++) {
        bool found;
        size_t at = seek(fake, &entries[i], &found);
        tier_entry *place = fake->data->entries + at;
        bool kept = entries[i].value != NULL;
        if (found)
            free(place->value);
        if (found != kept)
            memmove(place + kept, place + found, (fake->entries - at - found) * sizeof *place);
        fake->entries += (size_t)kept - found;
        if (kept) {
            *place = entries[i];
            place->value = memcpy(malloc(place->size), place->value, place->size);
        }
    }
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
        bool found;
        size_t at = seek(fake, &entries[i], &found);
        if (found)
            memcpy(entries[i].value, fake->data->entries[at].value, entries[i].size);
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
    bool found;
    size_t copied = 0;
    for (size_t at = seek(fake, first, &found); at < fake->entries && copied < *count; at++) {
        const tier_entry *entry = &fake->data->entries[at];
        if (entry->space != first->space || entry->number > last)
            break;
        memcpy((char *)first->value + copied++ * first->size, entry->value, first->size);
    }
    pthread_mutex_unlock(&fake->data->lock);
    *count = copied;
    return CORF_OK;
}

static void close_fake(tier *tier)
{
    fake_tier *fake = (fake_tier *)tier;
    for (size_t i = 0; i < fake->entries; i++)
        free(fake->data->entries[i].value);
    free(fake->data->entries);
    free(fake->data);
    free(fake);
}

fake_tier *fake_tier_new(void)
{
    fake_tier *fake = calloc(1, sizeof *fake);
    fake->tier = (tier){new_space, write_entries, read_entries, scan, close_fake};
    fake->data = malloc(sizeof *fake->data);
    *fake->data = (struct fake_data){.maker = pthread_self(), .lock = PTHREAD_MUTEX_INITIALIZER};
    return fake;
}
