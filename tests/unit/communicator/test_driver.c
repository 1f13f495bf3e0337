/* A communicator with its real thread, and no one to talk to. */
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include "communicator/thread_driver.h"
#include "tests/support/testing.h"

static corf_comm *comm;
static int deaf_socket; /* It holds the port that the communicator dials, and never listens. */

static int attach(void **state)
{
    (void)state;
    struct sockaddr_in at = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof at;
    deaf_socket = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_int_equal(bind(deaf_socket, (struct sockaddr *)&at, size), 0);
    assert_int_equal(getsockname(deaf_socket, (struct sockaddr *)&at, &size), 0);
    char coordinator[ADDRESS_SIZE];
    snprintf(coordinator, sizeof coordinator, "127.0.0.1:%d", ntohs(at.sin_port));
    corf_options options = {.coordinator = coordinator,
                            .mode = CORF_HALF_ASYNC,
                            .staleness = -1,
                            .threads = 1,
                            .timeout = 20};
    assert_int_equal(comm_new(&options, 1, NULL, &comm), CORF_OK);
    assert_int_equal(thread_driver_attach(comm, &(listening){0}), CORF_OK);
    return 0;
}

static int detach(void **state)
{
    (void)state;
    corf_free(comm);
    close(deaf_socket);
    return 0;
}

/* The lock is held from the end of the session on, so the caller's tick is the one to notice. */
static void a_caller_that_ends_the_communicator_does_not_sleep_on(void **state)
{
    (void)state;
    assert_int_equal(core_enter(&comm->core), CORF_OK);
    error_set("the coordinator is gone");
    failure_keep(&comm->core.session.ended, CORF_UNAVAILABLE);
    waiter waiting = wait_for(&comm->core, "nothing");
    corf_status status = CORF_OK;
    while (status == CORF_OK)
        status = wait_more(&waiting, AWAIT_PEERS);
    assert_int_equal(core_leave(&comm->core, status), CORF_UNAVAILABLE);
    assert_true(clock_now() < waiting.deadline);
}

static void take_map(uint64_t version, size_t shard_count)
{
    enum { PARTITIONS = 16 };
    Wire__Shard shards[PARTITIONS];
    Wire__Chain chains[PARTITIONS];
    uint32_t heads[PARTITIONS];
    Wire__Map map = WIRE__MAP__INIT;
    map.version = version;
    map.n_shards = shard_count;
    map.n_chains = PARTITIONS;
    map.shards = (Wire__Shard *[PARTITIONS]){0};
    map.chains = (Wire__Chain *[PARTITIONS]){0};
    for (size_t i = 0; i < PARTITIONS; i++) {
        wire__shard__init(map.shards[i] = &shards[i]);
        wire__chain__init(map.chains[i] = &chains[i]);
        shards[i].server = i + 1;
        heads[i] = (uint32_t)(i % shard_count);
        chains[i].n_shards = 1;
        chains[i].shards = &heads[i];
    }
    slice packed = wire_pack(comm->core.out.pool, &map.base);
    assert_int_equal(router_take_map(&comm->router, packed), CORF_OK);
    slice_drop(&packed);
}

/* A rollback sends reads again, and its map is taken before they have left the outbox. */
static void a_new_map_leaves_the_links_where_they_are(void **state)
{
    (void)state;
    assert_int_equal(core_enter(&comm->core), CORF_OK);
    take_map(1, 1);
    size_t capacity = comm->router.links.capacity;
    take_map(2, 16);
    assert_int_equal(core_leave(&comm->core, CORF_OK), CORF_OK);
    assert_int_equal(comm->router.links.count, 16);
    assert_int_equal(comm->router.links.capacity, capacity);
}

/* Three reads share an RPC, and one is cancelled. The reply still has a place for it. */
static void a_cancelled_read_leaves_the_others_of_its_message(void **state)
{
    (void)state;
    assert_int_equal(core_enter(&comm->core), CORF_OK);
    take_map(1, 1);
    buffer_pool *pool = comm->core.out.pool;
    remote_table sparse = {.partitions = comm->router.partitions,
                           .spec.options.dim = 1,
                           .pool = pool,
                           .clocks = (pulled_clock[1]){{0}}};
    read_op *reads[3];
    for (uint64_t key = 0; key < COUNT_OF(reads); key++) {
        plan *keys;
        assert_int_equal(plan_new(pool, sparse.partitions, (key_list){&key, 1, 1}, &keys), CORF_OK);
        assert_int_equal(read_new(&sparse, keys, WIRE__READ__KIND__VALUES, &reads[key]), CORF_OK);
        plan_drop(keys);
        router_send_read(&comm->router, reads[key]);
    }
    router_send_now(&comm->router);
    size_t messages = comm->core.out.packets.count;
    outbox_clear(&comm->core.out);
    router_cancel(&comm->router, reads[1]);

    const shard_link *link = comm->router.links.items;
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.id = link->first->id;
    reply.n_clocks = reply.n_value_bytes = reply.n_extra_bytes = COUNT_OF(reads);
    reply.clocks = (uint64_t[3]){0};
    reply.value_bytes = (uint32_t[]){sizeof(float), sizeof(float), sizeof(float)};
    reply.extra_bytes = (uint32_t[3]){0};
    const float values[] = {10, 0, 11, 0, 12};
    packet received = {.peer = link->peer,
                       .header = outbox_pack(&comm->core.out, &ENVELOPE(REPLY, reply, &reply)),
                       .frames = {slice_copy(pool, values, sizeof values)},
                       .frame_count = 1};
    comm_receive(comm, &received, clock_now());
    packet_drop(&received);
    assert_int_equal(core_leave(&comm->core, CORF_OK), CORF_OK);
    assert_int_equal(messages, 1);
    for (size_t i = 0; i < COUNT_OF(reads); i += 2) {
        assert_int_equal(read_result(reads[i]), CORF_OK);
        assert_true(*operation_values(&reads[i]->op) == (float)(10 + i));
        read_free(reads[i]);
    }
}

static void stage_key(remote_table *sparse, table_queue *queue, uint64_t key)
{
    plan *keys;
    write_op *write;
    assert_int_equal(plan_new(sparse->pool, sparse->partitions, (key_list){&key, 1, 1}, &keys),
                     CORF_OK);
    assert_int_equal(write_new(sparse, NULL, keys, WIRE__WRITE__KIND__PUSH, &write), CORF_OK);
    plan_drop(keys);
    *operation_values(&write->op) = 1;
    write->header.contribution = 1;
    write_queue_send(&comm->tables.writes, queue, write);
}

/* Time stands still here, so no tick finds the writes overdue. */
static void staged_writes_linger_until_they_are_sent_together_or_rolled_back(void **state)
{
    (void)state;
    assert_int_equal(core_enter(&comm->core), CORF_OK);
    take_map(1, 1);
    nanoseconds now = clock_now();
    remote_table sparse = {.partitions = comm->router.partitions,
                           .spec.options.dim = 1,
                           .pool = comm->core.out.pool,
                           .clocks = (pulled_clock[1]){{0}}};
    table_queue queue = {0};
    for (uint64_t key = 0; key < 3; key++) {
        stage_key(&sparse, &queue, key);
        router_tick(&comm->router, now);
    }
    uint64_t early = comm->router.rpc_count;
    router_send_now(&comm->router);
    size_t pieces = comm->router.links.items->first->piece_count;
    outbox_clear(&comm->core.out);
    stage_key(&sparse, &queue, 3);
    table_set_roll_back(&comm->tables);
    router_send_now(&comm->router);
    uint64_t in_all = comm->router.rpc_count;
    assert_int_equal(core_leave(&comm->core, CORF_OK), CORF_OK);
    assert_int_equal(early, 0);
    assert_int_equal(pieces, 3);
    assert_int_equal(in_all, 1);
}

/* Reads from the shard of the second server, which answers that so many updates have overflowed.
 * Returns what the next call would. */
static corf_status hear_of_overflows(uint64_t count)
{
    remote_table sparse = {.partitions = comm->router.partitions,
                           .pool = comm->core.out.pool,
                           .clocks = (pulled_clock[2]){{0}}};
    read_op *read;
    assert_int_equal(read_new(&sparse, NULL, WIRE__READ__KIND__SIZE, &read), CORF_OK);
    router_send_read(&comm->router, read);
    router_send_now(&comm->router);
    outbox_clear(&comm->core.out);
    const shard_link *link = &comm->router.links.items[comm->router.heads[1]];
    error_set("a row has overflowed");
    Wire__Refusal overflow = wire_refusal(CORF_INVALID);
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.id = link->first->id;
    reply.overflow = &overflow;
    reply.overflows = count;
    packet received = {.peer = link->peer,
                       .header = outbox_pack(&comm->core.out, &ENVELOPE(REPLY, reply, &reply))};
    comm_receive(comm, &received, clock_now());
    packet_drop(&received);
    router_cancel(&comm->router, read);
    return failures_report(&comm->core.failures, FAILED_WRITE);
}

static void an_overflow_is_told_once_though_its_link_is_reopened(void **state)
{
    (void)state;
    assert_int_equal(core_enter(&comm->core), CORF_OK);
    take_map(1, 2);
    corf_status first = hear_of_overflows(1);
    take_map(2, 1);
    take_map(3, 2);
    corf_status repeat = hear_of_overflows(1);
    corf_status second = hear_of_overflows(2);
    assert_int_equal(core_leave(&comm->core, CORF_OK), CORF_OK);
    assert_int_equal(first, CORF_INVALID);
    assert_int_equal(repeat, CORF_OK);
    assert_int_equal(second, CORF_INVALID);
}

/* A step timed out while it asked about overflows, and a flush has since had the answer. */
static void a_step_that_only_awaited_overflows_is_ended_once(void **state)
{
    (void)state;
    assert_int_equal(core_enter(&comm->core), CORF_OK);
    step_set_phase(&comm->core.step, STEP_ENDED);
    assert_int_equal(core_leave(&comm->core, CORF_OK), CORF_OK);
    for (int call = 0; call < 3; call++)
        assert_int_equal(corf_step(comm), CORF_OK);
    assert_int_equal(comm->core.session.report.steps, 2);
}

static void a_group_whose_directory_has_shrunk_is_not_open(void **state)
{
    (void)state;
    Wire__Peer entry = WIRE__PEER__INIT;
    entry.grouped = true;
    Wire__Directory listing = WIRE__DIRECTORY__INIT;
    listing.phase = WIRE__DIRECTORY__PHASE__OPEN;
    listing.peers = &(Wire__Peer *){&entry};
    listing.n_peers = 1;
    peer_set members = {.directory = {.listing = &listing, .self = &entry}};
    assert_int_equal(core_enter(&comm->core), CORF_OK);
    corf_status whole = group_check_open(&(peer_group){&comm->core, &members, .size = 1});
    corf_status shrunk = group_check_open(&(peer_group){&comm->core, &members, .size = 2});
    assert_int_equal(core_leave(&comm->core, CORF_OK), CORF_OK);
    assert_int_equal(whole, CORF_OK);
    assert_int_equal(shrunk, CORF_MEMBERSHIP_CHANGED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_caller_that_ends_the_communicator_does_not_sleep_on,
                                        attach, detach),
        cmocka_unit_test_setup_teardown(a_new_map_leaves_the_links_where_they_are, attach, detach),
        cmocka_unit_test_setup_teardown(a_cancelled_read_leaves_the_others_of_its_message, attach,
                                        detach),
        cmocka_unit_test_setup_teardown(
            staged_writes_linger_until_they_are_sent_together_or_rolled_back, attach, detach),
        cmocka_unit_test_setup_teardown(an_overflow_is_told_once_though_its_link_is_reopened,
                                        attach, detach),
        cmocka_unit_test_setup_teardown(a_step_that_only_awaited_overflows_is_ended_once, attach,
                                        detach),
        cmocka_unit_test_setup_teardown(a_group_whose_directory_has_shrunk_is_not_open, attach,
                                        detach),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
