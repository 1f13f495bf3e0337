#include "server/serve/relays.h"

void relays_execute(const shard_state *state, ack_queue *acks, const shard_request *request)
{
    const payload *payload = &request->payload;
    ASSERT_RULE(2, replicas_lead(&state->replicas, payload));
    partition_mask mask = {0};
    uint64_t staged = writer_count_staged(request->writer, request->relay->contribution,
                                          payload_mark(payload, mask), state->replicas.count);
    if (payload_is_ahead(payload, request->writer->sequences, 0) || staged != request->relay->keys)
        return;
    Wire__Relay copy = *request->relay;
    copy.rpc = NULL;
    packet message = {.peer = PEER_COORDINATOR,
                      .address = state->context.config.coordinator,
                      .header = outbox_pack(state->context.out, &ENVELOPE(RELAY, relay, &copy))};
    if (message.header.owner != NULL)
        acks_forward(acks, &message, payload);
    packet_drop(&message);
}
