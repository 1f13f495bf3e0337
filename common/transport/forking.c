#include "common/transport/forking.h"

#include <dirent.h>
#include <errno.h>
#include <pthread.h>
#include <unistd.h>

#include "common/base/list.h"
#include "common/transport/shm_socket.h"

typedef struct fork_guard {
    const void *owner;
    endpoint where;
    bool listens;
} fork_guard;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST(fork_guard) guards;
static unsigned depth;

static void lock_guards(void)
{
    pthread_mutex_lock(&lock);
}

static void unlock_guards(void)
{
    pthread_mutex_unlock(&lock);
}

static bool is_internet(const endpoint *where)
{
    return where->any.sa_family == AF_INET || where->any.sa_family == AF_INET6;
}

/* Whether a socket with that local address is the listener, or was accepted by it. */
static bool is_behind(const endpoint *listener, const endpoint *local)
{
    endpoint wildcard = *listener;
    endpoint_set_port(&wildcard, ntohs(local->v4.sin_port)); /* IPv6 has its port there too. */
    return endpoint_equal(listener, endpoint_is_wildcard(listener) ? &wildcard : local);
}

static bool is_guarded(int descriptor)
{
    endpoint local = {0};
    endpoint remote = {0};
    int type = 0;
    getsockopt(descriptor, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type});
    getsockname(descriptor, &local.any, &(socklen_t){sizeof local});
    getpeername(descriptor, &remote.any, &(socklen_t){sizeof remote});
    if (type == SOCK_SEQPACKET)
        return shm_socket_is_one(descriptor);
    if (type != SOCK_STREAM || !is_internet(&local))
        return false;
    EACH (guard, &guards)
        if (guard->listens ? is_behind(&guard->where, &local)
                           : is_internet(&remote) && endpoint_equal(&guard->where, &remote))
            return true;
    return false;
}

/* ZeroMQ does not tell its descriptors, so they are recognised by where they lead. */
static void close_guarded(void)
{
    DIR *open_files = opendir("/proc/self/fd");
    if (open_files != NULL) {
        for (struct dirent *file; (file = readdir(open_files)) != NULL;) {
            int descriptor = (int)strtol(file->d_name, NULL, 10);
            if (file->d_name[0] != '.' && is_guarded(descriptor))
                close(descriptor);
        }
        closedir(open_files);
    } else if (errno == EMFILE) { /* Then every number is in use. */
        for (int descriptor = getdtablesize(); descriptor-- > 0;)
            if (is_guarded(descriptor))
                close(descriptor);
    }
}

static void after_fork_in_child(void)
{
    depth++;
    if (guards.count > 0)
        close_guarded();
    guards.count = 0;
    unlock_guards();
}

static void install(void)
{
    pthread_atfork(lock_guards, unlock_guards, after_fork_in_child);
}

unsigned forking_depth(void)
{
    pthread_once(&once, install);
    return depth;
}

static corf_status add_guard(fork_guard candidate)
{
    pthread_once(&once, install);
    lock_guards();
    bool known = false;
    EACH (guard, &guards)
        known |= guard->owner == candidate.owner && guard->listens == candidate.listens &&
                 endpoint_equal(&guard->where, &candidate.where);
    bool kept = known || list_push(&guards, candidate);
    unlock_guards();
    return kept ? CORF_OK : fail_no_memory();
}

corf_status forking_guard(const void *owner, const endpoint *remote)
{
    return add_guard((fork_guard){owner, *remote, false});
}

corf_status forking_guard_listener(const void *owner, const endpoint *local)
{
    return add_guard((fork_guard){owner, *local, true});
}

void forking_forget(const void *owner)
{
    lock_guards();
    size_t kept = 0;
    for (size_t i = 0; i < guards.count; i++)
        if (guards.items[i].owner != owner)
            guards.items[kept++] = guards.items[i];
    guards.count = kept;
    unlock_guards();
}
