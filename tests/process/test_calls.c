/* Single calls against a real cluster: probes, aborts and bad arguments. */
#include "tests/support/checks.h"

#include <math.h>

static void a_probe_has_five_answers(void)
{
    start_cluster(1, NEVER_SILENT);
    corf_options options = member_options(CORF_ASYNC, CORF_TRAINER);
    options.name = "prober";
    corf_comm *comm = join(options);
    process *peer = start_trainer(CORF_ASYNC, 1, "--pause 5ms");
    await(process_has_said(peer, "joined"));

    assert_ok(corf_check_peer(comm, "trainer-1", PATIENCE_SECONDS));
    assert_ok(corf_check_peer(comm, "server-0", PATIENCE_SECONDS));
    assert_fails(corf_check_peer(comm, "nobody", PATIENCE_SECONDS), CORF_NOT_FOUND, "nobody");

    process_signal(peer, SIGSTOP);
    await(corf_check_peer(comm, "trainer-1", 0.3) != CORF_OK);
    assert_fails(corf_check_peer(comm, "trainer-1", 0.3), CORF_TIMEOUT, "trainer-1");

    process_signal(peer, SIGKILL);
    process_wait(peer);
    assert_fails(corf_check_peer(comm, "trainer-1", PATIENCE_SECONDS), CORF_UNAVAILABLE,
                 "trainer-1");

    peer = start_trainer(CORF_ASYNC, 1, "--pause 5ms");
    await(process_has_said(peer, "joined"));
    assert_fails(corf_check_peer(comm, "trainer-1", PATIENCE_SECONDS), CORF_RESTARTED, "trainer-1");
}

static corf_status wait_in_barrier(void *comm)
{
    return corf_barrier(comm);
}

static corf_status wait_in_step(void *comm)
{
    return corf_step(comm);
}

/* Blocks a trainer named "blocked" on another that does nothing, and aborts it. */
static void assert_abort_frees(corf_mode mode, corf_status (*call)(void *), const char *activity)
{
    start_cluster(1, "");
    corf_comm *idle = join(member_options(mode, CORF_TRAINER));
    corf_options options = member_options(mode, CORF_TRAINER);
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

static void an_abort_ends_a_step(void)
{
    assert_abort_frees(CORF_SYNC, wait_in_step, "in step");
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

static void refuse_bad_tables(corf_comm *comm)
{
    corf_table *table;
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    assert_fails(corf_open_table(comm, "missing", 0, &table), CORF_NOT_FOUND, "missing");
    assert_fails(corf_sparse_table(comm, "new", &options, &table), CORF_INVALID, "dim");
    options.dim = CORF_MAX_DIM + 1;
    assert_fails(corf_sparse_table(comm, "new", &options, &table), CORF_LIMIT, "65536");
    options.dim = 4;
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
    refuse_bad_tables(model.comm);
    assert_ok(corf_step(model.comm));
    assert_ok(corf_flush(model.comm));
    assert_int_equal(count_of(&model, ALL_STEPS), 1);
    assert_int_equal(count_listed("tables"), 3);
}

int main(int argc, char **argv)
{
    const scenario scenarios[] = {
        ONCE(a_probe_has_five_answers),
        IN_EVERY_MODE(an_abort_ends_a_barrier),
        ONCE(an_abort_ends_a_step),
        IN_EVERY_MODE(an_abort_of_the_job_reaches_everyone),
        IN_EVERY_MODE(bad_arguments_are_refused_and_change_nothing),
    };
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
