#include "server/replication/successors.h"

#include "common/base/text.h"

enum { PROBES_BEFORE_REPORT = 2, REFUSALS_BEFORE_REPORT = 2 };

/* The writers' windows bound the bytes in flight. A bound here could deadlock chains that form a
 * ring, with each window full of entries that wait for room in the next. */
static const window_limits limits = {.messages = 1024, .bytes = SIZE_MAX, .patience = SECOND};

void packed_entry_drop(packed_entry *entry)
{
    slice_drop(&entry->header);
    payload_drop(&entry->payload);
}

void entry_list_clear(entry_list *list)
{
    EACH (entry, list)
        packed_entry_drop(entry);
    free(list->items);
    *list = (entry_list){0};
}

corf_status successors_add(successor_set *self, const Wire__Shard *shard, peer_id *peer)
{
    if (shard->server == 0)
        return malformed("a chain of the map has a shard of no server");
    *peer = self->list.count + 1;
    EACH (next, &self->list) {
        if (next->id.server == shard->server && next->id.worker == shard->worker) {
            *peer = next->peer;
            return CORF_OK;
        }
        if (next->id.server == 0)
            *peer = next->peer;
    }
    if (*peer > self->list.count && !list_push(&self->list, (successor){0}))
        return fail_no_memory();
    successor *next = successors_at(self, *peer);
    *next = (successor){.id = {shard->server, shard->worker}, .peer = *peer};
    TEXT_COPY(next->address, shard->address);
    return CORF_OK;
}

void successors_remove(successor_set *self, successor *next)
{
    outbox_hang_up(self->context->out, next->peer);
    entry_list_clear(&next->queue);
    *next = (successor){.peer = next->peer};
}

void successors_flush(successor_set *self, successor *next)
{
    const shard_context *context = self->context;
    window *window = &next->window;
    ASSERT(window->messages <= next->queue.count);
    while (window->messages < next->queue.count && window_has_room(window, &limits)) {
        packed_entry *entry = &next->queue.items[window->messages];
        entry->mark = window_add(window, &limits, 0, context->now);
        Wire__RpcHeader rpc = WIRE__RPC_HEADER__INIT;
        rpc.id = entry->id;
        rpc.transmission = window->transmission;
        rpc.position = context->position;
        rpc.fragments = (uint32_t)entry->payload.fragment_count;
        Wire__Replicate message = WIRE__REPLICATE__INIT;
        message.rpc = &rpc;
        message.worker = context->config.worker;
        message.entry = (ProtobufCBinaryData){entry->header.size, (uint8_t *)entry->header.data};
        Wire__Envelope envelope = ENVELOPE(REPLICATE, replicate, &message);
        envelope.to = next->id.server;
        outbox_send(context->out, &envelope,
                    (packet){.peer = next->peer,
                             .address = next->address,
                             .frames = {entry->payload.segments, entry->payload.keys,
                                        entry->payload.values},
                             .frame_count = 3});
    }
}

static size_t snapshot_bytes(const packed_entry *entry)
{
    return is_snapshot_part(entry->kind) ? entry->payload.values.size : 0;
}

void successors_send(successor_set *self, peer_id peer, const packed_entry *entry)
{
    successor *next = successors_at(self, peer);
    ASSERT(next->id.server != 0);
    if (!list_room(&next->queue, 1)) {
        context_break(self->context, fail_no_memory());
        return;
    }
    next->queue.items[next->queue.count++] =
        (packed_entry){.kind = entry->kind,
                       .header = slice_hold(entry->header),
                       .payload = payload_hold(&entry->payload),
                       .growth = entry->growth,
                       .id = ++self->last_id};
    next->growth += entry->growth;
    next->snapshot_bytes += snapshot_bytes(entry);
    successors_flush(self, next);
}

static void take_probe_reply(successor_set *self, successor *next, const Wire__Reply *reply,
                             const packet *received)
{
    bool has_lost = false;
    for (size_t i = 0; i < next->window.messages && !has_lost; i++)
        has_lost = window_has_lost(&next->window, reply, received, next->queue.items[i].id,
                                   next->queue.items[i].mark);
    if (!has_lost)
        next->refusals = 0;
    else if (window_may_repeat(&next->window, &limits, self->context->now))
        window_go_back(&next->window);
    successors_flush(self, next);
}

const packed_entry *successors_receive(successor_set *self, successor *next, const packet *received,
                                       const Wire__Reply *reply)
{
    /* Bytes that are crossing the connection count as a sign of life. */
    if (received->event == PACKET_MOVING)
        window_hear(&next->window);
    if (reply == NULL)
        return NULL;
    if (reply->refusal == NULL)
        window_hear(&next->window);
    if (window_take_probe_reply(&next->window, reply)) {
        take_probe_reply(self, next, reply, received);
        return NULL;
    }
    EACH (entry, &next->queue) {
        if (entry->id != reply->id)
            continue;
        /* After a refusal, the entry stays in the queue. Either the coordinator has a new map for
         * this shard, or it will hear from successors_unreachable(). */
        bool is_refused = reply->refusal != NULL || reply->redirect;
        if (entry == next->queue.items)
            next->refusals = is_refused ? next->refusals + 1 : 0;
        if (!is_refused && reply->nack && reply->transmission == next->window.transmission) {
            window_go_back(&next->window);
            successors_flush(self, next);
        }
        return entry;
    }
    return NULL;
}

static packed_entry subtract(successor *next, const packed_entry *entry)
{
    ASSERT(entry->growth <= next->growth && snapshot_bytes(entry) <= next->snapshot_bytes);
    next->growth -= entry->growth;
    next->snapshot_bytes -= snapshot_bytes(entry);
    return *entry;
}

packed_entry successors_dequeue(successor_set *self, successor *next, const packed_entry *entry)
{
    size_t place = (size_t)(entry - next->queue.items);
    ASSERT(place < next->queue.count);
    packed_entry removed = subtract(next, entry);
    list_remove(&next->queue, place, 1);
    window_remove(&next->window, place < next->window.messages, 0);
    if (place == 0)
        window_advance(&next->window, &limits, self->context->now);
    return removed;
}

corf_status successors_recall(successor_set *self, successor *next, size_t kept,
                              entry_list *recalled)
{
    ASSERT(kept <= next->queue.count);
    if (!list_room(recalled, next->queue.count - kept))
        return fail_no_memory();
    for (size_t i = kept; i < next->queue.count; i++)
        recalled->items[recalled->count++] = subtract(next, &next->queue.items[i]);
    next->queue.count = kept;
    if (next->window.messages > kept) {
        window_remove(&next->window, next->window.messages - kept, 0);
        window_drain(&next->window, self->context->now);
    }
    if (kept == 0)
        next->refusals = 0;
    return CORF_OK;
}

nanoseconds successors_tick(successor_set *self)
{
    const shard_context *context = self->context;
    nanoseconds due = NEVER;
    EACH (next, &self->list) {
        if (!window_is_waiting(&next->window))
            continue;
        if (context->now >= next->window.probe_at)
            window_probe_shard(&next->window, &limits, context->out, next->id.server, 0,
                               (packet){.peer = next->peer, .address = next->address},
                               context->now);
        due = MIN(due, next->window.probe_at);
    }
    return due;
}

uint64_t successors_unreachable(const successor_set *self)
{
    EACH (next, &self->list)
        if (next->queue.count > 0 && (next->window.silence >= PROBES_BEFORE_REPORT ||
                                      next->refusals >= REFUSALS_BEFORE_REPORT))
            return next->id.server;
    return 0;
}

void successors_clear(successor_set *self)
{
    EACH (next, &self->list) {
        entry_list_clear(&next->queue);
        window_go_back(&next->window);
        next->growth = next->snapshot_bytes = 0;
    }
}
