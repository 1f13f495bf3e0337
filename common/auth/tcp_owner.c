#include "common/auth/tcp_owner.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>

#include "common/naming/address.h"

/* A row of the kernel's table. */
typedef struct socket_record {
    unsigned long state, owner, inode;
} socket_record;

/* An IPv6 socket that talks to an IPv4 one is found under either family. */
static void put_host(uint32_t host[4], const endpoint *at)
{
    if (at->any.sa_family == AF_INET)
        memcpy(host, &at->v4.sin_addr, sizeof at->v4.sin_addr);
    else
        memcpy(host, &at->v6.sin6_addr, sizeof at->v6.sin6_addr);
}

/* See sock_diag(7). The kernel has answered by the time that send() returns. */
static bool query_netlink(const endpoint *theirs, const endpoint *ours, socket_record *record)
{
    struct {
        struct nlmsghdr head;
        struct inet_diag_req_v2 body;
    } request = {{.nlmsg_len = sizeof request,
                  .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                  .nlmsg_flags = NLM_F_REQUEST},
                 {.sdiag_family = (uint8_t)ours->any.sa_family,
                  .sdiag_protocol = IPPROTO_TCP,
                  .idiag_states = UINT32_MAX,
                  .id = {.idiag_sport = theirs->v4.sin_port, /* IPv6 has it in the same place */
                         .idiag_dport = ours->v4.sin_port,
                         .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}}};
    put_host(request.body.id.idiag_src, theirs);
    put_host(request.body.id.idiag_dst, ours);
    struct {
        struct nlmsghdr head;
        struct inet_diag_msg body;
    } reply = {0};
    int kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_SOCK_DIAG);
    if (kernel < 0)
        return false;
    bool answered = send(kernel, &request, sizeof request, 0) == sizeof request &&
                    recv(kernel, &reply, sizeof reply, 0) == sizeof reply &&
                    reply.head.nlmsg_type == SOCK_DIAG_BY_FAMILY;
    close(kernel);
    if (answered)
        *record =
            (socket_record){reply.body.idiag_state, reply.body.idiag_uid, reply.body.idiag_inode};
    return answered;
}

/* Reads HOST:PORT, where HOST is one or four words of eight hexadecimal digits, as in memory. */
static bool is_at(const char *text, const endpoint *at)
{
    size_t words = strcspn(text, ":") / 8;
    if ((words != 1 && words != 4) || text[8 * words] != ':')
        return false;
    uint32_t host[4];
    for (size_t i = 0; i < words; i++) {
        char digits[9] = "";
        memcpy(digits, text + 8 * i, 8);
        host[i] = (uint32_t)strtoul(digits, NULL, 16);
    }
    endpoint listed = {.any.sa_family = words == 1 ? AF_INET : AF_INET6};
    memcpy(words == 1 ? (void *)&listed.v4.sin_addr : &listed.v6.sin6_addr, host, 4 * words);
    endpoint_set_port(&listed, (uint16_t)strtoul(text + 8 * words + 1, NULL, 16));
    return endpoint_equal(&listed, at);
}

/* See proc_net(5). Returns whether the file could be read. */
static bool search_file(const char *path, const endpoint *theirs, const endpoint *ours,
                        socket_record *record)
{
    enum { LOCAL = 1, REMOTE = 2, STATE = 3, OWNER = 7, INODE = 9, FIELDS };
    FILE *table = fopen(path, "re");
    if (table == NULL)
        return false;
    for (char line[512]; record->inode == 0 && fgets(line, sizeof line, table) != NULL;) {
        char *fields[FIELDS];
        char *rest = NULL;
        for (size_t i = 0; i < FIELDS; i++)
            fields[i] = strtok_r(i == 0 ? line : NULL, " ", &rest);
        if (fields[INODE] != NULL && is_at(fields[LOCAL], theirs) && is_at(fields[REMOTE], ours))
            *record =
                (socket_record){strtoul(fields[STATE], NULL, 16), strtoul(fields[OWNER], NULL, 10),
                                strtoul(fields[INODE], NULL, 10)};
    }
    fclose(table);
    return true;
}

corf_status tcp_owner_find(int descriptor, uid_t *owner)
{
    endpoint ours = {0};
    endpoint theirs = {0};
    if (getsockname(descriptor, &ours.any, &(socklen_t){sizeof ours}) != 0 ||
        getpeername(descriptor, &theirs.any, &(socklen_t){sizeof theirs}) != 0)
        return fail(CORF_UNAVAILABLE, "the connection has closed");
    /* Sandboxes often forbid netlink. The files take longer, as they list every socket. */
    socket_record record = {0};
    if (!query_netlink(&theirs, &ours, &record)) {
        if (!search_file("/proc/net/tcp", &theirs, &ours, &record))
            return fail(errno == EMFILE || errno == ENFILE || errno == ENOMEM ? CORF_LIMIT
                                                                              : CORF_IO,
                        "neither netlink nor /proc/net/tcp can be read: %s", strerror(errno));
        search_file("/proc/net/tcp6", &theirs, &ours, &record);
    }
    /* A socket that has been closed has no inode, and seems to be root's. Once it is gone, netlink
     * gives a listener on its port instead. */
    if (record.state == TCP_LISTEN || record.inode == 0)
        return fail(CORF_UNAVAILABLE, "its other end is not open on this machine");
    *owner = (uid_t)record.owner;
    return CORF_OK;
}
