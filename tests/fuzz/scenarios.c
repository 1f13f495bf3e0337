/* Short programs that between them make every call, and so send every kind of message. */
#include "communicator/comm.h"
#include "tests/fuzz/mini_cluster.h"

enum { KEYS = 4, DIM = 2, VALUES = KEYS * DIM, DENSE_VALUES = 3, MOST_TURNS = 16 };

static const uint64_t keys[KEYS] = {1, 2, 3, UINT64_MAX};
static const float ones[VALUES] = {1, 1, 1, 1, 1, 1, 1, 1};

#define CHECK(condition)                                                                           \
    TRY((condition) ? CORF_OK : fail(CORF_CORRUPT, "a wrong result: %s", #condition))

typedef struct model {
    corf_table *sparse, *dense;
} model;

static corf_status open_model(corf_comm *comm, model *opened)
{
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.optimizer = corf_sum();
    options.reduce = CORF_REDUCE_SUM;
    corf_table_options dense = options;
    options.dim = DIM;
    options.clicks = true;
    options.evict_after = 100;
    TRY(corf_sparse_table(comm, "sparse", &options, &opened->sparse));
    dense.axes = 1;
    dense.shape[0] = DENSE_VALUES;
    dense.init = corf_values(ones);
    return corf_dense_table(comm, "dense", &dense, &opened->dense);
}

static corf_status train(const model *on)
{
    float values[VALUES];
    TRY(corf_prefetch(on->sparse, keys, KEYS));
    TRY(corf_pull_sparse(on->sparse, keys, KEYS, values));
    TRY(corf_push_sparse(on->sparse, keys, 1, ones));
    TRY(corf_push_sparse(on->sparse, keys + 1, KEYS - 1, ones));
    return corf_push_dense(on->dense, ones, DENSE_VALUES);
}

static corf_status check_pushes(corf_comm *comm, const model *on, float least, float most)
{
    float values[VALUES], dense[DENSE_VALUES];
    bool found[KEYS];
    corf_pull_request requests[] = {{on->sparse, keys, KEYS, values, found},
                                    {on->dense, NULL, DENSE_VALUES, dense, NULL}};
    TRY(corf_pull(comm, requests, COUNT_OF(requests)));
    for (size_t i = 0; i < VALUES; i++)
        CHECK(values[i] >= least && values[i] <= most);
    CHECK(dense[0] >= 1 + least && dense[0] <= 1 + most);
    return CORF_OK;
}

static corf_status take_step(corf_comm *comm, const model *on)
{
    TRY(train(on));
    return corf_step(comm);
}

static corf_status steps(corf_comm *comm, int actor)
{
    (void)actor;
    model on;
    TRY(open_model(comm, &on));
    TRY(take_step(comm, &on));
    TRY(corf_push_clicks(on.sparse, keys, KEYS, ones));
    TRY(take_step(comm, &on));
    TRY(corf_barrier(comm));
    return check_pushes(comm, &on, 2 * ACTORS, 2 * ACTORS);
}

/* The rows are wide enough for the servers to be asked to add them up. */
static corf_status pull_bags(corf_comm *comm)
{
    enum { MANY = 12, WIDE = 16 };
    uint64_t many[MANY];
    float weights[MANY], sums[2 * WIDE];
    for (size_t i = 0; i < MANY; i++) {
        many[i] = i + 1;
        weights[i] = 2;
    }
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.dim = WIDE;
    options.init = corf_constant(1);
    corf_table *wide;
    TRY(corf_sparse_table(comm, "wide", &options, &wide));
    TRY(corf_pull_bags(comm, &(corf_pull_request){wide, many, MANY, sums, NULL},
                       &(corf_bags){2, (uint64_t[]){0, 2, MANY}, weights}, 1));
    CHECK(sums[0] == 2 * 2 && sums[WIDE] == 2 * (MANY - 2));
    return CORF_OK;
}

/* What spares the network: narrow types, bags, and a dense table large enough for a mirror. */
static corf_status thrift(corf_comm *comm, int actor)
{
    enum { LARGE = 1024 };
    float values[LARGE];
    model on;
    TRY(open_model(comm, &on));
    TRY(corf_table_set_wire_type(on.sparse, CORF_BFLOAT16));
    TRY(corf_table_set_wire_type(on.dense, actor == 0 ? CORF_FLOAT16 : CORF_FLOAT32));
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.optimizer = corf_sum();
    options.reduce = CORF_REDUCE_SUM;
    options.axes = 1;
    options.shape[0] = LARGE;
    comm->tables.writes.least_answered_bytes = 0; /* so that a push asks for the new values */
    corf_table *large;
    TRY(corf_dense_table(comm, "large", &options, &large));
    TRY(check_pushes(comm, &on, 0, ACTORS));
    TRY(corf_pull_dense(large, values, LARGE));
    values[0] = 1;
    TRY(corf_push_dense(large, values, LARGE));
    TRY(take_step(comm, &on));
    TRY(corf_barrier(comm));
    for (int again = 0; again < 2; again++) {
        TRY(corf_pull_dense(large, values, LARGE));
        CHECK(values[0] == ACTORS);
    }
    TRY(pull_bags(comm));
    return check_pushes(comm, &on, ACTORS, ACTORS);
}

static corf_status count_rows(corf_table *table, size_t *rows)
{
    corf_scan *scan;
    TRY(corf_scan_open(table, 0, &scan));
    const uint64_t *found;
    const void *images;
    corf_status status;
    for (size_t count; (status = corf_scan_next(scan, &found, &images, &count)) == CORF_OK;)
        *rows += count;
    if (status != CORF_DONE)
        return status; /* corf_free() closes it */
    corf_scan_close(scan);
    return CORF_OK;
}

static corf_status rows(corf_comm *comm, int actor)
{
    model on;
    TRY(open_model(comm, &on));
    if (actor == 1)
        return corf_open_table(comm, "sparse", 1, &on.sparse);
    float counts[VALUES];
    uint64_t size;
    size_t scanned = 0;
    TRY(corf_assign_sparse(on.sparse, keys, KEYS, ones, true));
    TRY(corf_set_rows(on.sparse, keys, KEYS, ones, CORF_VALUES_ONLY, false));
    TRY(corf_assign_dense(on.dense, ones, DENSE_VALUES));
    TRY(corf_remove(on.sparse, keys, 1));
    TRY(corf_pull_clicks(on.sparse, keys, KEYS, counts));
    TRY(corf_shrink(on.sparse, 0.5, 0));
    TRY(corf_table_size(on.sparse, &size));
    TRY(count_rows(on.sparse, &scanned));
    TRY(count_rows(on.dense, &scanned));
    CHECK(size == KEYS - 1 && scanned == KEYS);
    return CORF_OK;
}

static corf_status run_loop(corf_comm *comm, const model *on, void (*upset)(void))
{
    corf_batches *loop;
    uint64_t batch;
    TRY(corf_batches_open(comm, 4, CORF_NEXT_EPOCH, &loop));
    corf_status status = corf_batches_reserve(loop, &batch);
    TRY(status == CORF_DONE ? CORF_OK : status);
    for (int turn = 0; turn < MOST_TURNS; turn++) {
        status = corf_batches_next(loop, &batch);
        if (status != CORF_OK)
            break;
        TRY(train(on));
        if (turn == 0 && upset != NULL)
            upset();
    }
    TRY(status == CORF_DONE ? CORF_OK : status);
    return corf_batches_close(loop);
}

static corf_status batches(corf_comm *comm, int actor)
{
    (void)actor;
    model on;
    TRY(open_model(comm, &on));
    TRY(run_loop(comm, &on, NULL));
    return check_pushes(comm, &on, 4, 4);
}

/* As `corf status`, `corf drain` and `corf stop` do. */
static corf_status ask(corf_comm *comm, Wire__Request *request)
{
    TRY(core_enter(&comm->core));
    return core_leave(&comm->core, control_ask(&comm->core, "the coordinator", request));
}

static corf_status chores(corf_comm *comm, int actor)
{
    const char *name = actor == 0 ? "first" : "second";
    void *value;
    char *names;
    size_t size;
    TRY(corf_state_set(comm, name, ones, sizeof ones));
    TRY(corf_state_get(comm, name, &value, &size));
    corf_release(value);
    CHECK(size == sizeof ones);
    TRY(corf_state_names(comm, &names, &size));
    corf_release(names);
    TRY(corf_section_begin(comm, "section", 100));
    TRY(corf_report_scalar(comm, "loss", 1));
    TRY(corf_heartbeat(comm));
    TRY(corf_section_end(comm, "section"));
    TRY(corf_calibrate_timeouts(comm, 100));
    TRY(corf_check_peer(comm, "server-0", 3));
    TRY(corf_checkpoint(comm, NULL));
    TRY(corf_state_remove(comm, name));
    return ask(comm, &REQUEST(STATUS, status, false));
}

static corf_status collectives(corf_comm *comm, int actor)
{
    float values[VALUES];
    TRY(corf_allreduce(comm, ones, values, VALUES, CORF_FLOAT32, CORF_OP_SUM));
    CHECK(values[0] == ACTORS);
    TRY(corf_broadcast(comm, &actor, &actor, 1, CORF_INT32, 1));
    CHECK(actor == 1);
    corf_records *dealt;
    TRY(corf_shuffle(comm, &(corf_records){"abcdef", (uint64_t[]){1, 2, 3, 0}, 4}, 7, &dealt));
    size_t count = dealt->count;
    corf_release(dealt);
    CHECK(count == 4);
    return CORF_OK;
}

static corf_status messages(corf_comm *comm, int actor)
{
    static float large[80000]; /* enough to go round the ring in parts */
    corf_message received;
    TRY(corf_send(comm, !actor, ones, sizeof ones, 5));
    TRY(corf_recv(comm, 5, -1, &received));
    bool same = received.size == sizeof ones && memcmp(received.data, ones, received.size) == 0;
    corf_release(received.data);
    CHECK(same);
    return corf_allreduce(comm, large, large, COUNT_OF(large), CORF_FLOAT32, CORF_OP_MAX);
}

static corf_status stages(corf_comm *comm, int actor)
{
    corf_stage_options options = CORF_STAGE_OPTIONS_INIT;
    *(actor == 0 ? &options.next : &options.previous) = actor == 0 ? "back" : "front";
    corf_stage *stage;
    TRY(corf_stage_open(comm, actor == 0 ? "front" : "back", &options, &stage));
    corf_tensor tensor = {"x", CORF_FLOAT32, 2, {KEYS, DIM}, ones};
    for (uint64_t id = 0; id < 2 && actor == 0; id++)
        TRY(corf_stage_forward(stage, id, &tensor, 1));
    corf_status status;
    int taken = 0;
    for (corf_micro_batch batch; (status = corf_stage_recv(stage, &batch)) == CORF_OK; taken++)
        if (!batch.backward)
            TRY(corf_stage_backward(stage, batch.id, batch.tensors, batch.count));
    TRY(status == CORF_DONE ? CORF_OK : status);
    CHECK(taken == 2);
    return corf_stage_stop(stage);
}

static corf_status rounds(corf_comm *comm, int actor)
{
    model on;
    TRY(open_model(comm, &on));
    corf_round_options options = CORF_ROUND_OPTIONS_INIT;
    options.rounds = 2;
    options.select = CORF_SELECT_FASTEST;
    options.deadline = 3;
    corf_round_report report = {.device = "phone", .samples = 1 + (uint64_t)actor, .compute = 1};
    corf_round_order order = {.verdict = CORF_WAIT};
    for (int turn = 0; turn < MOST_TURNS && order.verdict != CORF_FINISH; turn++) {
        TRY(corf_round_next(comm, &options, &report, &order));
        if (order.verdict == CORF_JOIN)
            TRY(take_step(comm, &on));
    }
    return CORF_OK;
}

static corf_status decisions(corf_comm *comm, int actor)
{
    corf_round_options options = CORF_ROUND_OPTIONS_INIT;
    options.select = CORF_SELECT_CUSTOM;
    options.deadline = 1;
    corf_round_order order;
    if (actor == 1)
        return corf_round_next(comm, &options, &(corf_round_report){.samples = 1}, &order);
    uint64_t round;
    corf_round_report *reports;
    size_t count;
    TRY(corf_round_reports(comm, &round, &reports, &count));
    corf_release(reports);
    return corf_round_decide(comm, round, &(corf_round_choice){"trainer-1", CORF_FINISH, 0}, 1);
}

static corf_status moves(corf_comm *comm, int actor)
{
    model on;
    TRY(open_model(comm, &on));
    TRY(take_step(comm, &on));
    TRY(train(&on));
    if (actor == 1) {
        mini_cluster_add_server();
        TRY(ask(comm, &REQUEST(STATUS, status, true)));
        TRY(ask(comm, &REQUEST(DRAIN, drain, "server-0")));
    }
    TRY(corf_step(comm));
    TRY(corf_barrier(comm));
    return check_pushes(comm, &on, 2 * ACTORS, 2 * ACTORS);
}

static void kill_a_server(void)
{
    mini_cluster_kill_server(0);
}

static corf_status lose_a_server(corf_comm *comm, int actor)
{
    model on;
    TRY(open_model(comm, &on));
    TRY(run_loop(comm, &on, actor == 1 ? kill_a_server : NULL));
    return check_pushes(comm, &on, 4, 8);
}

static corf_status restart(corf_comm *comm, int actor)
{
    model on;
    TRY(open_model(comm, &on));
    TRY(corf_state_set(comm, "name", ones, sizeof ones));
    TRY(run_loop(comm, &on, actor == 1 ? mini_cluster_restart_coordinator : NULL));
    return check_pushes(comm, &on, 4, 8);
}

const scenario scenarios[] = {
    {"steps", steps, .replicas = 2},
    {"rows", rows, .replicas = 2},
    {"batches", batches, .replicas = 1},
    {"chores", chores, .replicas = 1, .only_sync = true},
    {"collectives", collectives, .replicas = 1, .only_sync = true},
    {"messages", messages, .replicas = 1, .only_sync = true},
    {"stages", stages, .replicas = 1, .only_sync = true},
    {"rounds", rounds, .replicas = 1, .only_sync = true},
    {"decisions", decisions, .replicas = 1, .only_sync = true},
    {"moves", moves, .replicas = 2},
    {"failover", lose_a_server, .replicas = 2},
    {"rollback", lose_a_server, .replicas = 1},
    {"restart", restart, .replicas = 1},
    {"thrift", thrift, .replicas = 2},
};

const size_t scenario_count = COUNT_OF(scenarios);
