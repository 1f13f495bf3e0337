#include "kvstore/tier/row_log.h"

#include "common/base/list.h"
#include "common/numeric/vector.h"

enum { POSITION_MASK = INT32_MAX, AHEAD = 16 };

corf_status row_log_init(row_log *log, const page_format *format, account *parent)
{
    *log = (row_log){.format = format, .account = {.parent = parent}};
    return index_init(&log->index, &log->entries.slab, sizeof(log_entry), &log->account);
}

static size_t tier_memory(const row_log *log, page_run pages)
{
    return (size_t)run_pages(log->format, pages) * TIER_BYTES_PER_PAGE;
}

static void erase_run(row_log *log, const log_run *run)
{
    log->format->tier->erase(log->format->tier, run->pages.first_page);
    account_subtract(&log->account, tier_memory(log, run->pages));
    log->rows -= run->pages.rows;
}

void row_log_free(row_log *log)
{
    EACH (run, &log->runs)
        erase_run(log, run);
    slab_free(&log->runs.slab, &log->account);
    slab_free(&log->entries.slab, &log->account);
    index_free(&log->index);
    ASSERT(log->account.bytes == 0);
    *log = (row_log){0};
}

const log_entry *row_log_find(const row_log *log, uint64_t key)
{
    uint32_t place = index_find(&log->index, key);
    return place != NO_ROW ? &log->entries.items[place] : NULL;
}

static log_run *run_at(const row_log *log, uint32_t position)
{
    ASSERT(position != TOMBSTONE && log->runs.count > 0);
    uint64_t start = log->runs.items[0].position;
    uint64_t wanted = start + ((position - start) & POSITION_MASK);
    size_t after;
    list_search(&log->runs, after, run, run->position <= wanted);
    return &log->runs.items[after - 1];
}

page_read row_log_locate(const row_log *log, log_entry entry)
{
    const log_run *run = run_at(log, entry.position);
    uint32_t place = (entry.position - run->position) & POSITION_MASK;
    return run_read(log->format, run->pages, place, READ_ROW, entry.key);
}

corf_status row_log_add_run(row_log *log, page_run pages, uint64_t birth)
{
    log_run run = {.pages = pages, .position = log->end, .birth = birth};
    uint64_t end = log->end + run_pages(log->format, pages);
    corf_status status = CORF_OK;
    if (log->runs.count > 0 && end - log->runs.items[0].position > POSITION_MASK)
        status = fail(CORF_LIMIT, "a server thread's log holds at most 2^31 pages of a table");
    else if (!slab_list_push(&log->runs, run, &log->account))
        status = fail_no_memory();
    if (status != CORF_OK) {
        log->format->tier->erase(log->format->tier, pages.first_page);
        return status;
    }
    account_add(&log->account, tier_memory(log, pages));
    log->rows += pages.rows;
    log->end = end;
    return CORF_OK;
}

uint32_t row_log_position(const row_log *log, size_t place)
{
    const log_run *last = &log->runs.items[log->runs.count - 1];
    return (last->position + place / log->format->rows) & POSITION_MASK;
}

static void count_entry(row_log *log, uint32_t position, int change)
{
    if (position != TOMBSTONE)
        run_at(log, position)->live += (uint32_t)change;
}

corf_status row_log_put(row_log *log, log_entry entry)
{
    uint32_t place = index_find(&log->index, entry.key);
    if (place != NO_ROW) {
        count_entry(log, log->entries.items[place].position, -1);
    } else {
        size_t count = log->entries.count + 1;
        if (count >= NO_ROW - 1 ||
            !slab_reserve(&log->entries.slab, count * sizeof entry, &log->account))
            return fail_no_memory();
        TRY(index_insert(&log->index, entry.key, (uint32_t)log->entries.count));
        place = (uint32_t)log->entries.count++;
    }
    log->entries.items[place] = entry;
    count_entry(log, entry.position, 1);
    return CORF_OK;
}

void row_log_forget(row_log *log, log_entry entry)
{
    log_entry *entries = log->entries.items;
    uint32_t place = index_find(&log->index, entry.key);
    if (place == NO_ROW || entries[place].position != entry.position)
        return;
    count_entry(log, entry.position, -1);
    index_remove(&log->index, entry.key, place);
    uint32_t last = (uint32_t)--log->entries.count;
    if (place != last) {
        index_move(&log->index, entries[last].key, last, place);
        entries[place] = entries[last];
    }
    if (last > AHEAD)
        index_prefetch(&log->index, entries[last - AHEAD].key);
}

void row_log_trim(row_log *log)
{
    size_t kept = 0;
    for (size_t i = 0; i < log->runs.count; i++) {
        if (log->runs.items[i].live > 0)
            log->runs.items[kept++] = log->runs.items[i];
        else
            erase_run(log, &log->runs.items[i]);
    }
    log->runs.count = kept;
    slab_list_trim(&log->runs, &log->account);
    slab_list_trim(&log->entries, &log->account);
}

size_t row_log_list(const row_log *log, hash_range *range, size_t most, hashed_item *items)
{
    ASSERT(most > 0);
    size_t count = 0;
    hash_range segment;
    for (uint64_t next = range->first;; next = segment.last + 1) {
        uint32_t places[SEGMENT_ROWS];
        size_t listed = index_list_segment(&log->index, next, places, &segment);
        for (size_t i = 0; i < listed; i++) {
            if (i + AHEAD < listed)
                prefetch_line(&log->entries.items[places[i + AHEAD]]);
            items[count] = (hashed_item){hash_key(log->entries.items[places[i]].key), places[i]};
            count += hash_range_has(*range, items[count].hash);
        }
        if (count >= most || segment.last >= range->last)
            break;
    }
    range->last = MIN(range->last, segment.last);
    hash_sort(items, count);
    return count;
}
