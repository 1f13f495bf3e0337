#include "server/state/writers.h"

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

void writers_forget(writer_set *self, const bool *mask)
{
    EACH (writer, &self->list) {
        writers_unstage(self, writer, UINT64_MAX, mask);
        for (uint32_t partition = 0; partition < self->tables->partitions; partition++) {
            if (mask != NULL && !mask[partition])
                continue;
            writer->sequences[partition] = 0;
            EACH (rejection, &writer->rejections)
                (*rejection)->partitions[partition] = false;
        }
    }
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

Wire__Refusal *writer_find_rejection(const writer *self, uint64_t serial, const payload *payload)
{
    rejected_write *rejection = find_rejection(self, serial);
    if (rejection != NULL)
        EACH_SEGMENT (segment, payload)
            if (rejection->partitions[segment->partition])
                return &rejection->reason;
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
    return reject(self, writer, entry->write->serial, entry->rejection, payload);
}

bool writer_count_push(writer *self, uint64_t serial)
{
    bool is_new = self->serial != serial;
    self->serial = serial;
    return is_new;
}

void writer_note_overflow(writer *self, const shard_table *table, uint64_t key)
{
    self->overflows++;
    self->overflow_table = table;
    self->overflow_key = key;
}

corf_status writer_stage(writer *self, const Wire__Write *write, shard_table *table,
                         payload payload, uint64_t room)
{
    if (!list_room(&self->staged, payload.segment_count))
        return fail_no_memory();
    while (payload.segment_count > 0) {
        struct payload first = payload_take(&payload, 1);
        self->staged.items[self->staged.count++] =
            (staged_push){.contribution = write->contribution,
                          .serial = write->serial,
                          .table = table,
                          .partition = payload_segments(&first)->partition,
                          .kind = write->kind,
                          .lr = write->lr,
                          .keys = slice_hold(first.keys),
                          .values = slice_hold(first.values),
                          .lookup = slice_hold(first.lookup),
                          .room = payload.segment_count == 0 ? room : 0};
    }
    return CORF_OK;
}

void writers_unstage(writer_set *self, writer *writer, uint64_t contribution, const bool *mask)
{
    size_t kept = 0;
    EACH (push, &writer->staged) {
        if (push->contribution > contribution || (mask != NULL && !mask[push->partition])) {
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
