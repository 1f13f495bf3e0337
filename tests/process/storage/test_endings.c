/* Whatever ends a job, it first saves what it can. */
#include "tests/process/storage/jobs.h"
#include "tests/support/copies.h"
#include "tests/support/load.h"

#include <limits.h>
#include <stdlib.h>

/* The harness declines saving for every other test. */
#define KEEPING_RUN "env -u CORF_RUN_NO_SAVE corf run"
#define RESTORE_A_ROW "echo 7,1,2 | corf restore t -"
#define THAT_ROW "\n7,1.0,2.0\n"

/* Trains past the last checkpoint, leaves the job, and gives the model's digest. */
static uint64_t train_past_a_checkpoint(job_plan plan)
{
    model self = open_model(join_job(plan), 0);
    train_steps(&self, 1);
    assert_ok(corf_checkpoint(self.comm, NULL));
    train_steps(&self, 3);
    uint64_t digest = model_digest(&self);
    assert_ok(corf_stop(self.comm));
    return digest;
}

static void await_servers_end(void)
{
    for (process **server = cluster.servers; *server != NULL; server++)
        process_wait(*server);
}

static void signal_servers(int signal_number)
{
    for (process **server = cluster.servers; *server != NULL; server++)
        process_signal(*server, signal_number);
}

static void assert_next_job_has(uint64_t digest)
{
    model self = open_model(join_job((job_plan){0}), 0);
    assert_int_equal(corf_global_step(self.comm), 3);
    assert_int_equal(model_digest(&self), digest);
}

/* ---- With a checkpoint folder ---- */

static void there_is_a_checkpoint_from_the_start_and_a_clock(void)
{
    model self = open_model(join_job((job_plan){.servers = 2, .coordinator = SOON_SILENT}), 0);
    await(checkpoint_figure("last") == 1);
    const json_t *checkpoints = json_object_get(job_report(), "checkpoints");
    assert_int_equal(json_number_value(json_object_get(checkpoints, "every_seconds")), 600);
    train_steps(&self, 2);
    kill_process(cluster.servers[1]);
    await(report_integer(job_report(), "rollbacks") == 1);
    assert_string_equal(report_text(job_report(), "state"), "running");
}

static void servers_that_lose_their_coordinator_save_all_that_was_acknowledged(void)
{
    uint64_t digest =
        train_past_a_checkpoint((job_plan){.servers = 3, .coordinator = "--replicas 2"});
    kill_process(cluster.coordinator);
    await_servers_end();
    assert_ends(shell("corf checkpoint --verify checkpoints"), 0, "rescued\n");
    assert_ends(shell("corf dump --from checkpoints words words.corf"), 0, "at step 3");
    assert_next_job_has(digest);
}

static void a_replica_makes_up_for_a_server_that_is_lost_with_the_coordinator(void)
{
    uint64_t digest =
        train_past_a_checkpoint((job_plan){.servers = 2, .coordinator = "--replicas 2"});
    kill_process(cluster.coordinator);
    kill_process(cluster.servers[0]);
    assert_ends(cluster.servers[1], 1, "are no checkpoint yet");
    assert_next_job_has(digest);
}

static void a_rescue_that_lacks_partitions_leaves_the_last_checkpoint(void)
{
    train_past_a_checkpoint((job_plan){.servers = 2});
    kill_process(cluster.coordinator);
    kill_process(cluster.servers[0]);
    await_servers_end();
    process *dump = shell("corf dump --from checkpoints words words.corf");
    assert_ends(dump, 0, "no server has saved 128 of the 256 partitions");
    assert_contains(process_output(dump), "at step 1");
    assert_int_equal(corf_global_step(join_job((job_plan){0})), 1);
    assert_true(process_has_said(cluster.coordinator, "cannot be used"));
}

static void a_rescue_that_is_inexact_says_so_and_the_exact_one_stays(void)
{
    uint64_t digest = train_past_a_checkpoint((job_plan){.coordinator = "--checkpoint-keep 1"});
    signal_servers(SIGSTOP);
    kill_process(cluster.coordinator);
    run("rm checkpoints/PROGRESS");
    signal_servers(SIGCONT);
    assert_ends(cluster.servers[0], 1, "is not the state of one step");
    assert_true(process_has_said(cluster.servers[0], "before it are kept"));
    assert_ends(shell("corf dump --from checkpoints words words.corf"), 0, "not the state of one");
    assert_ends(shell("corf checkpoint --verify checkpoints"), 0, "full\n3 ");
    assert_next_job_has(digest);
    assert_true(process_has_said(cluster.coordinator, "not the state of one step"));
}

static void assert_terminating_all_saves(const char *options)
{
    uint64_t digest = train_past_a_checkpoint((job_plan){.servers = 2, .coordinator = options});
    process_signal(cluster.coordinator, SIGTERM);
    signal_servers(SIGTERM);
    assert_int_equal(process_wait(cluster.coordinator), 0);
    await_servers_end();
    model self = open_model(join_job((job_plan){.servers = 2, .coordinator = options}), 0);
    assert_int_equal(model_digest(&self), digest);
}

static void daemons_that_are_all_terminated_save(void)
{
    assert_terminating_all_saves("");
}

static void so_they_do_under_keep_job(void)
{
    assert_terminating_all_saves("--keep-job --data-dir state");
}

static void so_do_servers_that_are_terminated_while_the_coordinator_is_away(void)
{
    uint64_t digest =
        train_past_a_checkpoint((job_plan){.servers = 2, .coordinator = "--data-dir state"});
    kill_process(cluster.coordinator);
    signal_servers(SIGTERM);
    for (process **server = cluster.servers; *server != NULL; server++)
        assert_int_equal(process_wait(*server), 0);
    assert_next_job_has(digest);
}

static void a_server_that_has_begun_to_save_serves_again_when_the_coordinator_is_back(void)
{
    keep_checkpoints();
    start_cluster(2, "--data-dir $TMPDIR/state");
    load running = start_loop();
    kill_process(cluster.coordinator);
    process_signal(cluster.servers[0], SIGTERM);
    await(process_has_said(cluster.servers[0], "saving its rows"));
    restart_coordinator();
    assert_ends(cluster.servers[0], 0, "the coordinator is back");
    assert_int_equal(report_integer(job_report(), "rollbacks"), 0);
    assert_loop_is_exact(&running);
}

/* The coordinator may die between telling one server of a commit and telling the next. */
static void a_rescue_in_the_middle_of_a_loop_loses_no_batch(corf_mode mode)
{
    enum { LOOP = 600 };
    char options[64];
    snprintf(options, sizeof options, "--batches %d --pause 1ms", LOOP);
    start_job((job_plan){.servers = 3, .coordinator = "--replicas 2"});
    process *trainers[] = {start_trainer(mode, 0, options), start_trainer(mode, 1, options)};
    await_batches(LOOP / 4);
    kill_process(cluster.coordinator);
    await_servers_end();
    for (size_t i = 0; i < COUNT_OF(trainers); i++)
        kill_process(trainers[i]);
    process *listing = shell("corf checkpoint --verify checkpoints");
    assert_ends(listing, 0, "rescued");
    bool is_exact = mode == CORF_SYNC && !process_has_said(listing, "inexact");

    start_job((job_plan){0});
    steps_finished_by(start_trainer(mode, 0, options));
    counting counted = join_counting(mode, CORF_CLIENT);
    assert_batches_trained(&counted, LOOP, is_exact);
}

static void a_job_that_fails_saves_at_once(void)
{
    start_job((job_plan){0});
    corf_options options = member_options(CORF_ASYNC, CORF_TRAINER);
    options.max_attempts = 1;
    model self = open_model(join(options), 0);
    corf_batches *loop;
    uint64_t batch;
    assert_ok(corf_batches_open(self.comm, BATCHES, CORF_NEXT_EPOCH, &loop));
    assert_ok(corf_batches_next(loop, &batch));
    long last = checkpoint_figure("last");
    assert_ok(train_batch(&self, batch));
    assert_ok(corf_flush(self.comm));
    uint64_t digest = model_digest(&self);
    (void)corf_batches_close(loop); /* this gives the batch back, which fails the job */
    await(strcmp(report_text(job_report(), "state"), "failed") == 0);
    await(checkpoint_figure("last") > last);
    kill_job(NULL);

    self = open_model(join_job((job_plan){0}), 0);
    assert_int_equal(model_digest(&self), digest);
}

/* ---- Without one ---- */

static void a_run_keeps_tables_that_nothing_has_saved(void)
{
    assert_ends(shell(KEEPING_RUN " sh -c '" RESTORE_A_ROW "'"), 0, "corf dump --from corf-check");
    assert_ends(shell("corf dump --from corf-checkpoints/* t - --format csv"), 0, THAT_ROW);
    assert_ends(shell("corf run --checkpoint-dir corf-checkpoints/* corf dump t - --format csv"), 0,
                THAT_ROW);
}

static void so_does_one_that_fails(void)
{
    assert_ends(shell(KEEPING_RUN " sh -c '" RESTORE_A_ROW "; exit 3'"), 3, "kept the job's");
    assert_ends(shell("corf dump --from corf-checkpoints/* t - --format csv"), 0, THAT_ROW);
}

static void a_run_keeps_nothing_that_is_declined_or_dumped(void)
{
    run(KEEPING_RUN " --no-save sh -c '" RESTORE_A_ROW "'");
    run(KEEPING_RUN " sh -c '" RESTORE_A_ROW " && corf dump t t.corf'");
    run(KEEPING_RUN " true");
    run("[ ! -e corf-checkpoints ]");
}

static void a_stop_refuses_to_lose_a_table_until_it_is_dumped(void)
{
    start_job((job_plan){.servers = 2, .unsaved = true});
    run(RESTORE_A_ROW);
    assert_ends(shell("corf stop"), 1, "nothing has saved its table 't'");
    run("corf dump t - | cat >/dev/null");
    assert_ends(shell("corf stop"), 1, "--discard");
    run("corf dump t t.corf && echo 8,1,2 | corf restore t -");
    assert_ends(shell("corf stop"), 1, "--discard");
    run("corf dump t t.corf && corf stop");
    assert_int_equal(process_wait(cluster.coordinator), 0);
}

static void a_local_cluster_takes_a_folder(void)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/checkpoints", cluster.folder);
    corf_options options = member_options(CORF_SYNC, CORF_TRAINER);
    options.checkpoint_dir = folder;
    corf_comm *refused;
    assert_fails(corf_start(&options, &refused), CORF_INVALID, "only for a \"local\" cluster");

    options.coordinator = "local";
    model self = open_model(join(options), 0);
    train_steps(&self, 3);
    uint64_t digest = model_digest(&self);
    assert_ok(corf_stop(self.comm));
    assert_next_job_has(digest);
}

/* ---- SIGHUP ---- */

static void daemons_save_on_a_hangup_however_often_it_comes(void)
{
    signal(SIGHUP, SIG_DFL); /* the tests may run under nohup */
    uint64_t digest = train_past_a_checkpoint((job_plan){.servers = 2, .faulty = true});
    run("touch slow");
    for (int round = 0; round < 2; round++) {
        process_signal(cluster.coordinator, SIGHUP);
        signal_servers(SIGHUP);
        run("until [ -e waiting ]; do sleep 0.01; done");
    }
    run("rm slow");
    assert_int_equal(process_wait(cluster.coordinator), 0);
    await_servers_end();
    assert_next_job_has(digest);
}

static void daemons_under_nohup_ignore_it(void)
{
    signal(SIGHUP, SIG_IGN);
    model self = open_model(join_job((job_plan){0}), 0);
    signal(SIGHUP, SIG_DFL);
    process_signal(cluster.coordinator, SIGHUP);
    signal_servers(SIGHUP);
    train_steps(&self, 3);
    assert_string_equal(report_text(job_report(), "state"), "running");
}

/* ---- When the last checkpoint fails ---- */

/* Runs in `place`, and fills every folder whose name begins with "checkpoints" before it ends. */
static process *run_until_full(const char *place, const char *temporary, const char *options)
{
    char library[PATH_MAX];
    assert_non_null(realpath("tests/process/storage/.libs/faulty_disk.so", library));
    run("mkdir -p %s %s", place, temporary);
    return shell("export TMPDIR=$PWD/%s; state=$PWD/state; cd %s; export LD_PRELOAD='%s' "
                 "ASAN_OPTIONS=verify_asan_link_order=0:$ASAN_OPTIONS; exec " KEEPING_RUN
                 " --servers 2 --data-dir $state %s -- sh -c 'trainer --steps 5 && touch full'",
                 temporary, place, library, options);
}

#define HAS_FIVE_STEPS(folder) "corf checkpoint --verify " folder " | grep ' 5  *[1-9]'"

static void a_run_whose_folder_is_full_saves_in_the_working_directory(void)
{
    assert_ends(run_until_full("work", "tmp", "--checkpoint-dir checkpoints"), 1,
                "tables are in corf-checkpoints/");
    run(HAS_FIVE_STEPS("work/corf-checkpoints/*"));
}

static void a_run_whose_working_directory_is_full_saves_in_tmpdir(void)
{
    assert_ends(run_until_full("checkpoints", "tmp", ""), 0, "corf dump --from /");
    run(HAS_FIVE_STEPS("tmp/corf-checkpoints-*") " && [ ! -e checkpoints/corf-checkpoints ]");
}

static process *run_out_of_folders(const char *options)
{
    process *running = run_until_full("checkpoints", "checkpoints-tmp", options);
    await(process_has_said(running, "stays up and tries again"));
    return running;
}

static void a_run_that_can_write_nowhere_waits_for_room(void)
{
    process *running = run_out_of_folders("--checkpoint-dir own");
    run("rm checkpoints/full");
    process_wait(running);
    run(HAS_FIVE_STEPS("checkpoints/own") " && [ ! -e checkpoints/corf-checkpoints ]");
}

static void but_not_beyond_the_orphan_timeout(void)
{
    assert_ends(run_out_of_folders("--orphan-timeout 1"), 1, "could not be kept");
}

static void nor_beyond_a_second_signal(void)
{
    process *running = run_out_of_folders("");
    process_signal(running, SIGTERM);
    process_signal(running, SIGINT);
    assert_ends(running, 1, "giving up");
}

static uint64_t terminate_on_a_full_disk(job_plan plan)
{
    plan.faulty = true;
    uint64_t digest = train_past_a_checkpoint(plan);
    assert_ends(shell("touch full && corf stop"), 1, "the job stays up");
    process_signal(cluster.coordinator, SIGTERM);
    await(process_has_said(cluster.coordinator, "stays up and tries again"));
    return digest;
}

static void terminated_daemons_wait_for_room(void)
{
    uint64_t digest = terminate_on_a_full_disk((job_plan){.servers = 2});
    signal_servers(SIGTERM);
    run("rm full");
    assert_int_equal(process_wait(cluster.coordinator), 0);
    await_servers_end();
    assert_next_job_has(digest);
}

static void or_for_their_spare_folder(void)
{
    uint64_t digest = terminate_on_a_full_disk((job_plan){
        .servers = 2, .coordinator = "--spare-dir spare", .server = "--spare-dir spare"});
    run("mkdir spare");
    assert_int_equal(process_wait(cluster.coordinator), 0);
    await_servers_end();
    run("rm -r checkpoints && mv spare checkpoints");
    assert_next_job_has(digest);
}

static void but_they_do_not_wait_for_ever(void)
{
    terminate_on_a_full_disk((job_plan){.coordinator = "--orphan-timeout 2"});
    assert_ends(cluster.coordinator, 1, "the job has failed");
    await_servers_end();
}

/* ---- What is said ---- */

static void a_rescue_into_an_empty_folder_promises_no_older_checkpoint(void)
{
    train_past_a_checkpoint((job_plan){0});
    signal_servers(SIGSTOP);
    kill_process(cluster.coordinator);
    run("rm -r checkpoints");
    signal_servers(SIGCONT);
    assert_ends(cluster.servers[0], 1, "It is the only checkpoint there");
}

static void a_damaged_checkpoint_is_neither_promised_nor_waited_for(void)
{
    run("corf run --checkpoint-dir checkpoints -- trainer --steps 5");
    run("for file in checkpoints/*/*/*.sst; do printf XXXX | dd of=$file bs=1 seek=20 "
        "conv=notrunc; done");
    process *resumed = shell("corf run --checkpoint-dir checkpoints -- trainer --steps 5");
    assert_ends(resumed, 1, "cannot be loaded. To go back to an older one");
    assert_false(process_has_said(resumed, "will resume"));

    start_job((job_plan){0});
    await(strcmp(report_text(job_report(), "state"), "failed") == 0);
    assert_contains(report_text(job_report(), "failure"), "To go back to an older checkpoint");
    assert_string_equal(report_text(job_report(), "waiting_for"), "");
}

/* ---- Runs ---- */

#define TRAIN "corf run --checkpoint-dir checkpoints %s -- trainer --batches 8 --report %s"

static void a_finished_run_is_trained_again_only_under_a_new_name(void)
{
    assert_ends(shell(TRAIN, "", ""), 0, "total 8 to 8");
    for (int again = 0; again < 2; again++) {
        process *unnamed = shell(TRAIN, "", "");
        assert_ends(unnamed, 1, "give the job a new --run-name");
        assert_contains(process_output(unnamed), "--run-name default");
    }
    assert_ends(shell(TRAIN, "--run-name default", ""), 0, "total 8 to 8");
    assert_ends(shell(TRAIN, "--run-name tuesday", ""), 0, "total 16 to 16");
    assert_ends(shell(TRAIN, "--run-name tuesday", ""), 0, "total 16 to 16");
    assert_ends(shell(TRAIN, "", ""), 1, "the finished run 'tuesday'");
}

static void an_interrupted_run_resumes_unasked_and_says_from_where(void)
{
    assert_int_equal(process_wait(shell(TRAIN, "", "--fault kill --at 5")), KILLED_BY(SIGKILL));
    process *resumed = shell(TRAIN, "", "--pause 50ms");
    assert_ends(resumed, 0, "total 8 to 8");
    assert_contains(process_output(resumed), "has finished 4 batches of epoch 0");
}

int main(int argc, char **argv)
{
    const scenario scenarios[] = {
        ONCE(there_is_a_checkpoint_from_the_start_and_a_clock),
        ONCE(servers_that_lose_their_coordinator_save_all_that_was_acknowledged),
        ONCE(a_replica_makes_up_for_a_server_that_is_lost_with_the_coordinator),
        ONCE(a_rescue_that_lacks_partitions_leaves_the_last_checkpoint),
        ONCE(a_rescue_that_is_inexact_says_so_and_the_exact_one_stays),
        ONCE(daemons_that_are_all_terminated_save),
        ONCE(so_they_do_under_keep_job),
        ONCE(so_do_servers_that_are_terminated_while_the_coordinator_is_away),
        ONCE(a_server_that_has_begun_to_save_serves_again_when_the_coordinator_is_back),
        IN_EVERY_MODE(a_rescue_in_the_middle_of_a_loop_loses_no_batch),
        ONCE(a_job_that_fails_saves_at_once),
        ONCE(a_run_keeps_tables_that_nothing_has_saved),
        ONCE(so_does_one_that_fails),
        ONCE(a_run_keeps_nothing_that_is_declined_or_dumped),
        ONCE(a_stop_refuses_to_lose_a_table_until_it_is_dumped),
        ONCE(a_local_cluster_takes_a_folder),
        ONCE(daemons_save_on_a_hangup_however_often_it_comes),
        ONCE(daemons_under_nohup_ignore_it),
        ONCE(a_run_whose_folder_is_full_saves_in_the_working_directory),
        ONCE(a_run_whose_working_directory_is_full_saves_in_tmpdir),
        ONCE(a_run_that_can_write_nowhere_waits_for_room),
        ONCE(but_not_beyond_the_orphan_timeout),
        ONCE(nor_beyond_a_second_signal),
        ONCE(terminated_daemons_wait_for_room),
        ONCE(or_for_their_spare_folder),
        ONCE(but_they_do_not_wait_for_ever),
        ONCE(a_rescue_into_an_empty_folder_promises_no_older_checkpoint),
        ONCE(a_damaged_checkpoint_is_neither_promised_nor_waited_for),
        ONCE(a_finished_run_is_trained_again_only_under_a_new_name),
        ONCE(an_interrupted_run_resumes_unasked_and_says_from_where),
    };
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
