/* The coordinator refuses malformed messages, says why, and the job stays as it was. */
#include "common/base/hash.h"
#include "coordinator/control/status.h"
#include "coordinator/coordinator.h"
#include "tests/support/message_builder.h"

#include <jansson.h>

enum { SELF = 1, SERVER, TRAINER, CLIENT, STRANGER };
enum { DAMAGED_MESSAGES = 10000 };

static coordinator *tested;
static job_modules *modules;
static uint64_t requests;
static json_t *at_first;
static nanoseconds time_now;
static size_t bytes_sent_or_stored;

/* What the coordinator says last to the sender, or NULL. */
static const Wire__Envelope *deliver(packet message)
{
    outbox_clear(&posted);
    coordinator_receive(tested, &message, time_now);
    packet_drop(&message);
    coordinator_tick(tested, time_now);
    size_t count;
    const disk_entry *writes = coordinator_writes(tested, &count);
    for (size_t i = 0; i < count; i++)
        bytes_sent_or_stored += writes[i].value.size;
    EACH (sent, &posted.packets)
        bytes_sent_or_stored += sent->header.size;
    const Wire__Envelope *answer;
    post_last_for(message.peer - PEER_ACCEPTED, &answer);
    return answer;
}

#define REQUEST(in, CASE, field, value)                                                            \
    ((Wire__Request){.base = PROTOBUF_C_MESSAGE_INIT(&wire__request__descriptor),                  \
                     .channel = (in),                                                              \
                     .what_case = WIRE__REQUEST__WHAT_##CASE,                                      \
                     .field = (value)})

static packet request_of(uint64_t sender, Wire__Request request)
{
    request.number = ++requests;
    return post_envelope(sender, ENVELOPE(REQUEST, request, &request), NULL, 0);
}

#define ASK(sender, ...) deliver(request_of(sender, REQUEST(__VA_ARGS__)))

static Wire__Join sound_join(Wire__Join__Role role)
{
    static Wire__Settings settings;
    static char *addresses[1];
    wire__settings__init(&settings);
    settings.mode = CORF_SYNC;
    settings.batches_per_step = settings.max_attempts = 3;
    settings.elastic = true;
    addresses[0] = "127.0.0.1:1";
    Wire__Join join = WIRE__JOIN__INIT;
    join.role = role;
    join.launcher_rank = -1;
    join.settings = &settings;
    join.n_shards = role == WIRE__JOIN__ROLE__SERVER;
    join.shards = addresses;
    return join;
}

static void admit(uint64_t sender, Wire__Join__Role role)
{
    Wire__Join join = sound_join(role);
    ASK(sender, CHANNEL_GENERAL, JOIN, join, &join);
    Wire__Report report = WIRE__REPORT__INIT;
    report.position = modules->journal.position;
    deliver(post_envelope(SERVER, ENVELOPE(REPORT, report, &report), NULL, 0));
    assert_true(roster_find(&modules->roster, sender)->admitted);
}

/* The status without its events, which tell of refusals too, and with what it does not show. */
static json_t *describe_job(void)
{
    slice text = status_json(modules, false);
    json_t *status = json_loadb(text.data, text.size, 0, NULL);
    slice_drop(&text);
    assert_int_equal(json_object_del(status, "events"), 0);
    json_object_set_new(status, "position", json_integer((json_int_t)modules->journal.position));
    json_object_set_new(status, "state_bytes",
                        json_integer((json_int_t)modules->state.value_bytes));
    return status;
}

static void begin_job(void)
{
    post_open(SELF);
    time_now = 0;
    job_config config = {.servers = 1,
                         .replicas = 1,
                         .least_trainers = 1,
                         .most_trainers = 8,
                         .partitions = 4,
                         .heartbeat_timeout = SECOND,
                         .orphan_timeout = SECOND,
                         .durable = true};
    tested = coordinator_new(&config, &posted, 0);
    modules = coordinator_modules(tested);
    admit(SERVER, WIRE__JOIN__ROLE__SERVER);
    admit(TRAINER, WIRE__JOIN__ROLE__TRAINER);
    admit(CLIENT, WIRE__JOIN__ROLE__CLIENT);
}

static void end_job(void)
{
    coordinator_free(tested);
    post_close();
}

static int set_up(void **state)
{
    (void)state;
    begin_job();
    at_first = describe_job();
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    json_decref(at_first);
    end_job();
    return 0;
}

static void assert_unchanged(void)
{
    json_t *now = describe_job();
    bool same = json_equal(now, at_first);
    if (!same)
        json_dumpf(now, stderr, 0);
    json_decref(now);
    assert_true(same);
    Wire__Step step = WIRE__STEP__INIT;
    step.steps = 1;
    const Wire__Envelope *answer = ASK(TRAINER, CHANNEL_STEP, STEP, step, &step);
    assert_refused(answer, CORF_OK, "");
    assert_int_equal(answer->answer->view->global_step, 1);
}

static void headers_that_are_not_for_a_coordinator_are_refused(void **state)
{
    (void)state;
    assert_refused(deliver(post_bytes(TRAINER, BYTES_OF("GET / HTTP/1.1\r\n"), NULL, 0)),
                   CORF_INVALID, "not Corf's");
    Wire__Write write = WIRE__WRITE__INIT;
    assert_refused(deliver(post_envelope(TRAINER, ENVELOPE(WRITE, write, &write), NULL, 0)),
                   CORF_INVALID, "takes no such message");

    Wire__Nothing nothing = WIRE__NOTHING__INIT;
    Wire__Request stop = REQUEST(CHANNEL_GENERAL, STOP, stop, &nothing);
    Wire__Envelope envelope = ENVELOPE(REQUEST, request, &stop);
    const bytes frames[MAX_FRAMES] = {{"", 0}, {"", 0}, {"", 0}};
    assert_refused(deliver(post_envelope(TRAINER, envelope, frames, MAX_FRAMES + 1)), CORF_INVALID,
                   "more than 3 frames");
    assert_refused(deliver(post_envelope(0, envelope, NULL, 0)), CORF_INVALID, "no sender");
    assert_refused(ASK(TRAINER, CHANNELS, STOP, stop, &nothing), CORF_INVALID, "no such channel");
    envelope.version = WIRE_VERSION + 1;
    assert_refused(deliver(post_envelope(TRAINER, envelope, NULL, 0)), CORF_CONFLICT, "versions");
    assert_unchanged();
}

#define assert_join_is_refused(ROLE, edit, status, text)                                           \
    do {                                                                                           \
        Wire__Join join = sound_join(WIRE__JOIN__ROLE__##ROLE);                                    \
        edit;                                                                                      \
        assert_refused(ASK(STRANGER, CHANNEL_GENERAL, JOIN, join, &join), status, text);           \
    } while (0)

static void malformed_joins_are_refused(void **state)
{
    (void)state;
    assert_join_is_refused(CLIENT, join.role = 99, CORF_INVALID, "no role 99");
    assert_join_is_refused(CLIENT, join.name = "two\nlines", CORF_INVALID, "name");
    assert_join_is_refused(CLIENT, join.name = "trainer-0", CORF_CONFLICT, "is taken");
    assert_join_is_refused(TRAINER, join.settings = NULL, CORF_INVALID, "settings");
    assert_join_is_refused(TRAINER, join.settings->mode = 99, CORF_INVALID, "settings");
    assert_join_is_refused(TRAINER, join.settings->max_attempts = 0, CORF_INVALID, "settings");
    assert_join_is_refused(TRAINER, join.settings->batches_per_step = UINT32_MAX, CORF_INVALID,
                           "settings");
    assert_join_is_refused(TRAINER, join.launcher_rank = INT32_MAX, CORF_LIMIT, "8192 trainers");
    assert_join_is_refused(SERVER, join.n_shards = 0, CORF_INVALID, "0 workers");
    assert_join_is_refused(SERVER, join.shards[0] = "no port", CORF_INVALID, "no port");
    assert_unchanged();
}

static void requests_from_the_wrong_sender_or_lane_are_refused(void **state)
{
    (void)state;
    Wire__Step step = WIRE__STEP__INIT;
    step.steps = 5;
    assert_refused(ASK(STRANGER, CHANNEL_STEP, STEP, step, &step), CORF_EVICTED, "does not know");
    assert_refused(ASK(CLIENT, CHANNEL_STEP, STEP, step, &step), CORF_INVALID, "a client cannot");
    assert_refused(ASK(SERVER, CHANNEL_GENERAL, HOLD, hold, true), CORF_INVALID, "a server cannot");
    assert_refused(ASK(TRAINER, CHANNEL_LEASE, STEP, step, &step), CORF_INVALID, "no known kind");
    assert_refused(deliver(request_of(TRAINER, (Wire__Request)WIRE__REQUEST__INIT)), CORF_INVALID,
                   "no known kind");
    assert_unchanged();
}

static void malformed_tables_are_refused(void **state)
{
    (void)state;
    Wire__Open open = WIRE__OPEN__INIT;
    open.name = "other";
    assert_refused(ASK(TRAINER, CHANNEL_GENERAL, OPEN, open, &open), CORF_NOT_FOUND, "'other'");
    open.definition = summing_table("table", false, 2);
    assert_refused(ASK(TRAINER, CHANNEL_GENERAL, OPEN, open, &open), CORF_INVALID, "two names");
    open.name = "table";
    memset(open.definition.data, 0xff, open.definition.len);
    assert_refused(ASK(TRAINER, CHANNEL_GENERAL, OPEN, open, &open), CORF_INVALID, "definition");
    Wire__Scan scan = WIRE__SCAN__INIT;
    scan.serial = 1;
    assert_refused(ASK(TRAINER, CHANNEL_GENERAL, SCAN, scan, &scan), CORF_INVALID, "no such table");
    assert_unchanged();
}

static void unknown_actions_and_impossible_values_are_refused(void **unused)
{
    (void)unused;
    Wire__State state = WIRE__STATE__INIT;
    state.action = WIRE__STATE__ACTION__SET;
    assert_refused(ASK(TRAINER, CHANNEL_GENERAL, STATE, state, &state), CORF_INVALID, "name");
    state.name = "name";
    state.action = 99;
    assert_refused(ASK(TRAINER, CHANNEL_GENERAL, STATE, state, &state), CORF_INVALID, "action 99");

    Wire__Batches batches = WIRE__BATCHES__INIT;
    batches.loop = batches.count = batches.wait = 1;
    assert_refused(ASK(TRAINER, CHANNEL_LEASE, BATCHES, batches, &batches), CORF_INVALID,
                   "can wait");
    batches.action = 99;
    assert_refused(ASK(TRAINER, CHANNEL_STEP, BATCHES, batches, &batches), CORF_INVALID,
                   "action 99");

    Wire__Timings longest = WIRE__TIMINGS__INIT;
    longest.first = SECOND;
    Wire__Calibrate calibrate = WIRE__CALIBRATE__INIT;
    calibrate.longest = &longest;
    calibrate.floor = -1;
    assert_refused(ASK(TRAINER, CHANNEL_GENERAL, CALIBRATE, calibrate, &calibrate), CORF_INVALID,
                   "floor");

    Wire__Heartbeat beat = WIRE__HEARTBEAT__INIT;
    beat.intent = 99;
    assert_refused(deliver(post_envelope(TRAINER, ENVELOPE(HEARTBEAT, heartbeat, &beat), NULL, 0)),
                   CORF_INVALID, "farewell 99");
    assert_unchanged();
}

/* Reports get no answer in any case. */
static void impossible_reports_are_ignored(void **state)
{
    (void)state;
    Wire__Refusal failure = WIRE__REFUSAL__INIT;
    Wire__Report report = WIRE__REPORT__INIT;
    report.failure = &failure;
    deliver(post_envelope(TRAINER, ENVELOPE(REPORT, report, &report), NULL, 0));
    report.worker = 1;
    deliver(post_envelope(SERVER, ENVELOPE(REPORT, report, &report), NULL, 0));
    report.worker = 0;
    report.failure = NULL;
    report.position = modules->journal.position;
    report.n_caught_up = report.n_in_sync = report.n_install_failed = 1;
    report.caught_up = report.in_sync = report.install_failed = &(uint32_t){UINT32_MAX};
    deliver(post_envelope(SERVER, ENVELOPE(REPORT, report, &report), NULL, 0));
    assert_unchanged();
}

static void a_shard_ahead_of_the_journal_fails_the_job(void **state)
{
    (void)state;
    Wire__Report report = WIRE__REPORT__INIT;
    report.position = modules->journal.position + 1;
    deliver(post_envelope(SERVER, ENVELOPE(REPORT, report, &report), NULL, 0));
    assert_true(modules->job.data_lost);
    assert_non_null(strstr(modules->job.failure.text, "--data-dir has lost"));
}

static packet sound_message(uint64_t kind)
{
    Wire__Join join = sound_join((Wire__Join__Role)(kind / 6 % 3));
    Wire__Open open = WIRE__OPEN__INIT;
    open.name = "table";
    open.definition = summing_table("table", kind / 6 % 2, 2);
    Wire__Step step = WIRE__STEP__INIT;
    step.contribution = 1;
    Wire__Batches batches = WIRE__BATCHES__INIT;
    batches.action = (Wire__Batches__Action)(kind / 6 % 4);
    batches.loop = batches.count = batches.want = batches.n_finished = batches.n_dropped = 1;
    batches.finished = batches.dropped = &(uint64_t){0};
    batches.contribution = 1;
    Wire__Heartbeat beat = WIRE__HEARTBEAT__INIT;
    beat.serial = beat.steps = beat.step_time = beat.explain = beat.unreachable = 1;
    Wire__Report report = WIRE__REPORT__INIT;
    report.position = report.n_rows = report.n_bytes = report.n_caught_up = report.n_in_sync = 1;
    report.rows = report.bytes = &(uint64_t){1};
    report.caught_up = report.in_sync = &(uint32_t){1};
    switch (kind % 6) {
    case 0:
        return request_of(STRANGER, REQUEST(CHANNEL_GENERAL, JOIN, join, &join));
    case 1:
        return request_of(TRAINER, REQUEST(CHANNEL_GENERAL, OPEN, open, &open));
    case 2:
        return request_of(TRAINER, REQUEST(CHANNEL_STEP, STEP, step, &step));
    case 3:
        return request_of(TRAINER, REQUEST(CHANNEL_STEP, BATCHES, batches, &batches));
    case 4:
        return post_envelope(TRAINER, ENVELOPE(HEARTBEAT, heartbeat, &beat), NULL, 0);
    default:
        return post_envelope(SERVER, ENVELOPE(REPORT, report, &report), NULL, 0);
    }
}

/* Some are still sound, and take effect. None may leave a job that cannot be described. */
static void damaged_messages_leave_the_coordinator_answering(void **state)
{
    (void)state;
    int refused = 0;
    for (uint64_t seed = 0; seed < DAMAGED_MESSAGES; seed++) {
        packet sound = sound_message(hash_key(seed));
        const Wire__Envelope *answer = deliver(post_damaged(&sound, seed));
        packet_drop(&sound);
        refused += answer != NULL && answer->body_case == WIRE__ENVELOPE__BODY_REFUSAL;
        if (seed % 8 == 7) {
            json_decref(describe_job());
            end_job();
            begin_job();
        }
    }
    assert_in_range(refused, DAMAGED_MESSAGES / 4, DAMAGED_MESSAGES - 1);
}

/* Lets time pass, in which only the server's heartbeats arrive. Like the transport, this says that
 * the connection of `uploader` is moving only when the coordinator inquires. */
static void pass_time(nanoseconds length, uint64_t uploader)
{
    for (nanoseconds now = modules->job.now, end = now + length; now < end;
         now += 10 * MILLISECOND) {
        outbox_clear(&posted);
        Wire__Heartbeat beat = WIRE__HEARTBEAT__INIT;
        packet message = post_envelope(SERVER, ENVELOPE(HEARTBEAT, heartbeat, &beat), NULL, 0);
        coordinator_receive(tested, &message, now);
        packet_drop(&message);
        coordinator_tick(tested, now);
        coordinator_writes(tested, &(size_t){0});
        bool has_inquired = false;
        EACH (sent, &posted.packets)
            has_inquired |= sent->event == PACKET_INQUIRY && sent->peer == peer_of(uploader);
        if (has_inquired)
            coordinator_receive(tested,
                                &(packet){.event = PACKET_MOVING, .peer = peer_of(uploader)}, now);
    }
}

static void a_member_is_spared_for_as_long_as_its_large_request_is_arriving(void **state)
{
    (void)state;
    nanoseconds timeout = modules->job.config.heartbeat_timeout;
    pass_time(5 * timeout, TRAINER);
    assert_non_null(roster_find(&modules->roster, TRAINER));
    assert_int_equal(roster_find_departure(&modules->roster, CLIENT)->cause, CAUSE_SILENT);

    pass_time(timeout + timeout / 4, STRANGER);
    assert_null(roster_find(&modules->roster, TRAINER));
    assert_int_equal(roster_find_departure(&modules->roster, TRAINER)->cause, CAUSE_SILENT);
}

/* The attempt serves the first request. Its stall has failed both, so its end reopens the second.
 */
static void the_end_of_an_overdue_checkpoint_is_acted_on_at_once(void **state)
{
    (void)state;
    job_checkpoints *checkpoints = &modules->checkpoints;
    checkpoints->requested = checkpoints->resolved = 2;
    checkpoints->attempt =
        (checkpoint_attempt){.phase = CHECKPOINT_VERIFYING, .serves = 1, .handed_over = true};
    coordinator_tick(tested, modules->job.now);
    assert_true(coordinator_is_reconciled(tested));
    coordinator_published(tested, CORF_OK, modules->job.now);
    assert_false(coordinator_is_reconciled(tested));
}

/* Returns the bytes that were sent and stored for each newcomer. */
static size_t admit_trainers_until(size_t count)
{
    size_t newcomers = count - modules->roster.trainers.count;
    bytes_sent_or_stored = 0;
    while (modules->roster.trainers.count < count) {
        time_now += 5 * MILLISECOND;
        admit(STRANGER + modules->roster.trainers.count, WIRE__JOIN__ROLE__TRAINER);
    }
    return bytes_sent_or_stored / newcomers;
}

static void a_join_costs_no_more_in_a_large_job_and_all_still_hear_of_it(void **state)
{
    (void)state;
    modules->job.config.most_trainers = 400;
    modules->job.config.heartbeat_timeout = 60 * SECOND;
    size_t in_small_job = admit_trainers_until(40);
    assert_in_range(admit_trainers_until(400), 1, in_small_job * 3 / 2);

    outbox_clear(&posted);
    coordinator_tick(tested, time_now + SECOND);
    const Wire__Envelope *news;
    assert_non_null(post_last_for(TRAINER, &news));
    assert_int_equal(news->view->world_size, 400);
}

#define ON_A_JOB(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_A_JOB(headers_that_are_not_for_a_coordinator_are_refused),
        ON_A_JOB(malformed_joins_are_refused),
        ON_A_JOB(requests_from_the_wrong_sender_or_lane_are_refused),
        ON_A_JOB(malformed_tables_are_refused),
        ON_A_JOB(unknown_actions_and_impossible_values_are_refused),
        ON_A_JOB(impossible_reports_are_ignored),
        ON_A_JOB(a_shard_ahead_of_the_journal_fails_the_job),
        ON_A_JOB(damaged_messages_leave_the_coordinator_answering),
        ON_A_JOB(a_member_is_spared_for_as_long_as_its_large_request_is_arriving),
        ON_A_JOB(the_end_of_an_overdue_checkpoint_is_acted_on_at_once),
        ON_A_JOB(a_join_costs_no_more_in_a_large_job_and_all_still_hear_of_it),
    };
    if (log_setup("test_coordinator", "error") != CORF_OK)
        return EXIT_FAILURE;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
