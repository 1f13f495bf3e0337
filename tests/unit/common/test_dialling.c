/* Which address a link dials, and what it makes of hang-ups and noise. Both ends are in this
 * process. */
#include "common/naming/lookup.h"
#include "common/net/network.h"
#include "tests/support/process.h"

#include <netdb.h>
#include <poll.h>
#include <unistd.h>
#include <zmq.h>

static atomic_bool name_server_is_silent;
static atomic_int lookups_begun, lookups_ended;
static const char *_Atomic nomad; /* the address of that name, or NULL for none */

/* NOLINTBEGIN(*reserved-identifier,cert-dcl*): the linker chooses these names */
int __real_getaddrinfo(const char *host, const char *port, const struct addrinfo *hints,
                       struct addrinfo **found);
int __wrap_getaddrinfo(const char *host, const char *port, const struct addrinfo *hints,
                       struct addrinfo **found);

/* The name "twin" has two addresses, and "nomad" one at most. */
int __wrap_getaddrinfo(const char *host, const char *port, const struct addrinfo *hints,
                       struct addrinfo **found)
{
    bool is_twin = strcmp(host, "twin") == 0;
    if (!is_twin && strcmp(host, "nomad") != 0)
        return __real_getaddrinfo(host, port, hints, found);
    lookups_begun++;
    while (name_server_is_silent)
        poll(NULL, 0, 1);
    const char *first = is_twin ? "127.0.0.1" : nomad;
    int problem = first != NULL ? __real_getaddrinfo(first, port, hints, found) : EAI_NONAME;
    if (problem == 0 && is_twin)
        problem = __real_getaddrinfo("127.0.0.2", port, hints, &(*found)->ai_next);
    lookups_ended++;
    return problem;
}
/* NOLINTEND(*reserved-identifier,cert-dcl*) */

enum { A_SERVER = 1 };

static const security secure = {.level = SECURITY_ENCRYPTED, .secret = {{1}}};
static outbox out;
static network *dialler, *listener;
static endpoint at;
static char name[ADDRESS_SIZE];
static int closings, refusals; /* that the dialler has been told of */
static packet_event naming;    /* the last that it has been told of a name */

#define until(condition)                                                                           \
    for (nanoseconds since = clock_now(); !(condition); poll(NULL, 0, 5))                          \
    assert_true(clock_now() - since < PATIENCE_SECONDS * SECOND)

static int set_up(void **state)
{
    (void)state;
    setenv("CORF_TRANSPORT", "tcp", 1);
    out = (outbox){.pool = buffer_pool_new(0)};
    listener = NULL;
    closings = refusals = 0;
    lookups_begun = 0;
    lookups_ended = 0;
    naming = PACKET_MESSAGE;
    nomad = "127.0.0.1";
    assert_int_equal(address_resolve(&(address){.host = "127.0.0.1"}, &at), CORF_OK);
    return network_new(out.pool, &secure, &dialler);
}

static int tear_down(void **state)
{
    (void)state;
    network_free(dialler, 0);
    name_server_is_silent = false;
    until(lookups_ended == lookups_begun);
    network_free(listener, 0);
    outbox_free(&out);
    buffer_pool_free(out.pool);
    return 0;
}

static void call_it(const char *host)
{
    snprintf(name, sizeof name, "%s:%u", host, endpoint_address(&at).port);
}

static void start_listener(void)
{
    assert_int_equal(network_new(out.pool, &secure, &listener), CORF_OK);
    assert_int_equal(network_listen(listener, &at, false), CORF_OK);
}

static void say(peer_id peer, char letter)
{
    packet sent = {.peer = peer, .address = name, .header = slice_copy(out.pool, &letter, 1)};
    outbox_post(&out, &sent);
    packet_drop(&sent);
    network_send(dialler, &out);
}

static bool listener_hears(char letter)
{
    bool heard = false;
    network_check(listener);
    for (packet received; network_receive(listener, &received); packet_drop(&received))
        heard |= *(const char *)received.header.data == letter;
    return heard;
}

static void take_news(void)
{
    network_check(dialler);
    for (packet received; network_receive(dialler, &received); packet_drop(&received)) {
        closings += received.event == PACKET_CLOSED;
        refusals += received.event == PACKET_MESSAGE;
        if (received.event >= PACKET_RESOLVING && received.event <= PACKET_UNRESOLVED)
            naming = received.event;
    }
}

/* Says the first thing to the coordinator, and takes no news of the connection. */
static void begin_saying(char letter)
{
    say(PEER_COORDINATOR, letter);
    for (packet received = {0}; received.event != PACKET_RESOLVED;) {
        until((network_check(dialler), network_receive(dialler, &received)));
        packet_drop(&received);
    }
}

static void repeat_until_heard(peer_id peer, char letter)
{
    until((say(peer, letter), take_news(), listener_hears(letter)));
}

/* Past the time for which a link tries its first address. */
static void outwait_patience(void)
{
    poll(NULL, 0, 450);
}

static void a_link_that_is_given_to_another_server_dials_the_first_address_again(void **state)
{
    (void)state;
    start_listener();
    call_it("twin");
    repeat_until_heard(A_SERVER, 'a');
    outbox_hang_up(&out, A_SERVER);
    repeat_until_heard(A_SERVER, 'b');
}

static void the_coordinator_is_sought_at_the_next_address_soon(void **state)
{
    (void)state;
    assert_int_equal(address_resolve(&(address){.host = "127.0.0.2"}, &at), CORF_OK);
    start_listener();
    call_it("twin");
    begin_saying('a');
    outwait_patience();
    say(PEER_COORDINATOR, 'b');
    until(listener_hears('b'));
}

static void a_connection_that_is_noticed_late_is_kept(void **state)
{
    (void)state;
    start_listener();
    call_it("twin");
    begin_saying('a');
    until(listener_hears('a'));
    outwait_patience();
    say(PEER_COORDINATOR, 'b');
    until(listener_hears('b'));
}

static void a_silent_name_server_holds_up_only_the_peers_that_need_it(void **state)
{
    (void)state;
    start_listener();
    name_server_is_silent = true;
    call_it("nomad");
    say(A_SERVER, 'a');
    say(A_SERVER + 1, 'a');
    call_it("127.0.0.1");
    repeat_until_heard(PEER_COORDINATOR, 'b');
    assert_int_equal(naming, PACKET_RESOLVING);
    name_server_is_silent = false;
    until((take_news(), listener_hears('a')));
    assert_int_equal(lookups_begun, 1);
}

static void the_last_address_serves_while_the_name_server_is_silent(void **state)
{
    (void)state;
    start_listener();
    call_it("nomad");
    repeat_until_heard(PEER_COORDINATOR, 'a');
    name_server_is_silent = true;
    network_free(listener, 0);
    until((say(PEER_COORDINATOR, 'b'), take_news(), lookups_begun > lookups_ended));
    start_listener();
    repeat_until_heard(PEER_COORDINATOR, 'c');
}

static void a_wait_for_a_name_ends_at_its_deadline(void **state)
{
    (void)state;
    name_server_is_silent = true;
    assert_int_equal(lookup_within(&(address){.host = "nomad"}, MILLISECOND, &at),
                     CORF_UNAVAILABLE);
    assert_contains(error_text(), "no name server has answered");
    until(lookups_begun == 1);
}

static void a_name_is_followed_as_it_appears_and_moves(void **state)
{
    (void)state;
    start_listener();
    call_it("nomad");
    nomad = NULL;
    until((say(A_SERVER, 'a'), take_news(), naming == PACKET_UNRESOLVED));
    nomad = "127.0.0.2";
    until((say(A_SERVER, 'a'), take_news(), naming == PACKET_RESOLVED));
    nomad = "127.0.0.1";
    repeat_until_heard(A_SERVER, 'b');
}

static void a_broken_connection_is_first_made_again_where_it_was(void **state)
{
    (void)state;
    start_listener();
    call_it("twin");
    begin_saying('a');
    until(listener_hears('a'));
    outwait_patience();
    network_free(listener, 0);
    until((take_news(), closings > 0));
    say(PEER_COORDINATOR, 'b');
    start_listener();
    until(listener_hears('b'));
}

/* As a proxy does while there is nothing behind it. */
static void hang_up_on_callers(int count)
{
    int proxy = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    setsockopt(proxy, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    assert_int_equal(bind(proxy, &at.any, sizeof at.v4), 0);
    assert_int_equal(listen(proxy, 1), 0);
    assert_int_equal(getsockname(proxy, &at.any, &(socklen_t){sizeof at}), 0);
    call_it("127.0.0.1");
    say(PEER_COORDINATOR, 'a');
    for (int caller; count-- > 0; close(caller))
        until((caller = accept4(proxy, NULL, NULL, SOCK_CLOEXEC)) >= 0 &&
              poll(&(struct pollfd){caller, POLLIN, 0}, 1, PATIENCE_SECONDS * 1000) == 1);
    close(proxy);
}

static void hang_ups_from_before_the_coordinator_came_are_no_refusal(void **state)
{
    (void)state;
    hang_up_on_callers(5);
    start_listener();
    repeat_until_heard(PEER_COORDINATOR, 'b');
    assert_true(closings >= 5);
    assert_int_equal(refusals, 0);
}

/* The transport drops these itself, as Corf never chooses a routing id. */
static void a_flood_of_useless_messages_gives_the_owner_its_turns(void **state)
{
    (void)state;
    assert_int_equal(network_new(out.pool, &(security){0}, &listener), CORF_OK);
    assert_int_equal(network_listen(listener, &at, false), CORF_OK);
    call_it("tcp://127.0.0.1");
    void *context = zmq_ctx_new();
    void *babbler = zmq_socket(context, ZMQ_DEALER);
    zmq_setsockopt(babbler, ZMQ_ROUTING_ID, "me", 2);
    zmq_setsockopt(babbler, ZMQ_LINGER, &(int){0}, sizeof(int));
    assert_int_equal(zmq_connect(babbler, name), 0);
    for (int i = 0; i < 500; i++)
        assert_int_equal(zmq_send(babbler, "", 0, 0), 0);
    packet received;
    until((network_check(listener), network_receive(listener, &received)));
    assert_int_equal(received.event, PACKET_NOISE);
    zmq_close(babbler);
    zmq_ctx_term(context);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_link_that_is_given_to_another_server_dials_the_first_address_again),
        TEST(the_coordinator_is_sought_at_the_next_address_soon),
        TEST(a_connection_that_is_noticed_late_is_kept),
        TEST(a_silent_name_server_holds_up_only_the_peers_that_need_it),
        TEST(the_last_address_serves_while_the_name_server_is_silent),
        TEST(a_wait_for_a_name_ends_at_its_deadline),
        TEST(a_name_is_followed_as_it_appears_and_moves),
        TEST(a_broken_connection_is_first_made_again_where_it_was),
        TEST(hang_ups_from_before_the_coordinator_came_are_no_refusal),
        TEST(a_flood_of_useless_messages_gives_the_owner_its_turns),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
