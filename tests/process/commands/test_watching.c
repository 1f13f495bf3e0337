/* Seeing a job: --http, scalars and logs. tests/deploy has the checks with a browser. */
#include "common/auth/secret.h"
#include "coordinator/http/board.h"
#include "tests/support/checks.h"

#include <math.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#define HTTP "--http 127.0.0.1:0 "
#define HOSTILE "a\"} 1\\<b>"
#define HOSTILE_LABEL "\"a\\\"} 1\\\\<b>\""

static long port;

static void find_port(process *coordinator)
{
    await(process_has_said(coordinator, "page is at http://"));
    port = strtol(strchr(strstr(process_output(coordinator), "http://") + 7, ':') + 1, NULL, 10);
}

static void start_watched(int servers, const char *options)
{
    start_cluster(servers, options);
    find_port(cluster.coordinator);
}

static int send_request(const char *request)
{
    struct sockaddr_in place = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct timeval limit = {.tv_sec = PATIENCE_SECONDS};
    int link = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    setsockopt(link, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
    assert_int_equal(connect(link, (struct sockaddr *)&place, sizeof place), 0);
    send(link, request, strlen(request), MSG_NOSIGNAL);
    return link;
}

/* The whole response, valid until the next. */
static const char *ask(const char *method, const char *path, const char *header)
{
    static char text[1 << 16];
    snprintf(text, sizeof text, "%s %s HTTP/1.0\r\n%s\r\n\r\n", method, path, header);
    int link = send_request(text);
    ssize_t size = recv(link, text, sizeof text - 1, MSG_WAITALL);
    close(link);
    text[MAX(size, 0)] = '\0';
    return text;
}

static const char *get(const char *path)
{
    return ask("GET", path, "Host: localhost");
}

static json_t *get_json(const char *path)
{
    const char *response = get(path);
    assert_contains(response, "Content-Type: application/json");
    json_t *body = json_loads(strstr(response, "\r\n\r\n"), 0, NULL);
    assert_non_null(body);
    return body;
}

static corf_table *open_pairs(corf_comm *comm, const char *name)
{
    corf_table_options spec = CORF_TABLE_OPTIONS_INIT;
    spec.dim = 2;
    corf_table *table;
    assert_ok(corf_sparse_table(comm, name, &spec, &table));
    return table;
}

static const uint64_t keys[] = {1, 2, 2, 3};

static void pull(corf_table *table)
{
    assert_ok(corf_pull_sparse(table, keys, COUNT_OF(keys), (float[8]){0}));
}

static void push(corf_comm *comm, corf_table *table)
{
    assert_ok(corf_push_sparse(table, keys, COUNT_OF(keys), (float[8]){1}));
    assert_ok(corf_flush(comm));
}

/* But for the fields that hold ages. */
static bool is_served_as_printed(void)
{
    json_t *served = get_json("/status");
    json_t *printed = (json_t *)job_report();
    bool is_same = json_object_size(served) == json_object_size(printed);
    const char *field;
    json_t *value;
    json_object_foreach (printed, field, value)
        if (strcmp(field, "servers") != 0 && strcmp(field, "events") != 0)
            is_same &= json_equal(value, json_object_get(served, field));
    json_decref(served);
    return is_same;
}

static void the_status_is_that_of_the_command(void)
{
    start_watched(2, HTTP);
    steps_finished_by(start_trainer(CORF_SYNC, 0, "--batches 8"));
    await(is_served_as_printed());
    assert_contains(get("/status"), "\"global_step\": 2,");
}

static void traffic_and_staleness_are_counted(void)
{
    start_watched(1, HTTP "--heartbeat-timeout 2");
    corf_comm *slow = join(member_options(CORF_ASYNC, CORF_TRAINER));
    corf_comm *fast = join(member_options(CORF_ASYNC, CORF_CLIENT));
    corf_table *late = open_pairs(slow, "t");
    corf_table *early = open_pairs(fast, "t");
    push(fast, early); /* follows no pull, so it has no staleness */
    pull(late);
    for (int i = 0; i < 3; i++) {
        pull(early);
        push(fast, early);
    }
    push(slow, late);
    assert_ok(corf_stop(fast)); /* the job's totals keep what it did */

    await(strstr(get("/metrics"), "\ncorf_pushes_total 5\n"));
    await(strstr(get("/metrics"), "\ncorf_staleness_samples_total 4\n"));
    const char *metrics = get("/metrics");
    assert_contains(metrics, "\ncorf_pulls_total 4\n");
    assert_contains(metrics, "\ncorf_pulled_rows_total 12\n");
    assert_contains(metrics, "\ncorf_pushed_bytes_total 120\n");
    assert_contains(metrics, "\ncorf_staleness_total 7\n"); /* 1 + 1 + 1 + 4 */
    assert_contains(metrics, "\ncorf_trainer_pulls_total{trainer=\"trainer-0\"} 1\n");
    assert_contains(metrics, "\ncorf_pull_seconds_total ");
    assert_null(strstr(metrics, "\ncorf_pull_seconds_total 0\n"));
    await(strstr(get("/metrics"), "\ncorf_table_rows{table=\"t\"} 3\n"));
}

static bool is_plotted(const char *scalar, double value)
{
    json_t *points = get_json("/history/whole");
    bool found = false;
    size_t index;
    json_t *one;
    json_array_foreach (json_object_get(json_object_get(points, "scalars"), scalar), index, one)
        found |= json_real_value(one) == value;
    json_decref(points);
    return found;
}

static void scalars_and_names_arrive_as_they_are(void)
{
    start_watched(1, HTTP "--heartbeat-timeout 2");
    corf_options named = member_options(CORF_ASYNC, CORF_TRAINER);
    named.name = HOSTILE;
    corf_comm *trainer = join(named);
    corf_comm *client = join(member_options(CORF_ASYNC, CORF_CLIENT));
    open_pairs(trainer, HOSTILE);
    open_pairs(trainer, "twin\xfe");
    open_pairs(trainer, "twin\xff");
    assert_ok(corf_report_scalar(trainer, HOSTILE, 0.5));
    assert_ok(corf_report_scalar(trainer, "broken", INFINITY));
    assert_ok(corf_report_scalar(trainer, "loss", 1));
    assert_ok(corf_report_scalar(client, "loss", 4));

    await(strstr(get("/metrics"), "\ncorf_scalar{name=\"loss\"} 2.5\n"));
    const char *metrics = get("/metrics");
    assert_contains(metrics, "\ncorf_scalar{name=\"broken\"} NaN\n");
    assert_contains(metrics, "{name=" HOSTILE_LABEL ",trainer=" HOSTILE_LABEL "} 0.5\n");
    assert_contains(metrics, "\ncorf_table_rows{table=" HOSTILE_LABEL "} 0\n");
    assert_int_equal(occurrences(metrics, "corf_table_rows{table=\"twin?\"}"), 1);
    await(is_plotted(HOSTILE, 0.5));
    assert_ends(shell("corf status"), 0, "\nScalar       loss = 2.5\n");
}

static void scalars_beyond_the_limit_are_refused_or_pointed_out(void)
{
    start_cluster(1, "");
    corf_comm *first = join(member_options(CORF_ASYNC, CORF_CLIENT));
    corf_comm *second = join(member_options(CORF_ASYNC, CORF_CLIENT));
    for (int i = 0; i < CORF_MAX_SCALARS; i++)
        assert_ok(corf_report_scalar(first, (char[]){(char)('0' + i), '\0'}, i));
    assert_fails(corf_report_scalar(first, "more", 0), CORF_LIMIT, "64 different names");
    assert_fails(corf_report_scalar(first, "two\nlines", 0), CORF_INVALID, "control character");
    assert_ok(corf_stop(first));
    assert_ok(corf_report_scalar(second, "more", 0));
    assert_ok(corf_stop(second));
    assert_contains(process_output(cluster.coordinator), "the scalar 'more' of client-");
    assert_int_equal(json_object_size(json_object_get(job_report(), "scalars")), CORF_MAX_SCALARS);
}

static void assert_history(const history *kept, nanoseconds now, size_t points, double first_mean)
{
    json_t *lists = history_json(kept, now);
    const json_t *steps = json_object_get(lists, "steps_per_second");
    const json_t *losses = json_object_get(json_object_get(lists, "scalars"), "loss");
    assert_int_equal(json_array_size(steps), points);
    assert_true(json_real_value(json_array_get(steps, 0)) == first_mean);
    assert_true(json_equal(steps, losses));
    json_decref(lists);
}

static void a_long_history_keeps_its_end_and_its_outline(void)
{
    static history recent, whole;
    whole.is_whole = true;
    job_sample sample = {0};
    scalars_index(&sample.scalars, "loss");
    int count = 3 * HISTORY_POINTS;
    for (int i = 0; i < count; i++) {
        sample.steps = i;
        sample.scalars.reported[0] = (average){2.0 * i, 2};
        history_add(&recent, &sample, i * SECOND);
        history_add(&whole, &sample, i * SECOND);
    }
    assert_history(&recent, count * SECOND, HISTORY_POINTS, count - HISTORY_POINTS);
    assert_history(&whole, count * SECOND, (size_t)count / 4, (0 + 1 + 2 + 3) / 4.0);
}

static void count_call(void *calls)
{
    ++*(int *)calls;
}

static void a_job_that_stands_still_gives_no_status_until_it_goes_on(void)
{
    int wakes = 0;
    board *shared = board_new(count_call, &wakes);
    char *json;
    assert_false(board_take_status(shared, &json));
    assert_false(board_take_status(shared, &json));
    assert_int_equal(wakes, 2);

    outbox out = {.pool = buffer_pool_new(MIB)};
    coordinator *woken =
        coordinator_new(&(job_config){.servers = 1, .replicas = 1}, &out, clock_now());
    await((board_attend(shared, woken, clock_now()), board_take_status(shared, &json)));
    assert_contains(json, "\"state\":\"starting\"");
    free(json);
    coordinator_free(woken);
    board_free(shared);
    buffer_pool_free(out.pool);
}

static void clients_that_stall_hold_nothing_up(void)
{
    static const char *const requests[] = {"", "GET /status HTTP/1.1\r\nHost: loc",
                                           "\x16\x03\xff\n",
                                           "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"};
    start_watched(1, HTTP);
    process *trainer = start_trainer(CORF_SYNC, 0, "--pause 1ms");
    int links[400]; /* more than the server takes */
    for (size_t i = 0; i < COUNT_OF(links); i++) {
        links[i] = send_request(requests[i % COUNT_OF(requests)]);
        if (i == 100)
            assert_contains(get("/health"), " 200 ");
    }
    await_progress();
    await_progress();
    for (size_t i = 1; i < COUNT_OF(links); i++)
        close(links[i]);
    await(strstr(get("/health"), "\r\n\r\nrunning\n"));
    finish(trainer);
    assert_ends(shell("corf stop --discard"), 0, "");
    assert_int_equal(process_wait(cluster.coordinator), 0);
    close(links[0]);
}

static void health_fails_with_the_job(void)
{
    start_watched(1, HTTP);
    assert_contains(get("/health"), " 200 ");
    steps_finished_by(start_trainer(CORF_SYNC, 0, "--steps 1"));
    process_signal(cluster.servers[0], SIGKILL);
    await(strstr(get("/health"), " 503 "));
    assert_contains(get("/health"), "server-0");
    assert_contains(get("/metrics"), "\ncorf_state{state=\"failed\"} 1\n");
}

static void on_loopback_the_pages_are_open_and_read_only(void)
{
    start_coordinator(1, HTTP);
    find_port(cluster.coordinator);
    assert_contains(get("/"), "<title>Corf</title>");
    assert_contains(ask("HEAD", "/metrics", "Host: [::1]:80"), " 200 ");
    assert_contains(ask("POST", "/status", "Content-Length: 0"), " 405 ");
    assert_contains(get("/../status"), " 404 ");
    assert_contains(ask("GET", "/status", "Host: localhost.example:80"), " 403 ");
    assert_ends(process_start("corf-coordinator --listen 127.0.0.1:0 --http 127.0.0.1:%ld", port),
                1, "--http: cannot listen on 127.0.0.1:");
}

static void elsewhere_they_need_the_token(void)
{
    assert_ends(shell("corf-coordinator --listen 127.0.0.1:0 --http 0.0.0.0:0"), 2, "--http: ");
    process *made = shell("corf secret s && corf secret --token s");
    assert_int_equal(process_wait(made), 0);
    char token[SECRET_TOKEN_SIZE], text[256];
    TEXT_COPY(token, process_output(made));
    find_port(shell("exec corf-coordinator --listen 127.0.0.1:0 --http 0.0.0.0:0 --secret-file s"));

    static const char *const paths[] = {"/", "/metrics", "/health", "/status", "/history/recent"};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        assert_contains(get(paths[i]), " 401 ");
        snprintf(text, sizeof text, "%s?token=%s", paths[i], token);
        assert_contains(get(text), " 200 ");
    }
    assert_contains(get("/status?token"), " 401 ");
    snprintf(text, sizeof text, "Authorization: Bearer %s", token);
    assert_contains(ask("GET", "/status", text), " 200 ");
    text[strlen(text) - 1] ^= 1;
    assert_contains(ask("GET", "/status", text), " 401 ");
}

static void run_says_where_the_page_is(void)
{
    find_port(process_start("corf run " HTTP "-- trainer --pause 10ms"));
    await(strstr(get("/metrics"), "\ncorf_trainer_healthy{trainer=\"trainer-0\"} 1\n"));
}

static void logs_may_be_json(void)
{
    TEXT_COPY(cluster.server_options, "--log-format JSON");
    start_cluster(1, "--log-format json");
    corf_options named = member_options(CORF_ASYNC, CORF_TRAINER);
    named.name = HOSTILE "\xff";
    assert_ok(corf_abort(join(named), "one\ntwo\xe2\x80\xa8three", true));
    await(process_has_said(cluster.servers[0], "\"program\":\"corf-server\""));

    const char *line = strstr(process_output(cluster.coordinator), "aborted the job");
    assert_non_null(line);
    while (line[-1] != '\n')
        line--;
    json_t *entry = json_loads(line, JSON_DISABLE_EOF_CHECK, NULL);
    assert_string_equal(report_text(entry, "message"),
                        HOSTILE "? aborted the job: one?two???three");
    assert_string_equal(report_text(entry, "level"), "warning");
    assert_int_equal(strlen(report_text(entry, "time")), strlen("2000-01-01T00:00:00.000Z"));
    json_decref(entry);
    assert_ends(shell("corf-server --log-format xml"), 2, "text or json, not 'xml'");
}

int main(int argc, char **argv)
{
    const scenario scenarios[] = {
        ONCE(the_status_is_that_of_the_command),
        ONCE(traffic_and_staleness_are_counted),
        ONCE(scalars_and_names_arrive_as_they_are),
        ONCE(scalars_beyond_the_limit_are_refused_or_pointed_out),
        ONCE(a_long_history_keeps_its_end_and_its_outline),
        ONCE(a_job_that_stands_still_gives_no_status_until_it_goes_on),
        ONCE(clients_that_stall_hold_nothing_up),
        ONCE(health_fails_with_the_job),
        ONCE(on_loopback_the_pages_are_open_and_read_only),
        ONCE(elsewhere_they_need_the_token),
        ONCE(run_says_where_the_page_is),
        ONCE(logs_may_be_json),
    };
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
