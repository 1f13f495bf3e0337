/* The sending window, by itself and on made-up time. */
#include "tests/support/testing.h"

#include "common/protocol/window.h"

enum { PEER = 3, ID = 7 };

static const window_limits limits = {.messages = 3, .bytes = 100, .patience = 100 * MILLISECOND};

static void probe(window *flight, nanoseconds now)
{
    outbox out = {0};
    window_probe(flight, &limits, &out, PEER, now);
    assert_int_equal(out.packets.count, 1);
    assert_int_equal(out.packets.items[0].event, PACKET_INQUIRY);
    assert_int_equal(out.packets.items[0].peer, PEER);
    outbox_free(&out);
}

static Wire__Reply reply_to_probe(uint32_t serial)
{
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.transmission = serial;
    return reply;
}

/* The shard holds the request `held`, and no other. */
static bool shows_loss(const window *flight, uint32_t serial, uint64_t held, uint32_t mark)
{
    Wire__Reply reply = reply_to_probe(serial);
    packet received = {.frames = {{NULL, &held, sizeof held}}, .frame_count = 1};
    return window_has_lost(flight, &reply, &received, ID, mark);
}

static void it_is_full_at_either_limit(void **state)
{
    (void)state;
    window flight = {0};
    window_add(&flight, &limits, 2 * limits.bytes, 0);
    assert_false(window_has_room(&flight, &limits));
    window_remove(&flight, 1, 2 * limits.bytes);
    assert_false(window_is_waiting(&flight));
    for (size_t i = 0; i < limits.messages; i++)
        window_add(&flight, &limits, 1, 0);
    assert_false(window_has_room(&flight, &limits));
}

static void probes_back_off_and_new_messages_do_not_put_them_off(void **state)
{
    (void)state;
    window flight = {0};
    window_add(&flight, &limits, 1, 0);
    window_add(&flight, &limits, 1, limits.patience / 2);
    assert_int_equal(flight.probe_at, limits.patience);
    for (int factor = 2; factor <= 16; factor *= 2) {
        nanoseconds now = flight.probe_at;
        probe(&flight, now);
        assert_int_equal(flight.probe_at - now, MIN(factor, 8) * limits.patience);
    }
    assert_int_equal(flight.silence, 4);
    window_hear(&flight);
    assert_int_equal(flight.silence, 0);
}

static void only_a_later_probe_shows_a_loss_also_when_serials_wrap(void **state)
{
    (void)state;
    const uint32_t starts[] = {0, UINT32_MAX - 1};
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        window flight = {.probes = starts[i]};
        probe(&flight, 0);
        uint32_t earlier = flight.probes;
        uint32_t mark = window_add(&flight, &limits, 1, 0);
        probe(&flight, 0);
        assert_false(shows_loss(&flight, earlier, ID + 1, mark));
        assert_true(shows_loss(&flight, flight.probes, ID + 1, mark));
        assert_false(shows_loss(&flight, flight.probes, ID, mark));
        assert_false(shows_loss(&flight, flight.probes + 1, ID + 1, mark));
    }
}

static void repeats_back_off_until_the_window_advances(void **state)
{
    (void)state;
    window flight = {0};
    nanoseconds now = SECOND;
    for (int factor = 1; factor <= 16; factor *= 2) {
        assert_true(window_may_repeat(&flight, &limits, now));
        now += MIN(factor, 8) * limits.patience;
        assert_false(window_may_repeat(&flight, &limits, now - 1));
    }
    window_advance(&flight, &limits, now - 1);
    assert_true(window_may_repeat(&flight, &limits, now - 1));
}

static void a_draining_window_opens_when_a_later_probe_is_answered(void **state)
{
    (void)state;
    window flight = {0};
    probe(&flight, 0);
    Wire__Reply earlier = reply_to_probe(flight.probes);
    window_drain(&flight, SECOND);
    assert_true(window_is_waiting(&flight));
    probe(&flight, SECOND);
    assert_true(window_take_probe_reply(&flight, &earlier));
    assert_false(window_has_room(&flight, &limits));
    Wire__Reply later = reply_to_probe(flight.probes);
    assert_true(window_take_probe_reply(&flight, &later));
    assert_true(window_has_room(&flight, &limits));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_is_full_at_either_limit),
        cmocka_unit_test(probes_back_off_and_new_messages_do_not_put_them_off),
        cmocka_unit_test(only_a_later_probe_shows_a_loss_also_when_serials_wrap),
        cmocka_unit_test(repeats_back_off_until_the_window_advances),
        cmocka_unit_test(a_draining_window_opens_when_a_later_probe_is_answered),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
