/* The communicators that may write to a shard. The journal admits and retires them, so an evicted
 * one is refused, and a departed one costs nothing. */
#include "server/state.h"

static size_t place_of(const shard *self, uint64_t incarnation)
{
    size_t low = 0;
    size_t high = self->writers.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (self->writers.items[middle].incarnation < incarnation)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

writer *writers_find(shard *self, uint64_t incarnation)
{
    size_t place = place_of(self, incarnation);
    if (place == self->writers.count || self->writers.items[place].incarnation != incarnation)
        return NULL;
    return &self->writers.items[place];
}

corf_status writers_admit(shard *self, uint64_t incarnation)
{
    writer admitted = {.incarnation = incarnation,
                       .numbers = calloc(self->partitions, sizeof *admitted.numbers)};
    size_t place = place_of(self, incarnation);
    if (admitted.numbers == NULL || !list_insert(&self->writers, place, admitted)) {
        free(admitted.numbers);
        return fail_no_memory();
    }
    return CORF_OK;
}

void writers_retire(shard *self, uint64_t incarnation)
{
    writer *retired = writers_find(self, incarnation);
    if (retired == NULL)
        return;
    writer_unstage(retired, UINT64_MAX);
    free(retired->staged.items);
    free(retired->numbers);
    free(retired->refusal_text);
    list_remove(&self->writers, (size_t)(retired - self->writers.items), 1);
}

void writer_unstage(writer *from, uint64_t contribution)
{
    size_t kept = 0;
    for (size_t i = 0; i < from->staged.count; i++) {
        staged *part = &from->staged.items[i];
        if (part->contribution > contribution) {
            from->staged.items[kept++] = *part;
        } else {
            slice_drop(&part->keys);
            slice_drop(&part->values);
        }
    }
    from->staged.count = kept;
}
