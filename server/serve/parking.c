#include "server/serve/parking.h"

enum { MOST_REQUESTS = 65536, LEAST_BYTES = 16 << 20, MOST_BYTES = 256 << 20 };
static const nanoseconds longest_wait = 10 * SECOND;

void parking_add(parking *self, const parked_request *request)
{
    uint64_t budget = self->context->config.store.budget;
    size_t capacity = budget != 0 ? MIN(MAX(budget / 16, LEAST_BYTES), MOST_BYTES) : MOST_BYTES;
    if (self->list.count == MOST_REQUESTS || self->bytes > capacity ||
        !list_push(&self->list, *request))
        return;
    packet_hold(&request->packet);
    self->bytes += request->packet.header.size;
    for (size_t i = 0; i < request->packet.frame_count; i++)
        self->bytes += request->packet.frames[i].size;
    self->ordered += request->is_ordered;
    self->polled += request->is_ordered || request->fetch != 0;
    if (request->until > self->context->now && (self->due == 0 || request->until < self->due))
        self->due = request->until;
}

bool parking_blocks(const parking *self, peer_id peer)
{
    for (size_t i = 0; self->ordered > 0 && i < self->list.count; i++)
        if (self->list.items[i].is_ordered && self->list.items[i].packet.peer == peer)
            return true;
    return false;
}

static bool may_go_on(const parking *self, const parked_request *request)
{
    return request->position <= self->context->position &&
           request->step <= self->tables->open_step && request->until <= self->context->now &&
           (request->fetch == 0 || store_fetched(self->tables->store, request->fetch)) &&
           !parking_blocks(self, request->packet.peer);
}

void parking_retry(parking *self, request_visitor *retry, void *context)
{
    size_t count = self->list.count;
    self->list.count = self->bytes = self->ordered = self->polled = 0;
    self->due = 0;
    for (size_t i = 0; i < count; i++) {
        /* Requests are put back in the part of the list that has been looked at. */
        ASSERT(self->list.count <= i);
        parked_request request = self->list.items[i];
        /* A broken shard lets every request go on, to be refused. */
        if (context_is_broken(self->context) || may_go_on(self, &request))
            retry(context, &request);
        else if (self->context->now - request.since < longest_wait)
            parking_add(self, &request);
        packet_drop(&request.packet);
    }
}

size_t parking_probe(parking *self, peer_id peer, uint64_t *ids)
{
    size_t count = 0;
    EACH (request, &self->list) {
        if (request->packet.peer != peer)
            continue;
        ids[count++] = request->id;
        /* A handover on a slow link can take long, and so can a step. A request that is dropped
         * would only come again. */
        if (request->is_ordered || request->step != 0)
            request->since = self->context->now;
    }
    return count;
}

void parking_forget_fetches(parking *self)
{
    EACH (request, &self->list)
        request->fetch = 0;
}

void parking_free(parking *self)
{
    EACH (request, &self->list)
        packet_drop(&request->packet);
    free(self->list.items);
}
