#include "communicator/rpc/router.h"

#define NO_LINK UINT32_MAX
#define FIRST_SHARD_PEER (PEER_COORDINATOR + 1)

static const nanoseconds longest_collection = SECOND;

/* ---- Sending ---- */

/* Puts an operation's segments from `first` up to `end` on their links. */
static void submit(router *self, operation *op, size_t first, size_t end, size_t first_key)
{
    nanoseconds now = core_now(self->core);
    while (first < end) {
        rpc *request = operation_cut(op, self->heads, first, first_key, end);
        first += request->segment_count;
        first_key += request->key_count;
        link_submit(&self->links.items[request->link], request, ++self->rpc_count, now);
    }
}

static void dispatch(router *self, operation *op)
{
    ASSERT_LOCKED(self->core);
    self->write_count += op->is_write;
    operation_number(op, self->sequences, self->write_count, core_now(self->core));
    submit(self, op, 0, op->segment_count, 0);
}

void router_send_write(router *self, write_op *write)
{
    ASSERT(write->op.segment_count > 0); /* Or no reply would ever complete it. */
    dispatch(self, &write->op);
}

void router_send_read(router *self, read_op *read)
{
    const step_state *step = &self->core->step;
    read_begin(read, self->flush_count,
               step->kind != STEPS_COMMITTED || (!step->in_loop && !step_is_uncommitted(step)));
    dispatch(self, &read->op);
}

void router_cancel(router *self, read_op *read)
{
    if (read != NULL && read->op.unanswered > 0)
        EACH_RPC (request, &read->op)
            link_cancel(&self->links.items[request->link], request);
    read_free(read);
}

/* ---- Waiting ---- */

corf_status router_wait(const router *self, waiter *waiting)
{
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

corf_status router_await_read(const router *self, waiter *waiting, const read_op *read)
{
    while (read->op.unanswered > 0)
        TRY(router_wait(self, waiting));
    return read_result(read);
}

void router_note_pull(const router *self, const read_op *read)
{
    ASSERT(read->op.is_dispatched && read->op.unanswered == 0);
    EACH_RPC (request, &read->op)
        read->op.table->clocks[request->link] =
            (pulled_clock){self->links.items[request->link].serial, request->clock};
}

void router_note_flush(router *self)
{
    self->flush_count++;
}

/* ---- Receiving ---- */

/* Counts a finished pull or push for the next heartbeat. */
static void count_in_metrics(router *self, const rpc *request, nanoseconds now)
{
    const operation *op = request->operation;
    const table_spec *spec = &op->table->spec;
    bool is_push = op->is_write;
    if (is_push ? !write_is_gradient(rpc_write(request))
                : rpc_read(request)->kind != WIRE__READ__KIND__VALUES)
        return;
    uint64_t *counters = self->core->session.report.counters;
    uint64_t rows = op->plan->distinct;
    counters[is_push ? COUNT_PUSHES : COUNT_PULLS]++;
    counters[is_push ? COUNT_PUSHED_ROWS : COUNT_PULLED_ROWS] += spec->dense ? 0 : rows;
    counters[is_push ? COUNT_PUSHED_BYTES : COUNT_PULLED_BYTES] +=
        sizeof(float) * (spec->dense ? spec->values : rows * op->width);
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

static write_op *take_answer(router *self, shard_link *link, rpc *request, const Wire__Reply *reply,
                             const packet *received, nanoseconds now)
{
    pending_failures *failures = &self->core->failures;
    operation *op = request->operation;
    if (op->unanswered == 0)
        count_in_metrics(self, request, now);
    if (reply->overflow != NULL && note_overflows(self, link, reply->overflows))
        failures_keep(failures, FAILED_WRITE, link_blame(link, wire_raise(reply->overflow)));
    if (op->is_write) {
        write_op *write = rpc_write(request);
        if (write_is_update(write))
            self->last_updated = op->table;
        corf_status status = write_decode(request, reply, received);
        if (status != CORF_OK)
            failures_keep_rejection(failures, link_blame(link, status), write->header.contribution);
        if (op->unanswered == 0)
            return write;
    } else {
        corf_status status = read_decode(request, reply, received);
        if (status != CORF_OK)
            read_fail(rpc_read(request), link_blame(link, status));
    }
    link_transmit(link, now);
    return NULL;
}

write_op *router_receive(router *self, const packet *received, nanoseconds now)
{
    if (received->peer - FIRST_SHARD_PEER >= self->links.count)
        return NULL;
    shard_link *link = &self->links.items[received->peer - FIRST_SHARD_PEER];
    arena memory;
    arena_init(&memory);
    const Wire__Reply *reply;
    rpc *request = link_receive(link, received, &memory, &reply, now);
    write_op *write = request ? take_answer(self, link, request, reply, received, now) : NULL;
    arena_free(&memory);
    return write;
}

void router_resume(router *self, const packet *received, nanoseconds now)
{
    link_transmit(&self->links.items[received->peer - FIRST_SHARD_PEER], now);
}

nanoseconds router_tick(router *self, nanoseconds now)
{
    nanoseconds next = NEVER;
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
    size_t count = 0;
    for (uint32_t partition = 0; partition < self->partitions; partition++) {
        uint32_t link = self->heads[partition];
        if (self->links.items[link].last_update != 0 &&
            router_first_partition(self, link) == partition)
            operation_end_with_partition(&read->op, count++, partition);
    }
    if (count > 0)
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

/* `link_of` has room for each of the map's shards. */
static void reroute(router *self, const Wire__Map *map, uint32_t *link_of)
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

    /* The segments keep their numbers, so a new head can tell which it has had from the old one. */
    for (recalled = recall(self, self->heads, recalled); recalled != NULL;) {
        rpc old = *recalled; /* The first of its successors takes its place. */
        size_t first = (size_t)(recalled - old.operation->rpcs);
        submit(self, old.operation, first, first + old.segment_count, old.first_key);
        recalled = old.next;
    }
}

/* There are never more links than partitions. */
static corf_status allocate_routes(router *self, size_t partitions)
{
    self->heads = calloc(partitions, sizeof *self->heads);
    self->sequences = calloc(partitions, sizeof *self->sequences);
    if (self->heads == NULL || self->sequences == NULL || !list_room(&self->links, partitions))
        return fail_no_memory();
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
    reroute(self, map, link_of);
    return CORF_OK;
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
    /* Sending a read again overwrites its RPCs, so the reads are listed first. */
    read_op *reads = NULL;
    for (rpc *request = recall(self, NULL, NULL); request != NULL; request = request->next)
        if (!request->operation->is_write)
            read_list_for_restart(rpc_read(request), &reads);
    for (; reads != NULL; reads = reads->next_restarted) {
        router_send_read(self, reads);
        ASSERT_RULE(17, reads->op.segments[0].sequence == 0);
    }
}

void router_free(router *self)
{
    (void)recall(self, NULL, NULL);
    free(self->links.items);
    free(self->overflows.items);
    free(self->heads);
    free(self->sequences);
}
