#include "server/shard.h"

#include "server/serve/requests.h"

/* Only the trimming of the journal waits for most reports, so they are sent lazily. */
static const nanoseconds report_soon = 50 * MILLISECOND;
static const nanoseconds report_anyway = SECOND;
enum { MOST_UNREPORTED_RECORDS = 128 };

/* The interval while a learner or a handover waits for this shard's report. */
static const nanoseconds report_eagerly = 50 * MILLISECOND;

struct shard {
    shard_state state;
    replicator replicator;
    checkpointer checkpointer;
    scan_set scans;
    scrubber scrubber;
    shard_log log;
    dispatcher dispatcher;
    uint64_t reported_position; /* The journal position in the last report. */
    bool has_missed_records;    /* The next report will ask for them again. */
};

corf_status shard_new(const shard_config *config, outbox *out, shard **result)
{
    shard *self = calloc(1, sizeof *self);
    if (self == NULL)
        return fail_no_memory();
    shard_state *state = &self->state;
    state_init(state, config, out);
    replicator_init(&self->replicator, state);
    self->checkpointer = (checkpointer){.state = state};
    self->scans = (scan_set){.state = state};
    self->log =
        (shard_log){.state = state, .replicator = &self->replicator, .scrubber = &self->scrubber};
    self->dispatcher =
        (dispatcher){.state = state,
                     .log = &self->log,
                     .replicator = &self->replicator,
                     .checkpointer = &self->checkpointer,
                     .scans = &self->scans,
                     .parking = {.context = &state->context, .tables = &state->tables}};
    *result = self;
    return CORF_OK;
}

/* Ends all that is under way, and so closes every snapshot of the store. */
static void abandon_work(shard *self)
{
    replicator_clear(&self->replicator);
    checkpointer_clear(&self->checkpointer);
    scan_set_close(&self->scans, 0, UINT64_MAX);
    scrub_restart(&self->scrubber, 0);
    parking_forget_fetches(&self->dispatcher.parking);
}

void shard_free(shard *self)
{
    if (self == NULL)
        return;
    abandon_work(self);
    parking_free(&self->dispatcher.parking);
    replicator_free(&self->replicator);
    state_free(&self->state);
    free(self->scans.list.items);
    free(self->log.addends.items);
    free(self);
}

const shard_state *shard_lend_state(const shard *self)
{
    return &self->state;
}

/* ---- Reports to the coordinator ---- */

static void add_usage(const shard_state *state, arena *memory, Wire__Report *report)
{
    size_t count = state->tables.list.count;
    uint64_t *usage = arena_allocate(memory, 2 * count * sizeof *usage);
    if (usage == NULL)
        return;
    report->n_rows = report->n_bytes = count;
    report->rows = usage;
    report->bytes = usage + count;
    for (size_t i = 0; i < count; i++) {
        const store_table *rows = state->tables.list.items[i]->rows;
        report->bytes[i] = store_bytes(rows);
        report->rows[i] = 0;
        for (uint32_t partition = 0; partition < state->replicas.count; partition++)
            if (state->replicas.heads[partition])
                report->rows[i] += store_partition_rows(rows, partition);
    }
}

/* Returns whether the coordinator is waiting for news of any partition. */
static bool add_chains(const replica_set *replicas, arena *memory, Wire__Report *report)
{
    report->caught_up = arena_allocate(memory, sizeof(uint32_t) * 3 * replicas->count);
    if (report->caught_up == NULL)
        return true;
    report->install_failed = report->caught_up + replicas->count;
    report->in_sync = report->install_failed + replicas->count;
    bool is_awaited = false;
    for (uint32_t partition = 0; partition < replicas->count; partition++) {
        const replica_progress *progress = &replicas->items[partition].progress;
        bool is_frozen = replicas->items[partition].is_frozen && replicas->heads[partition];
        is_awaited |= progress->is_learner || is_frozen;
        /* A learner may be promoted only once it has caught up (rule 12). */
        if (progress->is_learner && progress->has_snapshot &&
            progress->confirmed >= progress->caught_up_at)
            report->caught_up[report->n_caught_up++] = partition;
        if (progress->feed == FEED_FAILED)
            report->install_failed[report->n_install_failed++] = partition;
        /* A chain may be reordered only while its replicas are alike (rule 10). */
        if (is_frozen && replicas_are_in_sync(replicas, partition))
            report->in_sync[report->n_in_sync++] = partition;
    }
    return is_awaited;
}

static Wire__Refusal *describe_failure(const failure *failure, Wire__Refusal *message)
{
    *message = wire_refusal(failure->status);
    message->text = (char *)failure->text;
    return failure->status != CORF_OK ? message : NULL;
}

/* A report acknowledges the journal, and describes the shard's chains, checkpoint and scrub. Each
 * is complete in itself, so any may be lost (soft state). A list for which there is no memory is
 * left out, and the next report will have it. */
static void send_report(shard *self, bool with_usage)
{
    shard_context *context = &self->state.context;
    shard_tables *tables = &self->state.tables;
    checkpointer *save = &self->checkpointer;
    arena memory;
    arena_init(&memory);
    Wire__Refusal failures[2];
    Wire__Saved saved = WIRE__SAVED__INIT;
    saved.checkpoint = save->checkpoint;
    saved.failure = describe_failure(&save->failed, &failures[0]);
    saved.part = saved.failure == NULL ? &save->part : NULL;

    Wire__Report report = WIRE__REPORT__INIT;
    report.worker = context->config.worker;
    report.position = self->reported_position = context->position;
    report.resend = self->has_missed_records;
    report.failure = describe_failure(&context->broken, &failures[1]);
    report.changed = tables->is_unsaved;
    report.counters = tables->counters;
    report.n_counters = COUNTERS;
    bool is_awaited = false;
    if (report.failure == NULL) {
        report.unreachable = successors_unreachable(&self->replicator.successors);
        report.install_error = self->replicator.install_error;
        report.saved = save->phase == SAVE_OVER ? &saved : NULL;
        report.saving_bytes = save->phase != SAVE_NONE ? save->part.bytes : 0;
        report.holds_writers = save->phase == SAVE_READING && self->dispatcher.parking.ordered > 0;
        report.changed_at = tables->changed_at;
        report.n_changed_at = MIN(tables->list.count, CORF_MAX_TABLES);
        report.scrub = scrub_describe(&self->scrubber, &memory);
        is_awaited = add_chains(&self->state.replicas, &memory, &report);
    }
    if (with_usage)
        add_usage(&self->state, &memory, &report);
    outbox_send(context->out, &ENVELOPE(REPORT, report, &report),
                (packet){.peer = PEER_COORDINATOR, .address = context->config.coordinator});
    arena_free(&memory);
    self->has_missed_records = false;
    context->report_at = context->now + (is_awaited ? report_eagerly : report_anyway);
}

/* ---- The journal ---- */

/* This is where a failover happens, as well as every other change to the chains. */
static corf_status replay_map(shard *self, const Wire__Map *map, bool is_reset)
{
    shard_state *state = &self->state;
    partition_mask left = {0};
    partition_mask headed;
    memcpy(headed, state->replicas.heads, state->replicas.count * sizeof *headed);
    TRY(replicas_take_map(&state->replicas, &state->context, map, is_reset, left));
    for (uint32_t partition = 0; map->sync && !is_reset && partition < map->n_chains; partition++)
        if (state->replicas.heads[partition] && !headed[partition])
            read_leases_inherit(&state->tables.leases, state->context.now);
    TRY(writers_forget(&state->writers, left));
    tables_forget_versions(&state->tables);
    TRY(replicator_take_map(&self->replicator, map, is_reset));
    return shard_log_propose_commits(&self->log);
}

static corf_status replay_reset(shard *self, const Wire__Reset *record)
{
    shard_state *state = &self->state;
    context_report_within(&state->context, 0);
    abandon_work(self);
    TRY(state_reset(state, state->replicas.count, record->step));
    TRY(replay_map(self, record->map, true));
    ASSERT_RULE(17, self->replicator.acks.list.count == 0 &&
                        self->checkpointer.phase == SAVE_NONE &&
                        store_reserved(state->tables.store) == 0);
    return record->checkpoint != 0 ? checkpointer_load(state, record->checkpoint) : CORF_OK;
}

static corf_status replay_table(shard *self, const Wire__NewTable *record)
{
    bool has_dropped;
    TRY(tables_define(&self->state.tables, record, &has_dropped));
    return has_dropped ? quota_reset(&self->replicator.quota) : CORF_OK;
}

static corf_status replay(shard *self, const Wire__Record *record)
{
    shard_state *state = &self->state;
    switch (record->what_case) {
    case WIRE__RECORD__WHAT_BEGIN:
        return state_begin(state, record->begin);
    case WIRE__RECORD__WHAT_RESET:
        return replay_reset(self, record->reset);
    case WIRE__RECORD__WHAT_MAP:
        return replay_map(self, record->map, false);
    case WIRE__RECORD__WHAT_TABLE:
        return replay_table(self, record->table);
    case WIRE__RECORD__WHAT_ADMIT:
        return writers_admit(&state->writers, record->admit);
    case WIRE__RECORD__WHAT_RETIRE:
        if (writers_retire(&state->writers, record->retire, record->position)) {
            scan_set_close(&self->scans, record->retire, UINT64_MAX);
            state_purge_writers(state);
        }
        return CORF_OK;
    case WIRE__RECORD__WHAT_COMMIT:
        TRY(state_add_commit(state, record->commit));
        return shard_log_propose_commits(&self->log);
    case WIRE__RECORD__WHAT_STEP:
        state_take_step(state, record->step);
        return CORF_OK;
    case WIRE__RECORD__WHAT_SAVE:
        checkpointer_begin(&self->checkpointer, record->save);
        return CORF_OK;
    case WIRE__RECORD__WHAT_SCAN:
        if (!record->scan->close)
            return scan_set_open(&self->scans, record->scan);
        scan_set_close(&self->scans, record->scan->writer, record->scan->serial);
        return CORF_OK;
    case WIRE__RECORD__WHAT_SCRUB:
        scrub_restart(&self->scrubber, record->scrub ? record->position : 0);
        if (!record->scrub)
            return CORF_OK;
        return shard_log_propose(&self->log, WIRE__LOG_ENTRY__KIND__SCRUB, 0, record->position,
                                 state->replicas.heads);
    case WIRE__RECORD__WHAT_USAGE_POLL:
        send_report(self, true);
        return CORF_OK;
    default:
        return fail(CORF_INVALID, "the journal has a record of an unknown kind");
    }
}

/* A shard's first record is a Begin that names its server. */
static bool is_next(const shard_context *context, const Wire__Record *record)
{
    if (context->position != 0)
        return record->position == context->position + 1;
    for (size_t i = 0;
         record->what_case == WIRE__RECORD__WHAT_BEGIN && i < record->begin->n_servers; i++)
        if (record->begin->servers[i] == context->out->incarnation)
            return true;
    return false;
}

static void receive_record(shard *self, const Wire__Envelope *envelope)
{
    shard_context *context = &self->state.context;
    context_report_within(context, report_soon);
    if (context_is_broken(context) || !is_next(context, envelope->record))
        return;
    /* The position moves first, because the log entries that the record causes must carry it. */
    uint64_t previous = context->position;
    context->position = envelope->record->position;
    context->out->rollbacks = envelope->rollbacks;
    corf_status status = replay(self, envelope->record);
    context_break(context, status);
    if (status != CORF_OK)
        context->position = previous;
    else if (context->position - self->reported_position >= MOST_UNREPORTED_RECORDS)
        context_report_within(context, 0);
}

/* ---- Packets and time ---- */

/* The shard dials the coordinator and its successors. */
static void receive_dialled(shard *self, const packet *received)
{
    shard_context *context = &self->state.context;
    arena memory;
    arena_init(&memory);
    const Wire__Envelope *envelope;
    bool is_open =
        received->event == PACKET_MESSAGE && wire_open(&memory, received, &envelope) == CORF_OK;
    Wire__Envelope__BodyCase body = is_open ? envelope->body_case : WIRE__ENVELOPE__BODY__NOT_SET;
    if (received->peer != PEER_COORDINATOR) {
        replicator_receive(&self->replicator, received,
                           body == WIRE__ENVELOPE__BODY_REPLY ? envelope->reply : NULL);
    } else if (received->event == PACKET_CONNECTED) {
        self->has_missed_records = true;
        context_report_within(context, 0);
    } else if (body == WIRE__ENVELOPE__BODY_RECORD) {
        receive_record(self, envelope);
        requests_resume(&self->dispatcher);
    } else if (body == WIRE__ENVELOPE__BODY_READ) {
        /* This is a probe, which was sent behind all the records up to its position. */
        const Wire__RpcHeader *rpc = envelope->read->rpc;
        self->has_missed_records |= rpc != NULL && rpc->position > context->position;
        context_report_within(context, 0);
    }
    arena_free(&memory);
}

void shard_receive(shard *self, const packet *received, nanoseconds now)
{
    ASSERT(!self->state.tables.is_writing);
    self->state.context.now = now;
    if (received->peer < PEER_ACCEPTED)
        receive_dialled(self, received);
    else if (received->event == PACKET_MESSAGE)
        requests_receive(&self->dispatcher, received);
}

static nanoseconds tick_tasks(shard *self)
{
    shard_state *state = &self->state;
    store_poll(state->tables.store);
    const parking *parked = &self->dispatcher.parking;
    if (parked->polled > 0)
        requests_resume(&self->dispatcher);
    bool has_more =
        checkpointer_tick(&self->checkpointer) || scrub_tick(&self->scrubber, state) ||
        replicas_collect_garbage(&state->replicas, &state->context, state->tables.store);
    nanoseconds due = replicator_tick(&self->replicator);
    return has_more ? state->context.now : MIN(due, parked->due != 0 ? parked->due : NEVER);
}

nanoseconds shard_tick(shard *self, nanoseconds now)
{
    ASSERT(!self->state.tables.is_writing);
    shard_context *context = &self->state.context;
    context->now = now;
    bool is_working = self->state.tables.store != NULL && !context_is_broken(context);
    nanoseconds due = is_working ? tick_tasks(self) : NEVER;
    if (now >= context->report_at) {
        send_report(self, false);
        requests_resume(&self->dispatcher);
    }
    return MIN(due, context->report_at);
}
