#include "communicator/rpc/router.h"

#define NO_LINK UINT32_MAX
#define FIRST_SHARD_PEER (PEER_COORDINATOR + 1)

static const nanoseconds longest_collection = SECOND;

/* Staged writes linger no longer than this, and only while a message's fixed cost would be much
 * beside the work on their keys. No timer is set for them: the end of their step sends them. */
static const nanoseconds longest_linger = 2 * MILLISECOND;
enum { MOST_LINGERING_BYTES_A_SHARD = 128 << 10 };

/* When there was no memory to pack RPCs, it is tried again after this. */
static const nanoseconds packing_retry = 10 * MILLISECOND;

/* ---- Sending ---- */

static void submit(router *self, rpc *request, nanoseconds now)
{
    link_submit(&self->links.items[request->link], request, ++self->rpc_count, now);
}

/* A write takes the next number of each partition. A read names the last, which the shard must have
 * applied. */
static void number(router *self, const rpc *request)
{
    for (size_t i = 0; i < request->segment_count; i++) {
        segment *part = &request->segments[i];
        part->sequence = self->sequences[part->partition] += request->is_write;
    }
}

static void count_staged(router *self, const rpc *request)
{
    staged_counts *staged = &self->staged;
    uint64_t contribution =
        request->is_write ? ((const write_op *)rpc_operation(request))->header.contribution : 0;
    if (contribution == 0)
        return;
    ASSERT_RULE(2, contribution >= staged->contribution);
    if (contribution != staged->contribution)
        memset(staged->keys, 0, self->partitions * sizeof *staged->keys);
    staged->contribution = contribution;
    for (size_t i = 0; i < request->segment_count; i++)
        staged->keys[request->segments[i].partition] += request->segments[i].count;
}

static void send_bundle(router *self, nanoseconds now)
{
    self->send_at = 0;
    while (!bundle_is_empty(&self->unsent)) {
        rpc *request;
        if (bundle_pack(&self->unsent, &self->runs, &request) != CORF_OK) {
            self->core->out.starved = true;
            return;
        }
        for (rpc *next; request != NULL; request = next) {
            next = request->next;
            number(self, request);
            count_staged(self, request);
            submit(self, request, now);
        }
    }
}

void router_send_now(router *self)
{
    if (!bundle_is_empty(&self->unsent))
        send_bundle(self, core_now(self->core));
}

static void dispatch(router *self, operation *op, bool may_linger)
{
    ASSERT_LOCKED(self->core);
    bool is_first = bundle_is_empty(&self->unsent);
    nanoseconds now = core_now(self->core);
    self->write_count += op->is_write;
    operation_dispatch(op, self->write_count, now);
    if (operation_is_empty(op))
        return;
    bundle_add(&self->unsent, op);
    if (is_first)
        self->send_at = now + longest_linger;
    if (!may_linger || self->unsent.bytes >= self->links.count * MOST_LINGERING_BYTES_A_SHARD)
        self->send_at = 0;
}

void router_send_write(router *self, write_op *write)
{
    ASSERT(!operation_is_empty(&write->op)); /* Or no reply would ever complete it. */
    dispatch(self, &write->op, write->header.contribution != 0);
}

void router_send_read(router *self, read_op *read)
{
    const step_state *step = &self->core->step;
    read_begin(read, self->flush_count,
               step->kind != STEPS_COMMITTED || (!step->in_loop && !step_is_uncommitted(step)));
    dispatch(self, &read->op, false);
}

void router_cancel(router *self, read_op *read)
{
    if (read == NULL)
        return;
    if (read->op.is_bundled)
        bundle_remove(&self->unsent, &read->op);
    for (piece *part = read->op.pieces; read->op.unanswered > 0; part = part->next) {
        rpc *request = part->rpc;
        if (part->operation == NULL || request->awaited == 0)
            continue;
        rpc_withdraw(part);
        if (request->awaited > 0)
            continue;
        link_cancel(&self->links.items[request->link], request);
        rpc_free(request);
    }
    read_free(read);
}

/* ---- Waiting ---- */

corf_status router_wait(router *self, waiter *waiting)
{
    router_send_now(self);
    corf_status status = wait_more(waiting, AWAIT_PEERS);
    if (status != CORF_TIMEOUT || core_has_ended(self->core))
        return status;
    const shard_link *silent = NULL;
    EACH (link, &self->links)
        if (link->first != NULL && (silent == NULL || link->first->id < silent->first->id))
            silent = link;
    if (silent == NULL)
        return status;
    return fail(status, "%s: no answer from %s at %s%s%s", error_text(), silent->name,
                silent->address, silent->last_news[0] != '\0' ? "; last heard: " : "",
                silent->last_news);
}

corf_status router_await_read(router *self, waiter *waiting, const read_op *read)
{
    while (read->op.unanswered > 0)
        TRY(router_wait(self, waiting));
    return read_result(read);
}

void router_note_pull(const router *self, const read_op *read)
{
    ASSERT(read->op.is_dispatched && read->op.unanswered == 0);
    for (const piece *part = read->op.pieces; part != NULL; part = part->next)
        if (part->operation != NULL)
            read->op.table->clocks[part->rpc->link] =
                (pulled_clock){self->links.items[part->rpc->link].serial, part->clock};
}

void router_note_flush(router *self)
{
    self->flush_count++;
}

/* ---- Receiving ---- */

/* Counts a finished pull or push for the next heartbeat. */
static void count_in_metrics(router *self, const operation *op, nanoseconds now)
{
    const table_spec *spec = &op->table->spec;
    bool is_push = op->is_write;
    const read_op *read = is_push ? NULL : (const read_op *)op;
    if (is_push ? !write_is_gradient((const write_op *)op)
                : read->kind != WIRE__READ__KIND__VALUES || read->is_repeat)
        return;
    uint64_t *counters = self->core->session.report.counters;
    uint64_t rows = op->plan->distinct;
    counters[is_push ? COUNT_PUSHES : COUNT_PULLS]++;
    counters[is_push ? COUNT_PUSHED_ROWS : COUNT_PULLED_ROWS] += spec->dense ? 0 : rows;
    counters[is_push ? COUNT_PUSHED_BYTES : COUNT_PULLED_BYTES] +=
        sizeof(float) * (spec->dense ? spec->values : rows * op->width);
    if (!is_push && read->awaited_step != 0)
        return; /* Its time is the step's. */
    counters[is_push ? COUNT_PUSH_MICROSECONDS : COUNT_PULL_MICROSECONDS] +=
        (uint64_t)(MAX(now - op->dispatched_at, 0) + 500) / 1000;
}

/* Returns whether the count is news. Without the memory to note it, it will be news again. */
static bool note_overflows(router *self, const shard_link *link, uint64_t count)
{
    EACH (known, &self->overflows) {
        if (known->server != link->server || known->worker != link->worker)
            continue;
        bool is_news = count > known->count;
        known->count = MAX(known->count, count);
        return is_news;
    }
    (void)list_push(&self->overflows, ((overflow_count){link->server, link->worker, count}));
    return true;
}

static void take_acknowledgement(router *self, const shard_link *link, const rpc *request,
                                 const Wire__Reply *reply, const packet *received)
{
    EACH_PIECE (part, request) {
        write_op *write = piece_write(part);
        if (write_is_update(write))
            self->last_updated = write->op.table;
        corf_status status = write_decode(part, reply, received);
        if (status != CORF_OK)
            failures_keep_rejection(&self->core->failures, link_blame(link, status),
                                    write->header.contribution);
    }
}

static bool has_shares(slice frame, const uint32_t *sizes, size_t count)
{
    size_t end = 0;
    for (size_t i = 0; i < count; i++)
        end = sizes[i] > 0 ? wire_align_share(end) + sizes[i] : end;
    return end == frame.size;
}

static corf_status check_reply(const rpc *request, const Wire__Reply *reply, const packet *received)
{
    size_t count = request->piece_count;
    if (reply->refusal != NULL)
        return wire_raise(reply->refusal);
    if (reply->n_clocks != count || reply->n_value_bytes != count ||
        reply->n_extra_bytes != count ||
        !has_shares(received->frames[0], reply->value_bytes, count) ||
        !has_shares(received->frames[1], reply->extra_bytes, count))
        return fail(CORF_CORRUPT, "its reply is not of the size asked for");
    return CORF_OK;
}

static slice next_share(slice frame, size_t *end, size_t size)
{
    if (size == 0)
        return (slice){0};
    size_t start = wire_align_share(*end);
    *end = start + size;
    return (slice){frame.owner, (const uint8_t *)frame.data + start, size};
}

static void take_values(const shard_link *link, const rpc *request, const Wire__Reply *reply,
                        const packet *received)
{
    corf_status status = link_blame(link, check_reply(request, reply, received));
    if (status != CORF_OK) {
        EACH_PIECE (part, request)
            read_fail(piece_read(part), status);
        return;
    }
    size_t ends[2] = {0};
    size_t refused = 0;
    for (size_t i = 0; i < request->piece_count; i++) {
        piece *part = &request->pieces[i];
        reply_share share = {next_share(received->frames[0], &ends[0], reply->value_bytes[i]),
                             next_share(received->frames[1], &ends[1], reply->extra_bytes[i]),
                             reply->value_bytes[i] < received->frames[0].size / 2};
        part->clock = reply->clocks[i];
        bool is_refused = refused < reply->n_refused && reply->refused[refused]->index == i;
        const Wire__Refusal *reason = is_refused ? reply->refused[refused++]->reason : NULL;
        if (part->operation == NULL)
            continue;
        status = reason != NULL ? wire_raise(reason) : read_decode(part, reply, share);
        if (status != CORF_OK)
            read_fail(piece_read(part), link_blame(link, status));
    }
}

/* An operation's pieces in one RPC are next to each other, so each is met here once. */
static operation *list_finished_writes(router *self, const rpc *request, nanoseconds now)
{
    operation *writes = NULL;
    operation **end = &writes;
    const operation *previous = NULL;
    EACH_PIECE (part, request) {
        operation *op = part->operation;
        if (op->unanswered > 0 || op == previous)
            continue;
        previous = op;
        count_in_metrics(self, op, now);
        if (op->is_write) {
            *end = op;
            end = &op->next;
        }
    }
    *end = NULL;
    return writes;
}

static operation *take_answer(router *self, shard_link *link, rpc *request,
                              const Wire__Reply *reply, const packet *received, nanoseconds now)
{
    if (reply->overflow != NULL && note_overflows(self, link, reply->overflows))
        failures_keep(&self->core->failures, FAILED_WRITE,
                      link_blame(link, wire_raise(reply->overflow)));
    if (request->is_write)
        take_acknowledgement(self, link, request, reply, received);
    else
        take_values(link, request, reply, received);
    rpc_complete(request);
    operation *writes = list_finished_writes(self, request, now);
    rpc_free(request);
    if (writes == NULL)
        link_transmit(link, now);
    return writes;
}

operation *router_receive(router *self, const packet *received, nanoseconds now)
{
    if (received->peer - FIRST_SHARD_PEER >= self->links.count)
        return NULL;
    shard_link *link = &self->links.items[received->peer - FIRST_SHARD_PEER];
    arena memory;
    arena_init(&memory);
    const Wire__Reply *reply;
    rpc *request = link_receive(link, received, &memory, &reply, now);
    operation *writes = request ? take_answer(self, link, request, reply, received, now) : NULL;
    arena_free(&memory);
    return writes;
}

void router_resume(router *self, const packet *received, nanoseconds now)
{
    link_transmit(&self->links.items[received->peer - FIRST_SHARD_PEER], now);
}

nanoseconds router_tick(router *self, nanoseconds now)
{
    nanoseconds next = NEVER;
    if (!bundle_is_empty(&self->unsent) && now >= self->send_at) {
        send_bundle(self, now);
        next = bundle_is_empty(&self->unsent) ? NEVER : now + packing_retry;
    }
    self->core->session.report.unreachable = 0;
    EACH (link, &self->links) {
        nanoseconds due = link->server != 0 ? link_tick(link, now) : NEVER;
        next = MIN(next, due);
    }
    return next;
}

uint32_t router_first_partition(const router *self, uint32_t link)
{
    uint32_t partition = 0;
    while (partition < self->partitions && self->heads[partition] != link)
        partition++;
    return partition;
}

corf_status router_collect_overflows(router *self)
{
    comm_core *core = self->core;
    if (self->last_updated == NULL || core_has_ended(core))
        return CORF_OK;
    read_op *read;
    TRY(read_new(self->last_updated, NULL, WIRE__READ__KIND__SIZE, &read));
    /* A reply speaks for the whole shard, so one partition of each is enough. */
    EACH (run, &self->runs)
        if (self->links.items[run->link].last_update != 0 &&
            router_first_partition(self, run->link) == run->first)
            operation_add_target(&read->op, run->first);
    if (read->op.targets != NULL)
        router_send_read(self, read);
    waiter waiting = wait_for(core, "the results of the last pushes");
    /* A slow checkpoint may put off the waiter's deadline, but not this one. */
    nanoseconds until = waiting.deadline =
        waiting.began + MIN(longest_collection, (waiting.deadline - waiting.began) / 2);
    corf_status status = CORF_OK;
    while (status == CORF_OK && read->op.unanswered > 0 && core_now(core) < until)
        status = wait_more_until(&waiting, AWAIT_PEERS, until);
    router_cancel(self, read);
    return status == CORF_INTERRUPTED ? status : failures_report(&core->failures, FAILED_WRITE);
}

/* ---- New maps and rollbacks ---- */

/* Both lists, and the result, are in the order of their ids. */
static rpc *merge(rpc *left, rpc *right)
{
    rpc *first;
    rpc **end = &first;
    while (left != NULL && right != NULL) {
        rpc **older = left->id < right->id ? &left : &right;
        *end = *older;
        end = &(*end)->next;
        *older = *end;
    }
    *end = left != NULL ? left : right;
    return first;
}

/* Adds to `recalled` what link_recall() takes from each link. */
static rpc *recall(router *self, const uint32_t *heads, rpc *recalled)
{
    EACH (link, &self->links)
        recalled = merge(recalled, link_recall(link, heads));
    return recalled;
}

static uint32_t head_of(const Wire__Map *map, size_t partition)
{
    return map->chains[partition]->shards[0];
}

static bool leads_to(const shard_link *link, const Wire__Shard *shard)
{
    return link->server == shard->server && link->worker == shard->worker;
}

/* Notes in `link_of` the links of the shards that are still heads. Closes the rest, and returns
 * their RPCs. */
static rpc *close_unused_links(router *self, const Wire__Map *map, uint32_t *link_of)
{
    rpc *recalled = NULL;
    for (uint32_t at = 0; at < self->links.count; at++) {
        shard_link *link = &self->links.items[at];
        size_t partition = 0;
        while (partition < map->n_chains && !leads_to(link, map->shards[head_of(map, partition)]))
            partition++;
        if (partition < map->n_chains && link_of[head_of(map, partition)] == NO_LINK) {
            link_of[head_of(map, partition)] = at;
            continue;
        }
        recalled = merge(recalled, link_recall(link, NULL));
        if (link->server != 0)
            link_close(link);
    }
    return recalled;
}

static uint32_t open_link(router *self, const Wire__Shard *shard)
{
    uint32_t at = 0;
    while (at < self->links.count &&
           (self->links.items[at].server != 0 || self->links.items[at].first != NULL))
        at++;
    ASSERT(at < self->partitions);
    if (at == self->links.count)
        self->links.items[self->links.count++] = (shard_link){0};
    link_open(&self->links.items[at], self->core, FIRST_SHARD_PEER + at, shard);
    return at;
}

static void find_runs(router *self)
{
    self->runs.count = 0;
    for (uint32_t link = 0; link < self->links.count; link++)
        for (uint32_t partition = 0; partition < self->partitions; partition++) {
            if (self->heads[partition] != link)
                continue;
            if (partition == 0 || self->heads[partition - 1] != link)
                self->runs.items[self->runs.count++] = (partition_run){link, partition, partition};
            self->runs.items[self->runs.count - 1].end++;
        }
}

/* The segments keep their numbers, so a new head can tell which it has had from the old one. An RPC
 * that there is no memory to split stays whole, so that no operation seems to have been answered.
 */
static corf_status resubmit(router *self, rpc *recalled)
{
    nanoseconds now = core_now(self->core);
    corf_status status = CORF_OK;
    for (rpc *later; recalled != NULL; recalled = later) {
        later = recalled->next;
        rpc *share;
        if (rpc_split(recalled, self->heads, &share) != CORF_OK) {
            status = CORF_NO_MEMORY;
            recalled->link = self->heads[recalled->segments->partition];
            recalled->is_in_flight = false;
            submit(self, recalled, now);
            continue;
        }
        rpc_free(recalled);
        for (rpc *next; share != NULL; share = next) {
            next = share->next;
            rpc_attach(share);
            submit(self, share, now);
        }
    }
    return status == CORF_OK ? CORF_OK : fail_no_memory();
}

/* `link_of` has room for each of the map's shards. */
static corf_status reroute(router *self, const Wire__Map *map, uint32_t *link_of)
{
    ASSERT_RULE(13, map->version > self->core->session.report.map_version);
    for (size_t shard = 0; shard < map->n_shards; shard++)
        link_of[shard] = NO_LINK;
    rpc *recalled = close_unused_links(self, map, link_of);
    for (uint32_t partition = 0; partition < self->partitions; partition++) {
        uint32_t head = head_of(map, partition);
        if (link_of[head] == NO_LINK)
            link_of[head] = open_link(self, map->shards[head]);
        self->heads[partition] = link_of[head];
    }
    self->core->session.report.map_version = map->version;
    find_runs(self);
    return resubmit(self, recall(self, self->heads, recalled));
}

/* There are never more links than partitions. */
static corf_status allocate_routes(router *self, size_t partitions)
{
    self->heads = calloc(partitions, sizeof *self->heads);
    self->sequences = calloc(partitions, sizeof *self->sequences);
    self->staged.keys = calloc(partitions, sizeof *self->staged.keys);
    if (self->heads == NULL || self->sequences == NULL || self->staged.keys == NULL ||
        !list_room(&self->links, partitions) || !list_room(&self->runs, partitions))
        return fail_no_memory();
    TRY(bundle_open(&self->unsent, partitions));
    self->partitions = (uint32_t)partitions;
    return CORF_OK;
}

static corf_status take_map(router *self, arena *memory, slice packed)
{
    const Wire__Map *map = wire_unpack(memory, &wire__map__descriptor, packed.data, packed.size);
    TRY(wire_check_map(map));
    if (map->version <= self->core->session.report.map_version)
        return CORF_OK;
    if (self->partitions == 0)
        TRY(allocate_routes(self, map->n_chains));
    if (map->n_chains != self->partitions)
        return fail(CORF_CORRUPT, "the number of the job's partitions has changed");
    uint32_t *link_of = arena_allocate(memory, map->n_shards * sizeof *link_of);
    if (link_of == NULL)
        return fail_no_memory();
    return reroute(self, map, link_of);
}

corf_status router_take_map(router *self, slice packed)
{
    arena memory;
    arena_init(&memory);
    corf_status status = take_map(self, &memory, packed);
    arena_free(&memory);
    return status;
}

void router_restart(router *self)
{
    router_note_flush(self);
    memset(self->sequences, 0, self->partitions * sizeof *self->sequences);
    bundle_remove_writes(&self->unsent);
    /* A read can be sent again only when none of its pieces is awaited, so they are listed first.
     */
    read_op *reads = NULL;
    rpc *recalled = recall(self, NULL, NULL);
    for (const rpc *request = recalled; request != NULL; request = request->next)
        EACH_PIECE (part, request)
            if (!request->is_write)
                read_list_for_restart(piece_read(part), &reads);
    rpc_free_list(recalled);
    for (; reads != NULL; reads = reads->next_restarted)
        router_send_read(self, reads);
}

void router_free(router *self)
{
    rpc_free_list(recall(self, NULL, NULL));
    bundle_free(&self->unsent);
    EACH (link, &self->links)
        cache_slots_clear(&link->cache);
    free(self->links.items);
    free(self->runs.items);
    free(self->overflows.items);
    free(self->heads);
    free(self->sequences);
    free(self->staged.keys);
}
