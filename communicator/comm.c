#include "communicator/comm.h"

#include <math.h>

#include "communicator/stages/stage.h"

/* corf_free() is often on the way out of a failure, and should not add a long wait to that. */
static const double longest_free_seconds = 10;

static const mode *const modes[] = {
    [CORF_ASYNC] = &mode_async,
    [CORF_SYNC] = &mode_sync,
    [CORF_HALF_ASYNC] = &mode_half_async,
    [CORF_GEO] = &mode_geo,
};

corf_status comm_new(const corf_options *options, uint64_t incarnation, local_cluster *local,
                     corf_comm **result)
{
    const struct mode *mode = modes[options->role == CORF_TRAINER ? options->mode : CORF_ASYNC];
    corf_comm *comm = calloc(1, sizeof *comm);
    if (comm == NULL || core_init(&comm->core, options, incarnation, mode->steps) != CORF_OK) {
        free(comm);
        return fail_no_memory();
    }
    comm_core *core = &comm->core;
    training *work = &comm->training;
    comm->local = local;
    comm->router = (router){.core = core};
    table_set_init(&comm->tables, &comm->router);
    peers_init(&comm->peers, core);
    *work = (training){.core = core, .tables = &comm->tables, .mode = mode, .peers = &comm->peers};
    comm->threads = (thread_barrier){.training = work};
    comm->loops = (loop_set){.training = work};
    comm->handles = (table_handles){.training = work};
    comm->scans = (open_scans){.training = work};
    comm->group = (peer_group){.core = core, .peers = &comm->peers};
    comm->collective = (collective){.training = work, .group = &comm->group};
    *result = comm;
    return CORF_OK;
}

static corf_status join(corf_comm *comm, const char *host, uint32_t pid)
{
    const corf_options *options = &comm->core.options;
    bool is_trainer = options->role == CORF_TRAINER;
    Wire__Settings settings = WIRE__SETTINGS__INIT;
    settings.mode = options->mode;
    settings.staleness = options->staleness;
    settings.geo_steps = options->geo_steps;
    settings.batches_per_step = options->batches_per_step;
    settings.max_attempts = options->max_attempts;
    settings.elastic = options->elastic;
    settings.wire_type = options->wire_type;
    Wire__Join message = WIRE__JOIN__INIT;
    message.role = is_trainer ? WIRE__JOIN__ROLE__TRAINER : WIRE__JOIN__ROLE__CLIENT;
    message.name = comm->core.name;
    message.host = (char *)host;
    message.pid = pid;
    message.launcher_rank = is_trainer ? options->rank : -1;
    message.launcher_size = options->world_size;
    message.settings = &settings;

    waiter waiting = wait_for(&comm->core, "the job to start");
    const rpc_call *answer;
    TRY(control_call(&waiting, &REQUEST(JOIN, join, &message), &answer));
    TRY(router_take_map(&comm->router, answer->payload));
    core_note_joined(&comm->core);
    return CORF_OK;
}

corf_status comm_join(corf_comm *comm, const char *host, uint32_t pid)
{
    TRY(core_enter(&comm->core));
    return core_leave(&comm->core, join(comm, host, pid));
}

/* ---- Packets and time ---- */

/* This comes before anything more is sent, since that will carry the view's count of rollbacks. */
static void follow_view(corf_comm *comm)
{
    comm_core *core = &comm->core;
    if (core->session.view.rollbacks != core->rollbacks) {
        training_roll_back(&comm->training, comm->loops.count > 0);
        named_tables_roll_back(&comm->tables);
        loop_set_roll_back(&comm->loops);
    }
    slice map = session_take_map(&core->session);
    corf_status status = map.owner != NULL ? router_take_map(&comm->router, map) : CORF_OK;
    slice_drop(&map);
    if (status != CORF_OK)
        core_end(core, status);
}

static void receive_from_shard(corf_comm *comm, const packet *received, nanoseconds now)
{
    operation *write = router_receive(&comm->router, received, now);
    if (write == NULL)
        return;
    for (operation *next; write != NULL; write = next) {
        next = write->next;
        table *target = table_of(write);
        uint64_t write_index = write->write_index;
        write_queue_retire(&comm->tables.writes, (write_op *)write);
        if (comm->training.mode->acknowledged != NULL)
            comm->training.mode->acknowledged(target, write_index);
    }
    router_resume(&comm->router, received, now);
}

void comm_receive(corf_comm *comm, const packet *received, nanoseconds now)
{
    ASSERT_LOCKED(&comm->core);
    if (received->peer >= FIRST_STREAM_PEER) {
        peers_receive(&comm->peers, received, now);
    } else if (received->peer != PEER_COORDINATOR) {
        receive_from_shard(comm, received, now);
    } else {
        session_receive(&comm->core.session, received, now);
        if (comm->core.has_joined)
            follow_view(comm);
        if (peers_follow_directory(&comm->peers))
            group_follow_directory(&comm->group);
    }
}

nanoseconds comm_tick(corf_comm *comm, nanoseconds now)
{
    ASSERT_LOCKED(&comm->core);
    bool was_running = !core_has_ended(&comm->core);
    nanoseconds watch_at = core_watch(&comm->core, now);
    nanoseconds shards_at = was_running ? router_tick(&comm->router, now) : NEVER;
    nanoseconds peers_at = was_running ? peers_tick(&comm->peers, now) : NEVER;
    nanoseconds session_at = core_tick(&comm->core, now);
    return MIN(MIN(watch_at, shards_at), MIN(peers_at, session_at));
}

/* ---- Stopping ---- */

static corf_status finish_work(corf_comm *comm)
{
    comm_core *core = &comm->core;
    /* In a loop, another trainer redoes the batch. */
    bool loses_pushes = step_is_uncommitted(&core->step) && !core->step.in_loop;
    if (core_has_ended(core)) {
        TRY(failures_report(&core->failures, FAILED_WRITE));
        TRY(failures_report(&core->failures, LOST_WORK));
        bool has_lost = loses_pushes || training_needs_flush(&comm->training);
        return has_lost ? failure_raise(&core->ended) : CORF_OK;
    }
    waiter waiting = wait_for(core, "the last pushes");
    failure outcome = {0};
    failure_keep(&outcome, loop_set_leave(&comm->loops, &waiting));
    /* One rejected push is no reason to lose the others. */
    if (outcome.status != CORF_INTERRUPTED)
        failure_keep(&outcome, training_flush(&comm->training, &waiting));
    TRY(failure_raise(&outcome));
    if (loses_pushes)
        return fail(CORF_INVALID, "pushes were discarded, because no step committed them: in SYNC, "
                                  "end the step before stopping");
    return CORF_OK;
}

static corf_status stop(corf_comm *comm, double longest_wait)
{
    comm_core *core = &comm->core;
    if (core->is_stopping)
        return CORF_OK;
    core_begin_stop(core, longest_wait);
    failure outcome = {0};
    if (core->has_joined)
        failure_keep(&outcome, finish_work(comm));
    /* The shards and the coordinator share one wait, so a dead job is not waited for twice. */
    nanoseconds finished_at = core_now(core);
    if (outcome.status == CORF_OK)
        failure_keep(&outcome, router_collect_overflows(&comm->router));
    core_finish_stop(core, finished_at);
    failure_keep(&outcome, local_cluster_stop(comm->local));
    comm->local = NULL;
    return failure_raise(&outcome);
}

corf_status corf_stop(corf_comm *comm)
{
    REQUIRE(comm);
    TRY(core_enter_even_if_ended(&comm->core));
    return core_leave(&comm->core, stop(comm, INFINITY));
}

static void free_modules(corf_comm *comm)
{
    local_cluster_stop(comm->local);
    stage_free(comm->stage);
    collective_reset(&comm->collective);
    open_scans_free(&comm->scans);
    loop_set_free(&comm->loops);
    free(comm->threads.departed.items);
    peers_free(&comm->peers);
    router_free(&comm->router);
    table_set_free(&comm->tables);
    named_tables_free(&comm->handles);
    free(comm->probed.items);
    core_free(&comm->core);
}

void corf_free(corf_comm *comm)
{
    /* In a forked child, the locks and the threads are the parent's, so all is left as it is. */
    if (comm == NULL || !core_lock_unless_forked(&comm->core))
        return;
    driver *shell = comm->core.driver;
    failure earlier = {0};
    failure_keep(&earlier, CORF_INVALID); /* The caller may be about to read corf_last_error(). */
    if (shell != NULL) {
        step_drop(&comm->training);
        (void)stop(comm, longest_free_seconds);
    }
    lock_release(&comm->core.lock);
    if (shell != NULL)
        shell->free(shell);
    free_modules(comm);
    free(comm);
    (void)failure_raise(&earlier);
}
