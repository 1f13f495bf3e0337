#include "server/state/writers.h"

#include "common/base/hash.h"

static size_t place_of(const writer_set *self, uint64_t incarnation)
{
    size_t place;
    list_search(&self->list, place, writer, writer->incarnation < incarnation);
    return place;
}

writer *writers_find(const writer_set *self, uint64_t incarnation)
{
    size_t place = place_of(self, incarnation);
    if (place == self->list.count || self->list.items[place].incarnation != incarnation)
        return NULL;
    return &self->list.items[place];
}

corf_status writers_admit(writer_set *self, uint64_t incarnation)
{
    if (writers_find(self, incarnation) != NULL)
        return CORF_OK;
    uint64_t *sequences = calloc(self->tables->partitions, sizeof *sequences);
    writer newcomer = {.incarnation = incarnation, .sequences = sequences};
    size_t place = place_of(self, incarnation);
    if (sequences == NULL || !list_insert(&self->list, place, newcomer)) {
        free(sequences);
        return fail_no_memory();
    }
    return CORF_OK;
}

bool writers_retire(writer_set *self, uint64_t incarnation, uint64_t position)
{
    writer *writer = writers_find(self, incarnation);
    if (writer == NULL || writer->retired_at != 0)
        return false;
    writer->retired_at = position;
    self->retired++;
    return true;
}

static void free_writer(writer_set *self, writer *writer)
{
    writers_unstage(self, writer, UINT64_MAX, NULL);
    key_cache_forget(&self->keys, writer->incarnation);
    EACH (rejection, &writer->rejections)
        free(*rejection);
    free(writer->rejections.items);
    free(writer->staged.items);
    free(writer->sequences);
}

void writers_purge(writer_set *self, uint64_t position)
{
    ASSERT(self->retired <= self->list.count);
    for (size_t i = self->list.count; self->retired > 0 && i-- > 0;) {
        writer *writer = &self->list.items[i];
        if (writer->retired_at == 0 || writer->retired_at > position)
            continue;
        free_writer(self, writer);
        list_remove(&self->list, i, 1);
        self->retired--;
    }
}

corf_status writers_forget(writer_set *self, const bool *mask)
{
    EACH (writer, &self->list) {
        if (mask != NULL)
            TRY(writers_divide_staged(self, writer, mask));
        writers_unstage(self, writer, UINT64_MAX, mask);
        for (uint32_t partition = 0; partition < self->tables->partitions; partition++) {
            if (mask != NULL && !mask[partition])
                continue;
            writer->sequences[partition] = 0;
            EACH (rejection, &writer->rejections)
                (*rejection)->partitions[partition] = false;
        }
    }
    return CORF_OK;
}

void writers_free(writer_set *self)
{
    EACH (writer, &self->list)
        free_writer(self, writer);
    ASSERT(self->keys.list.count == 0 && self->keys.bytes == 0);
    free(self->keys.list.items);
    free(self->list.items);
}

static rejected_write *find_rejection(const writer *self, uint64_t serial)
{
    EACH (rejection, &self->rejections)
        if ((*rejection)->message.serial == serial)
            return *rejection;
    return NULL;
}

Wire__RejectedWrite *writer_find_rejection(const writer *self, uint64_t serial,
                                           const payload *payload)
{
    rejected_write *rejection = find_rejection(self, serial);
    if (rejection != NULL)
        EACH_SEGMENT (segment, payload)
            if (rejection->partitions[segment->partition])
                return &rejection->message;
    return NULL;
}

/* Does nothing without a reason. */
static corf_status reject(writer_set *self, writer *writer, uint64_t serial,
                          const Wire__Refusal *reason, const payload *payload)
{
    if (reason == NULL)
        return CORF_OK;
    rejected_write *rejection = find_rejection(writer, serial);
    if (rejection == NULL) {
        size_t text_at = sizeof *rejection + self->tables->partitions * sizeof(bool);
        size_t text_size = strlen(reason->text) + 1;
        if (!list_room(&writer->rejections, 1) || !(rejection = calloc(1, text_at + text_size)))
            return fail_no_memory();
        wire__rejected_write__init(&rejection->message);
        rejection->message.serial = serial;
        rejection->message.reason = &rejection->reason;
        rejection->reason = wire_refusal(status_from_wire(reason->status));
        rejection->reason.text = memcpy((char *)rejection + text_at, reason->text, text_size);
        writer->rejections.items[writer->rejections.count++] = rejection;
    }
    payload_mark(payload, rejection->partitions);
    return CORF_OK;
}

corf_status writers_count_write(writer_set *self, writer *writer, const Wire__LogEntry *entry,
                                const payload *payload)
{
    /* A rejected write uses up its numbers too. Otherwise the gap would block all later writes. */
    EACH_SEGMENT (segment, payload)
        writer->sequences[segment->partition]++;
    for (size_t i = writer->rejections.count; i-- > 0;) {
        if (writer->rejections.items[i]->message.serial < entry->write->oldest_serial) {
            free(writer->rejections.items[i]);
            list_remove(&writer->rejections, i, 1);
        }
    }
    for (size_t i = 0; i < entry->n_rejections; i++)
        TRY(reject(self, writer, entry->rejections[i]->serial, entry->rejections[i]->reason,
                   payload));
    return CORF_OK;
}

void writer_note_overflow(writer *self, const shard_table *table, uint64_t key)
{
    self->overflows++;
    self->overflow_table = table;
    self->overflow_key = key;
}

static void find_partitions(staged_push *push, uint32_t partitions)
{
    const uint64_t *keys = push->keys.data;
    ASSERT(push->keys.size > 0);
    push->first_partition = partition_of_key(keys[0], partitions);
    push->last_partition = partition_of_key(keys[push->keys.size / sizeof *keys - 1], partitions);
}

corf_status writers_stage(writer_set *self, writer *writer, const Wire__Write *write,
                          const table_payload *part, uint64_t room)
{
    if (!list_room(&writer->staged, 1))
        return fail_no_memory();
    staged_push *push = &writer->staged.items[writer->staged.count++];
    *push = (staged_push){.contribution = write->contribution,
                          .serial = part->fragment->serial,
                          .table = tables_at(self->tables, part->fragment->table),
                          .kind = write->kind,
                          .lr = part->fragment->lr,
                          .keys = slice_hold(part->keys),
                          .values = slice_hold(part->values),
                          .lookup = slice_hold(part->lookup),
                          .room = room};
    find_partitions(push, self->tables->partitions);
    return CORF_OK;
}

/* The partition of the push's first key that is on the other side of the mask from its very first,
 * or `partitions` if it has none. */
static uint32_t find_cut(const staged_push *push, const bool *mask, uint32_t partitions)
{
    bool side = mask[push->first_partition];
    if (memchr(mask + push->first_partition, !side,
               push->last_partition - push->first_partition + 1) == NULL)
        return partitions;
    const uint64_t *keys = push->keys.data;
    for (size_t i = 0; i < push->keys.size / sizeof *keys; i++)
        if (mask[partition_of_key(keys[i], partitions)] != side)
            return partition_of_key(keys[i], partitions);
    return partitions;
}

bool staged_push_touches(const staged_push *push, const bool *mask, uint32_t partitions)
{
    return mask[push->first_partition] || find_cut(push, mask, partitions) < partitions;
}

uint64_t writer_count_staged(const writer *self, uint64_t contribution, const bool *mask,
                             uint32_t partitions)
{
    uint64_t staged = 0;
    EACH (push, &self->staged) {
        if (push->contribution != contribution)
            continue;
        const uint64_t *keys = push->keys.data;
        size_t count = push->keys.size / sizeof *keys;
        if (find_cut(push, mask, partitions) == partitions)
            staged += mask[push->first_partition] ? count : 0;
        else
            for (size_t i = 0; i < count; i++)
                staged += mask[partition_of_key(keys[i], partitions)];
    }
    return staged;
}

/* Leaves the keys from that partition on in `rest`, with the room, and returns those before. The
 * result borrows its slices. */
static staged_push cut_before(staged_push *rest, uint32_t partition, uint32_t partitions)
{
    staged_push front = *rest;
    front.room = 0;
    front.lookup = (slice){0};
    payload_narrow(&front.keys, &front.values, 0, partition, partitions);
    payload_narrow(&rest->keys, &rest->values, partition, partitions, partitions);
    find_partitions(&front, partitions);
    find_partitions(rest, partitions);
    return front;
}

corf_status writers_divide_staged(writer_set *self, writer *writer, const bool *mask)
{
    uint32_t partitions = self->tables->partitions;
    size_t cuts = 0;
    EACH (push, &writer->staged) {
        staged_push rest = *push;
        for (uint32_t cut; (cut = find_cut(&rest, mask, partitions)) < partitions; cuts++)
            cut_before(&rest, cut, partitions);
    }
    if (cuts == 0)
        return CORF_OK;
    if (!list_room(&writer->staged, cuts))
        return fail_no_memory();
    /* The pushes move to the end of the list, and their parts fill it from the front. */
    staged_push *next = writer->staged.items;
    const staged_push *old = memmove(next + cuts, next, writer->staged.count * sizeof *next);
    for (size_t i = 0; i < writer->staged.count; i++) {
        staged_push rest = old[i];
        for (uint32_t cut; (cut = find_cut(&rest, mask, partitions)) < partitions; next++) {
            *next = cut_before(&rest, cut, partitions);
            buffer_hold(next->keys.owner);
            buffer_hold(next->values.owner);
        }
        *next++ = rest;
    }
    writer->staged.count += cuts;
    return CORF_OK;
}

void writers_unstage(writer_set *self, writer *writer, uint64_t contribution, const bool *mask)
{
    size_t kept = 0;
    EACH (push, &writer->staged) {
        if (push->contribution > contribution || (mask != NULL && !mask[push->first_partition])) {
            writer->staged.items[kept++] = *push;
            continue;
        }
        ASSERT_RULE(3, push->contribution <= contribution);
        slice_drop(&push->keys);
        slice_drop(&push->values);
        slice_drop(&push->lookup);
        if (push->room != 0)
            store_release(self->tables->store, push->room);
    }
    writer->staged.count = kept;
}

bool writers_recount(writer_set *self)
{
    bool has_recounted = false;
    EACH (writer, &self->list)
        EACH (push, &writer->staged) {
            if (push->is_recounted)
                continue;
            push->room = store_recount(push->table->rows, push->keys.data,
                                       push->keys.size / sizeof(uint64_t), push->room);
            has_recounted = push->is_recounted = true;
        }
    return has_recounted;
}

Wire__WriterState *writer_describe(const writer *self, uint32_t partition, arena *memory)
{
    Wire__WriterState *state = arena_allocate(memory, sizeof *state);
    Wire__RejectedWrite **list = arena_allocate(memory, self->rejections.count * sizeof *list);
    if (state == NULL || list == NULL)
        return NULL;
    wire__writer_state__init(state);
    state->writer = self->incarnation;
    state->sequence = self->sequences[partition];
    state->rejections = list;
    EACH (rejection, &self->rejections)
        if ((*rejection)->partitions[partition])
            list[state->n_rejections++] = &(*rejection)->message;
    return state;
}

corf_status writers_restore(writer_set *self, const Wire__WriterState *state,
                            const payload *payload)
{
    ASSERT(payload->segment_count == 1);
    writer *writer = writers_find(self, state->writer);
    if (writer == NULL)
        return CORF_OK;
    writer->sequences[payload_segments(payload)->partition] = state->sequence;
    for (size_t i = 0; i < state->n_rejections; i++)
        TRY(reject(self, writer, state->rejections[i]->serial, state->rejections[i]->reason,
                   payload));
    return CORF_OK;
}
