/* Authentication without encryption, between two ends in memory. */
#include "common/trust_seals.h"
#include "tests/support/testing.h"

enum { LINK = 1, DESCRIPTOR = 7, MOST_PACKETS = 64 };
#define CONNECTION (PEER_ACCEPTED + 5)

/* All that an end has transmitted is kept, as a wiretap would. */
typedef struct end {
    seals *seals;
    packet sent[MOST_PACKETS];
    size_t count, delivered;
    char heard[MOST_PACKETS];
} end;

static buffer_pool *pool;
static end dialler, listener, stranger;

static void keep(void *context, const packet *sent)
{
    end *from = context;
    assert_true(from->count < MOST_PACKETS);
    from->sent[from->count++] = packet_hold(sent);
}

static int set_up(void **state)
{
    (void)state;
    pool = buffer_pool_new(0);
    dialler = (end){.seals = seals_new(&(secret){{1}}, pool, keep, &dialler)};
    listener = (end){.seals = seals_new(&(secret){{1}}, pool, keep, &listener)};
    stranger = (end){.seals = seals_new(&(secret){{2}}, pool, keep, &stranger)};
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    end *ends[] = {&dialler, &listener, &stranger};
    for (size_t i = 0; i < COUNT_OF(ends); i++) {
        seals_free(ends[i]->seals);
        while (ends[i]->count > 0)
            packet_drop(&ends[i]->sent[--ends[i]->count]);
    }
    buffer_pool_free(pool);
    return 0;
}

static void say(end *from, peer_id peer, char letter)
{
    packet sent = {.peer = peer, .header = slice_copy(pool, &letter, 1)};
    seals_send(from->seals, &sent);
    packet_drop(&sent);
}

static void hear(end *to, peer_id peer, slice header)
{
    packet received = {.peer = peer, .header = header};
    if (seals_receive(to->seals, &received, DESCRIPTOR))
        strncat(to->heard, received.header.data, received.header.size);
}

static void converse(end *dials, end *listens, peer_id connection)
{
    while (dials->delivered < dials->count || listens->delivered < listens->count) {
        if (dials->delivered < dials->count)
            hear(listens, connection, dials->sent[dials->delivered++].header);
        else
            hear(dials, LINK, listens->sent[listens->delivered++].header);
    }
}

static void replay(const end *recorded, size_t count, end *to, peer_id peer)
{
    for (size_t i = 0; i < count; i++)
        hear(to, peer, recorded->sent[i].header);
}

static void exchange_letters(void)
{
    say(&dialler, LINK, 'a');
    say(&dialler, LINK, 'b');
    converse(&dialler, &listener, CONNECTION);
    say(&listener, CONNECTION, 'z');
    converse(&dialler, &listener, CONNECTION);
    assert_string_equal(listener.heard, "ab");
    assert_string_equal(dialler.heard, "z");
}

static void a_recording_is_of_no_use_to_anyone(void **state)
{
    (void)state;
    exchange_letters();
    size_t asked = dialler.count, answered = listener.count;
    replay(&dialler, asked, &listener, CONNECTION);
    replay(&listener, answered, &listener, CONNECTION);
    replay(&dialler, asked, &listener, CONNECTION + 1);
    replay(&listener, answered, &dialler, LINK);
    replay(&dialler, asked, &dialler, LINK);
    seals_forget(dialler.seals, LINK);
    say(&dialler, LINK, 'c');
    replay(&listener, answered, &dialler, LINK);
    assert_string_equal(listener.heard, "ab");
    assert_string_equal(dialler.heard, "z");
    assert_int_equal(dialler.count, asked + 1); /* a greeting, and not the letter */
}

static void a_listener_with_another_secret_is_told_nothing_and_not_heard(void **state)
{
    (void)state;
    say(&dialler, LINK, 'a');
    converse(&dialler, &stranger, CONNECTION);
    say(&stranger, CONNECTION, 'z');
    converse(&dialler, &stranger, CONNECTION);
    assert_int_equal(dialler.count, 1);
    assert_string_equal(dialler.heard, "");
}

static void a_changed_or_cut_header_is_dropped(void **state)
{
    (void)state;
    exchange_letters();
    say(&dialler, LINK, 'c');
    slice header = dialler.sent[dialler.count - 1].header;
    for (size_t i = 0; i < header.size; i++) {
        header.owner->data[i] ^= 0x80;
        hear(&listener, CONNECTION, header);
        header.owner->data[i] ^= 0x80;
        hear(&listener, CONNECTION, (slice){NULL, header.owner->data + i + 1, header.size - i - 1});
    }
    assert_string_equal(listener.heard, "ab");
    hear(&listener, CONNECTION, header);
    assert_string_equal(listener.heard, "abc");
}

static void a_silent_reconnection_costs_only_what_was_in_flight(void **state)
{
    (void)state;
    exchange_letters();
    say(&dialler, LINK, 'c');
    say(&dialler, LINK, 'd');
    converse(&dialler, &listener, CONNECTION + 1);
    hear(&listener, CONNECTION, dialler.sent[0].header); /* late, from the old connection */
    say(&dialler, LINK, 'e');
    converse(&dialler, &listener, CONNECTION + 1);
    assert_string_equal(listener.heard, "abe");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_recording_is_of_no_use_to_anyone),
        TEST(a_listener_with_another_secret_is_told_nothing_and_not_heard),
        TEST(a_changed_or_cut_header_is_dropped),
        TEST(a_silent_reconnection_costs_only_what_was_in_flight),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
