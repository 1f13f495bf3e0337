/* Slow, silent and babbling clients on a job's real ports. tests/messages has the finer cases.
 */
#include "common/base/hash.h"
#include "common/protocol/wire.h"
#include "corf_peers.h"
#include "tests/support/checks.h"
#include "tests/support/wiretap.h"

#include <errno.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>
#include <zmq.h>

static void send_noise(const char *address)
{
    uint64_t noise[512];
    for (size_t i = 0; i < COUNT_OF(noise); i++)
        noise[i] = hash_key(i + 1);
    for (size_t size = 1; size <= sizeof noise; size *= 8) {
        int caller = dial_plainly(address);
        assert_int_equal(send(caller, noise, size, MSG_NOSIGNAL), size);
        close(caller);
    }
}

static void assert_parts_are_refused(void *link, int parts, const char *why)
{
    for (int i = 1; i <= parts; i++)
        assert_int_equal(zmq_send(link, "hello", 5, i < parts ? ZMQ_SNDMORE : 0), 5);
    uint8_t header[512];
    int size = zmq_recv(link, header, sizeof header, 0);
    if (size == 0) /* a server's greeting */
        size = zmq_recv(link, header, sizeof header, 0);
    assert_in_range(size, 1, sizeof header);
    Wire__Envelope *answer = wire__envelope__unpack(NULL, (size_t)size, header);
    assert_non_null(answer);
    assert_int_equal(answer->body_case, WIRE__ENVELOPE__BODY_REFUSAL);
    assert_int_equal(answer->refusal->status, CORF_INVALID);
    assert_contains(answer->refusal->text, why);
    wire__envelope__free_unpacked(answer, NULL);
}

static void send_foreign_messages(const char *address)
{
    char url[128];
    snprintf(url, sizeof url, "tcp://%s", address);
    void *context = zmq_ctx_new();
    void *link = zmq_socket(context, ZMQ_DEALER);
    zmq_setsockopt(link, ZMQ_RCVTIMEO, &(int){PATIENCE_SECONDS * 1000}, sizeof(int));
    assert_int_equal(zmq_connect(link, url), 0);
    assert_parts_are_refused(link, 1, "its header is not Corf's");
    assert_parts_are_refused(link, 100, "more than 3 frames");
    assert_parts_are_refused(link, 4, "its header is not Corf's");
    zmq_close(link);
    zmq_ctx_term(context);
}

/* ZeroMQ's first protocol has no security, and a listener may fall back to it. */
static bool answers_the_old_protocol(const char *address)
{
    int caller = dial_plainly(address);
    assert_int_equal(send(caller, "\1\0\6\0hello", 9, MSG_NOSIGNAL), 9);
    static tape heard;
    heard.size = 0;
    ssize_t got = 1;
    while (got > 0 && !tape_holds(&heard, "malformed")) {
        assert_int_equal(poll(&(struct pollfd){caller, POLLIN, 0}, 1, PATIENCE_SECONDS * 1000), 1);
        got = recv(caller, heard.bytes + heard.size, TAPE_SIZE - heard.size, 0);
        heard.size += (size_t)MAX(got, 0);
    }
    close(caller);
    return got > 0;
}

enum { IDLERS = 60, BABBLE = 2000 };

/* Clients that stay, and never read. */
typedef struct pests {
    int idlers[IDLERS];
    void *context, *babbler;
} pests;

/* Each idler stops at another byte of a greeting that goes on to promise a frame of 16 MiB. */
static void pests_begin(pests *self, const char *address, const char *mechanism)
{
    char opening[80] = {[0] = (char)0xff, [9] = 0x7f, [10] = 3, [64] = 6, [69] = 1};
    memcpy(opening + 12, mechanism, strlen(mechanism) + 1);
    for (size_t i = 0; i < IDLERS; i++) {
        self->idlers[i] = dial_plainly(address);
        send(self->idlers[i], opening, i * sizeof opening / (IDLERS - 1), MSG_NOSIGNAL);
    }
    char url[128];
    snprintf(url, sizeof url, "tcp://%s", address);
    self->context = zmq_ctx_new();
    self->babbler = zmq_socket(self->context, ZMQ_DEALER);
    zmq_setsockopt(self->babbler, ZMQ_LINGER, &(int){0}, sizeof(int));
    zmq_setsockopt(self->babbler, ZMQ_RCVHWM, &(int){1}, sizeof(int));
    zmq_setsockopt(self->babbler, ZMQ_RCVBUF, &(int){1024}, sizeof(int));
    assert_int_equal(zmq_connect(self->babbler, url), 0);
}

static void pests_go_on(const pests *self)
{
    for (size_t i = 0; i < IDLERS; i += 2)
        send(self->idlers[i], "", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
    for (uint64_t i = 0; i < BABBLE; i++)
        zmq_send(self->babbler, &(uint64_t){hash_key(i)}, i % 9, ZMQ_DONTWAIT);
}

static void pests_end(pests *self)
{
    for (size_t i = 0; i < IDLERS; i++)
        close(self->idlers[i]);
    zmq_close(self->babbler);
    zmq_ctx_term(self->context);
}

static void assert_training_stays_exact(const char *mechanism)
{
    bool is_open = strcmp(mechanism, "NULL") == 0;
    char secret[512];
    snprintf(secret, sizeof secret, "%s/secret", cluster.folder);
    assert_ends(shell("corf secret secret"), 0, "");
    setenv("CORF_SECRET_FILE", is_open ? "" : secret, 1);
    setenv("CORF_NO_ENCRYPT", strcmp(mechanism, "PLAIN") == 0 ? "1" : "", 1);
    setenv("CORF_TRANSPORT", "tcp", 1); /* so that the trainer shares the pests' sockets */
    start_cluster(1, "");
    process *trainer = start_trainer(CORF_SYNC, 0, "--pause 1ms");
    char server[64];
    snprintf(server, sizeof server, "%s",
             report_text(find_listed("servers", "server-0"), "address"));
    const char *const addresses[] = {cluster.address, server};
    for (size_t i = 0; i < COUNT_OF(addresses); i++) {
        pests all;
        pests_begin(&all, addresses[i], mechanism);
        send_noise(addresses[i]);
        if (is_open)
            send_foreign_messages(addresses[i]);
        assert_false(answers_the_old_protocol(addresses[i]));
        for (int round = 0; round < 8; round++) {
            pests_go_on(&all);
            await_progress();
        }
        pests_end(&all);
    }
    assert_int_equal(count_listed("departed"), 0);
    long steps = finish(trainer);
    counting model = join_counting(CORF_SYNC, CORF_CLIENT);
    assert_int_equal(count_of(&model, ALL_STEPS), steps);
}

static void training_stays_exact_through_noise(void)
{
    assert_training_stays_exact("NULL");
}

static void also_when_it_is_authenticated(void)
{
    assert_training_stays_exact("PLAIN");
}

static void also_when_it_is_encrypted(void)
{
    assert_training_stays_exact("CURVE");
}

/* Leaves millions of empty messages waiting in the kernel. */
static int flood(const char *address)
{
    static const char ready[] = "\4\34\5READY\13Socket-Type\0\0\0\6DEALER";
    static const char empty_frames[1 << 16];
    char greeting[64] = {[0] = (char)0xff, [9] = 0x7f, [10] = 3, [12] = 'N', 'U', 'L', 'L'};
    int caller = dial_plainly(address);
    send(caller, greeting, sizeof greeting, MSG_NOSIGNAL);
    assert_int_equal(recv(caller, greeting, sizeof greeting, MSG_WAITALL), sizeof greeting);
    assert_int_equal(recv(caller, greeting, 1, 0), 1);
    send(caller, ready, sizeof ready - 1, MSG_NOSIGNAL);
    while (send(caller, empty_frames, sizeof empty_frames, MSG_NOSIGNAL | MSG_DONTWAIT) > 0)
        continue;
    assert_int_equal(errno, EAGAIN);
    return caller;
}

static int keep_a_port(char address[64])
{
    struct sockaddr_in place = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int keeper = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    setsockopt(keeper, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    assert_int_equal(bind(keeper, (struct sockaddr *)&place, sizeof place), 0);
    getsockname(keeper, (struct sockaddr *)&place, &(socklen_t){sizeof place});
    snprintf(address, 64, "127.0.0.1:%u", ntohs(place.sin_port));
    return keeper;
}

static void a_trainer_goes_on_through_a_flood_on_its_own_port(void)
{
    unsetenv("CORF_SECRET_FILE");
    unsetenv("CORF_NO_ENCRYPT");
    start_cluster(1, "--heartbeat-timeout 3");
    char port[64];
    int keeper = keep_a_port(port);
    corf_options options = member_options(CORF_SYNC, CORF_TRAINER);
    options.listen = port;
    corf_comm *comm = join(options);
    assert_ok(corf_send(comm, 0, "", 0, 0)); /* opens the port */
    int callers[IDLERS];
    for (size_t i = 0; i < COUNT_OF(callers); i++)
        callers[i] = flood(port);
    for (int step = 0; step < 3; step++)
        assert_ok(corf_step(comm));
    assert_ok(corf_stop(comm));
    for (size_t i = 0; i < COUNT_OF(callers); i++)
        close(callers[i]);
    close(keeper);
}

int main(int argc, char **argv)
{
    const scenario scenarios[] = {
        ONCE(training_stays_exact_through_noise), ONCE(also_when_it_is_authenticated),
        ONCE(also_when_it_is_encrypted), ONCE(a_trainer_goes_on_through_a_flood_on_its_own_port)};
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
