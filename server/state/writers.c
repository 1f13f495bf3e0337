/* The communicators that may write to a shard. The journal admits and retires them, so an evicted
 * one is refused, and a departed one costs nothing. */
#include "common/hash.h"
#include "server/state.h"

static size_t place_of(const shard *self, uint64_t incarnation)
{
    size_t place;
    list_search(&self->writers, place, one, one->incarnation < incarnation);
    return place;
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
    if (writers_find(self, incarnation) != NULL)
        return CORF_OK; /* this is for a server that has just begun */
    writer admitted = {.incarnation = incarnation,
                       .numbers = calloc(self->partitions, sizeof *admitted.numbers)};
    size_t place = place_of(self, incarnation);
    if (admitted.numbers == NULL || !list_insert(&self->writers, place, admitted)) {
        free(admitted.numbers);
        return fail_no_memory();
    }
    return CORF_OK;
}

static void writer_free(shard *self, writer *gone)
{
    writer_unstage(self, gone, UINT64_MAX, NULL);
    writer_forget_spent(gone, UINT64_MAX);
    kept_keys_free(self, gone);
    free(gone->staged.items);
    free(gone->spent.items);
    free(gone->numbers);
}

void writers_retire(shard *self, uint64_t incarnation)
{
    writer *retired = writers_find(self, incarnation);
    if (retired == NULL || retired->retired != 0)
        return;
    retired->retired = self->position;
    self->retiring++;
    scans_close(self, incarnation, UINT64_MAX);
    writers_purge(self);
}

void writers_purge(shard *self)
{
    uint64_t oldest_commit = self->commits.count > 0 ? self->commits.items[0].position : UINT64_MAX;
    for (size_t i = self->writers.count; self->retiring > 0 && i-- > 0;) {
        writer *one = &self->writers.items[i];
        if (one->retired == 0 || one->retired > oldest_commit)
            continue;
        writer_free(self, one);
        list_remove(&self->writers, i, 1);
        self->retiring--;
    }
}

void writers_forget(shard *self, const bool *mask)
{
    EACH (one, &self->writers) {
        writer_unstage(self, one, UINT64_MAX, mask);
        for (uint32_t partition = 0; partition < self->partitions; partition++)
            if (mask == NULL || mask[partition])
                one->numbers[partition] = 0;
    }
}

void writers_free(shard *self)
{
    EACH (one, &self->writers)
        writer_free(self, one);
    free(self->writers.items);
}

corf_status writer_stage(writer *by, const Wire__Write *write, uint32_t table, parcel part,
                         uint64_t room)
{
    if (!list_room(&by->staged, part.run_count))
        return fail_no_memory();
    while (part.run_count > 0) {
        parcel one = parcel_take(&part, 1);
        by->staged.items[by->staged.count++] = (staged){.contribution = write->contribution,
                                                        .serial = write->serial,
                                                        .table = table,
                                                        .partition = parcel_runs(&one)->partition,
                                                        .kind = write->kind,
                                                        .lr = write->lr,
                                                        .keys = slice_hold(one.keys),
                                                        .values = slice_hold(one.values),
                                                        .room = part.run_count == 0 ? room : 0};
    }
    return CORF_OK;
}

bool writers_recount(shard *self)
{
    bool any = false;
    EACH (by, &self->writers)
        EACH (part, &by->staged) {
            if (part->is_recounted)
                continue;
            part->room = store_recount(self->tables.items[part->table]->rows, part->keys.data,
                                       part->keys.size / sizeof(uint64_t), part->room);
            any = part->is_recounted = true;
        }
    return any;
}

void writer_unstage(shard *self, writer *from, uint64_t contribution, const bool *mask)
{
    size_t kept = 0;
    for (size_t i = 0; i < from->staged.count; i++) {
        staged *part = &from->staged.items[i];
        if (part->contribution > contribution || (mask != NULL && !mask[part->partition])) {
            from->staged.items[kept++] = *part;
            continue;
        }
        slice_drop(&part->keys);
        slice_drop(&part->values);
        if (part->room != 0)
            store_release(self->store, part->room);
    }
    from->staged.count = kept;
}

void writer_note_overflow(shard *self, writer *by, store_overflow found)
{
    /* Every copy comes to the same result, and the head speaks for them. */
    if (by == NULL || found.table == NULL ||
        !self->heads[partition_of_key(found.key, self->partitions)])
        return;
    by->overflows++;
    by->overflow_table = shard_table_number(self, found.table);
    by->overflow_key = found.key;
}

void writer_tell_of_overflow(const shard *self, request *asked)
{
    const writer *by = asked->writer;
    if (by == NULL || by->overflows == 0)
        return;
    const table_spec *spec = &self->tables.items[by->overflow_table]->spec;
    asked->overflow = wire_refusal(table_spec_overflow(spec, by->overflow_key));
    asked->reply.overflow = &asked->overflow;
    asked->reply.overflows = by->overflows;
}

const spent *writer_find_spent(const writer *by, uint64_t serial)
{
    EACH (one, &by->spent)
        if (one->serial == serial)
            return one;
    return NULL;
}

corf_status writer_spend(writer *by, uint64_t serial, const Wire__Refusal *refusal)
{
    if (refusal == NULL || writer_find_spent(by, serial) != NULL)
        return CORF_OK;
    spent noted = {serial, status_from_wire(refusal->status), strdup(refusal->text)};
    if (noted.text != NULL && list_push(&by->spent, noted))
        return CORF_OK;
    free(noted.text);
    return fail_no_memory();
}

void writer_forget_spent(writer *by, uint64_t before_serial)
{
    for (size_t i = by->spent.count; i-- > 0;) {
        if (by->spent.items[i].serial < before_serial) {
            free(by->spent.items[i].text);
            list_remove(&by->spent, i, 1);
        }
    }
}
