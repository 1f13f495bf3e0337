/* How a job starts and ends, and who is let in. */
#include "tests/support/checks.h"

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

static void start_in_order(const char *order)
{
    process *trainer = NULL;
    for (const char *part = order; *part; part++) {
        if (*part == 'c')
            start_coordinator(1, "--exit-when-done");
        else if (*part == 's')
            start_server(0);
        else
            trainer = start_trainer(CORF_SYNC, 0, "--steps 5 --report");
        if (part[1])
            poll(NULL, 0, 250); /* the scenario itself: each is refused for a while */
    }
    assert_ends(trainer, 0, "total 5 to 5");
    assert_int_equal(process_wait(cluster.coordinator), 0);
    assert_int_equal(process_wait(cluster.servers[0]), 0);
}

static void processes_may_start_in_any_order(void)
{
    static const char *const orders[] = {"cst", "cts", "sct", "stc", "tcs", "tsc"};
    for (size_t i = 0; i < COUNT_OF(orders); i++)
        start_in_order(orders[i]);
}

static void a_start_that_times_out_lists_who_is_missing(void)
{
    start_cluster(1, "--trainers 8");
    for (int rank = 0; rank < 7; rank++)
        if (rank != 5)
            start_trainer(CORF_SYNC, rank, "");
    await(strstr(report_text(job_report(), "waiting_for"), "6 of 8"));
    process *last = start_trainer(CORF_SYNC, 7, "--timeout 1");
    assert_ends(last, 1, "TIMEOUT");
    assert_contains(process_output(last), "7 of 8");
    assert_contains(process_output(last), "rank 5");
}

static void assert_fails_in_one_line_with_the_address(process *process)
{
    assert_ends(process, 1, cluster.address);
    assert_int_equal(occurrences(process_output(process), "\n"), 1);
}

static void a_port_in_use_is_named(void)
{
    start_cluster(1, "");
    const char *address = cluster.address;
    assert_fails_in_one_line_with_the_address(
        process_start("corf-coordinator --listen %s", address));
    assert_fails_in_one_line_with_the_address(
        process_start("corf-server --coordinator %s --listen %s", address, address));
    assert_fails_in_one_line_with_the_address(process_start("corf run --listen %s true", address));
    assert_int_equal(steps_finished_by(start_trainer(CORF_SYNC, 0, "--steps 2")), 2);
}

/* Runs every kind of member against an address with no coordinator. If `listener` is not -1,
 * answers them there as a web server would. */
static void assert_nobody_connects(int listener)
{
    static const char *const programs[] = {"corf-server --log-level warning", "corf status",
                                           "corf stop", "trainer"};
    static const char reply[] = "HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n";
    process *started[COUNT_OF(programs)];
    for (size_t i = 0; i < COUNT_OF(programs); i++)
        started[i] =
            process_start("%s --timeout 0.5 --coordinator %s", programs[i], cluster.address);
    int answered = 0;
    for (nanoseconds since = clock_now(); listener >= 0 && any_process_is_left();) {
        int caller = accept(listener, NULL, NULL);
        if (caller >= 0) {
            answered += send(caller, reply, strlen(reply), MSG_NOSIGNAL) > 0;
            close(caller);
        }
        await_again(since, "the programs' ends", __FILE__, __LINE__);
    }
    assert_true(listener < 0 || answered > 0);
    for (size_t i = 0; i < COUNT_OF(programs); i++)
        assert_fails_in_one_line_with_the_address(started[i]);
}

static void an_address_with_nobody_there_is_named(void)
{
    assert_nobody_connects(-1);
}

static void an_address_with_a_web_server_is_named(void)
{
    struct sockaddr_in place = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    place.sin_port = htons((uint16_t)strtol(strchr(cluster.address, ':') + 1, NULL, 10));
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    assert_int_equal(bind(listener, (struct sockaddr *)&place, sizeof place), 0);
    assert_int_equal(listen(listener, 64), 0);
    assert_nobody_connects(listener);
    close(listener);
}

static void train_at(const char *host)
{
    process *coordinator = process_start("corf-coordinator --listen '%s:0'", host);
    await(process_has_said(coordinator, "listening on "));
    const char *line = strstr(process_output(coordinator), "listening on ");
    const char *colon = memrchr(line, ':', strcspn(line, "\n"));
    snprintf(cluster.address, sizeof cluster.address, "%s:%ld", host, strtol(colon + 1, NULL, 10));
    process_start("corf-server --coordinator '%s' --listen '%s:0'", cluster.address, host);
    assert_ends(start_trainer(CORF_SYNC, 0, "--steps 5 --report"), 0, "total 5 to 5");
}

static void an_address_may_be_a_name(void)
{
    train_at("localhost");
}

static void an_address_may_be_ipv6(void)
{
    struct sockaddr_in6 place = {.sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    int probe = socket(AF_INET6, SOCK_STREAM, 0);
    bool has_ipv6 = bind(probe, (struct sockaddr *)&place, sizeof place) == 0;
    close(probe);
    if (!has_ipv6)
        skip();
    train_at("[::1]");
}

static void trainers_with_unequal_steps_all_finish(corf_mode mode)
{
    static const char *const options[] = {"--steps 100", "--steps 101", "--steps 150"};
    static const long steps[] = {100, 101, 150};
    start_cluster(2, "--trainers 3");
    process *trainers[3];
    for (int rank = 0; rank < 3; rank++)
        trainers[rank] = start_trainer(mode, rank, options[rank]);
    counting model = join_counting(mode, CORF_CLIENT);
    for (int rank = 0; rank < 3; rank++) {
        assert_int_equal(steps_finished_by(trainers[rank]), steps[rank]);
        assert_int_equal(count_of(&model, STEPS_OF(rank)), steps[rank]);
    }
    assert_int_equal(count_of(&model, ALL_STEPS), 351);
    await(corf_global_step(model.comm) == (mode == CORF_SYNC ? 150 : 351));
}

static void tiny_tables_and_empty_calls_train(corf_mode mode)
{
    start_cluster(mode == CORF_SYNC ? 8 : 2, "");
    counting model = join_counting(mode, CORF_TRAINER);
    for (int step = 0; step < 6; step++) {
        assert_ok(corf_pull_sparse(model.counters, NULL, 0, NULL));
        assert_ok(corf_pull(model.comm, NULL, 0));
        if (step % 3 == 0)
            assert_ok(counting_push_shared(&model));
        if (step % 3 == 1)
            assert_ok(corf_push_sparse(model.counters, NULL, 0, NULL));
        assert_ok(corf_step(model.comm));
    }
    assert_ok(corf_flush(model.comm));
    assert_int_equal(count_of(&model, ALL_STEPS), 2);
}

static void a_trainer_after_the_last_batch_has_an_empty_loop(corf_mode mode)
{
    start_cluster(1, "");
    assert_int_equal(steps_finished_by(start_trainer(mode, 0, "--batches 10")), 10);
    assert_int_equal(steps_finished_by(start_trainer(mode, 1, "--batches 10")), 0);
    counting model = join_counting(mode, CORF_CLIENT);
    assert_batches_trained(&model, 10, true);
}

static void a_trainer_over_the_maximum_is_refused(void)
{
    start_cluster(1, "--trainers 1:1");
    process *first = start_trainer(CORF_SYNC, 0, "--pause 2ms");
    await_progress();
    assert_ends(start_trainer(CORF_SYNC, 1, ""), 1, "LIMIT");
    await_progress();
    long steps = finish(first);
    counting model = join_counting(CORF_SYNC, CORF_CLIENT);
    assert_int_equal(count_of(&model, ALL_STEPS), steps);
}

static void the_later_of_two_that_disagree_is_shown_both_sides(void)
{
    start_cluster(1, "");
    counting model = join_counting(CORF_HALF_ASYNC, CORF_TRAINER);

    process *other_mode = start_trainer(CORF_GEO, 1, "");
    assert_ends(other_mode, 1, "CONFLICT");
    assert_non_null(strcasestr(process_output(other_mode), "half_async"));
    assert_non_null(strcasestr(process_output(other_mode), "geo"));

    corf_table_options wider = CORF_TABLE_OPTIONS_INIT;
    wider.dim = 77;
    corf_table *table;
    corf_comm *later = join(member_options(CORF_HALF_ASYNC, CORF_TRAINER));
    assert_fails(corf_sparse_table(later, "weights", &wider, &table), CORF_CONFLICT, "77");
    assert_non_null(strcasestr(corf_last_error(), "adagrad"));
    assert_non_null(strcasestr(corf_last_error(), "sgd"));

    assert_ok(counting_push_shared(&model));
    assert_ok(corf_step(model.comm));
    assert_int_equal(count_of(&model, ALL_STEPS), 1);
}

int main(int argc, char **argv)
{
    const scenario scenarios[] = {
        ONCE(processes_may_start_in_any_order),
        ONCE(a_start_that_times_out_lists_who_is_missing),
        ONCE(a_port_in_use_is_named),
        ONCE(an_address_with_nobody_there_is_named),
        ONCE(an_address_with_a_web_server_is_named),
        ONCE(an_address_may_be_a_name),
        ONCE(an_address_may_be_ipv6),
        IN_EVERY_MODE(trainers_with_unequal_steps_all_finish),
        IN_EVERY_MODE(tiny_tables_and_empty_calls_train),
        IN_EVERY_MODE(a_trainer_after_the_last_batch_has_an_empty_loop),
        ONCE(a_trainer_over_the_maximum_is_refused),
        ONCE(the_later_of_two_that_disagree_is_shown_both_sides),
    };
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
