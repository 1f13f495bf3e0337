/* A change is kept, and sent again from the oldest on, until the rest of its chain has it. */
#include "server/state.h"

enum { WINDOW = 1024, ROUNDS_BEFORE_COMPLAINT = 2 };
static const nanoseconds patience = SECOND;

static peer_id peer_of(const shard *self, const successor *next)
{
    return PEER_COORDINATOR + 1 + (peer_id)(next - self->successors.items);
}

static bool is_portion(const relayed *entry)
{
    return entry->kind >= WIRE__CHANGE__KIND__PIECE;
}

static void drop(relayed *entry)
{
    slice_drop(&entry->change);
    parcel_drop(&entry->load);
}

void relay_list_clear(relay_list *list)
{
    EACH (entry, list)
        drop(entry);
    free(list->items);
    *list = (relay_list){0};
}

static void fill_window(shard *self, successor *next)
{
    for (; next->sent < MIN(next->queue.count, WINDOW); next->sent++) {
        const relayed *entry = &next->queue.items[next->sent];
        if (next->sent == 0)
            next->resend_at = self->now + patience;
        Wire__Ticket ticket = WIRE__TICKET__INIT;
        ticket.id = entry->id;
        ticket.round = next->round;
        ticket.position = self->position;
        Wire__Relay relay = WIRE__RELAY__INIT;
        relay.ticket = &ticket;
        relay.worker = self->config.worker;
        relay.change = (ProtobufCBinaryData){entry->change.size, (uint8_t *)entry->change.data};
        Wire__Envelope envelope = ENVELOPE(RELAY, relay, &relay);
        envelope.to = next->id.server;
        outbox_send(self->out, &envelope,
                    (packet){.peer = peer_of(self, next),
                             .address = next->address,
                             .frames = {entry->load.runs, entry->load.keys, entry->load.values},
                             .frame_count = 3});
    }
}

static void go_back(shard *self, successor *next)
{
    next->sent = 0;
    next->round++;
    fill_window(self, next);
}

void relay_send(shard *self, uint32_t to, const relayed *entry)
{
    successor *next = &self->successors.items[to];
    if (!list_room(&next->queue, 1)) {
        shard_break(self, fail_no_memory());
        return;
    }
    next->queue.items[next->queue.count++] = (relayed){
        ++self->relays, entry->kind, slice_hold(entry->change), parcel_hold(&entry->load)};
    next->copy_bytes += is_portion(entry) ? entry->load.values.size : 0;
    fill_window(self, next);
}

static bool go_together(const holding *first, const holding *second)
{
    return first->feed == second->feed && first->next == second->next;
}

void relay_route(shard *self, const relayed *whole)
{
    for (parcel rest = whole->load; rest.run_count > 0;) {
        const run *runs = parcel_runs(&rest);
        const holding *held = &self->holdings[runs->partition];
        size_t alike = 1;
        while (alike < rest.run_count && go_together(held, &self->holdings[runs[alike].partition]))
            alike++;
        relayed part = {0, whole->kind, whole->change, parcel_take(&rest, alike)};
        if (held->feed == FEED_COPY && !is_portion(&part))
            copying_hold_back(self, &part);
        else if (held->feed >= FEED_COPY)
            relay_send(self, held->next, &part);
    }
}

corf_status relay_find_successor(shard *self, const Wire__Shard *wanted, uint32_t *found)
{
    if (wanted->server == 0)
        return malformed("a chain of the map has a shard of no server");
    size_t unused = self->successors.count;
    for (*found = 0; *found < self->successors.count; ++*found) {
        shard_id known = self->successors.items[*found].id;
        if (known.server == wanted->server && known.worker == wanted->worker)
            return CORF_OK;
        if (known.server == 0)
            unused = *found;
    }
    if (unused == self->successors.count && !list_push(&self->successors, (successor){0}))
        return fail_no_memory();
    successor *added = &self->successors.items[unused];
    *added = (successor){.id = {wanted->server, wanted->worker}};
    TEXT_COPY(added->address, wanted->address);
    *found = (uint32_t)unused;
    return CORF_OK;
}

static bool is_next_anywhere(const shard *self, const successor *next)
{
    for (const holding *held = self->holdings; held < self->holdings + self->partitions; held++)
        if (held->feed != FEED_NOTHING && &self->successors.items[held->next] == next)
            return true;
    return false;
}

/* What a partition has unconfirmed is all in one queue, so its order is kept. */
void relay_reroute(shard *self)
{
    relay_list all = {0};
    EACH (next, &self->successors) {
        if (!list_room(&all, next->queue.count)) {
            shard_break(self, fail_no_memory());
            break;
        }
        EACH (entry, &next->queue)
            all.items[all.count++] = *entry;
        next->queue.count = next->sent = next->copy_bytes = 0;
        if (next->id.server == 0 || is_next_anywhere(self, next))
            continue;
        outbox_hang_up(self->out, peer_of(self, next));
        relay_list_clear(&next->queue);
        *next = (successor){0};
    }
    EACH (entry, &all)
        relay_route(self, entry);
    relay_list_clear(&all);
}

static void confirm(shard *self, successor *next, size_t place)
{
    relayed entry = next->queue.items[place];
    list_remove(&next->queue, place, 1);
    next->sent -= place < next->sent;
    if (place == 0)
        next->resend_at = self->now + patience;
    if (is_portion(&entry)) {
        next->copy_bytes -= entry.load.values.size;
        copying_confirmed(self, &entry);
    }
    for (size_t i = 0; i < entry.load.run_count; i++) {
        run one = parcel_runs(&entry.load)[i];
        holding *held = &self->holdings[one.partition];
        if (!is_portion(&entry))
            held->confirmed = MAX(held->confirmed, one.number);
        if (held->frozen && self->heads[one.partition] && held->confirmed >= held->sequence)
            self->report_at = self->now;
    }
    drop(&entry);
    confirming_release(self);
    fill_window(self, next);
}

static void take_reply(shard *self, successor *next, const Wire__Reply *reply)
{
    if (reply->refusal == NULL && !reply->moved)
        next->unanswered_rounds = 0;
    size_t place = 0;
    while (place < next->queue.count && next->queue.items[place].id != reply->id)
        place++;
    if (place == next->queue.count)
        return;
    const relayed *entry = &next->queue.items[place];
    const Wire__Refusal *refusal = reply->refusal;
    if (refusal != NULL && refusal->status != CORF_RESTARTED && is_portion(entry))
        copying_give_up(self, parcel_runs(&entry->load)->partition,
                        fail((corf_status)refusal->status, "%s", refusal->text));
    if (refusal != NULL || reply->moved)
        return; /* the coordinator has news for this shard, or will hear its complaint */
    if (reply->again && reply->round == next->round)
        go_back(self, next);
    else if (!reply->again && !reply->busy)
        confirm(self, next, place);
}

void relay_receive(shard *self, const packet *received)
{
    arena memory;
    arena_init(&memory);
    const Wire__Envelope *envelope;
    if (received->peer - 1 < self->successors.count && self->broken.status == CORF_OK &&
        wire_open(&memory, received, &envelope) == CORF_OK &&
        envelope->body_case == WIRE__ENVELOPE__BODY_REPLY)
        take_reply(self, &self->successors.items[received->peer - 1], envelope->reply);
    arena_free(&memory);
}

nanoseconds relay_tick(shard *self)
{
    nanoseconds due = NEVER;
    EACH (next, &self->successors) {
        if (next->sent > 0 && self->now >= next->resend_at) {
            next->unanswered_rounds++;
            go_back(self, next);
        }
        if (next->sent > 0)
            due = MIN(due, next->resend_at);
    }
    return due;
}

uint64_t relay_unreachable(const shard *self)
{
    EACH (next, &self->successors)
        if (next->queue.count > 0 && next->unanswered_rounds >= ROUNDS_BEFORE_COMPLAINT)
            return next->id.server;
    return 0;
}
