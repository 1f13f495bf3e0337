/* Without a secret, only the same user gets in. Only root can run these tests. */
#include "common/auth/same_user.h"
#include "common/auth/tcp_owner.h"
#include "common/net/network.h"
#include "tests/support/checks.h"
#include "tests/support/hosts.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

enum { ROOT = 0, ALICE = 61001, BOB = 61002 };

static bool forbids_netlink;

/* NOLINTBEGIN(*reserved-identifier,cert-dcl*): the linker chooses these names */
int __real_socket(int family, int type, int protocol);
int __wrap_socket(int family, int type, int protocol);

int __wrap_socket(int family, int type, int protocol)
{
    if (family != AF_NETLINK || !forbids_netlink)
        return __real_socket(family, type, protocol);
    errno = EAFNOSUPPORT;
    return -1;
}
/* NOLINTEND(*reserved-identifier,cert-dcl*) */

/* That user keeps the right to read files, wherever the programs have been built. */
static const char *as(int user)
{
    static char words[128];
    snprintf(words, sizeof words,
             "setpriv --reuid=%d --inh-caps=+dac_override --ambient-caps=+dac_override", user);
    return words;
}

static void start_job_of(int user, const char *options)
{
    snprintf(cluster.launcher, sizeof cluster.launcher, "%s", as(user));
    start_coordinator(1, options);
    start_server(0);
    assert_ends(start_trainer(CORF_SYNC, 0, "--steps 2"), 0, "finished");
    cluster.launcher[0] = '\0';
}

static void another_user_is_refused_and_told_why(void)
{
    start_job_of(ROOT, "");
    assert_ends(shell("%s corf dump counters - --format csv", as(BOB)), 1,
                "admits only its own user, 0, and not user 61002");
    assert_ends(shell("%s corf stop", as(BOB)), 1, "admits only its own user");
    assert_ends(shell("%s corf-server", as(BOB)), 1, "admits only its own user");
    await(process_has_said(cluster.coordinator, "refused a connection"));
    assert_int_equal(count_listed("servers"), 1);
}

static void the_same_user_needs_nothing_from_any_shell(void)
{
    start_job_of(ALICE, "");
    assert_ends(shell("HOME=/nowhere TMPDIR=/nowhere %s corf status", as(ALICE)), 0, "server-0");
}

static void insecure_admits_others_who_say_so_too(void)
{
    setenv("CORF_INSECURE", "1", 1);
    start_job_of(ALICE, "");
    unsetenv("CORF_INSECURE");
    assert_ends(shell("%s corf status", as(BOB)), 1, "it belongs to another user, 61001");
    assert_ends(shell("%s corf dump counters - --format csv --insecure", as(BOB)), 0, ",2.0");
}

static void a_secret_admits_whoever_has_it(void)
{
    char path[512];
    snprintf(path, sizeof path, "%s/secret", cluster.folder);
    assert_ends(shell("corf secret secret"), 0, "");
    setenv("CORF_SECRET_FILE", path, 1);
    start_job_of(ALICE, "");
    assert_ends(shell("%s corf dump counters - --format csv", as(BOB)), 0, ",2.0");
    unsetenv("CORF_SECRET_FILE");
}

static bool has_answer(network *net, failure *answer)
{
    network_check(net);
    packet received;
    if (!network_receive(net, &received))
        return false;
    arena memory;
    arena_init(&memory);
    const Wire__Envelope *envelope;
    assert_ok(wire_open(&memory, &received, &envelope));
    if (envelope->body_case == WIRE__ENVELOPE__BODY_REFUSAL)
        failure_keep(answer, wire_raise(envelope->refusal));
    arena_free(&memory);
    packet_drop(&received);
    return true;
}

/* The port is dialled directly, as by someone who has not asked the coordinator for the way. */
static void a_server_checks_its_callers_itself(void)
{
    start_job_of(ALICE, "");
    process *report = shell("%s corf status --json", as(ALICE));
    char server[64];
    snprintf(server, sizeof server, "127.0.0.1:%ld",
             process_await_number(report, "\"address\": \"127.0.0.1:"));
    outbox out = {.pool = buffer_pool_new(0), .incarnation = 1};
    network *net;
    assert_ok(network_new(out.pool, &(security){0}, &net));
    Wire__RpcHeader ticket = WIRE__RPC_HEADER__INIT;
    Wire__Read read = WIRE__READ__INIT;
    read.rpc = &ticket;
    failure answer = {0};
    await((outbox_send(&out, &ENVELOPE(READ, read, &read), (packet){.peer = 1, .address = server}),
           network_send(net, &out), has_answer(net, &answer)));
    assert_int_equal(answer.status, CORF_DENIED);
    assert_contains(answer.text, "its own user, 61001, and not user 0");
    network_free(net, 0);
    outbox_free(&out);
    buffer_pool_free(out.pool);
}

static void assert_page_gives(int user, long port, const char *status)
{
    assert_ends(shell("%s bash -c 'exec 4<>/dev/tcp/127.0.0.1/%ld; "
                      "printf \"GET /status HTTP/1.0\\r\\n\\r\\n\" >&4; head -n 1 <&4'",
                      as(user), port),
                0, status);
}

static void the_pages_are_for_the_same_user_too(void)
{
    start_job_of(ALICE, "--http 127.0.0.1:0");
    long port = process_await_number(cluster.coordinator, "page is at http://127.0.0.1:");
    assert_page_gives(ALICE, port, " 200 ");
    assert_page_gives(BOB, port, " 403 ");
}

static endpoint endpoint_of(const char *host, uint16_t port)
{
    address wanted = {.port = port};
    snprintf(wanted.host, sizeof wanted.host, "%s", host);
    endpoint at;
    assert_ok(address_resolve(&wanted, &at));
    return at;
}

static void assert_owner_is_found(const char *listens_on, const char *dials)
{
    endpoint at = endpoint_of(listens_on, 0);
    int listener = socket(at.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_int_equal(bind(listener, &at.any, sizeof at), 0);
    assert_int_equal(listen(listener, 1), 0);
    assert_int_equal(getsockname(listener, &at.any, &(socklen_t){sizeof at}), 0);
    at = endpoint_of(dials, endpoint_address(&at).port);
    assert_int_equal(seteuid(BOB), 0);
    int caller = socket(at.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_int_equal(seteuid(ROOT), 0);
    assert_int_equal(connect(caller, &at.any, sizeof at), 0);
    int accepted = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    uid_t owner;
    assert_ok(tcp_owner_find(accepted, &owner));
    assert_int_equal(owner, BOB);
    close(caller); /* what is left of it in the table must not pass for root's */
    assert_int_equal(tcp_owner_find(accepted, &owner), CORF_UNAVAILABLE);
    assert_contains(error_text(), "not open");
    close(accepted);
    close(listener);
}

static void a_callers_user_is_found_with_netlink_or_without(void)
{
    bool has_ipv6 = process_wait(process_start("grep -q '^0*1 ' /proc/net/if_inet6")) == 0;
    for (int turn = 0; turn < 2; turn++) {
        forbids_netlink = turn == 0;
        assert_owner_is_found("127.0.0.1", "127.0.0.1");
        if (has_ipv6) {
            assert_owner_is_found("::1", "::1");
            assert_owner_is_found("127.0.0.1", "::ffff:127.0.0.1");
        }
    }
}

static void a_late_message_is_not_credited_to_the_next_caller_with_its_descriptor(void)
{
    enum { DESCRIPTOR = 7 };
    const peer_id gone = PEER_ACCEPTED, next = PEER_ACCEPTED + 1;
    same_user_filter known = {0};
    uint64_t stamp_of_gone = known.closings;
    same_user_note_closing(&known, DESCRIPTOR);
    uint64_t stamp_of_next = known.closings;
    same_user_note_closing(&known, DESCRIPTOR + 1);
    assert_false(same_user_admit(&known, gone, DESCRIPTOR, stamp_of_gone));
    assert_true(same_user_admit(&known, next, DESCRIPTOR, stamp_of_next));
    assert_true(same_user_is_admitted(&known, next, DESCRIPTOR, stamp_of_next));
    assert_false(same_user_is_admitted(&known, gone, DESCRIPTOR, stamp_of_gone));
    same_user_free(&known);
}

int main(int argc, char **argv)
{
    char trial[256];
    snprintf(trial, sizeof trial, "%s true", as(ALICE));
    if (system(trial) != 0) /* NOLINT(cert-env33-c) */
        return EXIT_SKIPPED;
    const scenario scenarios[] = {
        ONCE(another_user_is_refused_and_told_why),
        ONCE(the_same_user_needs_nothing_from_any_shell),
        ONCE(insecure_admits_others_who_say_so_too),
        ONCE(a_secret_admits_whoever_has_it),
        ONCE(a_server_checks_its_callers_itself),
        ONCE(the_pages_are_for_the_same_user_too),
        ONCE(a_callers_user_is_found_with_netlink_or_without),
        ONCE(a_late_message_is_not_credited_to_the_next_caller_with_its_descriptor),
    };
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
