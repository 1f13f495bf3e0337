/* A change is kept until the rest of its chain has it. After a loss, all that are unconfirmed are
 * sent again, from the oldest on. */
#include "server/state.h"

enum { PROBES_BEFORE_COMPLAINT = 2, REFUSALS_BEFORE_COMPLAINT = 2 };

/* The writers' windows bound the bytes. A bound here could deadlock chains that form a ring, each
 * window being full of changes that wait for room in the next. */
static const window_limits limits = {.messages = 1024, .bytes = SIZE_MAX, .patience = SECOND};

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
    window *flight = &next->window;
    while (flight->messages < next->queue.count && window_has_room(flight, &limits)) {
        relayed *entry = &next->queue.items[flight->messages];
        entry->mark = window_add(flight, &limits, 0, self->now);
        Wire__Ticket ticket = WIRE__TICKET__INIT;
        ticket.id = entry->id;
        ticket.round = flight->round;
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
    window_go_back(&next->window);
    fill_window(self, next);
}

void relay_send(shard *self, uint32_t to, const relayed *entry)
{
    successor *next = &self->successors.items[to];
    if (!list_room(&next->queue, 1)) {
        shard_break(self, fail_no_memory());
        return;
    }
    next->queue.items[next->queue.count++] = (relayed){.id = ++self->relays,
                                                       .kind = entry->kind,
                                                       .change = slice_hold(entry->change),
                                                       .load = parcel_hold(&entry->load),
                                                       .growth = entry->growth};
    next->growth += entry->growth;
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
        relayed part = {
            .kind = whole->kind, .change = whole->change, .load = parcel_take(&rest, alike)};
        part.growth = whole->growth * part.load.key_count / MAX(whole->load.key_count, (size_t)1);
        if (held->feed == FEED_COPY && !is_portion(&part))
            copying_hold_back(self, &part);
        else if (held->feed >= FEED_COPY)
            relay_send(self, held->next, &part);
    }
}

/* A learner that runs out of room gives its copy up, and must not stop the writers. */
uint64_t relay_room(const shard *self, const parcel *part)
{
    uint64_t least = UINT64_MAX;
    for (size_t i = 0; i < part->run_count; i++) {
        const holding *held = &self->holdings[parcel_runs(part)[i].partition];
        if (held->feed != FEED_CHANGES || held->next_learns)
            continue;
        const successor *next = &self->successors.items[held->next];
        if (next->room != 0)
            least = MIN(least, next->room - 1 - MIN(next->growth, next->room - 1));
    }
    return least;
}

void relay_forget_room(shard *self)
{
    EACH (next, &self->successors)
        next->room = 0;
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

/* Whether relay_route() would give that successor the whole of it. */
static bool is_well_routed(const shard *self, const successor *next, const relayed *entry)
{
    for (size_t i = 0; i < entry->load.run_count; i++) {
        const holding *held = &self->holdings[parcel_runs(&entry->load)[i].partition];
        bool is_sent = held->feed == FEED_CHANGES || (held->feed == FEED_COPY && is_portion(entry));
        if (!is_sent || &self->successors.items[held->next] != next)
            return false;
    }
    return true;
}

/* Moves the first misrouted entry of a queue to `recalled`, with all behind it so that each
 * partition's changes stay in order. */
static corf_status recall_misrouted(shard *self, successor *next, relay_list *recalled)
{
    size_t kept = 0;
    next->copy_bytes = 0;
    for (; kept < next->queue.count && is_well_routed(self, next, &next->queue.items[kept]); kept++)
        if (is_portion(&next->queue.items[kept]))
            next->copy_bytes += next->queue.items[kept].load.values.size;
    if (!list_room(recalled, next->queue.count - kept))
        return fail_no_memory();
    for (size_t i = kept; i < next->queue.count; i++) {
        recalled->items[recalled->count++] = next->queue.items[i];
        next->growth -= next->queue.items[i].growth;
    }
    next->queue.count = kept;
    if (next->window.messages > kept) {
        window_remove(&next->window, next->window.messages - kept, 0);
        window_drain(&next->window, self->now);
    }
    if (kept == 0)
        next->refusals = 0;
    return CORF_OK;
}

/* What a partition has unconfirmed is all in one queue, so its order is kept. */
void relay_reroute(shard *self)
{
    relay_list all = {0};
    EACH (next, &self->successors) {
        shard_break(self, recall_misrouted(self, next, &all));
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
    next->growth -= entry.growth;
    window_remove(&next->window, place < next->window.messages, 0);
    if (place == 0) {
        window_advance(&next->window, &limits, self->now);
        next->refusals = 0;
    }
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

static bool has_lost_any(const successor *next, const Wire__Reply *reply, const packet *received)
{
    for (size_t i = 0; i < next->window.messages; i++)
        if (window_has_lost(&next->window, reply, received, next->queue.items[i].id,
                            next->queue.items[i].mark))
            return true;
    return false;
}

static void take_probe_reply(shard *self, successor *next, const Wire__Reply *reply,
                             const packet *received)
{
    if (!has_lost_any(next, reply, received))
        next->refusals = 0;
    else if (window_may_repeat(&next->window, &limits, self->now))
        window_go_back(&next->window);
    fill_window(self, next);
}

static void take_reply(shard *self, successor *next, const Wire__Reply *reply,
                       const packet *received)
{
    if (reply->refusal == NULL)
        window_hear(&next->window);
    if (window_take_probe_reply(&next->window, reply)) {
        take_probe_reply(self, next, reply, received);
        return;
    }
    size_t place = 0;
    while (place < next->queue.count && next->queue.items[place].id != reply->id)
        place++;
    if (place == next->queue.count)
        return;
    const relayed *entry = &next->queue.items[place];
    const Wire__Refusal *refusal = reply->refusal;
    bool refused = refusal != NULL || reply->moved;
    if (place == 0)
        next->refusals = refused ? next->refusals + 1 : 0;
    if (refusal != NULL && refusal->status != CORF_RESTARTED && is_portion(entry))
        copying_give_up(self, parcel_runs(&entry->load)->partition,
                        fail((corf_status)refusal->status, "%s", refusal->text));
    if (refused)
        return; /* the coordinator has news for this shard, or will hear its complaint */
    if (!reply->again && !is_portion(entry))
        next->room = reply->room;
    if (reply->again && reply->round == next->window.round)
        go_back(self, next);
    else if (!reply->again && !reply->busy)
        confirm(self, next, place);
}

void relay_receive(shard *self, const packet *received)
{
    if (received->peer - 1 >= self->successors.count || self->broken.status != CORF_OK)
        return;
    successor *next = &self->successors.items[received->peer - 1];
    if (received->event == PACKET_MOVING)
        window_hear(&next->window);
    if (received->event != PACKET_MESSAGE)
        return;
    arena memory;
    arena_init(&memory);
    const Wire__Envelope *envelope;
    if (wire_open(&memory, received, &envelope) == CORF_OK &&
        envelope->body_case == WIRE__ENVELOPE__BODY_REPLY)
        take_reply(self, next, envelope->reply, received);
    arena_free(&memory);
}

nanoseconds relay_tick(shard *self)
{
    nanoseconds due = NEVER;
    EACH (next, &self->successors) {
        if (!window_is_waiting(&next->window))
            continue;
        if (self->now >= next->window.probe_at)
            window_probe_shard(&next->window, &limits, self->out, next->id.server, 0,
                               (packet){.peer = peer_of(self, next), .address = next->address},
                               self->now);
        due = MIN(due, next->window.probe_at);
    }
    return due;
}

uint64_t relay_unreachable(const shard *self)
{
    EACH (next, &self->successors)
        if (next->queue.count > 0 && (next->window.silence >= PROBES_BEFORE_COMPLAINT ||
                                      next->refusals >= REFUSALS_BEFORE_COMPLAINT))
            return next->id.server;
    return 0;
}
