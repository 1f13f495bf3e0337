#include "tests/support/cluster.h"

#include "tests/support/counting.h"
#include "tools/process/util.h"

#include <netinet/in.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MOST_MEMBERS = 64, MOST_BACKGROUND_CALLS = 256 };

struct background {
    pthread_t thread;
    corf_status (*call)(void *argument);
    void *argument;
    failure result;
    atomic_bool has_returned;
};

test_cluster cluster;

/* What the test in progress has acquired. */
static struct {
    bool has_passed;
    const scenario *alternating; /* the first, unless CORF_TRANSPORT was given */
    int reservation;
    char coordinator_line[1536];
    json_t *report;
    corf_comm *members[MOST_MEMBERS];
    size_t member_count;
    background calls[MOST_BACKGROUND_CALLS];
    size_t call_count;
} test;

/* ---- Running tests ---- */

/* A socket that is bound and does not listen keeps the kernel from handing the port out, refuses
 * connections, and lets a listener with SO_REUSEADDR in. */
static int reserve_address(void)
{
    struct sockaddr_in place = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof place;
    int holder = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_int_equal(setsockopt(holder, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)), 0);
    assert_int_equal(bind(holder, (struct sockaddr *)&place, size), 0);
    assert_int_equal(getsockname(holder, (struct sockaddr *)&place, &size), 0);
    snprintf(cluster.address, sizeof cluster.address, "127.0.0.1:%d", ntohs(place.sin_port));
    return holder;
}

static int set_up(void **state)
{
    if (test.alternating != NULL) {
        bool odd = ((const scenario *)*state - test.alternating) % 2;
        setenv("CORF_TRANSPORT", odd ? "tcp" : "auto", 1);
    }
    cluster = (test_cluster){.folder = P_tmpdir "/corf-test-XXXXXX"};
    assert_non_null(mkdtemp(cluster.folder));
    setenv("TMPDIR", cluster.folder, 1);
    test.reservation = reserve_address();
    test.has_passed = false;
    return 0;
}

static void run_scenario(void **state)
{
    const scenario *scenario = *state;
    nanoseconds began = clock_now();
    if (scenario->run)
        scenario->run();
    else
        scenario->run_in_mode(scenario->mode);
    print_message("%.2f s\n", to_seconds(clock_now() - began));
    test.has_passed = true;
}

static int tear_down(void **state)
{
    (void)state;
    for (size_t i = 0; i < test.member_count && !test.has_passed; i++)
        corf_abort(test.members[i], "the test has failed", false);
    for (; test.call_count > 0; test.call_count--)
        pthread_join(test.calls[test.call_count - 1].thread, NULL);
    for (; test.member_count > 0; test.member_count--)
        corf_free(test.members[test.member_count - 1]);
    json_decref(test.report);
    test.report = NULL;
    bool is_clean = processes_end(!test.has_passed);
    close(test.reservation);
    remove_folder(cluster.folder);
    return is_clean ? 0 : -1;
}

int run_scenarios(const scenario *scenarios, size_t count, int argc, char **argv)
{
    struct CMUnitTest *tests = calloc(count, sizeof *tests);
    if (!tests)
        return EXIT_FAILURE;
    for (size_t i = 0; i < count; i++)
        tests[i] = (struct CMUnitTest){scenarios[i].name, run_scenario, set_up, tear_down,
                                       (void *)&scenarios[i]};
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    test.alternating = getenv("CORF_TRANSPORT") == NULL ? scenarios : NULL;
    processes_prepare();
    int failures = _cmocka_run_group_tests("scenarios", tests, count, NULL, NULL);
    free(tests);
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}

void assert_status_at(corf_status found, corf_status expected, const char *text, const char *call,
                      const char *file, int line)
{
    if (found != expected) {
        print_error("%s gave %s, not %s: %s\n", call, corf_status_name(found),
                    corf_status_name(expected), found == CORF_OK ? "" : corf_last_error());
        fail_at(file, line);
    }
    assert_contains_at(corf_last_error(), text, file, line);
}

/* ---- The cluster ---- */

void keep_checkpoints(void)
{
    snprintf(cluster.checkpoints, sizeof cluster.checkpoints, "%s/checkpoints", cluster.folder);
}

void start_coordinator(int servers, const char *options)
{
    snprintf(test.coordinator_line, sizeof test.coordinator_line,
             "CORF_COORDINATOR_CHECKPOINT_DIR=%s %s corf-coordinator --listen '%s' --data-dir "
             "%s/state --servers %d %s",
             cluster.checkpoints, cluster.launcher, cluster.address, cluster.folder, servers,
             options);
    cluster.coordinator = process_start("%s", test.coordinator_line);
}

void restart_coordinator(void)
{
    if (process_is_running(cluster.coordinator))
        process_signal(cluster.coordinator, SIGKILL);
    process_wait(cluster.coordinator);
    cluster.coordinator = process_start("%s", test.coordinator_line);
}

void start_server(int number)
{
    assert_in_range(number, 0, MOST_TEST_SERVERS - 1);
    cluster.servers[number] = process_start(
        "CORF_SERVER_CHECKPOINT_DIR=%s %s corf-server --coordinator '%s' --name server-%d %s",
        cluster.checkpoints, cluster.launcher, cluster.address, number, cluster.server_options);
}

void start_cluster(int servers, const char *options)
{
    start_coordinator(servers, options);
    await(process_has_said(cluster.coordinator, "listening on"));
    for (int number = 0; number < servers; number++)
        start_server(number);
    await(count_listed("servers") == (size_t)servers);
}

process *start_trainer(corf_mode mode, int rank, const char *options)
{
    return process_start("%s trainer --coordinator '%s' --mode %s --rank %d %s", cluster.launcher,
                         cluster.address, corf_mode_name(mode), rank, options);
}

corf_options member_options(corf_mode mode, corf_role role)
{
    corf_options options = CORF_OPTIONS_INIT;
    options.coordinator = cluster.address;
    options.mode = mode;
    options.role = role;
    options.timeout = PATIENCE_SECONDS;
    options.batches_per_step = TRAINER_BATCHES_PER_STEP;
    options.geo_steps = TRAINER_GEO_STEPS;
    options.max_attempts = TRAINER_MAX_ATTEMPTS;
    return options;
}

corf_comm *join(corf_options options)
{
    corf_comm *comm;
    assert_true(test.member_count < MOST_MEMBERS);
    assert_ok(corf_start(&options, &comm));
    test.members[test.member_count++] = comm;
    return comm;
}

const json_t *job_report(void)
{
    corf_options job = member_options(CORF_ASYNC, CORF_CLIENT);
    job.timeout = 5;
    json_decref(test.report);
    report_fetch(&job, &test.report);
    return test.report;
}

size_t count_listed(const char *list)
{
    return json_array_size(json_object_get(job_report(), list));
}

const json_t *find_listed(const char *list, const char *name)
{
    const json_t *entries = json_object_get(job_report(), list);
    for (size_t i = json_array_size(entries); i > 0; i--)
        if (strcmp(report_text(json_array_get(entries, i - 1), "name"), name) == 0)
            return json_array_get(entries, i - 1);
    return NULL;
}

/* ---- Background calls ---- */

static void *make_call(void *context)
{
    background *call = context;
    call->result.status = call->call(call->argument);
    snprintf(call->result.text, sizeof call->result.text, "%s", corf_last_error());
    call->has_returned = true;
    return NULL;
}

background *background_start(corf_status (*call)(void *argument), void *argument)
{
    assert_true(test.call_count < MOST_BACKGROUND_CALLS);
    background *started = &test.calls[test.call_count];
    *started = (background){.call = call, .argument = argument};
    assert_int_equal(pthread_create(&started->thread, NULL, make_call, started), 0);
    test.call_count++;
    return started;
}

corf_status background_wait(background *call)
{
    await(call->has_returned);
    return corf_set_error(call->result.status, call->result.text);
}
