/* The rings, and networks that find each other through them. */
#include "tests/support/testing.h"

#include "common/base/hash.h"
#include "common/net/network.h"
#include "common/net/spin.h"
#include "common/transport/forking.h"
#include "common/transport/shm.h"
#include "common/transport/shm_ring.h"
#include "common/transport/shm_socket.h"

#include <errno.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static buffer_pool *pool;

static uint64_t below(uint64_t *state, uint64_t limit)
{
    return hash_key(++*state) % limit;
}

static slice make_slice(uint64_t *state, size_t least, size_t most)
{
    size_t size = least + below(state, 1 + (most >> below(state, 20)));
    buffer *memory = buffer_take(pool, size + sizeof(uint64_t));
    for (size_t i = 0; i * sizeof(uint64_t) < size; i++)
        ((uint64_t *)memory->data)[i] = *state << 32 | i;
    return (slice){memory, memory->data, size};
}

/* Its parts have up to about `most` bytes, but mostly far fewer. A header is never empty. */
static packet packet_numbered(uint64_t number, size_t most)
{
    uint64_t state = number << 8;
    packet made = {.header = make_slice(&state, 1, most), .frame_count = number % (MAX_FRAMES + 1)};
    for (size_t i = 0; i < made.frame_count; i++)
        made.frames[i] = make_slice(&state, 0, most);
    return made;
}

static void assert_same_bytes(slice found, slice expected)
{
    assert_int_equal(found.size, expected.size);
    assert_int_equal(memcmp(found.data, expected.data, found.size), 0);
}

/* Drops the packet. */
static void assert_is_number(packet *found, uint64_t number, size_t most)
{
    packet expected = packet_numbered(number, most);
    assert_same_bytes(found->header, expected.header);
    assert_int_equal(found->frame_count, expected.frame_count);
    for (size_t i = 0; i < expected.frame_count; i++)
        assert_same_bytes(found->frames[i], expected.frames[i]);
    packet_drop(&expected);
    packet_drop(found);
}

/* ---- A ring ---- */

static shm_ring ring;

static void pass_packets(uint64_t count, size_t most, uint64_t longest_turn)
{
    memset(&ring, 0, sizeof ring);
    shm_end writer = {.ring = &ring};
    shm_end reader = {.ring = &ring};
    uint64_t state = 0;
    uint64_t written = 0;
    packet sent = packet_numbered(0, most);
    for (uint64_t read = 0; read < count;) {
        for (uint64_t turn = 1 + below(&state, longest_turn); turn > 0; turn--)
            if (written < count && shm_ring_write(&writer, &sent)) {
                packet_drop(&sent);
                sent = packet_numbered(++written, most);
            }
        packet received;
        for (uint64_t turn = 1 + below(&state, longest_turn); turn > 0; turn--)
            if (shm_ring_read(&reader, pool, &received))
                assert_is_number(&received, read++, most);
        assert_false(reader.broken || writer.broken);
    }
    packet_drop(&sent);
}

static void packets_of_any_size_arrive_whole_and_in_order(void **state)
{
    (void)state;
    pass_packets(300, (size_t)3 * SHM_RING_BYTES, 8);
    pass_packets(5000, 20000, 40);
}

static void small_packets_touch_only_the_start_of_a_ring(void **state)
{
    (void)state;
    pass_packets(10000, 256, 1);
    assert_true(ring.written > (uint64_t)4 * SHM_RING_BYTES);
    for (size_t i = SHM_RING_BYTES / 8; i < SHM_RING_BYTES; i++)
        assert_int_equal(ring.bytes[i], 0);
}

static void assert_breaks(shm_preamble preamble, uint64_t written)
{
    memset(&ring, 0, sizeof ring);
    memcpy(ring.bytes, &preamble, sizeof preamble);
    ring.written = written;
    static shm_loan_area area;
    shm_end reader = {.ring = &ring, .loans.area = &area};
    assert_false(shm_ring_read(&reader, pool, &(packet){0}));
    assert_true(reader.broken);
    shm_ring_abandon(&reader);
}

static void nonsense_in_a_ring_breaks_it(void **state)
{
    (void)state;
    assert_breaks((shm_preamble){.header = 1}, SHM_RING_BYTES + 1);
    assert_breaks((shm_preamble){.header = 1}, UINT64_MAX);
    assert_breaks((shm_preamble){.header = UINT32_MAX}, SHM_LINE);
    assert_breaks((shm_preamble){.filler = SHM_RING_BYTES}, SHM_LINE);
    assert_breaks((shm_preamble){.frame_count = MAX_FRAMES + 1}, SHM_LINE);
    assert_breaks((shm_preamble){.frame_count = 1, .frames = {MAX_FRAME_BYTES + 1}}, SHM_LINE);
    assert_breaks((shm_preamble){.loan = 1}, SHM_LINE);
    assert_breaks((shm_preamble){.frame_count = 1, .loan = SHM_LOAN_SLOTS + 1}, SHM_LINE);
    assert_breaks((shm_preamble){.frame_count = 1, .frames = {SHM_LOAN_BYTES + 1}, .loan = 1},
                  SHM_LINE);

    ring.taken = 1; /* more than was ever written */
    shm_end writer = {.ring = &ring};
    assert_false(shm_ring_write(&writer, &(packet){0}));
    assert_true(writer.broken);
}

/* ---- Networks ---- */

enum { LARGE = 2 * SHM_RING_BYTES, SOME_USER = 65534 };
enum { SMALL = 4 }; /* the number of a packet that fits a ring */

static char listening_at[ADDRESS_SIZE];
static security trusted;

static network *open_network(void)
{
    network *made;
    assert_int_equal(network_new(pool, &trusted, &made), CORF_OK);
    return made;
}

static network *open_listener(void)
{
    network *made = open_network();
    address wanted;
    endpoint at;
    assert_int_equal(address_parse("127.0.0.1:0", &wanted), CORF_OK);
    assert_int_equal(address_resolve(&wanted, &at), CORF_OK);
    assert_int_equal(network_listen(made, &at, false), CORF_OK);
    snprintf(listening_at, sizeof listening_at, "127.0.0.1:%d", endpoint_address(&at).port);
    return made;
}

static void send_number(network *from, peer_id to, uint64_t number)
{
    outbox out = {.pool = pool};
    packet sent = packet_numbered(number, LARGE);
    sent.peer = to;
    sent.address = listening_at;
    outbox_post(&out, &sent);
    packet_drop(&sent);
    network_send(from, &out);
    outbox_free(&out);
}

/* Returns the sender. Meanwhile `other`, if any, gets to send what its ring had no room for. */
static peer_id await_number(network *at, network *other, uint64_t number)
{
    nanoseconds deadline = clock_now() + 20 * SECOND;
    packet received;
    while (!network_receive(at, &received)) {
        assert_true(clock_now() < deadline);
        if (other != NULL)
            assert_false(network_receive(other, &received));
        network_wait(at, other != NULL ? clock_now() + MILLISECOND : deadline, NULL);
    }
    peer_id sender = received.peer;
    assert_is_number(&received, number, LARGE);
    return sender;
}

static size_t count_mappings(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    size_t count = 0;
    for (char line[512]; fgets(line, sizeof line, maps) != NULL;)
        count += strstr(line, "corf-rings") != NULL;
    fclose(maps);
    return count;
}

/* Returns how many mappings the two had. */
static size_t converse(network *server)
{
    network *client = open_network();
    for (uint64_t number = 0; number < 40; number++)
        send_number(client, 1, number);
    peer_id caller = await_number(server, client, 0);
    for (uint64_t number = 1; number < 40; number++)
        assert_int_equal(await_number(server, client, number), caller);
    for (uint64_t number = 0; number < 40; number++)
        send_number(server, caller, number + 100);
    for (uint64_t number = 0; number < 40; number++)
        assert_int_equal(await_number(client, server, number + 100), 1);
    size_t count = count_mappings();
    network_free(client, 0);
    network_free(server, 0);
    assert_int_equal(count_mappings(), 0);
    return count;
}

static void neighbours_share_memory_unless_either_is_told_not_to(void **state)
{
    (void)state;
    assert_int_equal(converse(open_listener()), 2);

    network *willing = open_listener();
    setenv("CORF_TRANSPORT", "TCP", 1);
    assert_int_equal(converse(willing), 0);

    network *unwilling = open_listener();
    setenv("CORF_TRANSPORT", "pigeon", 1);
    assert_int_equal(network_new(pool, &trusted, &(network *){NULL}), CORF_INVALID);
    assert_contains(error_text(), "CORF_TRANSPORT takes auto or tcp, not 'pigeon'");
    unsetenv("CORF_TRANSPORT");
    assert_int_equal(converse(unwilling), 0);
}

static void only_the_same_secret_shares_memory(void **state)
{
    (void)state;
    trusted = (security){.level = SECURITY_ENCRYPTED, .secret = {{1}}};
    assert_int_equal(converse(open_listener()), 2);

    network *server = open_listener();
    trusted = (security){0};
    network *stranger = open_network();
    send_number(stranger, 1, 0);
    assert_int_equal(count_mappings(), 1);
    for (nanoseconds deadline = clock_now() + 20 * SECOND; count_mappings() > 0;) {
        assert_true(clock_now() < deadline);
        network_check(server);
        assert_false(network_receive(server, &(packet){0}));
        network_check(stranger);
        assert_false(network_receive(stranger, &(packet){0}));
    }
    send_number(stranger, 1, 1);
    assert_int_equal(count_mappings(), 0);
    network_free(stranger, 0);
    network_free(server, 0);
}

static void a_busy_connection_does_not_hide_a_new_one(void **state)
{
    (void)state;
    network *server = open_listener();
    network *busy = open_network();
    network *newcomer = open_network();
    send_number(busy, 1, SMALL);
    peer_id known = await_number(server, busy, SMALL);
    send_number(newcomer, 1, SMALL);
    packet received = {.peer = known};
    for (int turns = 0; received.peer == known; turns++) {
        assert_true(turns < 1000);
        send_number(busy, 1, SMALL);
        assert_true(network_receive(server, &received));
        packet_drop(&received);
    }
    network_free(newcomer, 0);
    network_free(busy, 0);
    network_free(server, 0);
}

static void a_busy_connection_does_not_keep_an_ended_one_open(void **state)
{
    (void)state;
    network *server = open_listener();
    network *busy = open_network();
    network *leaving = open_network();
    send_number(busy, 1, SMALL);
    await_number(server, busy, SMALL);
    send_number(leaving, 1, SMALL);
    await_number(server, leaving, SMALL);
    network_free(leaving, 0);
    assert_int_equal(count_mappings(), 3);
    for (int turns = 0; count_mappings() > 2; turns++) {
        assert_true(turns < 200);
        send_number(busy, 1, SMALL);
        packet received;
        assert_true(network_receive(server, &received));
        packet_drop(&received);
    }
    network_free(busy, 0);
    network_free(server, 0);
}

typedef struct lending {
    network *server, *client;
    peer_id caller;
} lending;

static lending begin_lending(bool borrows)
{
    lending made = {open_listener(), open_network(), 0};
    if (borrows)
        network_borrow(made.client);
    send_number(made.client, 1, SMALL);
    made.caller = await_number(made.server, NULL, SMALL);
    return made;
}

/* Returns where the server has put the frame, or NULL if it got no loan. */
static uint8_t *send_on_loan(const lending *self, uint8_t byte)
{
    packet sent = {.peer = self->caller,
                   .frames = {network_lend(self->server, self->caller, SHM_LOAN_BYTES)},
                   .frame_count = 1};
    uint8_t *bytes = (uint8_t *)sent.frames[0].data;
    if (bytes == NULL)
        return NULL;
    memset(bytes, byte, SHM_LOAN_BYTES);
    sent.header = slice_copy(pool, "", 1);
    outbox out = {.pool = pool};
    outbox_post(&out, &sent);
    packet_drop(&sent);
    network_send(self->server, &out);
    outbox_free(&out);
    return bytes;
}

static uint8_t last_byte(const packet *received)
{
    assert_int_equal(received->frames[0].size, SHM_LOAN_BYTES);
    return ((const uint8_t *)received->frames[0].data)[SHM_LOAN_BYTES - 1];
}

static void a_frame_on_loan_is_not_copied_and_outlives_its_connection(void **state)
{
    (void)state;
    lending pair = begin_lending(true);
    uint8_t *lent = send_on_loan(&pair, 1);
    packet received;
    assert_true(network_receive(pair.client, &received));
    assert_int_equal(last_byte(&received), 1);
    lent[SHM_LOAN_BYTES - 1] = 2;
    network_free(pair.client, 0);
    network_free(pair.server, 0);
    assert_int_equal(last_byte(&received), 2);
    packet_drop(&received);
    assert_int_equal(count_mappings(), 0);
}

static void frames_that_are_kept_neither_change_nor_use_up_the_slots(void **state)
{
    (void)state;
    lending pair = begin_lending(true);
    packet kept[3 * SHM_LOAN_SLOTS];
    for (size_t i = 0; i < COUNT_OF(kept); i++) {
        assert_non_null(send_on_loan(&pair, i));
        assert_true(network_receive(pair.client, &kept[i]));
    }
    for (size_t i = 0; i < COUNT_OF(kept); i++) {
        assert_int_equal(last_byte(&kept[i]), i);
        packet_drop(&kept[i]);
    }
    /* All slots are free again, and those that are unread are not. */
    for (size_t i = 0; i < SHM_LOAN_SLOTS; i++)
        assert_non_null(send_on_loan(&pair, i));
    assert_null(send_on_loan(&pair, 0));
    network_free(pair.client, 0);
    network_free(pair.server, 0);
    assert_int_equal(count_mappings(), 0);
}

static void a_network_that_does_not_borrow_hangs_up_on_a_loan(void **state)
{
    (void)state;
    lending pair = begin_lending(false);
    assert_null(network_lend(pair.client, 1, SHM_LOAN_BYTES).owner);
    assert_non_null(send_on_loan(&pair, 1));
    assert_false(network_receive(pair.client, &(packet){0}));
    assert_int_equal(count_mappings(), 1);
    network_free(pair.client, 0);
    network_free(pair.server, 0);
}

/* The client is a bare transport, which hears no bell and can be asked what a poll finds. */
static void exchange(transport *client, resolver *names, network *server, peer_id link)
{
    packet sent = packet_numbered(SMALL, LARGE);
    sent.peer = link;
    sent.address = listening_at;
    assert_true(resolver_admit(names, &sent));
    assert_true(client->send(client, &sent));
    packet_drop(&sent);
    peer_id caller = await_number(server, NULL, SMALL);
    packet received;
    assert_false(client->receive(client, &received));
    assert_false(client->poll(client, true));
    send_number(server, caller, SMALL);
    assert_true(client->poll(client, true));
    assert_true(client->receive(client, &received));
    assert_is_number(&received, SMALL, LARGE);
}

static void the_latest_connection_needs_no_bell_among_many_quiet_ones(void **state)
{
    (void)state;
    network *server = open_listener();
    int epoll = epoll_create1(EPOLL_CLOEXEC);
    transport *client;
    resolver *names = resolver_new(-1);
    assert_int_equal(transport_shm(pool, &trusted, names, epoll, &client), CORF_OK);
    for (peer_id link = 1; link <= 20; link++)
        exchange(client, names, server, link);
    exchange(client, names, server, 1);
    client->free(client, 0);
    resolver_free(names);
    close(epoll);
    network_free(server, 0);
}

typedef struct shortage {
    struct rlimit before;
    LIST(int) fillers;
} shortage;

static shortage use_up_descriptors(void)
{
    shortage made = {0};
    getrlimit(RLIMIT_NOFILE, &made.before);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){256, made.before.rlim_max}), 0);
    for (int filler; (filler = dup(STDERR_FILENO)) >= 0;)
        assert_true(list_push(&made.fillers, filler));
    assert_int_equal(errno, EMFILE);
    return made;
}

static void end_shortage(shortage *ended)
{
    EACH (filler, &ended->fillers)
        close(*filler);
    free(ended->fillers.items);
    setrlimit(RLIMIT_NOFILE, &ended->before);
}

static void a_caller_is_taken_once_there_are_descriptors_again(void **state)
{
    (void)state;
    network *server = open_listener();
    network *client = open_network();
    send_number(client, 1, SMALL);
    shortage short_of = use_up_descriptors();
    network_check(server);
    bool received = network_receive(server, &(packet){0});
    end_shortage(&short_of);
    assert_false(received);
    await_number(server, client, SMALL);
    assert_int_equal(count_mappings(), 2);
    network_free(client, 0);
    network_free(server, 0);
}

static int count_sockets(void)
{
    int count = 0;
    for (int descriptor = 0; descriptor < 256; descriptor++)
        count += shm_socket_is_one(descriptor);
    return count;
}

static int count_sockets_of_a_child(void)
{
    pid_t child = fork();
    if (child == 0)
        _exit(count_sockets());
    int status;
    return waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

static void a_child_holds_no_connection_even_at_the_limit_of_descriptors(void **state)
{
    (void)state;
    network *server = open_listener();
    network *client = open_network();
    send_number(client, 1, SMALL);
    await_number(server, client, SMALL);
    assert_int_equal(forking_guard(client, &(endpoint){0}), CORF_OK); /* as for a coordinator */
    assert_int_equal(count_sockets(), 3);
    assert_int_equal(count_sockets_of_a_child(), 0);
    shortage short_of = use_up_descriptors();
    int held = count_sockets_of_a_child();
    end_shortage(&short_of);
    assert_int_equal(held, 0);
    network_free(client, 0);
    network_free(server, 0);
}

/* It sends some packets, and then waits to be killed. */
static pid_t start_sender(uid_t user)
{
    pid_t child = fork();
    if (child != 0)
        return child;
    alarm(60);
    if (setuid(user) != 0)
        _exit(1);
    network *client = open_network();
    for (uint64_t number = 0; number < 40; number++)
        send_number(client, 1, number);
    for (;; network_wait(client, NEVER, NULL))
        network_receive(client, &(packet){0});
}

static void end_sender(pid_t child)
{
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
}

static void a_killed_sender_leaves_nothing_behind(void **state)
{
    (void)state;
    network *server = open_listener();
    pid_t child = start_sender(getuid());
    for (uint64_t number = 0; number < 10; number++)
        await_number(server, NULL, number);
    assert_int_equal(count_mappings(), 1);
    end_sender(child);
    nanoseconds deadline = clock_now() + 20 * SECOND;
    packet received;
    for (uint64_t number = 10; count_mappings() > 0; network_check(server)) {
        assert_true(clock_now() < deadline);
        if (network_receive(server, &received))
            assert_is_number(&received, number++, LARGE);
    }
    network_free(server, 0);
}

static void another_user_is_left_to_tcp(void **state)
{
    (void)state;
    if (getuid() != 0)
        skip();
    trusted = (security){.insecure = true};
    network *server = open_listener();
    pid_t child = start_sender(SOME_USER);
    await_number(server, NULL, 0);
    assert_int_equal(count_mappings(), 0);
    end_sender(child);
    network_free(server, 0);
    trusted = (security){0};
}

/* ---- Spinning ---- */

/* Returns whether the wait began by looking. */
static bool wait_for(spinner *self, nanoseconds *now, nanoseconds time)
{
    bool looks = spin_begin(self, *now, NEVER);
    spin_end(self, *now += time);
    return looks;
}

static void only_short_waits_lead_to_looking(void **state)
{
    (void)state;
    spinner self = {0};
    nanoseconds now = SECOND;
    assert_false(wait_for(&self, &now, MILLISECOND / 10));
    for (int i = 0; i < 100; i++)
        assert_true(wait_for(&self, &now, MILLISECOND / 10));
    assert_false(spin_begin(&self, now, now));
    assert_true(spin_begin(&self, now, NEVER));
    assert_false(spin_begin(&(spinner){.off = true, .credit = self.credit}, now, NEVER));
    for (int i = 0; i < 5; i++)
        wait_for(&self, &now, SECOND);
    for (int beats = 0; beats < 100; beats++) { /* an idle member's, each answered at once */
        assert_false(wait_for(&self, &now, MILLISECOND / 10));
        assert_false(wait_for(&self, &now, SECOND));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(packets_of_any_size_arrive_whole_and_in_order),
        cmocka_unit_test(small_packets_touch_only_the_start_of_a_ring),
        cmocka_unit_test(nonsense_in_a_ring_breaks_it),
        cmocka_unit_test(neighbours_share_memory_unless_either_is_told_not_to),
        cmocka_unit_test(only_the_same_secret_shares_memory),
        cmocka_unit_test(a_busy_connection_does_not_hide_a_new_one),
        cmocka_unit_test(a_busy_connection_does_not_keep_an_ended_one_open),
        cmocka_unit_test(a_frame_on_loan_is_not_copied_and_outlives_its_connection),
        cmocka_unit_test(frames_that_are_kept_neither_change_nor_use_up_the_slots),
        cmocka_unit_test(a_network_that_does_not_borrow_hangs_up_on_a_loan),
        cmocka_unit_test(the_latest_connection_needs_no_bell_among_many_quiet_ones),
        cmocka_unit_test(a_caller_is_taken_once_there_are_descriptors_again),
        cmocka_unit_test(a_child_holds_no_connection_even_at_the_limit_of_descriptors),
        cmocka_unit_test(a_killed_sender_leaves_nothing_behind),
        cmocka_unit_test(another_user_is_left_to_tcp),
        cmocka_unit_test(only_short_waits_lead_to_looking),
    };
    unsetenv("CORF_TRANSPORT");
    pool = buffer_pool_new(16 * MIB);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    buffer_pool_free(pool);
    return failures;
}
