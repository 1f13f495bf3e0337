#include "kvstore/tier/page.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "kvstore/table/records.h"

enum { PAGE_BYTES = 4096 };

page_format page_format_of(tier *tier, size_t record_bytes)
{
    return (page_format){tier, record_bytes, (uint32_t)MAX(PAGE_BYTES / record_bytes, (size_t)1)};
}

void page_seal(uint64_t number, void *page, size_t size)
{
    uint64_t checksum = XXH3_64bits_withSeed(page, size - sizeof checksum, number);
    memcpy((char *)page + size - sizeof checksum, &checksum, sizeof checksum);
}

static corf_status damaged(uint64_t number, const char *how)
{
    return fail(CORF_CORRUPT, "page %" PRIu64 " is damaged: %s", number, how);
}

corf_status page_check(uint64_t number, const void *page, size_t size, size_t expected_size)
{
    uint64_t checksum;
    ASSERT(expected_size >= sizeof checksum);
    if (size != expected_size)
        return damaged(number, "it has the wrong size");
    memcpy(&checksum, (const char *)page + size - sizeof checksum, sizeof checksum);
    if (checksum != XXH3_64bits_withSeed(page, size - sizeof checksum, number))
        return damaged(number, "its checksum does not match");
    return CORF_OK;
}

typedef struct run_source {
    const page_format *format;
    const char *records;
    const hashed_item *order;
    size_t count;
} run_source;

static size_t fill_page(const void *context, size_t place, uint64_t number, void *page)
{
    const run_source *source = context;
    const page_format *format = source->format;
    size_t first = place * format->rows;
    size_t rows = MIN(source->count - first, (size_t)format->rows);
    for (size_t i = 0; i < rows; i++)
        memcpy((char *)page + i * format->record_bytes,
               source->records + source->order[first + i].value * format->record_bytes,
               format->record_bytes);
    page_seal(number, page, page_bytes(format, rows));
    return page_bytes(format, rows);
}

corf_status run_write(const page_format *format, const char *records, const hashed_item *order,
                      size_t count, page_run *run)
{
    ASSERT(count > 0 && count <= UINT32_MAX);
    *run = (page_run){.rows = (uint32_t)count};
    page_source source = {run_pages(format, *run), page_bytes(format, format->rows), fill_page,
                          &(run_source){format, records, order, count}};
    return format->tier->append(format->tier, &source, &run->first_page);
}

static uint64_t key_at(const page_format *format, const char *page, size_t place)
{
    uint64_t key;
    memcpy(&key, page + place * format->record_bytes, sizeof key);
    return key;
}

static void put_placeholder(char *slot, uint64_t key)
{
    memcpy(slot, &(row_header){.key = key, .flags = ROW_PLACEHOLDER}, sizeof(row_header));
}

corf_status page_extract(const page_format *format, const page_read *read, const char *page,
                         char *records)
{
    size_t size = format->record_bytes;
    char *slot = records + read->slot * size;
    if (read->kind == READ_PAGE) {
        memcpy(slot, page, read->page_rows * size);
        for (size_t i = 0;
             i < read->page_rows && hash_key(key_at(format, page, i)) < read->least_hash; i++)
            put_placeholder(slot + i * size, key_at(format, page, i));
        return CORF_OK;
    }
    for (size_t i = 0; i < read->page_rows; i++) {
        if (key_at(format, page, i) == read->key) {
            memcpy(slot, page + i * size, size);
            return CORF_OK;
        }
    }
    put_placeholder(slot, read->key);
    return read->kind == READ_ROW ? damaged(read->page, "it lacks a row") : CORF_OK;
}
