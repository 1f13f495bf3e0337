/* A communicator's life: made, joined, fed with packets and time, stopped and freed. */
#include "common/forking.h"
#include "communicator/mode.h"

enum { IDLE_BUFFER_BYTES = 256 << 20 };

/* An answer overlaps the rest of its push, so that must be several messages. */
enum { LEAST_ANSWERED_BYTES = 2 << 20 };

static const nanoseconds trim_every = 5 * SECOND;
static const nanoseconds starvation_memory = 10 * SECOND; /* longer than any repeat is put off */
static const nanoseconds farewell_time = 3 * SECOND;

/* corf_free() is often on the way out of a failure, and should not add a long wait to it. */
static const double longest_free_seconds = 10;

static const mode *const modes[] = {
    [CORF_ASYNC] = &mode_async,
    [CORF_SYNC] = &mode_sync,
    [CORF_HALF_ASYNC] = &mode_half_async,
    [CORF_GEO] = &mode_geo,
};

corf_status comm_new(const corf_options *options, uint64_t incarnation, corf_comm **made)
{
    corf_comm *comm = calloc(1, sizeof *comm);
    buffer_pool *pool = buffer_pool_new(IDLE_BUFFER_BYTES);
    if (comm == NULL || pool == NULL) {
        free(comm);
        buffer_pool_free(pool);
        return fail_no_memory();
    }
    pthread_mutex_init(&comm->lock, NULL);
    comm->fork_depth = forking_depth();
    comm->options = *options;
    TEXT_COPY(comm->name, options->name != NULL ? options->name : "");
    TEXT_COPY(comm->address, options->coordinator);
    comm->options.name = comm->options.coordinator = NULL;
    comm->options.listen = comm->options.advertise = comm->options.secret_file = NULL;
    comm->mode = modes[options->role == CORF_TRAINER ? options->mode : CORF_ASYNC];
    comm->out = (outbox){.pool = pool, .incarnation = incarnation};
    comm->least_answered = LEAST_ANSWERED_BYTES;
    comm->step.contribution = 1;
    comm->standing.rank = -1;
    *made = comm;
    return CORF_OK;
}

void comm_attach(corf_comm *comm, driver *shell)
{
    comm->driver = shell;
    session_init(&comm->talk, &comm->out, comm->address, comm_now(comm));
}

pthread_mutex_t *comm_lock(corf_comm *comm)
{
    return &comm->lock;
}

outbox *comm_outbox(corf_comm *comm)
{
    return &comm->out;
}

static corf_status join(corf_comm *comm, const char *host, uint32_t pid)
{
    const corf_options *options = &comm->options;
    bool trainer = options->role == CORF_TRAINER;
    Wire__Settings settings = WIRE__SETTINGS__INIT;
    settings.mode = options->mode;
    settings.staleness = options->staleness;
    settings.geo_steps = options->geo_steps;
    settings.batches_per_step = options->batches_per_step;
    settings.max_attempts = options->max_attempts;
    settings.elastic = options->elastic;
    settings.wire_type = options->wire_type;
    Wire__Join message = WIRE__JOIN__INIT;
    message.role = trainer ? WIRE__JOIN__ROLE__TRAINER : WIRE__JOIN__ROLE__CLIENT;
    message.name = comm->name;
    message.host = (char *)host;
    message.pid = pid;
    message.launcher_rank = trainer ? options->rank : -1;
    message.launcher_size = options->world_size;
    message.settings = &settings;

    waiter waiting = wait_for(comm, "the job to start");
    const call *answer;
    TRY(comm_call(&waiting, &REQUEST(JOIN, join, &message), (slice){0}, &answer));
    TRY(routes_take_map(comm, answer->payload));
    comm->rollbacks = comm->talk.view.rollbacks;
    comm->joined = true;
    progress_begin(comm);
    return CORF_OK;
}

corf_status comm_join(corf_comm *comm, const char *host, uint32_t pid)
{
    TRY(comm_enter(comm));
    return comm_leave(comm, join(comm, host, pid));
}

uint64_t comm_global_step(const corf_comm *comm)
{
    const session *talk = &comm->talk;
    uint64_t untold = talk->view.sync ? 0 : talk->steps - MIN(talk->view.steps, talk->steps);
    return talk->view.global_step + untold;
}

/* This comes before anything more is sent, since that will carry the view's count of rollbacks. */
static void follow_view(corf_comm *comm)
{
    session *talk = &comm->talk;
    if (talk->view.rollbacks != comm->rollbacks)
        rollback_follow(comm);
    corf_status status = talk->map.owner != NULL ? routes_take_map(comm, talk->map) : CORF_OK;
    slice_drop(&talk->map);
    if (status != CORF_OK)
        comm_end(comm, status);
}

void comm_receive(corf_comm *comm, const packet *received, nanoseconds now)
{
    if (peers_receive(comm, received, now))
        return;
    if (received->peer != PEER_COORDINATOR) {
        links_receive(comm, received, now);
        return;
    }
    session_receive(&comm->talk, received, now);
    if (comm->joined)
        follow_view(comm);
    peers_follow(comm);
}

nanoseconds comm_tick(corf_comm *comm, nanoseconds now)
{
    if (comm->out.starved)
        comm->starved_until = now + starvation_memory;
    comm->out.starved = false;
    nanoseconds next = NEVER;
    if (comm->ended.status == CORF_OK) {
        nanoseconds overdue = progress_tick(comm, now);
        next = links_tick(comm, now);
        nanoseconds peers_at = peers_tick(comm, now);
        next = MIN(next, MIN(overdue, peers_at));
    }
    nanoseconds talk_at = session_tick(&comm->talk, now);
    if (comm->talk.ended.status != CORF_OK)
        comm_end(comm, failure_raise(&comm->talk.ended));

    const Wire__View *view = &comm->talk.view;
    if (!comm->step.pushed || !comm->mode->step_is_whole)
        comm->standing =
            (standing){view->rank, (int32_t)view->world_size, view->generation, view->rollbacks};
    if (now >= comm->trim_at) {
        buffer_pool_trim(comm->out.pool);
        comm->trim_at = now + trim_every;
    }
    return MIN(next, talk_at);
}

void comm_await_dismissal(corf_comm *comm)
{
    session *talk = &comm->talk;
    nanoseconds deadline = comm_now(comm) + MIN(farewell_time, from_seconds(comm->options.timeout));
    while (talk->member && talk->ended.status == CORF_OK && !comm->stopped &&
           comm_now(comm) < deadline)
        comm_sleep(comm, deadline);
}

static corf_status finish_work(corf_comm *comm)
{
    bool uncommitted = step_is_uncommitted(comm) && comm->loop == NULL; /* a batch is redone */
    if (comm->ended.status != CORF_OK) {
        bool unsent = comm->oldest != NULL || peers_are_owed(comm) ||
                      (comm->mode->has_copy && comm->pushes > comm->pushes_flushed);
        TRY(comm_take_background(comm));
        TRY(rollback_take_losses(comm));
        return unsent || uncommitted ? failure_raise(&comm->ended) : CORF_OK;
    }
    waiter waiting = wait_for(comm, "the last pushes");
    failure outcome = {0};
    failure_keep(&outcome, loop_leave(&waiting));
    /* One refused push is no reason to lose the others. */
    if (outcome.status != CORF_INTERRUPTED)
        failure_keep(&outcome, comm_flush(&waiting));
    TRY(failure_raise(&outcome));
    if (uncommitted)
        return fail(CORF_INVALID, "pushes were discarded, because no step committed them: in SYNC, "
                                  "end the step before stopping");
    return CORF_OK;
}

static corf_status stop(corf_comm *comm)
{
    if (comm->closing)
        return CORF_OK;
    comm->closing = true;
    comm->closer = pthread_self();
    comm->driver->wake(comm->driver);
    failure outcome = {0};
    if (comm->joined)
        failure_keep(&outcome, finish_work(comm));
    if (comm->talk.joining)
        session_leave(&comm->talk, WIRE__HEARTBEAT__FAREWELL__LEAVING, "", comm_now(comm));
    comm_end(comm, fail(CORF_ABORTED, "the communicator was stopped"));
    comm_await_dismissal(comm);
    comm->stopped = true;
    comm->driver->halt(comm->driver);
    failure_keep(&outcome, local_cluster_stop(comm->local));
    comm->local = NULL;
    return failure_raise(&outcome);
}

corf_status corf_stop(corf_comm *comm)
{
    REQUIRE(comm);
    TRY(comm_check_process(comm));
    pthread_mutex_lock(&comm->lock);
    return comm_leave(comm, stop(comm));
}

static void free_parts(corf_comm *comm)
{
    EACH (loop, &comm->loops)
        loop_free(*loop);
    EACH (handle, &comm->handles)
        free(*handle);
    while (comm->scans.count > 0)
        scan_free(comm->scans.items[0]);
    (void)links_recall(comm);
    writes_drop_all(comm);
    EACH (of, &comm->tables)
        table_close(comm, *of);
    plan_drop(comm->last_plan);
    peers_free(comm);
    session_free(&comm->talk);
    outbox_free(&comm->out);
    buffer_pool_free(comm->out.pool);
    void *arrays[] = {comm->loops.items,
                      comm->scans.items,
                      comm->handles.items,
                      comm->tables.items,
                      comm->links.items,
                      comm->owners,
                      comm->numbers,
                      comm->meeting.absentees.items,
                      comm->acquaintances.items};
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        free(arrays[i]);
}

void corf_free(corf_comm *comm)
{
    /* In a forked child, the locks and the threads are the parent's, so all is left as it is. */
    if (comm == NULL || !comm_is_own(comm))
        return;
    failure before = {0};
    failure_keep(&before, CORF_INVALID); /* the caller may be about to report corf_last_error() */
    if (comm->driver != NULL) {
        pthread_mutex_lock(&comm->lock);
        comm->options.timeout = MIN(comm->options.timeout, longest_free_seconds);
        step_drop(comm);
        (void)stop(comm);
        pthread_mutex_unlock(&comm->lock);
        comm->driver->free(comm->driver);
    }
    local_cluster_stop(comm->local);
    free_parts(comm);
    pthread_mutex_destroy(&comm->lock);
    free(comm);
    (void)failure_raise(&before);
}
