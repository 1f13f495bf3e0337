/* What is not a message of Corf's, on the daemons' real ports. tests/messages has the finer cases.
 */
#include "common/hash.h"
#include "common/wire.h"
#include "tests/support/checks.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>
#include <zmq.h>

static void send_noise(const char *address)
{
    uint64_t noise[512];
    for (size_t i = 0; i < COUNT_OF(noise); i++)
        noise[i] = hash_key(i + 1);
    uint16_t port = (uint16_t)strtol(strchr(address, ':') + 1, NULL, 10);
    struct sockaddr_in place = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    for (size_t size = 1; size <= sizeof noise; size *= 8) {
        int caller = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
        assert_int_equal(connect(caller, (struct sockaddr *)&place, sizeof place), 0);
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

static void training_stays_exact_through_noise(void)
{
    start_cluster(1, "");
    process *trainer = start_trainer(CORF_SYNC, 0, "--pause 1ms");
    char server[64];
    snprintf(server, sizeof server, "%s",
             report_text(find_listed("servers", "server-0"), "address"));
    const char *const addresses[] = {cluster.address, server};
    for (size_t i = 0; i < COUNT_OF(addresses); i++) {
        await_progress();
        send_noise(addresses[i]);
        send_foreign_messages(addresses[i]);
    }
    await_progress();
    assert_int_equal(count_listed("departed"), 0);
    long steps = finish(trainer);
    counting model = join_counting(CORF_SYNC, CORF_CLIENT);
    assert_int_equal(count_of(&model, ALL_STEPS), steps);
}

int main(int argc, char **argv)
{
    const scenario scenarios[] = {ONCE(training_stays_exact_through_noise)};
    return run_scenarios(scenarios, COUNT_OF(scenarios), argc, argv);
}
