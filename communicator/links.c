/* Getting shipments to shards: a window for each link, and going back to the oldest unanswered
 * one when a reply is overdue. Write numbers make the repeats harmless. */
#include "communicator/comm.h"

enum { WINDOW_BYTES = 8 << 20, WINDOW_SHIPMENTS = 256 };
static const nanoseconds first_patience = SECOND;
static const nanoseconds most_patience = 8 * SECOND;

static corf_status take_map(corf_comm *comm, const Wire__Map *map)
{
    if (map == NULL || map->n_owners == 0 || map->n_owners > CORF_MAX_PARTITIONS ||
        map->n_shards > map->n_owners)
        return fail(CORF_CORRUPT, "the coordinator's partition map is malformed");
    comm->owners = calloc(map->n_owners, sizeof *comm->owners);
    comm->numbers = calloc(map->n_owners, sizeof *comm->numbers);
    if (comm->owners == NULL || comm->numbers == NULL || !list_room(&comm->links, map->n_shards))
        return fail_no_memory();
    for (size_t i = 0; i < map->n_owners; i++) {
        if (map->owners[i] >= map->n_shards || (i > 0 && map->owners[i] < map->owners[i - 1]))
            return fail(CORF_CORRUPT, "the coordinator's partition map is malformed");
        comm->owners[i] = map->owners[i];
    }
    comm->partitions = (uint32_t)map->n_owners;
    for (size_t i = 0; i < map->n_shards; i++) {
        shard_link *link = &comm->links.items[comm->links.count++];
        *link = (shard_link){.server = map->shards[i]->server, .patience = first_patience};
        TEXT_COPY(link->name, map->shards[i]->name);
        TEXT_COPY(link->address, map->shards[i]->address);
    }
    return CORF_OK;
}

corf_status links_take_map(corf_comm *comm, slice packed)
{
    arena memory;
    arena_init(&memory);
    corf_status status =
        take_map(comm, wire_unpack(&memory, &wire__map__descriptor, packed.data, packed.size));
    arena_free(&memory);
    return status;
}

static size_t bytes_of(const shipment *one)
{
    return one->key_count * (sizeof(uint64_t) + one->of->width * sizeof(float));
}

static void send_shipment(corf_comm *comm, shard_link *link, const shipment *one)
{
    const operation *of = one->of;
    Wire__Ticket ticket = WIRE__TICKET__INIT;
    ticket.id = one->id;
    ticket.round = link->round;
    ticket.position = comm->talk.view.position;
    ticket.table = of->table->id;

    packet sent = {.peer = PEER_COORDINATOR + 1 + one->shard,
                   .address = link->address,
                   .frames = {{of->owner, one->runs, one->run_count * sizeof(run)}},
                   .frame_count = of->writes ? 3 : 2};
    if (of->plan != NULL)
        sent.frames[1] = (slice){of->plan->owner, of->plan->keys + one->first_key,
                                 one->key_count * sizeof(uint64_t)};
    Wire__Read read = WIRE__READ__INIT;
    Wire__Write write = of->write;
    Wire__Envelope envelope = ENVELOPE(READ, read, &read);
    if (of->writes) {
        sent.frames[2] =
            (slice){of->values.owner, operation_values(of) + one->first_key * of->width,
                    one->key_count * of->width * sizeof(float)};
        write.ticket = &ticket;
        write.seen = one->clock;
        envelope = ENVELOPE(WRITE, write, &write);
    } else {
        read.ticket = &ticket;
        read.kind = of->read;
        read.found = of->wants_found;
    }
    envelope.to = link->server;
    outbox_send(&comm->out, &envelope, sent);
}

static void fill_window(corf_comm *comm, shard_link *link, nanoseconds now)
{
    while (link->unsent != NULL && link->bytes_in_flight < WINDOW_BYTES &&
           link->in_flight < WINDOW_SHIPMENTS && comm->ended.status == CORF_OK) {
        shipment *one = link->unsent;
        link->unsent = one->next;
        if (link->in_flight++ == 0)
            link->resend_at = now + link->patience;
        link->bytes_in_flight += bytes_of(one);
        one->in_flight = true;
        send_shipment(comm, link, one);
    }
}

static void go_back(corf_comm *comm, shard_link *link, nanoseconds now)
{
    for (shipment *one = link->first; one != link->unsent; one = one->next)
        one->in_flight = false;
    link->unsent = link->first;
    link->in_flight = link->bytes_in_flight = 0;
    link->round++;
    fill_window(comm, link, now);
}

void links_dispatch(corf_comm *comm, operation *sent)
{
    nanoseconds now = comm_now(comm);
    sent->dispatched = true;
    sent->dispatched_at = now;
    sent->flushes = comm->flushes;
    sent->order = comm->orders += sent->writes;
    sent->unanswered = sent->shipment_count;
    for (shipment *one = sent->shipments; one < sent->shipments + sent->shipment_count; one++) {
        for (run *part = one->runs; part < one->runs + one->run_count; part++)
            part->number = comm->numbers[part->partition] += sent->writes;
        one->id = ++comm->shipments;
        one->clock = sent->table->seen[one->shard];
        shard_link *link = &comm->links.items[one->shard];
        *(link->first != NULL ? &link->last->next : &link->first) = one;
        link->last = one;
        if (link->unsent == NULL)
            link->unsent = one;
        fill_window(comm, link, now);
    }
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
    if (one->in_flight) {
        link->in_flight--;
        link->bytes_in_flight -= bytes_of(one);
    }
    one->of->unanswered--;
}

void links_cancel(corf_comm *comm, operation *read)
{
    for (size_t i = 0; read != NULL && read->unanswered > 0; i++) {
        shard_link *link = &comm->links.items[read->shipments[i].shard];
        shipment *before;
        if (find(link, read->shipments[i].id, &before) != NULL)
            take_off(link, &read->shipments[i], before);
    }
    operation_free(read);
}

static corf_status blame(const shard_link *link, corf_status status)
{
    return fail_within(status, "%s at %s", link->name, link->address);
}

static void note_refusals(corf_comm *comm, shard_link *link, const Wire__Reply *reply)
{
    if (reply->refused <= link->refused)
        return;
    link->refused = reply->refused;
    Wire__Refusal last = {.status = reply->last_status, .text = reply->last_text};
    writes_refused(comm, blame(link, wire_raise(&last)));
}

static void take_answer(corf_comm *comm, shard_link *link, shipment *one, const Wire__Reply *reply,
                        const packet *received)
{
    operation *of = one->of;
    if (of->writes) {
        note_refusals(comm, link, reply);
        if (of->unanswered == 0)
            writes_acknowledged(comm, of);
        return;
    }
    corf_status status = reply->refusal != NULL
                             ? wire_raise(reply->refusal)
                             : operation_take_reply(one, reply, received, comm->out.pool);
    if (status != CORF_OK) {
        of->status = blame(link, status);
        of->failed_shard = one->shard;
        TEXT_COPY(link->complaint, error_text());
    }
}

static void take_reply(corf_comm *comm, shard_link *link, const Wire__Reply *reply,
                       const packet *received, nanoseconds now)
{
    shipment *before;
    shipment *one = find(link, reply->id, &before);
    if (one == NULL)
        return;
    if (reply->again) {
        if (reply->round == link->round)
            go_back(comm, link, now);
        return;
    }
    corf_status refused = reply->refusal != NULL ? wire_raise(reply->refusal) : CORF_OK;
    if (refused == CORF_EVICTED || refused == CORF_RESTARTED) {
        /* The coordinator knows why, and will say. */
        TEXT_COPY(link->complaint, error_text());
        session_beat(&comm->talk, now);
    } else if (refused != CORF_OK && one->of->writes) {
        comm_end(comm, blame(link, refused));
    } else {
        take_off(link, one, before);
        if (before == NULL) { /* answers to later ones must not put off the oldest's repeat */
            link->patience = first_patience;
            link->resend_at = now + link->patience;
        }
        take_answer(comm, link, one, reply, received);
        fill_window(comm, link, now);
    }
}

void links_receive(corf_comm *comm, const packet *received, nanoseconds now)
{
    if (received->peer - 1 >= comm->links.count)
        return;
    shard_link *link = &comm->links.items[received->peer - 1];
    if (received->event == PACKET_UNRESOLVED)
        TEXT_COPY(link->complaint, "its name does not resolve here; see its --advertise");
    if (received->event != PACKET_MESSAGE)
        return;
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

nanoseconds links_tick(corf_comm *comm, nanoseconds now)
{
    nanoseconds next = NEVER;
    EACH (link, &comm->links) {
        if (link->in_flight > 0 && now >= link->resend_at) {
            link->patience = MIN(2 * link->patience, most_patience);
            go_back(comm, link, now);
        }
        fill_window(comm, link, now);
        if (link->in_flight > 0)
            next = MIN(next, link->resend_at);
    }
    return next;
}
