#include "server/serve/requests.h"

#include "server/apply/write.h"
#include "server/serve/reads.h"
#include "server/serve/relays.h"
#include "server/serve/writes.h"

static corf_status open_header(shard_request *request)
{
    const Wire__Envelope *envelope;
    TRY(wire_open(request->memory, &request->wait.packet, &envelope));
    request->envelope = envelope;
    if (envelope->body_case == WIRE__ENVELOPE__BODY_READ)
        request->rpc = (request->read = envelope->read)->rpc;
    else if (envelope->body_case == WIRE__ENVELOPE__BODY_WRITE)
        request->rpc = (request->write = envelope->write)->rpc;
    else if (envelope->body_case == WIRE__ENVELOPE__BODY_RELAY)
        request->rpc = (request->relay = envelope->relay)->rpc;
    else if (envelope->body_case == WIRE__ENVELOPE__BODY_REPLICATE)
        request->rpc = (request->replicate = envelope->replicate)->rpc;
    else
        return fail(CORF_INVALID, "this address is a corf-server's, which takes only reads and "
                                  "writes; give the address of corf-coordinator");
    if (request->rpc == NULL)
        return malformed("a read or a write has no RPC header");
    request->reply.id = request->wait.id = request->rpc->id;
    request->reply.transmission = request->rpc->transmission;
    return CORF_OK;
}

/* Lists the connection's requests that will be answered later. The rest were, or are lost. */
static corf_status answer_probe(dispatcher *self, shard_request *request)
{
    peer_id peer = request->answer.peer;
    const ack_queue *acks = &self->replicator->acks;
    size_t most = self->parking.list.count + acks->list.count;
    slice list = slice_new(self->state->context.out->pool, most * sizeof(uint64_t));
    if (list.owner == NULL)
        return fail_no_memory();
    uint64_t *ids = (uint64_t *)list.data;
    size_t count = 0;
    EACH (ack, &acks->list)
        if (ack->packet.peer == peer)
            ids[count++] = ack->reply.id;
    request->reply.pending = count > 0;
    count += parking_probe(&self->parking, peer, ids + count);
    list.size = count * sizeof *ids;
    request->answer.frames[request->answer.frame_count++] = list;
    return CORF_OK;
}

/* Sets the reply's NACK if a write names keys that are not in the cache. */
static corf_status open_payload(shard_state *state, shard_request *request)
{
    payload *payload = &request->payload;
    TRY(payload_open(payload, &request->wait.packet, request->rpc->fragments));
    if (request->write != NULL) {
        corf_status status = key_cache_gather(&state->writers.keys, request->envelope->from,
                                              payload, &request->keys);
        request->reply.nack = status == CORF_NOT_FOUND;
        if (status != CORF_OK)
            return request->reply.nack ? CORF_OK : status;
        payload->keys = request->keys;
        payload->key_count = request->keys.size / sizeof(uint64_t);
    }
    return payload_check(payload, state->replicas.count);
}

static corf_status check_tables(const shard_tables *tables, const payload *payload)
{
    EACH_FRAGMENT (part, payload) {
        shard_table *table;
        TRY(tables_find(tables, part.fragment->table, &table));
        TRY(payload_check_blocks(&part, &table->spec));
    }
    return CORF_OK;
}

static bool is_from_predecessor(const shard_state *state, const shard_request *request)
{
    shard_id sender = {request->envelope->from, request->replicate->worker};
    return replicas_follow(&state->replicas, &request->payload, sender, request->rpc->position);
}

/* Only the predecessor under the present map may send log entries (rule 9). */
static corf_status check_predecessor(shard_state *state, shard_request *request)
{
    ProtobufCBinaryData packed = request->replicate->entry;
    request->entry =
        wire_unpack(request->memory, &wire__log_entry__descriptor, packed.data, packed.len);
    if (request->entry == NULL)
        return malformed("a Replicate has no log entry");
    request->reply.redirect = !is_from_predecessor(state, request);
    return CORF_OK;
}

/* Only a member may read and write, and only at the head. */
static corf_status check_writer(dispatcher *self, shard_request *request)
{
    shard_state *state = self->state;
    request->writer = writers_find(&state->writers, request->envelope->from);
    if (request->writer == NULL || request->writer->retired_at != 0)
        return fail(CORF_EVICTED, "the sender is not a member of the job, or no longer one");
    request->reply.redirect = !replicas_lead(&state->replicas, &request->payload);
    snapshot_sender_yield(&self->replicator->sender);
    return CORF_OK;
}

/* Begins to bring the request's rows from the disk tier. Returns whether it must wait for them. */
static bool awaits_rows(const shard_state *state, shard_request *request)
{
    if (state->context.config.store.tier == NULL || request->wait.fetch != 0)
        return false;
    /* Fetches end in the order of their numbers, so the last stands for all. */
    uint64_t fetch = 0;
    EACH_FRAGMENT (part, &request->payload) {
        store_table *rows = tables_at(&state->tables, part.fragment->table)->rows;
        size_t count = part.fragment->count;
        uint64_t own = count > 0 ? store_fetch(rows, part.keys.data, count) : 0;
        fetch = MAX(fetch, own);
    }
    bool is_hint = request->read != NULL && request->read->kind == WIRE__READ__KIND__WARM;
    if (fetch != 0 && !is_hint && !store_fetched(state->tables.store, fetch))
        request->wait.fetch = fetch;
    return request->wait.fetch != 0;
}

/* Returns whether the request is a write outside the steps that must wait for read leases. */
static bool awaits_leases(shard_state *state, shard_request *request)
{
    if (request->write == NULL || request->write->contribution != 0)
        return false;
    nanoseconds now = state->context.now;
    EACH_FRAGMENT (part, &request->payload) {
        table_leases *leases = &tables_at(&state->tables, part.fragment->table)->leases;
        nanoseconds until = read_leases_admit_write(&state->tables.leases, leases,
                                                    request->writer->incarnation, now);
        request->wait.until = MAX(request->wait.until, until);
    }
    return request->wait.until > now;
}

static bool is_turned_away(const shard_request *request)
{
    return request->must_wait || request->reply.nack || request->reply.redirect;
}

/* A request that is neither refused nor turned away may be executed now. */
static corf_status admit(dispatcher *self, shard_request *request)
{
    shard_state *state = self->state;
    const shard_context *context = &state->context;
    parked_request *wait = &request->wait;
    /* The shard must know all that the sender knew. So a SYNC pull waits for its step (rule 4). */
    wait->position = MAX(request->rpc->position, 1);
    wait->is_ordered = false;
    request->must_wait = wait->position > context->position;
    request->reply.redirect = request->envelope->rollbacks != context->out->rollbacks;
    wait->step =
        request->read != NULL && !request->reply.redirect ? request->read->awaited_step : 0;
    request->must_wait |= wait->step > state->tables.open_step;
    if (!is_turned_away(request))
        TRY(open_payload(state, request));
    if (!is_turned_away(request))
        TRY(request->replicate ? check_predecessor(state, request) : check_writer(self, request));
    if (is_turned_away(request))
        return CORF_OK;

    /* From here on, a request that has to wait holds up the later ones on its connection,
     * unless it is a read for a later pull. */
    wait->is_ordered = request->read == NULL || !request->read->is_ahead;
    if (request->write != NULL && replicas_are_frozen(&state->replicas, &request->payload)) {
        wait->position = context->position + 1; /* The next record may be the new map. */
        request->must_wait = true;
        return CORF_OK;
    }
    TRY(check_tables(&state->tables, &request->payload));
    size_t bytes = request->payload.keys.size + request->payload.values.size;
    bool is_fetching = awaits_rows(state, request);
    request->must_wait =
        awaits_leases(state, request) || parking_blocks(&self->parking, wait->packet.peer) ||
        (request->write && checkpointer_holds_write(self->checkpointer, request->write, bytes)) ||
        is_fetching;
    return CORF_OK;
}

static corf_status execute_entry(dispatcher *self, shard_request *request)
{
    shard_state *state = self->state;
    const payload *payload = &request->payload;
    ASSERT_RULE(9, is_from_predecessor(state, request));
    TRY(shard_log_accept(self->log, request->entry, payload, &request->reply));
    request->needs_chain = !request->reply.nack && !is_snapshot_part(request->entry->kind);
    if (!request->needs_chain)
        return CORF_OK;
    /* A machine that is short while a checkpoint is being read may get its memory back. The shard
     * then slows its own writers down, and so every trainer, and makes no head reject a write. */
    bool is_short = self->checkpointer->phase != SAVE_READING &&
                    state_check_room(state, payload->keys.size + payload->values.size) != CORF_OK;
    quota_offer(&self->replicator->quota, request->entry, payload,
                is_short ? 0 : store_room(state->tables.store), &request->reply);
    return CORF_OK;
}

static corf_status admit_and_execute(dispatcher *self, shard_request *request)
{
    const shard_context *context = &self->state->context;
    if (request->envelope->to != context->out->incarnation)
        return fail(CORF_RESTARTED, "another server has taken its address");
    if (context_is_broken(context))
        return fail(CORF_RESTARTED, "%s", context->broken.text);
    if (request->read != NULL && request->read->kind == WIRE__READ__KIND__PROBE)
        return answer_probe(self, request);
    TRY(admit(self, request));
    if (is_turned_away(request))
        return CORF_OK;
    ASSERT_RULE(16, request->envelope->rollbacks == context->out->rollbacks);
    if (request->relay != NULL) {
        relays_execute(self->state, &self->replicator->acks, request);
        return CORF_OK;
    }
    if (request->read != NULL)
        return reads_execute(self->state, self->scans, request);
    return request->write ? writes_execute(self->log, request) : execute_entry(self, request);
}

/* Sends the reply, or leaves it with the acknowledgements that wait for the chain. */
static void respond(dispatcher *self, const shard_request *request, corf_status status)
{
    Wire__Reply reply = request->reply;
    packet answer = request->answer;
    failure cause; /* It keeps the error message, which an overflow's would replace. */
    cause.status = CORF_OK;
    failure_keep(&cause, status);
    Wire__Refusal refusal = wire_refusal(status);
    if (status != CORF_OK) {
        refusal.text = cause.text;
        reply.refusal = &refusal;
        answer = (packet){.peer = answer.peer};
    }
    /* An update overflows after its acknowledgement, so every later reply to its writer says so. A
     * read that only asks for overflows may name a table that has been dropped since. */
    const writer *writer = request->writer;
    Wire__Refusal overflow;
    if (writer != NULL && writer->overflows > 0 &&
        (status == CORF_OK || status == CORF_NOT_FOUND)) {
        overflow =
            wire_refusal(table_spec_overflow(&writer->overflow_table->spec, writer->overflow_key));
        reply.overflow = &overflow;
        reply.overflows = writer->overflows;
    }
    ASSERT(status == CORF_OK || !request->needs_chain);
    bool is_for_predecessor = writer == NULL;
    if (request->needs_chain)
        acks_add(&self->replicator->acks, &reply, &answer, &request->payload, is_for_predecessor);
    else
        outbox_send(self->state->context.out, &ENVELOPE(REPLY, reply, &reply), answer);
}

/* Nothing can stop a write that a head has begun. So its acknowledgement, or its log entry for the
 * next replica, leaves first and travels while the optimizer runs. The other replicas run theirs
 * before they reply. */
static void finish(shard_state *state, const shard_request *request)
{
    const shard_config *config = &state->context.config;
    if (state->tables.is_writing && config->flush != NULL)
        config->flush(config->store.context);
    if (request->write != NULL && request->needs_chain)
        write_run_optimizer(state, request->writer);
    ASSERT(!state->tables.is_writing);
    if (request->write != NULL && request->keys.owner != NULL)
        key_cache_release(&state->writers.keys, request->envelope->from, &request->payload);
}

/* `wait` has the packet, and what it has waited for so far. */
static void dispatch(void *context, const parked_request *wait)
{
    dispatcher *self = context;
    arena memory;
    arena_init(&memory);
    shard_request request = {.wait = *wait,
                             .memory = &memory,
                             .reply = WIRE__REPLY__INIT,
                             .answer = {.peer = wait->packet.peer}};
    corf_status status = open_header(&request);
    if (status == CORF_OK)
        status = admit_and_execute(self, &request);
    ASSERT(status == CORF_OK || !request.must_wait);
    if (request.rpc == NULL) {
        outbox_refuse(self->state->context.out, wait->packet.peer, status);
    } else if (request.must_wait) {
        parking_add(&self->parking, &request.wait);
    } else if (request.relay == NULL) {
        respond(self, &request, status);
        finish(self->state, &request);
    }
    packet_drop(&request.answer);
    slice_drop(&request.lists);
    slice_drop(&request.keys);
    slice_drop(&request.decisions);
    slice_drop(&request.floats);
    arena_free(&memory);
}

void requests_receive(dispatcher *self, const packet *received)
{
    nanoseconds now = self->state->context.now;
    dispatch(self, &(parked_request){.packet = *received, .arrived_at = now, .since = now});
}

void requests_resume(dispatcher *self)
{
    parking_retry(&self->parking, dispatch, self);
}
