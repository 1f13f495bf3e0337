/* corf status, corf stop and corf bench, and how the command treats its arguments. */
#include "tests/support/checks.h"

#include <poll.h>

static void every_command_has_help(void)
{
    static const char *const commands[][2] = {{"run", "--max-restarts"},
                                              {"status", "--json"},
                                              {"stop", "--timeout"},
                                              {"drain", "SERVER"},
                                              {"bench", "S-wide"}};
    process *overview = process_start("corf --help");
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        assert_ends(overview, 0, commands[i][0]);
        assert_ends(process_start("corf %s --help", commands[i][0]), 0, commands[i][1]);
    }
    assert_ends(process_start("corf help stop"), 0, "Usage: corf stop");
    assert_ends(process_start("corf --version"), 0, corf_version());
}

static void bad_usage_gets_one_line_and_status_2(void)
{
    static const char *const cases[][2] = {
        {"", "a command is missing"},
        {"stats", "did you mean status?"},
        {"--json status", "a command must come before"},
        {"status", "CORF_COORDINATOR"},
        {"stop --coordinator local", "name a running job"},
        {"drain --coordinator 127.0.0.1:1", "name one server"},
        {"drain server-0", "name a running job"},
        {"bench S-wid", "did you mean S-wide?"},
        {"bench --mode fast", "half_async"},
        {"bench --rounds 2", "at least 5"},
        {"bench --replicas 2 L", "--replicas 2 needs as many --servers"},
        {"bench --servers two L", "--servers must be"},
        {"bench --threads 0 L", "--threads must be"},
        {"bench --memory much L", "--memory must be"},
        {"bench --json --memory 1K L", "--memory"},
        {"bench --servers 300 L", "--servers"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        process *command = process_start("corf %s", cases[i][0]);
        assert_ends(command, 2, cases[i][1]);
        assert_int_equal(occurrences(process_output(command), "\n"), 1);
    }
}

static void output_that_cannot_be_written_is_a_failure(void)
{
    assert_ends(process_start("corf --help >/dev/full"), 1, "No space left");
}

static process *show_status(const char *options)
{
    process *status = process_start("corf status --coordinator %s %s", cluster.address, options);
    assert_int_equal(process_wait(status), 0);
    return status;
}

static void status_says_what_a_job_waits_for(void)
{
    start_coordinator(2, "");
    start_server(0);
    await(count_listed("servers") == 1);
    const char *text = process_output(show_status(""));
    assert_contains(text, "State        starting\nWaiting for ");
    assert_contains(text, "\nserver-0 ");
}

static void status_shows_members_tables_and_departures(void)
{
    start_cluster(2, "");
    steps_finished_by(start_trainer(CORF_SYNC, 3, "--batches 8"));
    await(report_integer(find_listed("tables", "weights"), "rows") == COUNTER_ROWS);
    const char *text = process_output(show_status(""));
    assert_contains(text, "Global step  2 ");
    assert_contains(text, "8 of 8 finished in epoch 0");
    assert_contains(text, "\nserver-1 ");
    assert_contains(text, "\nweights     16 ");
    assert_contains(strstr(text, "DEPARTED"), "\ntrainer-3 ");
    assert_null(strstr(text, " \n"));
}

static void status_shows_copies_and_checkpoints(void)
{
    keep_checkpoints();
    start_cluster(2, "--replicas 2 --partitions 8");
    await(process_has_said(show_status(""), "Checkpoint   1, of step 0\n"));
    steps_finished_by(start_trainer(CORF_SYNC, 0, "--batches 8"));
    const char *text = process_output(show_status("--verify"));
    assert_contains(text, "Partitions   8, with 2 copies each\n");
    assert_contains(text, "Verified     16 copies; none differs\n");
    assert_contains(text, ", of step 2\n");
    assert_contains(strstr(text, "\nserver-1 "), " 4       8 ");
    process_signal(cluster.servers[1], SIGKILL);
    await(count_listed("servers") == 1);
    assert_contains(process_output(show_status("")), "; 8 short of copies: 0-7\n");
}

static void a_job_without_data_is_not_called_verified(void)
{
    start_coordinator(2, "");
    await(job_report());
    assert_ends(process_start("corf status --verify --coordinator %s", cluster.address), 1,
                "there are no copies to compare");
}

static void status_flags_a_straggler(corf_mode mode)
{
    start_cluster(1, "--trainers 2");
    start_trainer(mode, 0, "--pause 2ms");
    start_trainer(mode, 1, "--pause 100ms");
    await(json_is_true(json_object_get(find_listed("trainers", "trainer-1"), "straggler")));
    const char *text = process_output(show_status(""));
    assert_contains(strstr(text, "\ntrainer-1 "), "healthy, straggler");
    assert_int_equal(occurrences(text, "straggler"), 1);
}

static void status_shows_events_with_their_causes(void)
{
    start_cluster(1, NEVER_SILENT);
    process_wait(start_trainer(CORF_SYNC, 0, "--fault kill"));
    start_trainer(CORF_SYNC, 1, "--fault spin --at 1 --progress-timeout 0.2");
    await(count_listed("departed") == 2);
    restart_coordinator();
    await(job_report());
    const char *text = process_output(show_status(""));
    assert_contains(strstr(text, "EVENT"), "the coordinator has restarted");
    assert_contains(text, "trainer-0 is gone: its connection closed");
    assert_contains(text, "trainer-1 was evicted as hung");
}

static void users_text_cannot_act_on_the_terminal(void)
{
    static const char name[] = "two\xe2\x80\xa8lines";
    start_cluster(1, "");
    corf_options options = member_options(CORF_ASYNC, CORF_TRAINER);
    options.name = name;
    assert_ok(corf_abort(join(options), "clear\033[2J\n\xc2\x9b", false));
    await(count_listed("departed") == 1);

    const char *table = process_output(show_status(""));
    assert_contains(table, "\ntwo\\xe2\\x80\\xa8lines ");
    assert_contains(table, "clear");
    const char *text = process_output(show_status("--json"));
    json_t *parsed = json_loads(text, 0, NULL);
    const json_t *departure = json_array_get(json_object_get(parsed, "departed"), 0);
    assert_string_equal(report_text(departure, "name"), name);
    json_decref(parsed);

    const char *outputs[] = {table, text, process_output(cluster.coordinator)};
    for (size_t i = 0; i < COUNT_OF(outputs); i++)
        assert_null(strpbrk(outputs[i], "\033\x9b"));
}

static void stop_ends_the_daemons_and_tells_the_trainers(void)
{
    start_cluster(2, "");
    process *trainer = start_trainer(CORF_SYNC, 0, "--pause 2ms");
    await_progress();
    process *stop = process_start("CORF_COORDINATOR=%s corf stop --discard", cluster.address);
    assert_int_equal(process_wait(stop), 0);
    assert_ends(trainer, 1, "stopped");
    assert_int_equal(process_wait(cluster.servers[0]), 0);
    assert_int_equal(process_wait(cluster.servers[1]), 0);
    assert_int_equal(process_wait(cluster.coordinator), 0);
}

static void stop_soon_says_that_no_job_is_there(void)
{
    assert_ends(process_start("corf stop --coordinator %s", cluster.address), 1, " 3 s");
}

static void stop_outwaits_a_slow_checkpoint(void)
{
    keep_checkpoints();
    start_cluster(1, NEVER_SILENT);
    steps_finished_by(start_trainer(CORF_SYNC, 0, "--steps 3"));
    process_signal(cluster.servers[0], SIGSTOP);
    process *stop = process_start("corf stop --timeout 1.9 --coordinator %s", cluster.address);
    await(process_has_said(stop, "corf stop: waiting for a checkpoint"));
    process_signal(cluster.servers[0], SIGCONT);
    assert_ends(stop, 0, "server-0");
    assert_int_equal(process_wait(cluster.coordinator), 0);
}

/* The figures mean nothing at this size, but each workload checks its own result. */
static void sparse_workloads_agree_with_their_floor(corf_mode mode)
{
    process *bench = process_start(
        "corf bench --json --rows 2000 --rounds 5 --mode %s S %s", corf_mode_name(mode),
        mode == CORF_ASYNC ? "S-sync S-uniform S-wide S-new S-float16" : "");
    assert_int_equal(process_wait(bench), 0);
    json_t *parsed = json_loads(process_output(bench), 0, NULL);
    const json_t *workloads = json_object_get(parsed, "workloads");
    assert_int_equal(json_object_size(workloads), mode == CORF_ASYNC ? 6 : 1);
    assert_true(json_number_value(json_object_get(json_object_get(workloads, "S"), "ratio")) > 0);
    json_decref(parsed);
}

static void the_other_workloads_check_out(void)
{
    process *bench = process_start("corf bench --rows 2000 --rounds 5 --servers 2 l m");
    /* On a busy machine, each of its 12,000 round trips waits for a core. */
    for (nanoseconds end = clock_now() + 4 * PATIENCE_SECONDS * SECOND;
         process_is_running(bench) && clock_now() < end;)
        poll(NULL, 0, 20);
    assert_ends(bench, 0, "\nL          us ");
    assert_contains(process_output(bench), "\nM          bytes/row ");
    assert_false(any_process_is_left());
}

static void the_workloads_of_scale_check_out(void)
{
    process *bench = process_start("corf bench --rows 2000 --rounds 5 S-large CPU-4");
    assert_ends(bench, 0, "\nS-large    M keys/s ");
    assert_contains(process_output(bench), "\nCPU-4      ns/key ");
    assert_false(any_process_is_left());
}

static void bench_names_the_transport_that_it_measured(void)
{
    assert_ends(process_start("env CORF_TRANSPORT=tcp corf bench --rows 2000 M"), 0,
                "bytes/row tcp ");
    assert_ends(process_start("env -u CORF_TRANSPORT corf bench --rows 2000 M"), 0,
                "bytes/row shm ");
}

static void a_paced_bench_takes_a_round_for_each_line(void)
{
    process *bench = process_start("sh -c '(echo; echo) | corf bench --paced --rows 2000 S'");
    assert_ends(bench, 1, "the input ended");
    assert_contains(process_output(bench), "\nready\n");
    assert_int_equal(occurrences(process_output(bench), "\nround "), 2);
}

static void the_workload_with_replicas_checks_out(void)
{
    assert_ends(process_start("corf bench --rows 2000 --rounds 5 S-replicas"), 0,
                "\nS-replicas M keys/s ");
    assert_false(any_process_is_left());
}

int main(int argc, char **argv)
{
    const scenario scenarios[] = {
        ONCE(every_command_has_help),
        ONCE(bad_usage_gets_one_line_and_status_2),
        ONCE(output_that_cannot_be_written_is_a_failure),
        ONCE(status_says_what_a_job_waits_for),
        ONCE(status_shows_members_tables_and_departures),
        ONCE(status_shows_copies_and_checkpoints),
        ONCE(a_job_without_data_is_not_called_verified),
        IN_EVERY_MODE(status_flags_a_straggler),
        ONCE(status_shows_events_with_their_causes),
        ONCE(users_text_cannot_act_on_the_terminal),
        ONCE(stop_ends_the_daemons_and_tells_the_trainers),
        ONCE(stop_soon_says_that_no_job_is_there),
        ONCE(stop_outwaits_a_slow_checkpoint),
        IN_EVERY_MODE(sparse_workloads_agree_with_their_floor),
        ONCE(the_other_workloads_check_out),
        ONCE(the_workloads_of_scale_check_out),
        ONCE(bench_names_the_transport_that_it_measured),
        ONCE(a_paced_bench_takes_a_round_for_each_line),
        ONCE(the_workload_with_replicas_checks_out),
    };
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
