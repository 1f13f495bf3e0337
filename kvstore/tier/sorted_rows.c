#include "kvstore/tier/sorted_rows.h"

#include "common/base/list.h"
#include "common/numeric/vector.h"

/* A guess is seldom off by more pages. */
enum { NEAR = 8 };

static size_t memory_of(const page_format *format, const extent *self)
{
    return run_pages(format, self->pages) * (sizeof *self->fences + TIER_BYTES_PER_PAGE) +
           self->filter.size * sizeof *self->filter.words;
}

void extent_erase(const page_format *format, extent *unused)
{
    if (unused->pages.rows > 0)
        format->tier->erase(format->tier, unused->pages.first_page);
    free(unused->fences);
    *unused = (extent){0};
}

static void remove_extent(sorted_rows *sorted, extent *old)
{
    account_subtract(&sorted->account, memory_of(sorted->format, old));
    sorted->rows -= old->pages.rows;
    extent_erase(sorted->format, old);
}

void sorted_rows_free(sorted_rows *sorted)
{
    EACH (old, &sorted->extents)
        remove_extent(sorted, old);
    slab_free(&sorted->extents.slab, &sorted->account);
    sorted->extents.count = 0;
    ASSERT(sorted->account.bytes == 0);
}

/* Returns the place of the first extent that does not end before `hash`. */
static size_t seek_extent(const sorted_rows *sorted, uint64_t hash)
{
    size_t place;
    list_search(&sorted->extents, place, item, item->range.last < hash);
    return place;
}

/* Hashes are spread evenly, so interpolation comes close. */
static uint32_t guess_page(const page_format *format, const extent *self, uint64_t hash)
{
    uint64_t page = (hash - MIN(self->first_hash, hash)) / self->page_span;
    return (uint32_t)MIN(page, (uint64_t)run_pages(format, self->pages) - 1);
}

/* Returns the last page that does not begin after `hash`, or else the first. */
static uint32_t seek_page(const page_format *format, const extent *self, uint64_t hash)
{
    uint32_t guess = guess_page(format, self, hash);
    uint32_t end = run_pages(format, self->pages);
    uint32_t page = guess > NEAR && self->fences[guess - NEAR] <= hash ? guess - NEAR : 0;
    if (guess + NEAR < end && self->fences[guess + NEAR] > hash)
        end = guess + NEAR;
    for (uint32_t count = end - page; count > 1; count -= count / 2)
        page += self->fences[page + count / 2] <= hash ? count / 2 : 0;
    return page;
}

/* The hashes of an extent begin alike, so the filter mixes them once more. */
static uint64_t filter_hash(uint64_t hash)
{
    return hash_key(hash);
}

bool sorted_rows_locate(const sorted_rows *sorted, uint64_t key, page_read *read)
{
    uint64_t hash = hash_key(key);
    size_t place = seek_extent(sorted, hash);
    if (place == sorted->extents.count)
        return false;
    const extent *found = &sorted->extents.items[place];
    if (hash < found->range.first ||
        (found->filter.size > 0 && !bloom_may_have(&found->filter, filter_hash(hash))))
        return false;
    *read = run_read(sorted->format, found->pages, seek_page(sorted->format, found, hash),
                     READ_ROW_IF_THERE, key);
    return true;
}

void sorted_rows_prefetch(const sorted_rows *sorted, uint64_t key)
{
    uint64_t hash = hash_key(key);
    size_t place = seek_extent(sorted, hash);
    if (place == sorted->extents.count)
        return;
    const extent *found = &sorted->extents.items[place];
    uint32_t guess = guess_page(sorted->format, found, hash);
    uint32_t first = guess - MIN(guess, (uint32_t)NEAR);
    uint32_t end = MIN(guess + NEAR + 1, run_pages(sorted->format, found->pages));
    prefetch_row(found->fences + first, (end - first) * sizeof *found->fences);
    prefetch_line(found->filter.words + probe_first(filter_hash(hash), found->filter.size));
}

page_count sorted_rows_list(const sorted_rows *sorted, hash_range *range, size_t most,
                            page_read *reads)
{
    ASSERT(most > 0);
    const page_format *format = sorted->format;
    page_count count = {0};
    for (size_t place = seek_extent(sorted, range->first); place < sorted->extents.count; place++) {
        const extent *next = &sorted->extents.items[place];
        uint64_t least = MAX(range->first, next->range.first);
        uint32_t pages = run_pages(format, next->pages);
        for (uint32_t page = seek_page(format, next, least); page < pages; page++) {
            uint64_t start = MAX(next->fences[page], least);
            if (start <= range->last && count.rows >= most)
                range->last = start - 1;
            if (start > range->last)
                return count;
            page_read read = run_read(format, next->pages, page, READ_PAGE, least);
            if (reads)
                reads[count.pages] = read;
            count.pages++;
            count.rows += read.page_rows;
        }
    }
    return count;
}

corf_status extent_write(const page_format *format, const char *records, const hashed_item *order,
                         size_t count, size_t filter_bits, extent *result)
{
    *result = (extent){.range = result->range};
    size_t pages = divide_up(count, format->rows);
    if (pages == 0)
        return CORF_OK;
    size_t words = divide_up(count * filter_bits, 64);
    uint64_t *fences = calloc(pages + words, sizeof *fences);
    if (!fences)
        return fail_no_memory();
    bloom_filter filter = {fences + pages, words};
    for (size_t page = 0; page < pages; page++)
        fences[page] = order[page * format->rows].hash;
    for (size_t i = 0; words > 0 && i < count; i++)
        bloom_add(&filter, filter_hash(order[i].hash));
    page_run run;
    corf_status status = run_write(format, records, order, count, &run);
    uint64_t span = MAX((order[count - 1].hash - order[0].hash) / pages, UINT64_C(1));
    if (status == CORF_OK)
        *result = (extent){result->range, run, order[0].hash, span, fences, filter};
    else
        free(fences);
    return status;
}

corf_status sorted_rows_replace(sorted_rows *sorted, extent *fresh)
{
    __auto_type list = &sorted->extents;
    if (!slab_reserve(&list->slab, slab_list_bytes(list, list->count + 1), &sorted->account)) {
        extent_erase(sorted->format, fresh);
        return fail_no_memory();
    }
    hash_range range = fresh->range;
    size_t first = seek_extent(sorted, range.first);
    ASSERT(first == list->count || list->items[first].range.first >= range.first);
    size_t end = first;
    while (end < list->count && list->items[end].range.last <= range.last)
        remove_extent(sorted, &list->items[end++]);
    if (end < list->count)
        list->items[end].range.first = MAX(list->items[end].range.first, range.last + 1);
    size_t added = fresh->pages.rows > 0;
    memmove(list->items + first + added, list->items + end, (list->count - end) * sizeof *fresh);
    list->count += first + added - end;
    if (added) {
        list->items[first] = *fresh;
        account_add(&sorted->account, memory_of(sorted->format, fresh));
        sorted->rows += fresh->pages.rows;
    }
    *fresh = (extent){0};
    return CORF_OK;
}
