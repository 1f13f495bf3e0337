#include "common/transport/shm_socket.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

static const char prefix[] = "corf-rings/";

typedef struct socket_name {
    struct sockaddr_un path;
    socklen_t size;
} socket_name;

static socket_name name_of(const char *host, uint16_t port)
{
    socket_name result = {.path.sun_family = AF_UNIX};
    int length = snprintf(result.path.sun_path + 1, sizeof result.path.sun_path - 1, "%s%.64s/%u",
                          prefix, host, port);
    result.size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
    return result;
}

static int open_socket(void)
{
    return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

/* Returns -1, for the caller to fail with. */
static int close_if_open(int descriptor)
{
    if (descriptor >= 0)
        close(descriptor);
    return -1;
}

int shm_socket_listen(const endpoint *where)
{
    address numeric = endpoint_address(where);
    socket_name own = name_of(numeric.host, numeric.port);
    int listener = open_socket();
    if (listener < 0 || bind(listener, (struct sockaddr *)&own.path, own.size) != 0 ||
        listen(listener, SOMAXCONN) != 0)
        return close_if_open(listener);
    return listener;
}

static bool is_same_user(int socket)
{
    struct ucred other;
    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &other, &(socklen_t){sizeof other}) == 0 &&
           other.uid == geteuid();
}

int shm_socket_accept(int listener)
{
    for (;;) {
        int caller = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (caller < 0 || is_same_user(caller))
            return caller;
        close(caller);
    }
}

/* Connecting a datagram socket sends nothing, and shows which address would answer for us. */
static bool is_this_host(const endpoint *remote)
{
    if (endpoint_is_loopback(remote))
        return true;
    endpoint own = {0};
    int probe = socket(remote->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    bool known = probe >= 0 && connect(probe, &remote->any, sizeof *remote) == 0 &&
                 getsockname(probe, &own.any, &(socklen_t){sizeof own}) == 0;
    close_if_open(probe);
    endpoint_set_port(&own, endpoint_address(remote).port);
    return known && endpoint_equal(&own, remote);
}

static int connect_to(const char *host, uint16_t port)
{
    socket_name other = name_of(host, port);
    int result = open_socket();
    if (result < 0 || connect(result, (struct sockaddr *)&other.path, other.size) != 0 ||
        !is_same_user(result))
        return close_if_open(result);
    return result;
}

/* A forked child does not inherit the mapping. */
static void *map(int file, size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, size, MADV_DONTFORK);
    return memory;
}

/* Past the limit on the size of files, growing this one would raise a signal. */
static int make_file(size_t size)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < size)
        return -1;
    int file = memfd_create("corf-rings", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (file < 0 || ftruncate(file, (off_t)size) != 0 ||
        fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0)
        return close_if_open(file);
    return file;
}

/* A greeting, with a file attached. */
typedef struct greeting_message {
    shm_greeting greeting;
    struct iovec text;
    struct msghdr message;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
} greeting_message;

static void greeting_message_init(greeting_message *self)
{
    *self = (greeting_message){.text = {&self->greeting, sizeof self->greeting},
                               .message = {.msg_iov = &self->text,
                                           .msg_iovlen = 1,
                                           .msg_control = self->control,
                                           .msg_controllen = CMSG_LEN(sizeof(int))}};
}

static bool send_file(int socket, const shm_greeting *greeting, int file)
{
    greeting_message outgoing;
    greeting_message_init(&outgoing);
    outgoing.greeting = *greeting;
    struct cmsghdr attached = {
        .cmsg_len = CMSG_LEN(sizeof file), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(outgoing.control, &attached, sizeof attached);
    memcpy(outgoing.control + CMSG_LEN(0), &file, sizeof file);
    return sendmsg(socket, &outgoing.message, MSG_NOSIGNAL) == sizeof *greeting;
}

int shm_socket_dial(const endpoint *remote, const shm_greeting *greeting, void **memory)
{
    if (!is_this_host(remote))
        return -1;
    /* The listener is named after that address, or after a wildcard. */
    address numeric = endpoint_address(remote);
    int result = connect_to(numeric.host, numeric.port);
    if (result < 0)
        result = connect_to(remote->any.sa_family == AF_INET6 ? "::" : "0.0.0.0", numeric.port);
    int file = result >= 0 ? make_file(greeting->size) : -1;
    *memory = file >= 0 ? map(file, greeting->size) : NULL;
    bool is_sent = *memory != NULL && send_file(result, greeting, file);
    close_if_open(file);
    if (!is_sent && *memory != NULL)
        munmap(*memory, greeting->size);
    return is_sent ? result : close_if_open(result);
}

/* A file that could shrink would turn a read of the memory into SIGBUS. */
static bool is_fit_to_map(int file, size_t size)
{
    struct stat info;
    int seals = fcntl(file, F_GET_SEALS);
    return seals >= 0 && (seals & F_SEAL_SHRINK) && fstat(file, &info) == 0 &&
           (size_t)info.st_size == size;
}

void *shm_socket_answer(int socket, const shm_greeting *expected)
{
    greeting_message received;
    greeting_message_init(&received);
    ssize_t size = recvmsg(socket, &received.message, MSG_CMSG_CLOEXEC | MSG_TRUNC);
    if (size < 0)
        return NULL;
    int file = -1;
    const struct cmsghdr *attached = CMSG_FIRSTHDR(&received.message);
    if (attached != NULL && attached->cmsg_type == SCM_RIGHTS)
        memcpy(&file, CMSG_DATA(attached), sizeof file);
    bool agreed = size == sizeof *expected && memcmp(&received.greeting, expected, size) == 0;
    void *memory = agreed && is_fit_to_map(file, expected->size) ? map(file, expected->size) : NULL;
    close_if_open(file);
    errno = EPROTO;
    return memory;
}

static bool has_our_prefix(const struct sockaddr_un *path)
{
    return path->sun_family == AF_UNIX && path->sun_path[0] == '\0' &&
           memcmp(path->sun_path + 1, prefix, sizeof prefix - 1) == 0;
}

bool shm_socket_is_one(int descriptor)
{
    struct sockaddr_un own = {0};
    struct sockaddr_un other = {0};
    getsockname(descriptor, (struct sockaddr *)&own, &(socklen_t){sizeof own});
    getpeername(descriptor, (struct sockaddr *)&other, &(socklen_t){sizeof other});
    return has_our_prefix(&own) || has_our_prefix(&other);
}
