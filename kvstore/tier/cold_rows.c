#include "kvstore/tier/cold_rows.h"

void cold_rows_free(cold_rows *cold)
{
    if (cold->records->has_spilled)
        cold->tier->erase(cold->tier, cold->space);
    slab_free(&cold->deletes.slab, cold->records->account);
}

bool cold_rows_is_current(const cold_rows *cold, row_header *record)
{
    uint32_t row = index_find(&cold->records->index, record->key);
    bool is_superseded = row != NO_ROW && !(record_at(cold->records, row)->flags & ROW_FETCHING);
    return !is_superseded && !cold_rows_is_evicted(cold, record);
}

void cold_rows_defer_delete(cold_rows *cold, uint64_t key)
{
    /* A record that is never deleted only wastes disk, since its LRU node is gone. */
    (void)slab_list_push(&cold->deletes, key, cold->records->account);
}

bool cold_rows_take_delete(cold_rows *cold, uint64_t *key)
{
    bool is_found = false;
    while (!is_found && cold->deletes.count > 0) {
        *key = cold->deletes.items[--cold->deletes.count];
        /* A key that is in memory again will overwrite or delete its old record itself. */
        is_found = index_find(&cold->records->index, *key) == NO_ROW;
    }
    slab_list_trim(&cold->deletes, cold->records->account);
    return is_found;
}
