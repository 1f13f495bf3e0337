#include "communicator/rpc/relay.h"

/* Relays save half a round trip. The coordinator takes a message for each trainer and shard, so on
 * a short link or in a large job they would cost more than that. */
static const nanoseconds least_round_trip = 200 * MILLISECOND / 1000;
static const nanoseconds round_trip_per_copy = 25 * MILLISECOND / 1000;

static bool owes_acknowledgement(const shard_link *link)
{
    for (const rpc *request = link->first; request != NULL; request = request->next)
        if (request->is_write)
            return true;
    return false;
}

/* Returns 0 if some copy could not follow its writes, because they still wait for the window. */
static uint32_t count_copies(const router *routes)
{
    uint32_t copies = 0;
    EACH (link, &routes->links) {
        if (!owes_acknowledgement(link))
            continue;
        if (link->unsent != NULL)
            return 0;
        copies++;
    }
    return bundle_is_empty(&routes->unsent) ? copies : 0;
}

/* A copy speaks for all the partitions that its shard heads. */
static void send_copy(router *routes, uint32_t link, Wire__Relay copy)
{
    slice frame = slice_new(routes->core->out.pool, routes->partitions * sizeof(segment));
    if (frame.owner == NULL)
        return;
    segment *segments = (segment *)frame.data;
    size_t count = 0;
    bool has_pushed = routes->staged.contribution == copy.contribution;
    EACH (run, &routes->runs)
        for (uint32_t partition = run->first; run->link == link && partition < run->end;
             partition++) {
            segments[count++] = (segment){partition, 0, routes->sequences[partition]};
            copy.keys += has_pushed ? routes->staged.keys[partition] : 0;
        }
    frame.size = count * sizeof *segments;
    link_send_relay(&routes->links.items[link], copy, frame);
    slice_drop(&frame);
}

void relay_report(router *routes, slice report, uint64_t contribution)
{
    const comm_core *core = routes->core;
    ASSERT_RULE(2, contribution > core->failures.failed_contribution);
    if (core->session.round_trip < least_round_trip)
        return;
    router_send_now(routes);
    Wire__Relay copy = WIRE__RELAY__INIT;
    copy.report = (ProtobufCBinaryData){report.size, (uint8_t *)report.data};
    copy.contribution = contribution;
    copy.copies = count_copies(routes);
    nanoseconds cost = round_trip_per_copy * copy.copies * core->session.view.world_size;
    if (copy.copies == 0 || core->session.round_trip < least_round_trip + cost)
        return;
    for (uint32_t link = 0; link < routes->links.count; link++) {
        if (!owes_acknowledgement(&routes->links.items[link]))
            continue;
        send_copy(routes, link, copy);
        copy.copy++;
    }
}
