#include "communicator/peers.h"

corf_status body_new(corf_comm *comm, size_t size, slice *body, uint8_t **bytes)
{
    buffer *memory = buffer_take(comm->out.pool, size);
    if (memory == NULL)
        return fail_no_memory();
    *body = (slice){memory, memory->data, size};
    *bytes = memory->data;
    return CORF_OK;
}

void letters_append(letters *list, letter *added)
{
    added->next = NULL;
    *(list->first != NULL ? &list->last->next : &list->first) = added;
    list->last = added;
}

letter *letters_remove(letters *list, letter *before)
{
    letter **link = before != NULL ? &before->next : &list->first;
    letter *removed = *link;
    *link = removed->next;
    if (list->last == removed)
        list->last = before;
    return removed;
}

void letters_clear(letters *list)
{
    while (list->first != NULL)
        letter_free(letters_remove(list, NULL));
}

void letter_free(letter *freed)
{
    if (freed == NULL)
        return;
    slice_drop(&freed->body);
    free(freed);
}
