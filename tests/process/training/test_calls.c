/* Single calls against a real cluster: probes, aborts and bad arguments. */
#include "tests/support/checks.h"

#include <math.h>

static process *start_peer(corf_mode mode, const char *name)
{
    bool server = strcmp(name, "server-1") == 0;
    if (server)
        start_server(1);
    process *peer = server ? cluster.servers[1] : start_trainer(mode, 1, "--pause 5ms");
    await(report_integer(find_listed(server ? "servers" : "trainers", name), "pid") ==
          process_id(peer));
    return peer;
}

static void assert_five_answers(corf_mode mode, const char *name)
{
    corf_options options = member_options(mode, CORF_TRAINER);
    options.name = "prober";
    process *peer = start_peer(mode, name);
    corf_comm *comm = join(options);
    assert_ok(corf_check_peer(comm, name, PATIENCE_SECONDS));
    assert_fails(corf_check_peer(comm, "nobody", PATIENCE_SECONDS), CORF_NOT_FOUND, "nobody");

    process_signal(peer, SIGSTOP);
    await(corf_check_peer(comm, name, 0.1) != CORF_OK);
    assert_fails(corf_check_peer(comm, name, 0.1), CORF_TIMEOUT, name);

    process_signal(peer, SIGKILL);
    process_wait(peer);
    assert_fails(corf_check_peer(comm, name, PATIENCE_SECONDS), CORF_UNAVAILABLE, name);

    start_peer(mode, name);
    assert_fails(corf_check_peer(comm, name, PATIENCE_SECONDS), CORF_RESTARTED, name);
    assert_ok(corf_check_peer(comm, name, PATIENCE_SECONDS));
}

static void a_probe_of_a_trainer_has_five_answers(corf_mode mode)
{
    start_cluster(1, NEVER_SILENT);
    assert_five_answers(mode, "trainer-1");
}

static void a_probe_of_a_server_has_five_answers(void)
{
    start_coordinator(2, "--replicas 2 " NEVER_SILENT);
    start_server(0);
    assert_five_answers(CORF_SYNC, "server-1");
}

static corf_status wait_in_barrier(void *comm)
{
    return corf_barrier(comm);
}

static corf_status wait_in_step(void *comm)
{
    return corf_step(comm);
}

/* Trains what batches it can get. The other trainer holds one. */
static corf_status wait_in_loop(void *comm)
{
    corf_batches *loop;
    TRY(corf_batches_open(comm, 2, 0, &loop));
    for (;;)
        TRY(corf_batches_next(loop, &(uint64_t){0}));
}

/* Blocks a trainer named "blocked" on another that does nothing, and aborts it. */
static void assert_abort_frees(corf_mode mode, corf_status (*call)(void *), const char *activity)
{
    start_cluster(1, "");
    corf_options options = member_options(mode, CORF_TRAINER);
    options.staleness = mode == CORF_HALF_ASYNC ? 0 : -1;
    corf_comm *idle = join(options);
    if (call == wait_in_loop) {
        corf_batches *loop;
        assert_ok(corf_batches_open(idle, 2, 0, &loop));
        assert_ok(corf_batches_next(loop, &(uint64_t){0}));
    }
    options.name = "blocked";
    counting model;
    assert_ok(counting_open(join(options), &model));
    background *blocked = background_start(call, model.comm);
    await(strstr(report_text(find_listed("trainers", "blocked"), "activity"), activity));

    assert_ok(corf_abort(model.comm, "enough of this", false));
    assert_fails(background_wait(blocked), CORF_ABORTED, "enough of this");
    assert_fails(counting_push_shared(&model), CORF_ABORTED, "enough of this");
    assert_false(corf_is_running(model.comm));
    assert_ok(corf_stop(idle));

    assert_ok(counting_open(join(options), &model));
    assert_ok(counting_push_shared(&model));
    assert_ok(corf_step(model.comm));
    assert_ok(corf_barrier(model.comm));
    assert_int_equal(count_of(&model, ALL_STEPS), 1);
}

static void an_abort_ends_a_barrier(corf_mode mode)
{
    assert_abort_frees(mode, wait_in_barrier, "barrier");
}

static void an_abort_ends_a_step(corf_mode mode)
{
    assert_abort_frees(mode, wait_in_step, "in step");
}

static void an_abort_ends_a_wait_for_a_batch(corf_mode mode)
{
    assert_abort_frees(mode, wait_in_loop, "waiting for a batch");
}

static corf_status train_for_ever(void *model)
{
    for (uint64_t step = 0;; step++) {
        TRY(counting_push_own(model, step));
        TRY(corf_step(((counting *)model)->comm));
        TRY(corf_flush(((counting *)model)->comm));
    }
}

static void an_abort_ends_a_wait_for_a_frozen_server(corf_mode mode)
{
    start_cluster(1, NEVER_SILENT);
    static counting model;
    model = join_counting(mode, CORF_TRAINER);
    process_signal(cluster.servers[0], SIGSTOP);
    background *blocked = background_start(train_for_ever, &model);
    await(corf_check_peer(model.comm, "server-0", 0.1) == CORF_TIMEOUT);
    assert_ok(corf_abort(model.comm, "enough of this", false));
    assert_fails(background_wait(blocked), CORF_ABORTED, "enough of this");
}

static void an_abort_of_the_job_reaches_everyone(corf_mode mode)
{
    start_cluster(1, "");
    process *trainer = start_trainer(mode, 0, "--pause 2ms");
    await_progress();
    assert_ok(corf_abort(join(member_options(mode, CORF_CLIENT)), "the loss is NaN", true));
    assert_ends(trainer, 1, "ABORTED");
    assert_contains(process_output(trainer), "the loss is NaN");
    assert_int_equal(steps_finished_by(start_trainer(mode, 0, "--steps 3")), 3);
}

static void refuse_bad_values(const counting *model)
{
    const uint64_t keys[] = {0, 1};
    const float bad[] = {NAN, INFINITY, -INFINITY};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        const float values[] = {-1, -1, bad[i], -1};
        assert_fails(corf_push_sparse(model->counters, keys, 2, values), CORF_INVALID, "counters");
        assert_fails(corf_push_dense(model->dense, values, 3), CORF_INVALID, "dense");
        assert_fails(corf_assign_sparse(model->counters, keys, 2, values, false), CORF_INVALID,
                     "counters");
        assert_fails(corf_assign_dense(model->dense, values, 3), CORF_INVALID, "dense");
        assert_fails(corf_set_rows(model->counters, keys, 2, values, CORF_VALUES_ONLY, false),
                     CORF_INVALID, "counters");
        assert_fails(corf_table_set_lr(model->counters, bad[i]), CORF_INVALID, "");
    }
}

static void refuse_bad_arrays(const counting *model)
{
    const uint64_t keys[] = {0, 1};
    float values[] = {-1, -1, -1, -1};
    assert_fails(corf_push_dense(model->dense, values, 4), CORF_INVALID, "3");
    assert_fails(corf_pull_dense(model->dense, values, 2), CORF_INVALID, "3");
    assert_fails(corf_assign_dense(model->dense, values, 2), CORF_INVALID, "3");
    assert_fails(corf_push_sparse(model->dense, keys, 2, values), CORF_INVALID, "dense");
    assert_fails(corf_push_dense(model->counters, values, 4), CORF_INVALID, "sparse");
    assert_fails(corf_remove(model->dense, keys, 2), CORF_INVALID, "dense");
    assert_fails(corf_push_sparse(NULL, keys, 2, values), CORF_INVALID, "NULL");
    assert_fails(corf_push_sparse(model->counters, NULL, 2, values), CORF_INVALID, "NULL");
    assert_fails(corf_push_sparse(model->counters, keys, 2, NULL), CORF_INVALID, "NULL");
    assert_fails(corf_pull_sparse(model->counters, keys, 2, NULL), CORF_INVALID, "NULL");
    assert_fails(corf_assign_sparse(model->counters, keys, 2, NULL, false), CORF_INVALID, "NULL");
    assert_fails(corf_remove(model->counters, NULL, 2), CORF_INVALID, "NULL");
    assert_fails(corf_pull(model->comm, NULL, 1), CORF_INVALID, "NULL");
    assert_fails(corf_step(NULL), CORF_INVALID, "NULL");
    assert_fails(corf_push_sparse(model->counters, keys, CORF_MAX_KEYS + 1, values), CORF_LIMIT,
                 "2^28");
}

#define assert_needs(call) assert_fails(call, CORF_INVALID, "NULL")

static void refuse_null_handles(void)
{
    const uint64_t key = 0;
    float values[COUNTER_DIM] = {0};
    uint64_t number;
    size_t size;
    void *value;
    const corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    assert_needs(corf_stop(NULL));
    assert_needs(corf_sparse_table(NULL, "new", &options, &(corf_table *){0}));
    assert_needs(corf_open_table(NULL, "dense", 0, &(corf_table *){0}));
    assert_needs(corf_table_size(NULL, &number));
    assert_needs(corf_table_set_lr(NULL, 1));
    assert_needs(corf_pull_sparse(NULL, &key, 1, values));
    assert_needs(corf_pull_dense(NULL, values, 1));
    assert_needs(corf_pull(NULL, NULL, 0));
    assert_needs(corf_prefetch(NULL, &key, 1));
    assert_needs(corf_push_dense(NULL, values, 1));
    assert_needs(corf_assign_sparse(NULL, &key, 1, values, false));
    assert_needs(corf_assign_dense(NULL, values, 1));
    assert_needs(corf_remove(NULL, &key, 1));
    assert_needs(corf_push_clicks(NULL, &key, 1, values));
    assert_needs(corf_pull_clicks(NULL, &key, 1, values));
    assert_needs(corf_shrink(NULL, 1, 0));
    assert_needs(corf_withdraw(NULL));
    assert_needs(corf_drop_step(NULL));
    assert_needs(corf_flush(NULL));
    assert_needs(corf_barrier(NULL));
    assert_needs(corf_batches_open(NULL, 1, 0, &(corf_batches *){0}));
    assert_needs(corf_batches_next(NULL, &number));
    assert_needs(corf_batches_reserve(NULL, &number));
    assert_needs(corf_batches_stop(NULL));
    assert_needs(corf_state_set(NULL, "name", "", 0));
    assert_needs(corf_state_get(NULL, "name", &value, &size));
    assert_needs(corf_state_remove(NULL, "name"));
    assert_needs(corf_checkpoint(NULL, NULL));
    assert_needs(corf_scan_open(NULL, 0, &(corf_scan *){0}));
    assert_needs(corf_scan_next(NULL, &(const uint64_t *){0}, &(const void *){0}, &size));
    assert_needs(corf_set_rows(NULL, &key, 1, values, CORF_VALUES_ONLY, false));
    assert_needs(corf_heartbeat(NULL));
    assert_needs(corf_section_begin(NULL, "name", 0));
    assert_needs(corf_section_end(NULL, "name"));
    assert_needs(corf_calibrate_timeouts(NULL, 1));
    assert_needs(corf_check_peer(NULL, "name", 1));
    assert_needs(corf_abort(NULL, "message", false));
}

static void refuse_null_arguments(const counting *model)
{
    corf_comm *comm = model->comm;
    const corf_options options = member_options(CORF_ASYNC, CORF_CLIENT);
    assert_needs(corf_start(&options, NULL));
    assert_needs(corf_job_status(&options, NULL));
    assert_needs(corf_parse_mode("sync", NULL));
    assert_needs(corf_schedule_factor(NULL, 0, &(double){0}));
    assert_needs(corf_open_table(comm, "dense", 0, NULL));
    assert_needs(corf_table_definition(model->dense, NULL));
    assert_needs(corf_table_size(model->dense, NULL));
    assert_needs(corf_pull(comm, &(corf_pull_request){0}, 1));
    assert_needs(corf_pull_dense(model->dense, NULL, DENSE_COUNTER_VALUES));
    assert_needs(corf_push_dense(model->dense, NULL, DENSE_COUNTER_VALUES));
    assert_needs(corf_prefetch(model->counters, NULL, 1));
    assert_needs(corf_batches_open(comm, 1, 0, NULL));
    assert_needs(corf_state_set(comm, "name", NULL, 1));
    assert_needs(corf_state_get(comm, "name", NULL, NULL));
    assert_needs(corf_state_names(comm, NULL, NULL));
    assert_needs(corf_scan_open(model->counters, 0, NULL));
    assert_needs(corf_set_rows(model->counters, &(uint64_t){0}, 1, NULL, CORF_WHOLE_ROWS, false));
    assert_needs(corf_abort(comm, NULL, false));
    assert_fails(corf_state_set(comm, NULL, "", 0), CORF_INVALID, "name");
    assert_fails(corf_section_begin(comm, NULL, 0), CORF_INVALID, "name");
    assert_fails(corf_check_peer(comm, NULL, 1), CORF_INVALID, "name");
    assert_fails(corf_open_table(comm, NULL, 0, &(corf_table *){0}), CORF_INVALID, "name");
}

static void refuse_bad_tables(corf_comm *comm)
{
    corf_table *table;
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    assert_fails(corf_open_table(comm, "missing", 0, &table), CORF_NOT_FOUND, "missing");
    assert_fails(corf_sparse_table(comm, "new", &options, &table), CORF_INVALID, "dim");
    options.dim = CORF_MAX_DIM + 1;
    assert_fails(corf_sparse_table(comm, "new", &options, &table), CORF_LIMIT, "65536");
    options.dim = 4;
    assert_fails(corf_sparse_table(comm, "counters", &options, &table), CORF_CONFLICT, "dim");
    assert_fails(corf_sparse_table(comm, "", &options, &table), CORF_INVALID, "name");
    assert_fails(corf_sparse_table(comm, NULL, &options, &table), CORF_INVALID, "name");
    assert_fails(corf_sparse_table(comm, "new", NULL, &table), CORF_INVALID, "NULL");
    options.optimizer.lr = NAN;
    assert_fails(corf_sparse_table(comm, "new", &options, &table), CORF_INVALID, "lr");
}

static void bad_arguments_are_refused_and_change_nothing(corf_mode mode)
{
    start_cluster(2, "");
    counting model = join_counting(mode, CORF_TRAINER);
    assert_ok(counting_push_shared(&model));
    refuse_bad_values(&model);
    refuse_bad_arrays(&model);
    refuse_null_handles();
    refuse_null_arguments(&model);
    refuse_bad_tables(model.comm);
    assert_ok(corf_step(model.comm));
    assert_ok(corf_flush(model.comm));
    assert_int_equal(count_of(&model, ALL_STEPS), 1);
    assert_int_equal(count_listed("tables"), 3);
}

/* As from programs that were built with a later corf.h, and with an earlier one. */
static void options_of_another_size_are_understood(void)
{
    start_cluster(1, "");
    struct {
        corf_options options;
        uint64_t added;
    } newer = {member_options(CORF_ASYNC, CORF_CLIENT), 1};
    corf_comm *comm;
    newer.options.size = sizeof newer;
    assert_fails(corf_start(&newer.options, &comm), CORF_INVALID, "this version of Corf lacks");
    newer.options.size = 0;
    assert_fails(corf_start(&newer.options, &comm), CORF_INVALID, "begin with CORF_OPTIONS_INIT");
    newer.added = 0;
    newer.options.size = sizeof newer;
    assert_ok(corf_start(&newer.options, &comm));
    corf_free(comm);

    newer.options.size = offsetof(corf_options, listen);
    newer.options.wire_type = CORF_BFLOAT16;
    assert_ok(corf_start(&newer.options, &comm));
    corf_table_options older = CORF_TABLE_OPTIONS_INIT;
    corf_table *table;
    assert_ok(corf_dense_table(comm, "one", &older, &table));
    assert_int_equal(corf_table_wire_type(table), CORF_FLOAT32);
    older.size = offsetof(corf_table_options, max_rows);
    older.max_rows = 77;
    assert_ok(corf_table_definition(table, &older));
    assert_true(older.dim > 0 && older.max_rows == 77);

    corf_stage_options stage = CORF_STAGE_OPTIONS_INIT;
    stage.reserved = 1;
    assert_fails(corf_stage_open(comm, "s", &stage, &(corf_stage *){0}), CORF_INVALID, "version");
    corf_free(comm);
}

/* The rate and the gradient are small, but the row is at the end of float32's range. */
static corf_comm *push_one_overflow(corf_mode mode)
{
    corf_comm *comm = join(member_options(mode, CORF_TRAINER));
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.dim = 1;
    options.optimizer = corf_sgd(4);
    options.optimizer.weight_decay = 1;
    corf_table *table;
    uint64_t key = 5;
    assert_ok(corf_sparse_table(comm, "edge", &options, &table));
    assert_ok(corf_set_rows(table, &key, 1, &(float){3e38F}, CORF_VALUES_ONLY, false));
    assert_ok(corf_push_sparse(table, &key, 1, &(float){1}));
    if (mode == CORF_SYNC) /* this reply comes before the commit, and so before the result */
        assert_ok(corf_pull_sparse(table, &key, 1, &(float){0}));
    assert_ok(corf_step(comm));
    return comm;
}

static void a_stop_tells_of_an_overflow_in_the_last_push(corf_mode mode)
{
    start_cluster(2, "--replicas 2");
    assert_fails(corf_stop(push_one_overflow(mode)), CORF_INVALID, "the row of key 5");
}

static void so_it_does_when_the_table_is_gone(void)
{
    start_cluster(1, "");
    corf_comm *comm = push_one_overflow(CORF_SYNC);
    corf_table *table;
    assert_ok(corf_open_table(comm, "edge", 0, &table));
    assert_ok(corf_table_drop(table));
    assert_fails(corf_stop(comm), CORF_INVALID, "the row of key 5");
}

static void a_checkpoint_tells_of_it_once_and_is_taken(void)
{
    keep_checkpoints();
    start_cluster(2, "");
    corf_comm *comm = push_one_overflow(CORF_SYNC);
    uint64_t number = 0;
    assert_fails(corf_checkpoint(comm, &number), CORF_INVALID, "the row of key 5");
    assert_true(number > 0);
    assert_ok(corf_stop(comm));
}

static void a_stop_waits_for_a_frozen_job_only_once(void)
{
    start_cluster(1, NEVER_SILENT);
    corf_comm *comm = push_one_overflow(CORF_SYNC);
    process_signal(cluster.servers[0], SIGSTOP);
    process_signal(cluster.coordinator, SIGSTOP);
    await(process_wait(shell("corf status --timeout 0.1")) != 0);
    nanoseconds began = clock_now();
    assert_ok(corf_stop(comm));
    assert_in_range(clock_now() - began, 0, 3900 * MILLISECOND);
    process_signal(cluster.servers[0], SIGCONT);
    process_signal(cluster.coordinator, SIGCONT);
}

int main(int argc, char **argv)
{
    const scenario scenarios[] = {
        IN_EVERY_MODE(a_probe_of_a_trainer_has_five_answers),
        ONCE(a_probe_of_a_server_has_five_answers),
        IN_EVERY_MODE(an_abort_ends_a_barrier),
        IN_MODE(an_abort_ends_a_step, SYNC),
        IN_MODE(an_abort_ends_a_step, HALF_ASYNC),
        IN_EVERY_MODE(an_abort_ends_a_wait_for_a_batch),
        IN_EVERY_MODE(an_abort_ends_a_wait_for_a_frozen_server),
        IN_EVERY_MODE(an_abort_of_the_job_reaches_everyone),
        IN_EVERY_MODE(bad_arguments_are_refused_and_change_nothing),
        ONCE(options_of_another_size_are_understood),
        IN_MODE(a_stop_tells_of_an_overflow_in_the_last_push, SYNC),
        IN_MODE(a_stop_tells_of_an_overflow_in_the_last_push, ASYNC),
        IN_MODE(a_stop_tells_of_an_overflow_in_the_last_push, HALF_ASYNC),
        ONCE(so_it_does_when_the_table_is_gone),
        ONCE(a_checkpoint_tells_of_it_once_and_is_taken),
        ONCE(a_stop_waits_for_a_frozen_job_only_once),
    };
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
