#include "kvstore/tier/transfer.h"

#include <string.h>

enum { READ_BYTES = sizeof(page_read) + sizeof(uint64_t) + sizeof(uint32_t) };

static size_t bytes_for(const cold_rows *cold, size_t records, size_t reads)
{
    return sizeof(tier_transfer) + sizeof(uint32_t) + reads * READ_BYTES +
           records * (sizeof(hashed_item) + cold->records->record_bytes);
}

size_t transfer_capacity(const cold_rows *cold, unsigned share, size_t most_bytes, bool with_reads)
{
    /* The pool's buffers come in powers of two. */
    uint64_t wanted = MIN(cold->context->budget->limit / share, (uint64_t)most_bytes);
    size_t bytes = (size_t)1 << (63 - __builtin_clzll(wanted | 1));
    size_t fixed = bytes_for(cold, 0, 0);
    size_t each = bytes_for(cold, 1, with_reads) - fixed;
    return bytes > fixed + each ? (bytes - fixed) / each : 1;
}

tier_transfer *transfer_new(cold_rows *cold, size_t records, size_t reads)
{
    ASSERT(reads <= records);
    buffer *memory = buffer_take(cold->context->buffers, bytes_for(cold, records, reads));
    if (!memory)
        return NULL;
    account_add(&cold->context->budget->total, memory->capacity);
    tier_transfer *transfer = (void *)memory->data;
    *transfer = (tier_transfer){
        .memory = memory,
        .cold = cold,
        .format = page_format_of(cold->context->tier, cold->records->record_bytes),
        .capacity = records,
        .order = (void *)(transfer + 1),
    };
    transfer->records = (void *)(transfer->order + records);
    transfer->reads = (void *)transfer_record(transfer, records);
    transfer->pages = (void *)(transfer->reads + reads);
    transfer->starts = (void *)(transfer->pages + reads);
    return transfer;
}

void transfer_free(tier_transfer *transfer)
{
    if (!transfer)
        return;
    account_subtract(&transfer->cold->context->budget->total, transfer->memory->capacity);
    buffer_drop(transfer->memory);
}

void transfer_add_read(tier_transfer *transfer, page_read read)
{
    read.slot = (uint32_t)transfer->count;
    transfer->count += read.kind == READ_PAGE ? read.page_rows : 1;
    transfer->reads[transfer->read_count++] = read;
}

void transfer_add_row(tier_transfer *transfer, const row_header *record)
{
    const record_set *records = transfer->cold->records;
    size_t used = records->header_bytes + records->row_bytes;
    row_header *copy = transfer_record(transfer, transfer->count);
    memcpy(copy, record, used);
    memset((char *)copy + used, 0, records->record_bytes - used);
    copy->flags = ROW_SPILLED;
    transfer->order[transfer->count] = (hashed_item){hash_key(record->key), transfer->count};
    transfer->count++;
}

static corf_status take_page(void *context, size_t place, const void *page, size_t size)
{
    const tier_transfer *transfer = context;
    const hashed_item *item = &transfer->order[transfer->starts[place]];
    size_t rows = transfer->reads[item->value].page_rows;
    TRY(page_check(item->hash, page, size, page_bytes(&transfer->format, rows)));
    for (; item < &transfer->order[transfer->starts[place + 1]]; item++)
        TRY(page_extract(&transfer->format, &transfer->reads[item->value], page,
                         transfer->records));
    return CORF_OK;
}

corf_status transfer_read(tier_transfer *transfer)
{
    ASSERT(transfer->count <= transfer->capacity);
    hashed_item *order = transfer->order;
    for (size_t i = 0; i < transfer->read_count; i++)
        order[i] = (hashed_item){transfer->reads[i].page, i};
    hash_sort(order, transfer->read_count);
    size_t pages = 0;
    for (size_t i = 0; i < transfer->read_count; i++) {
        if (i > 0 && order[i].hash == order[i - 1].hash)
            continue;
        transfer->pages[pages] = order[i].hash;
        transfer->starts[pages++] = (uint32_t)i;
    }
    transfer->starts[pages] = (uint32_t)transfer->read_count;
    const page_format *format = &transfer->format;
    page_sink sink = {transfer->pages, pages, page_bytes(format, format->rows), take_page,
                      transfer};
    return pages > 0 ? format->tier->read(format->tier, &sink) : CORF_OK;
}

corf_status transfer_write(tier_transfer *transfer)
{
    ASSERT(transfer->count <= transfer->capacity);
    hash_sort(transfer->order, transfer->count);
    return run_write(&transfer->format, transfer->records, transfer->order, transfer->count,
                     &transfer->written);
}

corf_status transfer_queue_new(const char *name, void (*run)(void *context, work_item *item),
                               void (*wake)(void *context), void *context, work_queue **queue)
{
    work_queue_config config = {
        .thread_name = wake ? name : NULL, .run = run, .wake = wake, .wake_context = context};
    return work_queue_new(&config, queue);
}
