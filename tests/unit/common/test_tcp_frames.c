/* Encrypted messages: bundles, and bracketed ones of which any parts may have been removed. */
#include <zmq.h>

#include "common/transport/tcp_frames.h"
#include "tests/support/testing.h"

enum { MESSAGES = 2, PARTS = 5, ALL_PARTS = MESSAGES * PARTS };

typedef struct socket_pair {
    void *context, *sender, *receiver;
    buffer_pool *pool;
} socket_pair;

static socket_pair open_pair(void)
{
    socket_pair made = {.context = zmq_ctx_new(), .pool = buffer_pool_new(0)};
    made.sender = zmq_socket(made.context, ZMQ_PAIR);
    made.receiver = zmq_socket(made.context, ZMQ_PAIR);
    assert_int_equal(zmq_bind(made.receiver, "inproc://frames"), 0);
    assert_int_equal(zmq_connect(made.sender, "inproc://frames"), 0);
    return made;
}

static void close_pair(socket_pair *pair)
{
    buffer_pool_free(pair->pool);
    zmq_close(pair->sender);
    zmq_close(pair->receiver);
    zmq_ctx_term(pair->context);
}

typedef struct recording {
    uint64_t words[ALL_PARTS];
    bool more[ALL_PARTS];
} recording;

/* Every part is one word long, as a bracket is. */
static recording record(void *sender, void *receiver)
{
    framing form = {.is_encrypted = true, .bracket_serial = 1000};
    for (uint64_t message = 0; message < MESSAGES; message++) {
        slice word = {NULL, &message, sizeof message};
        packet outgoing = {.header = word, .frames = {word, word}, .frame_count = 2};
        assert_int_equal(frames_send(sender, &outgoing, &form), 0);
    }
    recording parts;
    for (size_t i = 0; i < ALL_PARTS; i++) {
        assert_int_equal(zmq_recv(receiver, &parts.words[i], sizeof(uint64_t), 0), 8);
        parts.more[i] = i % PARTS != PARTS - 1;
    }
    return parts;
}

static unsigned count_accepted(void *receiver, buffer_pool *pool)
{
    unsigned accepted = 0;
    packet received;
    while (frames_receive(receiver, false, true, pool, &received, &(frames_origin){0})) {
        if (received.event != PACKET_MESSAGE)
            continue;
        accepted++;
        assert_int_equal(received.frame_count, 2);
        assert_memory_equal(received.header.data, received.frames[1].data, sizeof(uint64_t));
        packet_drop(&received);
    }
    return accepted;
}

static void only_a_message_with_all_its_parts_is_accepted(void **state)
{
    (void)state;
    socket_pair pair = open_pair();
    recording parts = record(pair.sender, pair.receiver);

    /* The very last part always stays, or ZeroMQ would go on waiting for it. */
    const unsigned whole = (1U << PARTS) - 1;
    for (unsigned kept = 1U << (ALL_PARTS - 1); kept < 1U << ALL_PARTS; kept++) {
        for (size_t i = 0; i < ALL_PARTS; i++)
            if (kept >> i & 1)
                zmq_send(pair.sender, &parts.words[i], 8, parts.more[i] ? ZMQ_SNDMORE : 0);
        unsigned first = kept & whole;
        bool first_has_ended = first == 0 || first >> (PARTS - 1);
        unsigned expected = (first == whole) + (first_has_ended && kept >> PARTS == whole);
        zmq_poll(&(zmq_pollitem_t){.socket = pair.receiver, .events = ZMQ_POLLIN}, 1, 5000);
        assert_int_equal(count_accepted(pair.receiver, pair.pool), expected);
    }
    close_pair(&pair);
}

static packet await_packet(const socket_pair *pair)
{
    zmq_poll(&(zmq_pollitem_t){.socket = pair->receiver, .events = ZMQ_POLLIN}, 1, 5000);
    packet received;
    assert_true(
        frames_receive(pair->receiver, false, true, pair->pool, &received, &(frames_origin){0}));
    return received;
}

static void a_message_arrives_whole_on_either_side_of_the_limit_for_bundles(void **state)
{
    (void)state;
    socket_pair pair = open_pair();
    framing form = {.is_encrypted = true, .sends_bundles = true};
    slice bytes = slice_new(pair.pool, MOST_BUNDLED_BYTES);
    for (size_t i = 0; i < bytes.size; i++)
        bytes.owner->data[i] = i % 251;
    for (size_t over = 0; over <= 1; over++) {
        bytes.size = MOST_BUNDLED_BYTES - 8 + over;
        packet sent = {
            .header = {NULL, "head", 5}, .frames = {bytes, {0}, {NULL, "ab", 3}}, .frame_count = 3};
        assert_int_equal(frames_send(pair.sender, &sent, &form), 0);
        assert_int_equal(form.bracket_serial != 0, over);
        packet received = await_packet(&pair);
        assert_string_equal(received.header.data, "head");
        assert_int_equal(received.frame_count, 3);
        assert_int_equal(received.frames[0].size, bytes.size);
        assert_memory_equal(received.frames[0].data, bytes.data, bytes.size);
        assert_int_equal(received.frames[1].size, 0);
        assert_string_equal(received.frames[2].data, "ab");
        packet_drop(&received);
    }
    slice_drop(&bytes);
    close_pair(&pair);
}

static void a_bundle_whose_sizes_do_not_add_up_is_noise(void **state)
{
    (void)state;
    /* Each has the header's size, the number of frames, three sizes, and four bytes of contents. */
    static const uint32_t bundles[][6] = {{1, 1, 3}, {5},    {3},
                                          {1, 1, 4}, {4, 4}, {5, 1, UINT32_MAX}};
    socket_pair pair = open_pair();
    for (size_t i = 0; i < COUNT_OF(bundles); i++) {
        zmq_send(pair.sender, bundles[i], sizeof bundles[i], 0);
        packet received = await_packet(&pair);
        assert_int_equal(received.event, i == 0 ? PACKET_MESSAGE : PACKET_NOISE);
        packet_drop(&received);
    }
    close_pair(&pair);
}

/* A dialler learns its connection's descriptor from the greeting, before any answer is whole. */
static void a_greeting_needs_no_brackets(void **state)
{
    (void)state;
    void *context = zmq_ctx_new();
    void *listener = zmq_socket(context, ZMQ_ROUTER);
    void *dialler = zmq_socket(context, ZMQ_DEALER);
    char url[64];
    zmq_setsockopt(listener, ZMQ_PROBE_ROUTER, &(int){1}, sizeof(int));
    assert_int_equal(zmq_bind(listener, "tcp://127.0.0.1:*"), 0);
    zmq_getsockopt(listener, ZMQ_LAST_ENDPOINT, url, &(size_t){sizeof url});
    assert_int_equal(zmq_connect(dialler, url), 0);
    zmq_pollitem_t sockets[] = {{.socket = listener}, {.socket = dialler, .events = ZMQ_POLLIN}};
    for (int tries = 0; tries < 2000 && sockets[1].revents == 0; tries++)
        zmq_poll(sockets, COUNT_OF(sockets), 10);

    buffer_pool *pool = buffer_pool_new(0);
    packet received;
    frames_origin origin;
    assert_true(frames_receive(dialler, false, true, pool, &received, &origin));
    assert_int_equal(received.event, PACKET_MESSAGE);
    assert_int_equal(received.header.size + received.frame_count, 0);
    assert_true(origin.descriptor >= 0);
    packet_drop(&received);
    buffer_pool_free(pool);
    zmq_close(dialler);
    zmq_close(listener);
    zmq_ctx_term(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_message_with_all_its_parts_is_accepted),
        cmocka_unit_test(a_message_arrives_whole_on_either_side_of_the_limit_for_bundles),
        cmocka_unit_test(a_bundle_whose_sizes_do_not_add_up_is_noise),
        cmocka_unit_test(a_greeting_needs_no_brackets),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
