/* What a listener reads before it admits a caller. The input is a byte of choices, and then either
 * a greeting for shared memory, or the parts of ZeroMQ's question about a credential, each after a
 * byte for its size. Only the right greeting with a fit file is admitted, and no credential. */
#include <fcntl.h>
#include <sys/socket.h>

#include "common/auth/zap_handler.h"
#include "common/transport/shm_socket.h"
#include "tests/fuzz/fuzz.h"

enum { SHARED_BYTES = 4096, MOST_FILES = 3 };

typedef struct choices {
    uint8_t shares_memory : 1, encrypts : 1;
    uint8_t files : 2, is_unsealed : 1, is_short : 1;
} choices;

static int make_file(choices chosen)
{
    int file = memfd_create("offered", MFD_ALLOW_SEALING);
    INSIST(file >= 0 && ftruncate(file, SHARED_BYTES - chosen.is_short) == 0);
    INSIST(chosen.is_unsealed || fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK) == 0);
    return file;
}

static void send_greeting(int caller, choices chosen, const uint8_t *data, size_t size)
{
    int files[MOST_FILES];
    size_t attached = chosen.files * sizeof *files;
    for (int i = 0; i < chosen.files; i++)
        files[i] = make_file(chosen);
    union {
        struct cmsghdr head;
        char bytes[CMSG_SPACE(sizeof files)];
    } control = {
        {.cmsg_len = CMSG_LEN(attached), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    memcpy(control.bytes + CMSG_LEN(0), files, attached);
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)data, size},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = attached > 0 ? CMSG_SPACE(attached) : 0};
    INSIST(sendmsg(caller, &message, 0) == (ssize_t)size);
    for (int i = 0; i < chosen.files; i++)
        close(files[i]);
}

static void greet(choices chosen, const uint8_t *data, size_t size)
{
    static const shm_greeting expected = {1, SHARED_BYTES, {2}};
    int ends[2];
    INSIST(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends) == 0);
    int unused = dup(ends[0]);
    close(unused);
    send_greeting(ends[0], chosen, data, size);
    volatile char *memory = shm_socket_answer(ends[1], &expected);
    bool is_right = size == sizeof expected && memcmp(data, &expected, size) == 0;
    bool is_fit = chosen.files > 0 && !chosen.is_unsealed && !chosen.is_short;
    INSIST((memory != NULL) == (is_right && is_fit));
    if (memory != NULL)
        INSIST(memory[SHARED_BYTES - 1] == 0 && munmap((void *)memory, SHARED_BYTES) == 0);
    for (int i = 0; i < MOST_FILES; i++)
        INSIST(fcntl(unused + i, F_GETFD) < 0);
    close(ends[0]);
    close(ends[1]);
}

static void ask_zap_handler(choices chosen, const uint8_t *data, size_t size)
{
    static zap_handler handlers[2];
    static void *zap_socket, *asker;
    if (zap_socket == NULL) {
        zap_handler_init(&handlers[0], &(security){.level = SECURITY_AUTHENTICATED}, NULL, NULL);
        zap_handler_init(&handlers[1], &(security){.level = SECURITY_ENCRYPTED}, NULL, NULL);
        void *context = zmq_ctx_new();
        zap_socket = zmq_socket(context, ZMQ_REP);
        asker = zmq_socket(context, ZMQ_REQ);
        INSIST(zmq_bind(zap_socket, ZAP_HANDLER_URL) == 0 &&
               zmq_connect(asker, ZAP_HANDLER_URL) == 0);
    }
    for (size_t at = 0; at < size;) {
        size_t length = MIN((size_t)data[at], size - at - 1);
        const uint8_t *part = data + at + 1;
        at += 1 + length;
        INSIST(TEMP_FAILURE_RETRY(zmq_send(asker, part, length, at < size ? ZMQ_SNDMORE : 0)) >= 0);
    }
    zap_handler_answer(&handlers[chosen.encrypts], zap_socket);
    enum { VERDICT = 2, PARTS = 6 };
    for (int i = 0; i < PARTS && size > 0; i++) {
        char part[4] = "";
        INSIST(TEMP_FAILURE_RETRY(zmq_recv(asker, part, sizeof part - 1, ZMQ_DONTWAIT)) >= 0);
        INSIST(i != VERDICT || strcmp(part, "400") == 0);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    choices chosen;
    memcpy(&chosen, data, sizeof chosen);
    (chosen.shares_memory ? greet : ask_zap_handler)(chosen, data + 1, size - 1);
    return 0;
}
