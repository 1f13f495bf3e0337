#include "kvstore/tier/transfer.h"

tier_transfer *transfer_new(cold_rows *cold, size_t capacity, bool is_write, uint64_t fetch)
{
    size_t key_bytes = sizeof(tier_entry) + sizeof(uint64_t) + cold->records->record_bytes;
    size_t bytes = sizeof(tier_transfer) + capacity * key_bytes;
    tier_transfer *transfer = malloc(bytes);
    if (!transfer)
        return NULL;
    account_add(&cold->budget->total, bytes);
    *transfer = (tier_transfer){
        .cold = cold, .is_write = is_write, .fetch = fetch, .capacity = capacity, .bytes = bytes};
    transfer->entries = (void *)(transfer + 1);
    transfer->keys = (void *)(transfer->entries + capacity);
    transfer->records = (void *)(transfer->keys + capacity);
    return transfer;
}

void transfer_free(tier_transfer *transfer)
{
    account_free(&transfer->cold->budget->total, transfer, transfer->bytes);
}

char *transfer_add(tier_transfer *transfer, uint64_t key, bool is_delete)
{
    const cold_rows *cold = transfer->cold;
    size_t place = transfer->count++;
    void *record = is_delete ? NULL : record_in(cold->records, transfer->records, place);
    transfer->keys[place] = key;
    transfer->entries[place] = cold_rows_entry(cold, hash_key(key), record);
    return record;
}

void transfer_run(tier_transfer *transfer)
{
    ASSERT(transfer->count > 0 && transfer->count <= transfer->capacity);
    tier *tier = transfer->cold->tier;
    corf_status status = transfer->is_write ? tier->write(tier, transfer->entries, transfer->count)
                                            : tier->read(tier, transfer->entries, transfer->count);
    if (status != CORF_OK)
        failure_keep(&transfer->failure, status);
}

static void run_item(void *context, work_item *item)
{
    (void)context;
    transfer_run((tier_transfer *)item);
}

corf_status transfer_queue_new(void (*wake)(void *context), void *context, work_queue **queue)
{
    work_queue_config config = {.thread_name = wake ? "corf-tier" : NULL,
                                .run = run_item,
                                .wake = wake,
                                .wake_context = context};
    return work_queue_new(&config, queue);
}

void transfer_queue_free(work_queue *queue)
{
    for (work_item *item; queue && (item = work_queue_collect(queue, true));)
        transfer_free((tier_transfer *)item);
    work_queue_free(queue);
}
