#include "server/replication/acks.h"

static bool is_confirmed(const ack_queue *self, uint32_t partition, uint64_t log_index)
{
    const replica *replica = &self->replicas->items[partition];
    const replica_progress *progress = &replica->progress;
    bool is_awaited = progress->feed == FEED_LOG ||
                      (progress->feed == FEED_SNAPSHOT && snapshot_sender_is_full(self->sender));
    return replica->phase == REPLICA_COMPLETE && (!is_awaited || progress->confirmed >= log_index);
}

static bool has_caught_up(const ack_queue *self, const payload *payload)
{
    EACH_SEGMENT (segment, payload)
        if (!is_confirmed(self, segment->partition,
                          self->replicas->log_indexes[segment->partition]))
            return false;
    return true;
}

/* Whether a successor of that kind is fed the log, and has not confirmed all of it. */
static bool lags(const replica_set *replicas, const payload *payload, bool is_learner)
{
    EACH_SEGMENT (segment, payload) {
        const replica_progress *progress = &replicas->items[segment->partition].progress;
        if (progress->feed == FEED_LOG && progress->is_learner == is_learner &&
            !replicas_are_in_sync(replicas, segment->partition))
            return true;
    }
    return false;
}

static bool is_pending(const ack_queue *self, peer_id peer, uint64_t id)
{
    EACH (ack, &self->list)
        if (ack->reply.id == id && ack->packet.peer == peer)
            return true;
    return false;
}

static void drop(pending_ack *ack)
{
    packet_drop(&ack->packet);
    payload_drop(&ack->needs);
}

/* Takes the acknowledgement's packet. If memory is out, that is lost, as any message may be. */
static void postpone(ack_queue *self, pending_ack ack, const payload *payload)
{
    struct payload segments = {
        .segments = {NULL, payload->segments.data, payload->segment_count * sizeof(segment)},
        .segment_count = payload->segment_count};
    ack.needs =
        (struct payload){.segments = payload_renumber(&segments, self->replicas->log_indexes,
                                                      self->context->out->pool),
                         .segment_count = payload->segment_count};
    if (ack.needs.segments.owner == NULL || !list_push(&self->list, ack))
        drop(&ack);
}

void acks_add(ack_queue *self, Wire__Reply *reply, const packet *answer, const payload *payload,
              bool is_for_predecessor)
{
    outbox *out = self->context->out;
    if (context_is_broken(self->context))
        return;
    if (has_caught_up(self, payload)) {
        ASSERT_RULE(8, !lags(self->replicas, payload, false));
        ASSERT_RULE(12, !lags(self->replicas, payload, true));
        if (is_for_predecessor)
            quota_lower_offer(self->quota, payload, reply);
        outbox_send(out, &ENVELOPE(REPLY, reply, reply), *answer);
    } else if (is_pending(self, answer->peer, reply->id)) {
        reply->pending = true;
        outbox_send(out, &ENVELOPE(REPLY, reply, reply), (packet){.peer = answer->peer});
    } else {
        pending_ack ack = {.packet = packet_hold(answer),
                           .reply = *reply,
                           .is_for_predecessor = is_for_predecessor};
        if (!is_for_predecessor)
            ack.packet.header = outbox_pack(out, &ENVELOPE(REPLY, reply, reply));
        postpone(self, ack, payload);
    }
}

void acks_forward(ack_queue *self, const packet *message, const payload *payload)
{
    if (!has_caught_up(self, payload)) {
        postpone(self, (pending_ack){.packet = packet_hold(message)}, payload);
        return;
    }
    ASSERT_RULE(2, !lags(self->replicas, payload, false) && !lags(self->replicas, payload, true));
    outbox_post(self->context->out, message);
}

/* Passes over the needs that are met, and returns the first that is not, or NULL. */
static const segment *first_unmet(const ack_queue *self, pending_ack *ack)
{
    for (; ack->met < ack->needs.segment_count; ack->met++) {
        const segment *need = &payload_segments(&ack->needs)[ack->met];
        if (!is_confirmed(self, need->partition, need->sequence))
            return need;
    }
    return NULL;
}

void acks_release(ack_queue *self)
{
    outbox *out = self->context->out;
    size_t kept = 0;
    EACH (ack, &self->list) {
        const segment *unmet = first_unmet(self, ack);
        if (unmet != NULL && self->replicas->items[unmet->partition].phase == REPLICA_COMPLETE) {
            self->list.items[kept++] = *ack;
            continue;
        }
        if (unmet == NULL && ack->is_for_predecessor) {
            quota_lower_offer(self->quota, &ack->needs, &ack->reply);
            outbox_send(out, &ENVELOPE(REPLY, reply, &ack->reply), ack->packet);
        } else if (unmet == NULL) {
            outbox_post(out, &ack->packet);
        }
        drop(ack);
    }
    self->list.count = kept;
}

void acks_clear(ack_queue *self)
{
    EACH (ack, &self->list)
        drop(ack);
    self->list.count = 0;
}
