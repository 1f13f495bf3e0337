/* corf run, and the private cluster of coordinator="local", which is the same underneath. */
#include "tests/support/copies.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

/* A trainer that ignores SIGTERM, with a child and an orphan that have left its session. */
#define STUBBORN                                                                                   \
    "sh -c 'trap \"\" TERM; setsid sleep 600 & (setsid sleep 600 &); exec trainer --pause 2ms'"

static bool folder_is_empty(void)
{
    DIR *folder = opendir(cluster.folder);
    assert_non_null(folder);
    int entries = 0;
    while (readdir(folder))
        entries++;
    closedir(folder);
    return entries == 2;
}

static void assert_nothing_is_left(void)
{
    assert_false(any_process_is_left());
    assert_true(folder_is_empty());
}

static process *start_run(const char *rest)
{
    return process_start("corf run --listen %s %s", cluster.address, rest);
}

static process *start_stubborn_run(void)
{
    process *run = start_run("--trainers 2 --grace 0.2 -- " STUBBORN);
    await(occurrences(process_output(run), "joined") == 2);
    assert_false(folder_is_empty());
    return run;
}

/* The child of `parent` whose `file` under /proc holds `pattern`. */
static pid_t child_of(pid_t parent, const char *file, const char *pattern)
{
    process *search = process_start("sh -c 'for p in $(grep -ls \"^PPid:.%d$\" /proc/*/status); do "
                                    "p=${p%%/status}; grep -qs %s $p/%s && echo $p; done; true'",
                                    (int)parent, pattern, file);
    assert_ends(search, 0, "/proc/");
    return (pid_t)process_await_number(search, "/proc/");
}

static pid_t supervisor_of(const process *run)
{
    return child_of(process_id(run), "comm", "run-supervisor");
}

/* ---- Running ---- */

static void trainers_train_together_and_only_they_speak(void)
{
    process *run = process_start("corf run --servers 2 --trainers 3 -- trainer --steps 7 --report");
    assert_int_equal(process_wait(run), 0);
    assert_int_equal(occurrences(process_output(run), "total 21 to 21"), 3);
    assert_int_equal(occurrences(process_output(run), "\n"), 9);
    assert_nothing_is_left();
}

static void each_trainer_gets_its_variables_and_its_arguments_untouched(void)
{
    process *run = start_run("--trainers 2 sh -c 'echo \"$CORF_RANK/$CORF_TRAINERS $1 at "
                             "$CORF_COORDINATOR\"; sleep 600 &' - '--once $(x) *'");
    assert_ends(run, 0, "0/2 --once $(x) * at 127.0.0.1:");
    assert_contains(process_output(run), "1/2 ");
    assert_contains(process_output(run), cluster.address);
    assert_nothing_is_left();
}

static void a_launcher_runs_once_and_brings_its_own_ranks(void)
{
    process *run =
        process_start("CORF_RANK=7 corf run --once --trainers 2 sh -c 'echo rank=$CORF_RANK.;"
                      "trainer --rank 0 --steps 3 & trainer --rank 1 --steps 4 --report; wait'");
    assert_ends(run, 0, "total 7 to 7");
    assert_int_equal(occurrences(process_output(run), "rank=."), 1);
}

static void options_reach_the_daemons(void)
{
    process *run = start_run("--partitions 12 --threads 3 corf status --json");
    assert_ends(run, 0, "\"partitions\": 12");
    assert_contains(process_output(run), "\"threads\": 3");
    assert_contains(process_output(run), "\"server-0\"");
}

static void a_job_that_exits_when_done_leaves_its_trainers_running(void)
{
    process *run = start_run("--exit-when-done sh -c 'trainer --steps 3; "
                             "while corf status --timeout 0.5 >/dev/null; do :; done; echo after'");
    assert_ends(run, 0, "\nafter\n");
    assert_false(process_has_said(run, "corf run: "));
    assert_nothing_is_left();
}

static void a_run_that_cannot_start_says_why_in_one_line(void)
{
    static const struct {
        const char *line;
        int exit_status;
        const char *complaint;
    } cases[] = {
        {"corf run", 2, "command to run is missing"},
        {"corf run no-such-trainer", 1, "no-such-trainer"},
        {"corf run /", 1, "Is a directory"},
        {"corf run --servers 3 --threads many true", 2, "--threads"},
        {"corf run --heartbeat-timeout soon true", 2, "--heartbeat-timeout"},
        {"TMPDIR=/dev/null/x corf run true", 1, "/dev/null/x"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        process *run = process_start("%s", cases[i].line);
        assert_ends(run, cases[i].exit_status, cases[i].complaint);
        assert_int_equal(occurrences(process_output(run), "\n"), 1);
        assert_nothing_is_left();
    }
}

static void a_start_that_cannot_come_is_given_up(void)
{
    process *run = start_run("--trainers 2 sh -c '[ $CORF_RANK = 0 ] || exit 0; exec trainer'");
    assert_ends(run, 1, "cannot start, as trainer-1 has exited; it waits for trainers: 1 of 2");
    assert_nothing_is_left();
}

static void a_late_start_is_explained(void)
{
    process *run = start_run("--trainers 2 --once trainer --steps 3");
    await(process_has_said(run, "start waits for trainers: 1 of 2 have joined"));
    start_trainer(CORF_SYNC, 1, "--steps 3");
    assert_ends(run, 0, "with --once, the command must start them all");
}

static void the_data_dir_is_made_with_its_parents(void)
{
    assert_ends(shell("corf run --data-dir n/o ls n/o"), 0, "corf-run-");
}

/* ---- Ending ---- */

static void an_interrupt_leaves_nothing(void)
{
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        process *run = start_stubborn_run();
        process_signal(run, signals[i]);
        assert_int_equal(process_wait(run), KILLED_BY(signals[i]));
        assert_nothing_is_left();
    }
}

/* The trainer reads the terminal, and after Ctrl-C still has a cluster to save its work from. */
static void ctrl_c_reaches_the_trainers_once_and_spares_the_daemons(void)
{
    int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    assert_int_equal(unlockpt(terminal), 0);
    process *run = process_start(
        "setsid --wait --ctty corf run --grace 60 sh -c 'trap \"echo caught\" INT; read word; "
        "echo read $word; read more; trainer --steps 3' <%s",
        ptsname(terminal));
    assert_int_equal(write(terminal, "this\n", 5), 5);
    await(process_has_said(run, "read this"));
    assert_int_equal(write(terminal, "\003", 1), 1);
    await(process_has_said(run, "finished 3 steps") || write(terminal, "\n", 1) != 1);
    assert_int_not_equal(process_wait(run), 0);
    assert_int_equal(occurrences(process_output(run), "caught"), 1);
    close(terminal);
    assert_nothing_is_left();
}

/* The trainer has dealt with its own signal before the run can pass one on. */
static void a_signal_to_the_group_reaches_the_trainers_once(void)
{
    process *run = start_run("--grace 1 sh -c 'trap \"echo caught\" INT; echo ready; "
                             "while :; do sleep 0.05; done'");
    await(process_has_said(run, "ready"));
    process_signal(run, SIGSTOP);
    kill(-process_id(run), SIGINT);
    await(process_has_said(run, "caught"));
    process_signal(run, SIGCONT);
    assert_int_equal(process_wait(run), KILLED_BY(SIGINT));
    assert_int_equal(occurrences(process_output(run), "caught"), 1);
    assert_nothing_is_left();
}

static void a_signal_to_the_run_alone_is_passed_on(void)
{
    process *run = start_run("--grace 60 sh -c 'trap \"echo caught; exit 1\" INT; echo ready; "
                             "while :; do sleep 0.05; done'");
    await(process_has_said(run, "ready"));
    process_signal(run, SIGINT);
    assert_ends(run, KILLED_BY(SIGINT), "caught");
}

static void an_interrupted_run_fails_if_its_checkpoint_does(void)
{
    keep_checkpoints();
    process *run = process_start("corf run --listen %s --checkpoint-dir %s " SOON_SILENT
                                 " sh -c 'trainer --steps 5; sleep 600'",
                                 cluster.address, cluster.checkpoints);
    await(process_has_said(run, "finished"));
    await(checkpoint_figure("last") == 1);
    kill((pid_t)server_figure(0, "pid"), SIGSTOP);
    process_signal(run, SIGINT);
    /* The server is woken to be ended, and may then still save its rows as checkpoint 2. */
    assert_ends(run, 1, "did not stop cleanly; it will resume from checkpoint");
    assert_false(process_has_said(run, "killed"));
    assert_false(any_process_is_left());
}

static void a_kill_leaves_nothing(void)
{
    for (int target = 0; target < 3; target++) {
        process *run = start_stubborn_run();
        const pid_t targets[] = {process_id(run), -process_id(run), supervisor_of(run)};
        assert_int_equal(kill(targets[target], SIGKILL), 0);
        await(!any_process_is_left());
        assert_true(folder_is_empty());
    }
}

static void a_kill_at_any_moment_of_the_start_leaves_nothing(void)
{
    for (int delay = 0; delay < 150; delay += 15) {
        process *run = start_run("--servers 2 --trainers 2 trainer");
        usleep((useconds_t)delay * 1000);
        process_signal(run, SIGKILL);
        await(!any_process_is_left());
        assert_true(folder_is_empty());
    }
}

static void a_dead_server_ends_the_run_without_restarts(void)
{
    process *run = start_run("--servers 2 --max-restarts 5 trainer --pause 2ms");
    await(process_has_said(run, "joined"));
    kill((pid_t)report_integer(find_listed("servers", "server-1"), "pid"), SIGKILL);
    assert_ends(run, 1, "corf run: server-1 was killed by SIGKILL");
    assert_false(process_has_said(run, "restarting"));
    assert_nothing_is_left();
}

static void corf_stop_ends_the_run_without_restarts(void)
{
    process *run = start_run("--max-restarts 5 trainer --pause 2ms");
    await(process_has_said(run, "joined"));
    assert_ends(process_start("corf stop --discard --coordinator %s", cluster.address), 0, "");
    assert_ends(run, 1, "corf run: the job was stopped on request");
    assert_int_equal(occurrences(process_output(run), "corf run: "), 1);
    assert_nothing_is_left();
}

/* ---- Restarts ---- */

static void assert_says_only(process *run, const char *line)
{
    assert_contains(process_output(run), line);
    assert_int_equal(occurrences(process_output(run), "corf run: "), 1);
}

static void a_crash_loop_is_given_up_with_the_trainers_status(corf_mode mode)
{
    char options[128];
    snprintf(options, sizeof options,
             "--trainers 2 --max-restarts 2 trainer --mode %s --pause 2ms "
             "--victim 1 --fault exit --at 2 --lives 99",
             corf_mode_name(mode));
    process *run = start_run(options);
    assert_ends(run, 42, "trainer-1 exited with status 42; giving up after 2 restarts");
    assert_int_equal(occurrences(process_output(run), "trainer-1 exited with status 42"), 3);
    assert_int_equal(occurrences(process_output(run), "joined"), 4);
    assert_nothing_is_left();
}

static void a_killed_trainer_is_restarted(corf_mode mode)
{
    process *run = process_start("corf run --max-restarts 2 trainer --mode %s --batches 20 "
                                 "--fault kill --at 5 --lives 2 --report",
                                 corf_mode_name(mode));
    assert_ends(run, 0, "trainer-0 was killed by SIGKILL; restarting it (2 of 2)");
    assert_in_range(process_await_number(run, "total "), 20, mode == CORF_SYNC ? 20 : 30);
}

static void trainers_that_are_not_elastic_are_restarted_together(void)
{
    process *run = start_run("--trainers 3 --max-restarts 1 trainer --rigid --steps 10 --victim 1 "
                             "--fault kill --at 5 --report");
    assert_int_equal(process_wait(run), 0);
    assert_says_only(run, "restarting all trainers, as they are not elastic (1 of 1)");
    assert_int_equal(occurrences(process_output(run), "total 45 to 45"), 3);
}

static void a_hung_trainer_is_ended_and_restarted(void)
{
    process *run =
        start_run("--max-restarts 1 --grace 0.2 sh -c 'trap \"\" TERM; trainer --batches "
                  "20 --progress-timeout 1 --fault spin --at 5 --report; exit $?'");
    assert_ends(run, 0, "total 20 to 20");
    assert_says_only(run, "trainer-0 was hung, and has been ended; restarting it (1 of 1)");
}

static void a_frozen_trainer_is_ended_and_restarted(void)
{
    process *run = start_run("--max-restarts 1 " SOON_SILENT
                             " trainer --batches 20 --fault freeze --at 5 --report");
    assert_ends(run, 0, "total 20 to 20");
    assert_says_only(run, "trainer-0 was silent, and has been ended; restarting it (1 of 1)");
}

static void assert_server_is_restarted(process *run, int signal_number)
{
    await(process_has_said(run, "joined"));
    await_progress();
    long old = server_figure(1, "pid");
    kill((pid_t)old, signal_number);
    await(job_is_whole(2) && server_figure(1, "pid") != old);
    assert_says_only(run, "server-1 was killed by SIGKILL; restarting it (1 of 3)");
}

static void a_frozen_server_with_a_replica_is_ended_and_restarted(void)
{
    process *run =
        start_run("--servers 2 --replicas 2 " SOON_SILENT " trainer --pause 2ms --report");
    assert_server_is_restarted(run, SIGSTOP);
    kill((pid_t)report_integer(find_listed("trainers", "trainer-0"), "pid"), SIGUSR1);
    long steps = steps_finished_by(run);
    assert_int_equal(process_await_number(run, "total "), steps);
    assert_nothing_is_left();
}

static void a_killed_server_is_restarted_from_a_checkpoint(void)
{
    keep_checkpoints();
    process *run = process_start("corf run --listen %s --servers 2 --checkpoint-dir %s trainer "
                                 "--batches 100 --pause 10ms --report",
                                 cluster.address, cluster.checkpoints);
    assert_server_is_restarted(run, SIGKILL);
    assert_ends(run, 0, "total 100 to 100");
    assert_contains(process_output(run), "rolled back");
}

/* As timeout(1) and service managers repeat theirs. The frozen server makes the checkpoint slow. */
static void a_repeated_signal_does_not_cost_the_last_checkpoint(void)
{
    keep_checkpoints();
    process *run = process_start(
        "corf run --listen %s --checkpoint-dir %s sh -c 'trainer --steps 5; sleep 600'",
        cluster.address, cluster.checkpoints);
    await(process_has_said(run, "finished"));
    pid_t server = (pid_t)server_figure(0, "pid");
    kill(server, SIGSTOP);
    process_signal(run, SIGTERM);
    await(strcmp(report_text(job_report(), "state"), "stopping") == 0);
    process_signal(run, SIGTERM);
    await(process_has_said(run, "waiting for the job to stop"));
    kill(server, SIGCONT);
    assert_int_equal(process_wait(run), KILLED_BY(SIGTERM));
    assert_false(process_has_said(run, "killing"));
    assert_contains(process_output(run), "corf run: saved checkpoint 2 in ");
    assert_ends(process_start("corf run --checkpoint-dir %s trainer --steps 1 --report",
                              cluster.checkpoints),
                0, "total 6 to 6");
}

static void a_killed_coordinator_is_restarted(void)
{
    process *run = start_run("trainer --pause 2ms --report");
    await(process_has_said(run, "joined"));
    await_progress();
    kill(child_of(supervisor_of(run), "cmdline", "corf-coordinator"), SIGKILL);
    await(process_has_said(run, "corf run: "));
    await_progress();
    kill((pid_t)report_integer(find_listed("trainers", "trainer-0"), "pid"), SIGUSR1);
    long steps = steps_finished_by(run);
    assert_int_equal(process_await_number(run, "total "), steps);
    assert_says_only(run, "the coordinator was killed by SIGKILL; restarting it (1 of 3)");
    assert_nothing_is_left();
}

static void a_coordinator_that_keeps_dying_is_given_up(void)
{
    process *run = start_run("trainer --pause 2ms");
    await(process_has_said(run, "joined"));
    for (int death = 1; death <= 4; death++) {
        await_progress();
        kill(child_of(supervisor_of(run), "cmdline", "corf-coordinator"), SIGKILL);
        await(occurrences(process_output(run), "the coordinator was killed") == death);
    }
    assert_ends(run, 1, "giving up after 3 restarts");
    assert_nothing_is_left();
}

static void a_failed_trainer_is_restarted_alone(void)
{
    process *run = start_run("--trainers 2 --max-restarts 1 trainer --steps 10 --victim 1 "
                             "--fault exit --at 5 --mode half_async");
    assert_int_equal(process_wait(run), 0);
    assert_says_only(run, "trainer-1 exited with status 42; restarting it (1 of 1)");
    assert_int_equal(occurrences(process_output(run), "joined"), 3);
    assert_int_equal(occurrences(process_output(run), "finished 10 steps"), 2);
}

/* ---- coordinator="local" ---- */

static corf_status start_local(void *model)
{
    corf_options options = member_options(CORF_SYNC, CORF_TRAINER);
    options.coordinator = "local";
    corf_comm *comm;
    TRY(corf_start(&options, &comm));
    return counting_open(comm, model);
}

static void a_local_cluster_outlives_its_thread_and_ends_with_its_communicator(void)
{
    counting model;
    assert_ok(background_wait(background_start(start_local, &model)));
    for (int step = 0; step < 200; step++) {
        assert_ok(counting_push_shared(&model));
        assert_ok(corf_step(model.comm));
    }
    assert_int_equal(count_of(&model, ALL_STEPS), 200);
    corf_free(model.comm);
    assert_nothing_is_left();
}

static void a_local_cluster_is_deaf_to_signals_for_its_hosts_group(void)
{
    process *host =
        process_start("sh -c 'trap \"\" INT; exec trainer --coordinator local --report'");
    await(process_has_said(host, "joined"));
    kill(-process_id(host), SIGINT);
    sscanf(process_output(host), "joined %63s", cluster.address);
    await_progress();
    long steps = finish(host);
    assert_int_equal(process_await_number(host, "total "), steps);
    assert_nothing_is_left();
}

static void a_local_cluster_ends_with_a_killed_host_whose_fork_lives_on(void)
{
    process *host = process_start("trainer --coordinator local --fault haunt");
    assert_ends(host, KILLED_BY(SIGKILL), "joined");
    await(folder_is_empty());
    assert_int_equal(kill(-process_id(host), SIGKILL), 0); /* the fork was still there */
    await(!any_process_is_left());
}

static void a_local_cluster_takes_options_from_the_environment(void)
{
    process *host = process_start("CORF_LOCAL_LISTEN=%s CORF_LOCAL_SERVERS=3 trainer "
                                  "--coordinator local --pause 2ms",
                                  cluster.address);
    await(process_has_said(host, "joined"));
    assert_int_equal(count_listed("servers"), 3);
}

static void a_local_cluster_that_cannot_start_is_quoted(void)
{
    process *host = process_start("CORF_SERVER_THREADS=many trainer --coordinator local");
    assert_ends(host, 1, "CORF_SERVER_THREADS");
    assert_int_equal(occurrences(process_output(host), "\n"), 1);
    assert_nothing_is_left();
}

int main(int argc, char **argv)
{
    const scenario scenarios[] = {
        ONCE(trainers_train_together_and_only_they_speak),
        ONCE(each_trainer_gets_its_variables_and_its_arguments_untouched),
        ONCE(a_launcher_runs_once_and_brings_its_own_ranks),
        ONCE(options_reach_the_daemons),
        ONCE(a_job_that_exits_when_done_leaves_its_trainers_running),
        ONCE(a_run_that_cannot_start_says_why_in_one_line),
        ONCE(a_start_that_cannot_come_is_given_up),
        ONCE(a_late_start_is_explained),
        ONCE(the_data_dir_is_made_with_its_parents),
        ONCE(an_interrupt_leaves_nothing),
        ONCE(ctrl_c_reaches_the_trainers_once_and_spares_the_daemons),
        ONCE(a_signal_to_the_group_reaches_the_trainers_once),
        ONCE(a_signal_to_the_run_alone_is_passed_on),
        ONCE(an_interrupted_run_fails_if_its_checkpoint_does),
        ONCE(a_kill_leaves_nothing),
        ONCE(a_kill_at_any_moment_of_the_start_leaves_nothing),
        ONCE(a_dead_server_ends_the_run_without_restarts),
        ONCE(corf_stop_ends_the_run_without_restarts),
        IN_EVERY_MODE(a_crash_loop_is_given_up_with_the_trainers_status),
        IN_EVERY_MODE(a_killed_trainer_is_restarted),
        ONCE(trainers_that_are_not_elastic_are_restarted_together),
        ONCE(a_hung_trainer_is_ended_and_restarted),
        ONCE(a_frozen_trainer_is_ended_and_restarted),
        ONCE(a_frozen_server_with_a_replica_is_ended_and_restarted),
        ONCE(a_killed_server_is_restarted_from_a_checkpoint),
        ONCE(a_repeated_signal_does_not_cost_the_last_checkpoint),
        ONCE(a_killed_coordinator_is_restarted),
        ONCE(a_coordinator_that_keeps_dying_is_given_up),
        ONCE(a_failed_trainer_is_restarted_alone),
        ONCE(a_local_cluster_outlives_its_thread_and_ends_with_its_communicator),
        ONCE(a_local_cluster_is_deaf_to_signals_for_its_hosts_group),
        ONCE(a_local_cluster_ends_with_a_killed_host_whose_fork_lives_on),
        ONCE(a_local_cluster_takes_options_from_the_environment),
        ONCE(a_local_cluster_that_cannot_start_is_quoted),
    };
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
