/* A request is checked, parked if it cannot be served yet, served, and answered. */
#include "server/state.h"

/* A sender's probe finds out what is no longer held, so parked requests may be dropped. */
enum { MOST_PARKED = 65536, LEAST_PARKED_BYTES = 16 << 20, MOST_PARKED_BYTES = 256 << 20 };
static const nanoseconds longest_parked = 10 * SECOND;

typedef struct arrival {
    arena memory;
    const Wire__Envelope *envelope;
    const Wire__Ticket *ticket;
    const Wire__Change *change; /* of a relay */
    request asked;
    kept_keys *named; /* by a write, in place of its own */
    parked wait;      /* what it has waited for, and will if `must_wait` */
    bool must_wait;
} arrival;

static size_t size_of(const packet *message)
{
    size_t size = message->header.size;
    for (size_t i = 0; i < message->frame_count; i++)
        size += message->frames[i].size;
    return size;
}

static size_t room_to_park(const shard *self)
{
    uint64_t budget = self->config.store.budget;
    return budget != 0 ? MIN(MAX(budget / 16, LEAST_PARKED_BYTES), MOST_PARKED_BYTES)
                       : MOST_PARKED_BYTES;
}

static void park(shard *self, const parked *one)
{
    if (self->parked.count == MOST_PARKED || self->parked_bytes > room_to_park(self) ||
        !list_push(&self->parked, *one))
        return;
    packet_hold(&one->request);
    self->parked_bytes += size_of(&one->request);
    self->ordered += one->ordered;
}

static bool is_behind_another(const shard *self, peer_id peer)
{
    for (size_t i = 0; self->ordered > 0 && i < self->parked.count; i++)
        if (self->parked.items[i].ordered && self->parked.items[i].request.peer == peer)
            return true;
    return false;
}

static corf_status read_header(arrival *come)
{
    TRY(wire_open(&come->memory, come->asked.packet, &come->envelope));
    const Wire__Envelope *envelope = come->envelope;
    if (envelope->body_case == WIRE__ENVELOPE__BODY_READ)
        come->ticket = envelope->read->ticket;
    else if (envelope->body_case == WIRE__ENVELOPE__BODY_WRITE)
        come->ticket = envelope->write->ticket;
    else if (envelope->body_case == WIRE__ENVELOPE__BODY_RELAY)
        come->ticket = envelope->relay->ticket;
    else
        return fail(CORF_INVALID, "this address is a corf-server's, which takes only reads and "
                                  "writes; give the address of corf-coordinator");
    return come->ticket != NULL ? CORF_OK : malformed("a read or a write has no ticket");
}

/* Only the copy before this one, under the present map, may change a partition. */
static corf_status check_relay(shard *self, arrival *come)
{
    const Wire__Relay *relay = come->envelope->relay;
    request *asked = &come->asked;
    come->change = wire_unpack(&come->memory, &wire__change__descriptor, relay->change.data,
                               relay->change.len);
    if (come->change == NULL)
        return malformed("a relay has no change");
    for (size_t i = 0; i < asked->load.run_count; i++) {
        const holding *held = &self->holdings[parcel_runs(&asked->load)[i].partition];
        asked->reply.moved |=
            held->previous.server == 0 || held->previous.server != come->envelope->from ||
            held->previous.worker != relay->worker || held->previous_since > come->ticket->position;
    }
    bool has_keys = asked->load.key_count > 0;
    return has_keys ? shard_find_table(self, come->change->table, &asked->table) : CORF_OK;
}

static corf_status check_call(shard *self, arrival *come)
{
    request *asked = &come->asked;
    asked->writer = writers_find(self, come->envelope->from);
    if (asked->writer == NULL || asked->writer->retired != 0)
        return fail(CORF_EVICTED, "the sender is not a member of the job, or no longer one");
    TRY(shard_find_table(self, come->ticket->table, &asked->table));
    bool frozen = false;
    for (size_t i = 0; i < asked->load.run_count; i++) {
        uint32_t partition = parcel_runs(&asked->load)[i].partition;
        asked->reply.moved |= !self->heads[partition];
        frozen |= self->holdings[partition].frozen;
    }
    if (frozen && !asked->reply.moved && come->envelope->body_case == WIRE__ENVELOPE__BODY_WRITE) {
        come->wait.position = self->position + 1;
        come->must_wait = come->wait.ordered = true;
    }
    self->served_at = self->now;
    return CORF_OK;
}

static void fetch_rows(shard *self, arrival *come)
{
    const request *asked = &come->asked;
    bool has_rows = asked->table != NULL && asked->load.key_count > 0;
    if (self->config.store.tier == NULL || !has_rows || come->wait.fetch != 0)
        return;
    uint64_t fetch = store_fetch(asked->table->rows, asked->load.keys.data, asked->load.key_count);
    bool hint = come->envelope->body_case == WIRE__ENVELOPE__BODY_READ &&
                come->envelope->read->kind == WIRE__READ__KIND__WARM;
    if (fetch == 0 || hint || store_fetched(self->store, fetch))
        return;
    come->wait.fetch = fetch;
    come->must_wait = come->wait.ordered = true;
}

static corf_status open_load(shard *self, arrival *come)
{
    const Wire__Envelope *envelope = come->envelope;
    request *asked = &come->asked;
    if (envelope->body_case != WIRE__ENVELOPE__BODY_WRITE || envelope->write->slot == 0)
        return parcel_open(self, asked->packet, asked->packet->frames[1], &asked->load);
    come->named = kept_keys_find(self, envelope->from, envelope->write);
    asked->reply.again = come->named == NULL;
    if (asked->reply.again)
        return CORF_OK;
    return parcel_open(self, asked->packet, come->named->keys, &asked->load);
}

/* Lists the connection's requests that will be answered later. The rest were, or are lost. */
static corf_status answer_probe(shard *self, request *asked)
{
    peer_id peer = asked->packet->peer;
    size_t most = self->parked.count + self->owed.count;
    buffer *list = buffer_take(self->out->pool, most * sizeof(uint64_t));
    if (list == NULL)
        return fail_no_memory();
    uint64_t *ids = (uint64_t *)list->data;
    size_t count = 0;
    EACH (one, &self->owed)
        if (one->reply.peer == peer)
            ids[count++] = one->id;
    asked->reply.busy = count > 0;
    EACH (one, &self->parked) {
        if (one->request.peer != peer)
            continue;
        ids[count++] = one->id;
        /* A handover on a slow link can take long, and the write would only be sent again. */
        if (one->ordered)
            one->since = self->now;
    }
    asked->answer.frames[asked->answer.frame_count++] = (slice){list, ids, count * sizeof *ids};
    return CORF_OK;
}

static corf_status perform(shard *self, arrival *come)
{
    const Wire__Envelope *envelope = come->envelope;
    request *asked = &come->asked;
    if (envelope->to != self->out->incarnation)
        return fail(CORF_RESTARTED, "another server has taken its address");
    if (self->broken.status != CORF_OK)
        return fail(CORF_RESTARTED, "%s", self->broken.text);
    if (envelope->body_case == WIRE__ENVELOPE__BODY_READ &&
        envelope->read->kind == WIRE__READ__KIND__PROBE)
        return answer_probe(self, asked);
    come->wait.position = MAX(come->ticket->position, 1);
    come->must_wait = come->wait.position > self->position;
    asked->reply.moved = envelope->rollbacks != self->out->rollbacks;
    if (come->must_wait || asked->reply.moved)
        return CORF_OK;

    TRY(open_load(self, come));
    if (asked->reply.again)
        return CORF_OK;
    bool relay = envelope->body_case == WIRE__ENVELOPE__BODY_RELAY;
    TRY(relay ? check_relay(self, come) : check_call(self, come));
    if (come->must_wait || asked->reply.moved)
        return CORF_OK;
    if (asked->table != NULL)
        TRY(parcel_check_blocks(&asked->load, &asked->table->spec));
    fetch_rows(self, come);
    bool writes = envelope->body_case == WIRE__ENVELOPE__BODY_WRITE;
    if (is_behind_another(self, asked->packet->peer) ||
        (writes && (shard_holds_writer(self, asked->load.keys.size + asked->load.values.size) ||
                    saving_holds_sweep(self, envelope->write))))
        come->must_wait = come->wait.ordered = true;
    if (come->must_wait)
        return CORF_OK;

    if (relay)
        return changes_receive(self, come->change, asked);
    if (envelope->body_case == WIRE__ENVELOPE__BODY_READ)
        return shard_read(self, envelope->read, asked);
    return shard_write(self, envelope->write, asked);
}

static void serve(shard *self, arrival *come)
{
    request *asked = &come->asked;
    asked->reply.id = come->wait.id = come->ticket->id;
    asked->reply.round = come->ticket->round;
    corf_status status = perform(self, come);
    if (status == CORF_OK)
        writer_tell_of_overflow(self, asked);
    Wire__Refusal refusal = wire_refusal(status);
    if (status != CORF_OK) {
        asked->reply.refusal = &refusal;
        packet_drop(&asked->answer);
    }
    if (status == CORF_OK && come->must_wait)
        park(self, &come->wait);
    else if (status == CORF_OK && asked->confirms)
        confirming_reply(self, asked);
    else
        outbox_send(self->out, &ENVELOPE(REPLY, reply, &asked->reply), asked->answer);
    if (!come->must_wait)
        kept_keys_release(self, come->named);
    asked->reply.refusal = NULL;
    packet_drop(&asked->answer);
}

static void take_up(shard *self, const parked *waiting)
{
    arrival come;
    arena_init(&come.memory);
    come.named = NULL;
    come.wait = *waiting;
    come.wait.ordered = come.must_wait = false;
    come.asked = (request){.packet = &waiting->request,
                           .reply = WIRE__REPLY__INIT,
                           .answer = {.peer = waiting->request.peer}};
    corf_status status = read_header(&come);
    if (status == CORF_OK)
        serve(self, &come);
    else
        outbox_refuse(self->out, waiting->request.peer, status);
    arena_free(&come.memory);
}

void requests_receive(shard *self, const packet *received)
{
    take_up(self, &(parked){.request = *received, .since = self->now});
}

static bool can_go_on(const shard *self, const parked *one)
{
    return one->position <= self->position &&
           (one->fetch == 0 || store_fetched(self->store, one->fetch)) &&
           !is_behind_another(self, one->request.peer);
}

/* Each is taken off the list, and put back behind those before it if it has to wait on. */
void requests_resume(shard *self)
{
    size_t count = self->parked.count;
    self->parked.count = self->parked_bytes = self->ordered = 0;
    for (size_t i = 0; i < count; i++) {
        parked one = self->parked.items[i];
        if (self->broken.status != CORF_OK || can_go_on(self, &one))
            take_up(self, &one);
        else if (self->now - one.since < longest_parked)
            park(self, &one);
        write_finish(self);
        packet_drop(&one.request);
    }
}
