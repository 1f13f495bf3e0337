/* Authentication without encryption, between ends in memory. */
#include "common/auth/handshake_monitor.h"
#include "common/auth/message_auth.h"
#include "common/auth/same_user.h"
#include "tests/support/testing.h"

enum { LINK = 1, DESCRIPTOR = 7, MOST_PACKETS = 128 };
#define CONNECTION (PEER_ACCEPTED + 5)

/* All that an end has transmitted is kept, as a wiretap would keep it. */
typedef struct end {
    message_auth *auth;
    peer_id peer; /* what this end calls the other */
    uint64_t stamp;
    packet sent[MOST_PACKETS];
    size_t count, delivered;
    char heard[MOST_PACKETS];
} end;

static buffer_pool *pool;
static end dialler, second_dialler, listener, second_listener, stranger;
static end *const ends[] = {&dialler, &second_dialler, &listener, &second_listener, &stranger};

static void keep(void *context, const packet *sent)
{
    end *sender = context;
    assert_true(sender->count < MOST_PACKETS);
    sender->sent[sender->count++] = packet_hold(sent);
}

static int set_up(void **state)
{
    (void)state;
    pool = buffer_pool_new(0);
    for (size_t i = 0; i < COUNT_OF(ends); i++) {
        secret job_secret = {{ends[i] == &stranger ? 2 : 1}};
        *ends[i] =
            (end){.auth = message_auth_new(&job_secret, pool, keep, ends[i]), .peer = CONNECTION};
    }
    dialler.peer = second_dialler.peer = LINK;
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(ends); i++) {
        message_auth_free(ends[i]->auth);
        while (ends[i]->count > 0)
            packet_drop(&ends[i]->sent[--ends[i]->count]);
    }
    buffer_pool_free(pool);
    return 0;
}

/* Each message is a letter, with two frames. */
static void say(end *sender, char letter)
{
    packet sent = {.peer = sender->peer,
                   .header = slice_copy(pool, &letter, 1),
                   .frames = {slice_copy(pool, "keys", 4), slice_copy(pool, "rows", 4)},
                   .frame_count = 2};
    message_auth_send(sender->auth, &sent);
    packet_drop(&sent);
}

static packet last_sent(const end *sender)
{
    return sender->sent[sender->count - 1];
}

static bool hear(end *receiver, packet received)
{
    received.peer = receiver->peer;
    bool is_authentic =
        message_auth_receive(receiver->auth, &received, DESCRIPTOR, receiver->stamp);
    if (is_authentic)
        strncat(receiver->heard, received.header.data, received.header.size);
    return is_authentic;
}

static void deliver(end *sender, end *receiver)
{
    while (sender->delivered < sender->count)
        hear(receiver, sender->sent[sender->delivered++]);
}

static void converse(end *first, end *second)
{
    while (first->delivered < first->count || second->delivered < second->count) {
        deliver(first, second);
        deliver(second, first);
    }
}

static void replay(const end *sender, size_t count, end *receiver)
{
    for (size_t i = 0; i < count; i++)
        assert_false(hear(receiver, sender->sent[i]));
}

/* What the dialler sends from now on arrives over a new connection with the same descriptor. */
static void reconnect(void)
{
    listener.peer++;
    listener.stamp++;
}

static void exchange_letters(void)
{
    say(&dialler, 'a');
    say(&dialler, 'b');
    converse(&dialler, &listener);
    say(&listener, 'z');
    converse(&dialler, &listener);
    assert_string_equal(listener.heard, "ab");
    assert_string_equal(dialler.heard, "z");
}

static void a_recording_is_of_no_use_to_anyone(void **state)
{
    (void)state;
    exchange_letters();
    size_t asked = dialler.count, answered = listener.count;
    replay(&listener, answered, &listener);
    replay(&dialler, asked, &listener);
    replay(&dialler, asked, &second_listener);
    reconnect();
    replay(&dialler, asked, &listener);
    replay(&listener, answered, &dialler);
    replay(&dialler, asked, &dialler);
    message_auth_forget(dialler.auth, LINK);
    say(&dialler, 'c');
    replay(&listener, answered, &dialler);
    assert_int_equal(dialler.count, asked + 1); /* a HELLO, and not the letter */
}

static void a_message_is_not_reflected_to_its_sender(void **state)
{
    (void)state;
    exchange_letters();
    /* The counters have to be ahead of those that each end has received. */
    for (int i = 0; i < 8; i++)
        say(&dialler, 'c');
    assert_false(hear(&dialler, last_sent(&dialler)));
    say(&listener, 'y');
    assert_false(hear(&listener, last_sent(&listener)));
}

static void messages_may_be_lost_but_not_reordered(void **state)
{
    (void)state;
    exchange_letters();
    say(&dialler, 'c');
    packet earlier = last_sent(&dialler);
    say(&dialler, 'd');
    assert_true(hear(&listener, last_sent(&dialler)));
    assert_false(hear(&listener, earlier));
}

static void a_listener_with_another_secret_is_told_nothing_and_not_heard(void **state)
{
    (void)state;
    say(&dialler, 'a');
    converse(&dialler, &stranger);
    say(&stranger, 'z');
    converse(&dialler, &stranger);
    assert_int_equal(dialler.count, 1);
    assert_string_equal(dialler.heard, "");
}

static void a_caller_that_has_only_said_hello_is_told_nothing(void **state)
{
    (void)state;
    say(&dialler, 'a');
    deliver(&dialler, &listener);
    say(&listener, 'z');
    assert_int_equal(listener.count, 1);
}

static void a_changed_or_cut_header_is_dropped(void **state)
{
    (void)state;
    exchange_letters();
    say(&dialler, 'c');
    packet sent = last_sent(&dialler);
    uint8_t *bytes = sent.header.owner->data;
    for (size_t i = 0; i < sent.header.size; i++) {
        bytes[i] ^= 0x80;
        assert_false(hear(&listener, sent));
        bytes[i] ^= 0x80;
        packet cut = sent;
        cut.header = (slice){NULL, bytes + i + 1, sent.header.size - i - 1};
        assert_false(hear(&listener, cut));
    }
    assert_true(hear(&listener, sent));
}

static void frames_cannot_be_added_removed_or_resized(void **state)
{
    (void)state;
    exchange_letters();
    say(&dialler, 'c');
    packet changed = last_sent(&dialler);
    for (changed.frame_count = 0; changed.frame_count <= MAX_FRAMES + 1; changed.frame_count++)
        assert_false(changed.frame_count != 2 && hear(&listener, changed));
    changed = last_sent(&dialler);
    changed.frames[0] = (slice){NULL, "key", 3};
    changed.frames[1] = (slice){NULL, "srows", 5};
    assert_false(hear(&listener, changed));
    assert_true(hear(&listener, last_sent(&dialler)));
}

static bool hears_changed_frame(end *sender, end *receiver)
{
    say(sender, 'c');
    packet changed = last_sent(sender);
    changed.frames[1].data = "ROWS";
    return hear(receiver, changed);
}

static void frames_to_and_from_the_coordinator_cannot_be_changed(void **state)
{
    (void)state;
    dialler.peer = PEER_COORDINATOR;
    exchange_letters();
    assert_false(hears_changed_frame(&dialler, &listener));
    assert_false(hears_changed_frame(&listener, &dialler));
}

/* This is the limit that docs/security.md states, and it keeps rows free of any cost. */
static void the_contents_of_other_frames_are_not_covered(void **state)
{
    (void)state;
    exchange_letters();
    assert_true(hears_changed_frame(&dialler, &listener));
}

static void a_changed_hello_gives_no_session(void **state)
{
    (void)state;
    dialler.peer = PEER_COORDINATOR;
    say(&dialler, 'a');
    packet hello = last_sent(&dialler);
    for (size_t i = 0; i < hello.header.size - 1; i++) {
        reconnect();
        hello.header.owner->data[i] ^= 1;
        hear(&listener, hello);
        hello.header.owner->data[i] ^= 1;
        deliver(&listener, &dialler);
    }
    assert_int_equal(listener.count, hello.header.size - 1);
    assert_int_equal(dialler.count, 1);
}

static void an_answer_is_not_relayed_to_another_dialler(void **state)
{
    (void)state;
    exchange_letters();
    say(&second_dialler, 'c');
    converse(&second_dialler, &listener);
    say(&listener, 'y');
    assert_false(hear(&second_dialler, last_sent(&listener)));
    assert_true(hear(&dialler, last_sent(&listener)));
}

static void a_dialler_may_start_again_on_its_connection(void **state)
{
    (void)state;
    exchange_letters();
    message_auth_forget(dialler.auth, LINK);
    say(&dialler, 'c');
    converse(&dialler, &listener);
    assert_string_equal(listener.heard, "abc");
}

static void a_silent_reconnection_costs_only_what_was_in_flight(void **state)
{
    (void)state;
    exchange_letters();
    say(&dialler, 'c');
    say(&dialler, 'd');
    reconnect();
    converse(&dialler, &listener);
    packet late = dialler.sent[0];
    late.peer = CONNECTION;
    assert_false(message_auth_receive(listener.auth, &late, DESCRIPTOR, 0));
    say(&dialler, 'e');
    converse(&dialler, &listener);
    assert_string_equal(listener.heard, "abe");
}

static void a_reconnection_between_two_hellos_does_not_stall_the_link(void **state)
{
    (void)state;
    say(&dialler, 'a');
    deliver(&dialler, &listener);
    reconnect();
    say(&dialler, 'b');
    converse(&dialler, &listener); /* each connection gives a WELCOME, with a nonce of its own */
    say(&dialler, 'c');
    converse(&dialler, &listener);
    assert_string_equal(listener.heard, "c");
}

static void a_chosen_peer_id_does_not_lock_out_later_callers(void **state)
{
    (void)state;
    listener.peer = CONNECTION + 1000;
    say(&second_dialler, 'x');
    deliver(&second_dialler, &listener);
    listener.peer = CONNECTION;
    reconnect();
    exchange_letters();
}

static void a_closed_connections_peer_id_does_not_admit_another_user(void **state)
{
    (void)state;
    same_user_filter filter = {0};
    uint64_t stamp = filter.closings;
    assert_true(same_user_admit(&filter, CONNECTION, DESCRIPTOR, stamp));
    same_user_note_closing(&filter, DESCRIPTOR);
    assert_true(same_user_is_admitted(&filter, CONNECTION, DESCRIPTOR, stamp));
    assert_false(same_user_is_admitted(&filter, CONNECTION, DESCRIPTOR, filter.closings));
    same_user_free(&filter);
}

static void a_failed_handshake_ends_only_a_process_that_never_got_through(void **state)
{
    (void)state;
    handshake_monitor monitor;
    handshake_monitor_init(&monitor, &(security){.level = SECURITY_AUTHENTICATED});
    unsigned events = ZMQ_EVENT_HANDSHAKE_FAILED_AUTH; /* which is judged without a probe */
    assert_int_equal(handshake_monitor_diagnose(&monitor, events, NULL), CORF_DENIED);
    handshake_monitor_note_success(&monitor);
    assert_int_equal(handshake_monitor_diagnose(&monitor, events, NULL), CORF_OK);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_recording_is_of_no_use_to_anyone),
        TEST(a_message_is_not_reflected_to_its_sender),
        TEST(messages_may_be_lost_but_not_reordered),
        TEST(a_listener_with_another_secret_is_told_nothing_and_not_heard),
        TEST(a_caller_that_has_only_said_hello_is_told_nothing),
        TEST(a_changed_or_cut_header_is_dropped),
        TEST(frames_cannot_be_added_removed_or_resized),
        TEST(frames_to_and_from_the_coordinator_cannot_be_changed),
        TEST(the_contents_of_other_frames_are_not_covered),
        TEST(a_changed_hello_gives_no_session),
        TEST(an_answer_is_not_relayed_to_another_dialler),
        TEST(a_dialler_may_start_again_on_its_connection),
        TEST(a_silent_reconnection_costs_only_what_was_in_flight),
        TEST(a_reconnection_between_two_hellos_does_not_stall_the_link),
        TEST(a_chosen_peer_id_does_not_lock_out_later_callers),
        TEST(a_closed_connections_peer_id_does_not_admit_another_user),
        TEST(a_failed_handshake_ends_only_a_process_that_never_got_through),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
