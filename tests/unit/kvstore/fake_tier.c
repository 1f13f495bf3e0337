#include "tests/unit/kvstore/fake_tier.h"

#include <pthread.h>
#include <sched.h>

#include "common/base/list.h"

typedef struct fake_page {
    char *bytes; /* NULL once it is erased */
    size_t size;
    size_t run_pages; /* if it is the first of a run */
} fake_page;

struct fake_data {
    pthread_t maker;
    pthread_mutex_t lock;
    LIST(fake_page) pages; /* page N is at N - 1 */
};

static corf_status append(tier *tier, const page_source *source, uint64_t *first)
{
    fake_tier *fake = (fake_tier *)tier;
    if (fake->fail_writes)
        return fail(CORF_IO, "the disk is broken");
    pthread_mutex_lock(&fake->data->lock);
    *first = fake->data->pages.count + 1;
    for (size_t i = 0; i < source->count; i++) {
        fake_page page = {malloc(source->most_bytes), .run_pages = i == 0 ? source->count : 0};
        page.size = source->fill(source->context, i, *first + i, page.bytes);
        if (page.size > source->most_bytes || !list_push(&fake->data->pages, page))
            abort();
        fake->bytes += page.size;
        fake->written_bytes += page.size;
    }
    fake->most_bytes = MAX(fake->most_bytes, fake->bytes);
    pthread_mutex_unlock(&fake->data->lock);
    return CORF_OK;
}

static corf_status read_page(fake_tier *fake, const page_sink *sink, size_t place)
{
    uint64_t number = sink->numbers[place];
    if (number > fake->data->pages.count || (place > 0 && number <= sink->numbers[place - 1]))
        abort();
    const fake_page *page = &fake->data->pages.items[number - 1];
    if (!page->bytes)
        return fail(CORF_UNAVAILABLE, "the page has been erased");
    return sink->take(sink->context, place, page->bytes, page->size);
}

static corf_status read_pages(tier *tier, const page_sink *sink)
{
    fake_tier *fake = (fake_tier *)tier;
    bool own = pthread_equal(pthread_self(), fake->data->maker);
    if (fake->fail_reads)
        return fail(CORF_IO, "the disk is broken");
    corf_status status = CORF_OK;
    pthread_mutex_lock(&fake->data->lock);
    for (size_t i = 0; status == CORF_OK && i < sink->count; i++)
        status = read_page(fake, sink, i);
    pthread_mutex_unlock(&fake->data->lock);
    char name[16] = "";
    pthread_getname_np(pthread_self(), name, sizeof name);
    bool is_prefetch = strcmp(name, "corf-fetch") == 0;
    fake->own_reads += own ? sink->count : 0;
    fake->prefetches += is_prefetch;
    while (is_prefetch && fake->hold_prefetches)
        sched_yield();
    return status;
}

static void erase(tier *tier, uint64_t first)
{
    fake_tier *fake = (fake_tier *)tier;
    pthread_mutex_lock(&fake->data->lock);
    fake_page *pages = &fake->data->pages.items[first - 1];
    size_t count = pages->run_pages;
    if (count == 0)
        abort();
    for (size_t i = 0; i < count; i++) {
        fake->bytes -= pages[i].size;
        free(pages[i].bytes);
        pages[i] = (fake_page){0};
    }
    pthread_mutex_unlock(&fake->data->lock);
}

static void close_fake(tier *tier)
{
    fake_tier *fake = (fake_tier *)tier;
    EACH (page, &fake->data->pages)
        free(page->bytes);
    free(fake->data->pages.items);
    free(fake->data);
    free(fake);
}

fake_tier *fake_tier_new(void)
{
    fake_tier *fake = malloc(sizeof *fake);
    *fake = (fake_tier){.tier = {append, read_pages, erase, .close = close_fake}};
    fake->data = malloc(sizeof *fake->data);
    *fake->data = (struct fake_data){.maker = pthread_self(), .lock = PTHREAD_MUTEX_INITIALIZER};
    return fake;
}

uint64_t fake_tier_find_page(fake_tier *fake, uint64_t choice)
{
    size_t count = fake->data->pages.count;
    for (size_t i = 0; i < count; i++)
        if (fake->data->pages.items[(choice + i) % count].bytes)
            return (choice + i) % count + 1;
    return 0;
}

size_t fake_tier_copy_page(fake_tier *fake, uint64_t number, char **bytes)
{
    const fake_page *page = &fake->data->pages.items[number - 1];
    *bytes = memcpy(malloc(page->size + 1), page->bytes, page->size);
    return page->size;
}

void fake_tier_replace_page(fake_tier *fake, uint64_t number, const void *bytes, size_t size)
{
    fake_page *page = &fake->data->pages.items[number - 1];
    fake->bytes += size - page->size;
    free(page->bytes);
    page->bytes = memcpy(malloc(size + 1), bytes, size);
    page->size = size;
}
