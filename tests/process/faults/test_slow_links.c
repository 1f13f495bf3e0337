/* Saturated links and dropped connections, in namespaces. Skipped where those are not allowed. */
#include "common/net/network.h"
#include "tests/support/hosts.h"
#include "tests/support/load.h"

enum { DIM = 64, ROW_BYTES = sizeof(uint64_t) + DIM * sizeof(float), MOST_TRAINERS = 48 };

/* All that the test's processes send each other then shares one link. */
static void shape_loopback(int megabits)
{
    assert_ends(
        process_start("sh -ec 'ip link set lo mtu 1500; tc qdisc delete dev lo root || true; "
                      "tc qdisc add dev lo root tbf rate %dmbit burst 256k latency 100ms'",
                      megabits),
        0, "");
}

static void assert_sent_little_more_than(size_t needed)
{
    long sent = process_await_number(process_start("tc -s qdisc show dev lo"), "Sent ");
    print_message("%zu bytes were needed and %ld sent: %.3f times\n", needed, sent,
                  (double)sent / (double)needed);
    assert_in_range(sent, needed, needed + needed / 5);
}

static struct {
    size_t rows;
    uint64_t *keys;
    float *values;
} work;

static corf_status open_table(corf_comm *comm, corf_table **table)
{
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.dim = DIM;
    options.optimizer = corf_sum();
    options.reduce = CORF_REDUCE_SUM;
    return corf_sparse_table(comm, "rows", &options, table);
}

static corf_status push_once(void *comm)
{
    corf_table *table;
    TRY(open_table(comm, &table));
    TRY(corf_push_sparse(table, work.keys, work.rows, work.values));
    return corf_step(comm);
}

static void push_through(int megabits, int trainers, size_t rows)
{
    work.rows = rows;
    work.keys = malloc(rows * sizeof *work.keys);
    work.values = malloc(rows * DIM * sizeof *work.values);
    for (size_t i = 0; i < rows * DIM; i++) {
        work.keys[i / DIM] = i / DIM;
        work.values[i] = 1;
    }
    start_cluster(2, "--replicas 2 --trainers 1:48");
    corf_comm *comms[MOST_TRAINERS] = {0};
    for (int i = 0; i < trainers; i++)
        comms[i] = join(member_options(CORF_SYNC, CORF_TRAINER));
    shape_loopback(megabits);
    background *calls[MOST_TRAINERS];
    for (int i = 0; i < trainers; i++)
        calls[i] = background_start(push_once, comms[i]);
    for (int i = 0; i < trainers; i++)
        assert_ok(background_wait(calls[i]));
    assert_sent_little_more_than(2 * (size_t)trainers * rows * ROW_BYTES);
    assert_int_equal(count_listed("departed"), 0);

    corf_table *table;
    assert_ok(open_table(comms[0], &table));
    assert_ok(corf_pull_sparse(table, &work.keys[rows - 1], 1, work.values));
    assert_true(work.values[0] == (float)trainers);
    free(work.keys);
    free(work.values);
}

static void pushes_and_relays_cross_a_full_link_once(void)
{
    push_through(20, 2, 10000);
}

static void a_large_request_and_a_large_answer_cross_it_once(void)
{
    static char value[4 * MIB];
    start_cluster(1, "");
    corf_comm *comm = join(member_options(CORF_ASYNC, CORF_TRAINER));
    shape_loopback(25);
    assert_ok(corf_state_set(comm, "large", value, sizeof value));
    void *copy;
    size_t size;
    assert_ok(corf_state_get(comm, "large", &copy, &size));
    corf_release(copy);
    assert_int_equal(size, sizeof value);
    assert_sent_little_more_than(2 * sizeof value);
}

static bool is_moving(network *net, outbox *out, peer_id peer)
{
    outbox_inquire(out, peer);
    network_send(net, out);
    network_check(net);
    bool moving = false;
    for (packet received; network_receive(net, &received); packet_drop(&received))
        moving |= received.event == PACKET_MOVING && received.peer == peer;
    return moving;
}

/* Returns whether a message has come, and if so sets its sender. */
static bool takes_message(network *net, peer_id *sender)
{
    network_check(net);
    packet received;
    if (!network_receive(net, &received))
        return false;
    packet_drop(&received);
    *sender = received.peer;
    return received.event == PACKET_MESSAGE;
}

static void send_bytes(network *net, outbox *out, const endpoint *to, peer_id peer, size_t size)
{
    static const char zeros[8 * MIB];
    char name[ADDRESS_SIZE];
    address numeric = endpoint_address(to);
    address_format(&numeric, name);
    packet sent = {.peer = peer, .address = name, .header = slice_copy(out->pool, zeros, size)};
    outbox_post(out, &sent);
    packet_drop(&sent);
    network_send(net, out);
}

/* The large messages would take a minute, and the test ends long before. */
static void both_ends_see_a_message_move_before_it_has_arrived(void)
{
    enum { A_SERVER = 1 };
    shape_loopback(1);
    outbox out = {.pool = buffer_pool_new(0)};
    network *dialler, *listeners[2];
    endpoint at[2];
    assert_ok(network_new(out.pool, &(security){0}, &dialler));
    for (peer_id peer = PEER_COORDINATOR; peer <= A_SERVER; peer++) {
        assert_ok(address_resolve(&(address){.host = "127.0.0.1"}, &at[peer]));
        assert_ok(network_new(out.pool, &(security){0}, &listeners[peer]));
        assert_ok(network_listen(listeners[peer], &at[peer], peer == PEER_COORDINATOR));
    }
    peer_id caller;
    send_bytes(dialler, &out, &at[PEER_COORDINATOR], PEER_COORDINATOR, 1);
    await(takes_message(listeners[PEER_COORDINATOR], &caller));
    for (int i = 0; i < 3; i++)
        assert_false(is_moving(listeners[PEER_COORDINATOR], &out, caller));
    send_bytes(dialler, &out, &at[PEER_COORDINATOR], PEER_COORDINATOR, 8 * MIB);
    await(is_moving(listeners[PEER_COORDINATOR], &out, caller));

    send_bytes(dialler, &out, &at[A_SERVER], A_SERVER, 8 * MIB);
    await(!takes_message(listeners[A_SERVER], &caller) && is_moving(dialler, &out, A_SERVER));
    network_free(dialler, 0);
    network_free(listeners[PEER_COORDINATOR], 0);
    network_free(listeners[A_SERVER], 0);
    outbox_free(&out);
    buffer_pool_free(out.pool);
}

static void connections_that_a_firewall_has_dropped_are_made_again(void)
{
    enum { TRAINER_HOST = 3 };
    hosts_make(TRAINER_HOST + 1);
    snprintf(cluster.server_options, sizeof cluster.server_options, "--threads 1");
    hosts_start_coordinator(2, "--replicas 2");
    hosts_start_server(0);
    hosts_start_server(1);
    hosts_choose(TRAINER_HOST);
    process *trainer = start_trainer(CORF_SYNC, 0, "--pause 1ms");
    await(process_has_said(trainer, "joined"));
    await_progress();
    hosts_drop_connection(TRAINER_HOST, report_text(find_listed("servers", "server-0"), "address"));
    hosts_drop_connection(2, report_text(find_listed("servers", "server-0"), "address"));
    for (int i = 0; i < 3; i++)
        await_progress();
    assert_int_equal(count_listed("departed"), 0);
    long steps = finish(trainer);
    counting model = join_counting(CORF_SYNC, CORF_CLIENT);
    assert_int_equal(count_of(&model, ALL_STEPS), steps);
}

static void forty_eight_trainers_share_a_gigabit(void)
{
    push_through(1000, 48, 30000);
}

static void eight_trainers_share_a_hundred_megabits(void)
{
    push_through(100, 8, 30000);
}

int main(int argc, char **argv)
{
    if (!hosts_enter(argv))
        return EXIT_SKIPPED;
    const scenario quick[] = {ONCE(connections_that_a_firewall_has_dropped_are_made_again),
                              ONCE(pushes_and_relays_cross_a_full_link_once),
                              ONCE(a_large_request_and_a_large_answer_cross_it_once),
                              ONCE(both_ends_see_a_message_move_before_it_has_arrived)};
    const scenario large[] = {ONCE(forty_eight_trainers_share_a_gigabit),
                              ONCE(eight_trainers_share_a_hundred_megabits)};
    if (getenv("CORF_TEST_LARGE") != NULL)
        return run_scenarios(large, COUNT_OF(large), argc, argv);
    return run_scenarios(quick, COUNT_OF(quick), argc, argv);
}
