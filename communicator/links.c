/* Getting shipments to shards: a window for each link, and going back to the oldest unanswered
 * one when the shard has missed any. Write numbers make the repeats harmless. */
#include "communicator/mirror.h"
#include "communicator/pooling.h"

enum { PROBES_BEFORE_COMPLAINT = 3 };
static const window_limits limits = {.messages = 256, .bytes = 8 << 20, .patience = SECOND};

static size_t bytes_of(const shipment *one)
{
    return one->key_count * (sizeof(uint64_t) + operation_row_bytes(one->of));
}

static size_t bytes_in_frames(const packet *message)
{
    size_t size = 0;
    for (size_t i = 0; i < MAX_FRAMES; i++)
        size += message->frames[i].size;
    return size;
}

/* The shipment's share of an array that has so many bytes for each key. */
static slice share_of(const shipment *one, buffer *owner, const void *array, size_t bytes)
{
    return (slice){owner, (const uint8_t *)array + one->first_key * bytes, one->key_count * bytes};
}

static void post(corf_comm *comm, const shard_link *link, Wire__Envelope envelope, packet sent)
{
    envelope.to = link->server;
    sent.peer = link_peer(comm, link);
    sent.address = link->address;
    comm->bytes_sent += bytes_in_frames(&sent);
    outbox_send(&comm->out, &envelope, sent);
}

static void send_write(corf_comm *comm, shard_link *link, const shipment *one, Wire__Ticket *ticket,
                       packet sent)
{
    const operation *of = one->of;
    Wire__Write write = of->write;
    write.ticket = ticket;
    write.seen = one->clock;
    write.oldest = comm->oldest->write.serial;
    if (key_slots_name(link, one, &write, comm_now(comm)))
        sent.frames[1] = (slice){0};
    sent.frames[sent.frame_count++] =
        share_of(one, of->values.owner, of->values.data, operation_row_bytes(of));
    post(comm, link, ENVELOPE(WRITE, write, &write), sent);
}

static void send_read(corf_comm *comm, shard_link *link, const shipment *one, Wire__Ticket *ticket,
                      packet sent)
{
    const operation *of = one->of;
    Wire__Read read = WIRE__READ__INIT;
    read.ticket = ticket;
    read.kind = of->read;
    read.type = of->type;
    read.found = of->wants_found;
    read.scan = of->scan;
    read.portion = of->portion;
    key_slots_offer(link, one, &read, comm_now(comm));
    read.versioned = of->held != NULL;
    if (read.versioned)
        sent.frames[sent.frame_count++] =
            share_of(one, of->versions.owner, of->versions.data, sizeof(uint64_t));
    slice terms = {0};
    if (pooling_is_asked(one)) {
        terms = sent.frames[sent.frame_count++] = pooling_ask(one, &read, comm->out.pool);
        comm->out.starved |= terms.owner == NULL;
        if (terms.owner == NULL)
            return; /* lost, as any message may be */
    }
    post(comm, link, ENVELOPE(READ, read, &read), sent);
    slice_drop(&terms);
}

static void send_shipment(corf_comm *comm, shard_link *link, const shipment *one)
{
    const operation *of = one->of;
    Wire__Ticket ticket = WIRE__TICKET__INIT;
    ticket.id = one->id;
    ticket.round = link->window.round;
    ticket.position = comm->talk.view.position;
    ticket.table = of->table->id;
    packet sent = {.frames = {{of->owner, one->runs, one->run_count * sizeof(run)}},
                   .frame_count = 2};
    if (of->plan != NULL)
        sent.frames[1] = share_of(one, of->plan->owner, of->plan->keys, sizeof(uint64_t));
    (of->writes ? send_write : send_read)(comm, link, one, &ticket, sent);
}

static void fill_window(corf_comm *comm, shard_link *link, nanoseconds now)
{
    while (link->unsent != NULL && window_has_room(&link->window, &limits) &&
           comm->ended.status == CORF_OK) {
        shipment *one = link->unsent;
        link->unsent = one->next;
        one->mark = window_add(&link->window, &limits, bytes_of(one), now);
        one->in_flight = true;
        send_shipment(comm, link, one);
        one->was_sent = true;
    }
}

static void go_back(corf_comm *comm, shard_link *link, nanoseconds now)
{
    for (shipment *one = link->first; one != link->unsent; one = one->next)
        one->in_flight = false;
    link->unsent = link->first;
    window_go_back(&link->window);
    fill_window(comm, link, now);
}

/* Puts an operation's runs from `first` up to `end` on their links. */
static void ship(corf_comm *comm, operation *sent, size_t first, size_t end, size_t first_key)
{
    nanoseconds now = comm_now(comm);
    while (first < end) {
        shipment *one = operation_cut(comm, sent, first, first_key, end);
        first += one->run_count;
        first_key += one->key_count;
        sent->unanswered++;
        one->id = ++comm->shipments;
        one->clock = sent->table->seen[one->link];
        shard_link *link = &comm->links.items[one->link];
        *(link->first != NULL ? &link->last->next : &link->first) = one;
        link->last = one;
        if (link->unsent == NULL)
            link->unsent = one;
        fill_window(comm, link, now);
    }
}

void links_dispatch(corf_comm *comm, operation *sent)
{
    key_slots_prepare(comm, sent);
    sent->dispatched = true;
    sent->dispatched_at = comm_now(comm);
    sent->flushes = comm->flushes;
    sent->order = comm->orders += sent->writes;
    sent->rows = sent->most_step = 0;
    sent->least_step = UINT64_MAX;
    for (run *part = sent->runs; part < sent->runs + sent->run_count; part++)
        part->number = comm->numbers[part->partition] += sent->writes;
    ship(comm, sent, 0, sent->run_count, 0);
}

static shipment *find(const shard_link *link, uint64_t id, shipment **before)
{
    *before = NULL;
    shipment *one = link->first;
    for (; one != NULL && one->id < id; one = one->next)
        *before = one;
    return one != NULL && one->id == id ? one : NULL;
}

static void take_off(shard_link *link, shipment *one, shipment *before)
{
    *(before != NULL ? &before->next : &link->first) = one->next;
    if (link->last == one)
        link->last = before;
    if (link->unsent == one)
        link->unsent = one->next;
    if (one->in_flight)
        window_remove(&link->window, 1, bytes_of(one));
    one->of->unanswered--;
}

void links_cancel(corf_comm *comm, operation *read)
{
    if (read != NULL && read->unanswered > 0) {
        EACH_SHIPMENT (one, read) {
            shard_link *link = &comm->links.items[one->link];
            shipment *before;
            if (find(link, one->id, &before) != NULL)
                take_off(link, one, before);
        }
    }
    operation_free(read);
}

static shard_link *link_of_oldest(const corf_comm *comm)
{
    shard_link *oldest = NULL;
    EACH (link, &comm->links)
        if (link->first != NULL && (oldest == NULL || link->first->id < oldest->first->id))
            oldest = link;
    return oldest;
}

/* Both lists, and the result, are in the order of their ids. */
static shipment *merge(shipment *one, shipment *other)
{
    shipment *first;
    shipment **end = &first;
    while (one != NULL && other != NULL) {
        shipment **older = one->id < other->id ? &one : &other;
        *end = *older;
        end = &(*end)->next;
        *older = *end;
    }
    *end = one != NULL ? one : other;
    return first;
}

/* Takes off the shipments that follow `kept`, or with NULL all, and returns them as a list. */
static shipment *take_off_after(shard_link *link, shipment *kept)
{
    shipment *first = kept != NULL ? kept->next : link->first;
    for (shipment *one = first; one != NULL; one = one->next)
        take_off(link, one, kept);
    return first;
}

shipment *links_recall(corf_comm *comm)
{
    shipment *recalled = NULL;
    EACH (link, &comm->links)
        recalled = merge(recalled, take_off_after(link, NULL));
    return recalled;
}

shipment *links_close(corf_comm *comm, shard_link *link, shipment *recalled)
{
    outbox_hang_up(&comm->out, link_peer(comm, link));
    link->server = 0;
    return merge(recalled, take_off_after(link, NULL));
}

static bool is_well_routed(const corf_comm *comm, const shipment *one)
{
    for (size_t i = 0; i < one->run_count; i++)
        if (comm->owners[one->runs[i].partition] != one->link)
            return false;
    return true;
}

/* Those behind a misrouted shipment go too, or a partition's numbers would be out of order. */
shipment *links_recall_misrouted(corf_comm *comm, shipment *recalled)
{
    EACH (link, &comm->links) {
        shipment *kept = NULL;
        shipment *one = link->first;
        for (; one != NULL && is_well_routed(comm, one); one = one->next)
            kept = one;
        if (one != NULL && one->in_flight)
            window_drain(&link->window, comm_now(comm));
        recalled = merge(recalled, take_off_after(link, kept));
    }
    return recalled;
}

/* The runs keep their numbers, so a new head can tell which it has had from the old one. */
void links_reship(corf_comm *comm, shipment *recalled)
{
    while (recalled != NULL) {
        shipment was = *recalled;
        size_t first = (size_t)(recalled - was.of->shipments);
        ship(comm, was.of, first, first + was.run_count, was.first_key);
        recalled = was.next;
    }
}

void links_start_over(corf_comm *comm)
{
    operation *reads = NULL;
    for (shipment *one = links_recall(comm); one != NULL; one = one->next) {
        if (one->of->writes || !one->of->dispatched)
            continue;
        one->of->dispatched = false;
        one->of->next_queued = reads;
        reads = one->of;
    }
    for (; reads != NULL; reads = reads->next_queued)
        links_dispatch(comm, reads);
}

corf_status links_blame_silence(const corf_comm *comm, corf_status status)
{
    const shard_link *silent = link_of_oldest(comm);
    if (silent == NULL)
        return status;
    char before[SENTENCE_SIZE];
    TEXT_COPY(before, error_text());
    return fail(status, "%s: no answer from %s at %s%s%s", before, silent->name, silent->address,
                silent->complaint[0] != '\0' ? "; last heard: " : "", silent->complaint);
}

static corf_status blame(const shard_link *link, corf_status status)
{
    return fail_within(status, "%s at %s", link->name, link->address);
}

static void take_answer(corf_comm *comm, shard_link *link, shipment *one, const Wire__Reply *reply,
                        const packet *received)
{
    operation *of = one->of;
    if (reply->overflow != NULL && reply->overflows > link->overflows) {
        link->overflows = reply->overflows;
        failure_keep(&comm->background, blame(link, wire_raise(reply->overflow)));
    }
    if (of->writes) {
        if (reply->spent != NULL)
            writes_refused(comm, of, blame(link, wire_raise(reply->spent)));
        if (of->write.answer)
            mirror_take_answer(one, received);
        if (of->unanswered == 0)
            writes_acknowledged(comm, of);
        return;
    }
    key_slots_confirm(link, one, reply);
    corf_status status = reply->refusal != NULL
                             ? wire_raise(reply->refusal)
                             : operation_take_reply(one, reply, received, comm->out.pool);
    if (status != CORF_OK && of->status == CORF_OK) {
        of->status = blame(link, status);
        of->complaint = slice_copy(comm->out.pool, error_text(), strlen(error_text()) + 1);
    }
}

static bool has_lost_any(const shard_link *link, const Wire__Reply *reply, const packet *received)
{
    for (const shipment *one = link->first; one != link->unsent; one = one->next)
        if (window_has_lost(&link->window, reply, received, one->id, one->mark))
            return true;
    return false;
}

static void take_probe_reply(corf_comm *comm, shard_link *link, const Wire__Reply *reply,
                             const packet *received, nanoseconds now)
{
    if (reply->refusal != NULL)
        TEXT_COPY(link->complaint, reply->refusal->text);
    else if (reply->busy)
        TEXT_COPY(link->complaint, "it is waiting for the other copies");
    if (has_lost_any(link, reply, received) && window_may_repeat(&link->window, &limits, now))
        go_back(comm, link, now);
    fill_window(comm, link, now);
}

static void take_reply(corf_comm *comm, shard_link *link, const Wire__Reply *reply,
                       const packet *received, nanoseconds now)
{
    corf_status refused = reply->refusal != NULL ? wire_raise(reply->refusal) : CORF_OK;
    if (refused != CORF_RESTARTED)
        window_hear(&link->window);
    if (window_take_probe_reply(&link->window, reply)) {
        take_probe_reply(comm, link, reply, received, now);
        return;
    }
    shipment *before;
    shipment *one = find(link, reply->id, &before);
    if (one == NULL)
        return;
    if (reply->moved || refused == CORF_EVICTED || refused == CORF_RESTARTED) {
        /* The coordinator knows why, and will say. */
        TEXT_COPY(link->complaint, reply->moved ? "the partitions have moved" : error_text());
        if (before == NULL)
            session_beat(&comm->talk, now);
    } else if (reply->busy) {
        TEXT_COPY(link->complaint, "it is waiting for the other copies");
    } else if (reply->again) {
        if (reply->round == link->window.round)
            go_back(comm, link, now);
    } else if (refused != CORF_OK && one->of->writes) {
        comm_end(comm, blame(link, refused));
    } else {
        take_off(link, one, before);
        if (before == NULL) {
            link->complaint[0] = '\0';
            window_advance(&link->window, &limits, now);
        }
        if (one->of->unanswered == 0)
            figures_count(comm, one->of, now);
        take_answer(comm, link, one, reply, received);
        fill_window(comm, link, now);
    }
}

static void take_news(shard_link *link, packet_event event)
{
    static const char *const complaints[] = {
        [PACKET_RESOLVING] = "no name server has answered for its name",
        [PACKET_RESOLVED] = "",
        [PACKET_UNRESOLVED] = "its name does not resolve here; see its --advertise",
        [PACKET_MOVING] = "its connection is moving, but slowly"};
    if (event < COUNT_OF(complaints) && complaints[event] != NULL)
        TEXT_COPY(link->complaint, complaints[event]);
    if (event == PACKET_MOVING)
        window_hear(&link->window);
}

void links_receive(corf_comm *comm, const packet *received, nanoseconds now)
{
    if (received->peer - 1 >= comm->links.count)
        return;
    shard_link *link = &comm->links.items[received->peer - 1];
    take_news(link, received->event);
    if (received->event != PACKET_MESSAGE || link->server == 0)
        return;
    comm->bytes_received += bytes_in_frames(received);
    arena memory;
    arena_init(&memory);
    const Wire__Envelope *envelope;
    corf_status status = wire_open(&memory, received, &envelope);
    if (status == CORF_OK && envelope->body_case == WIRE__ENVELOPE__BODY_REFUSAL)
        status = wire_raise(envelope->refusal);
    if (status != CORF_OK)
        comm_end(comm, blame(link, status));
    else if (envelope->body_case == WIRE__ENVELOPE__BODY_REPLY)
        take_reply(comm, link, envelope->reply, received, now);
    arena_free(&memory);
}

/* The coordinator gives its verdict on a suspect within a heartbeat time-out. */
static void hasten_probes(const corf_comm *comm, window *flight, nanoseconds now)
{
    flight->probe_at =
        MIN(flight->probe_at, now + MAX(comm->talk.view.heartbeat_timeout / 8, MILLISECOND));
}

nanoseconds links_tick(corf_comm *comm, nanoseconds now)
{
    nanoseconds next = NEVER;
    comm->talk.unreachable = 0;
    EACH (link, &comm->links) {
        if (link->server == 0)
            continue;
        fill_window(comm, link, now);
        window *flight = &link->window;
        bool is_suspect = link->server == comm->talk.view.suspect;
        if (!window_is_waiting(flight) && !is_suspect)
            continue;
        if (now >= flight->probe_at)
            window_probe_shard(flight, &limits, &comm->out, link->server, 0,
                               (packet){.peer = link_peer(comm, link), .address = link->address},
                               now);
        if (is_suspect)
            hasten_probes(comm, flight, now);
        if (flight->silence >= PROBES_BEFORE_COMPLAINT)
            comm->talk.unreachable = link->server;
        next = MIN(next, flight->probe_at);
    }
    return next;
}
