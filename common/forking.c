#include "common/forking.h"

#include <dirent.h>
#include <pthread.h>
#include <unistd.h>

#include "common/list.h"

typedef struct guard {
    const void *owner;
    endpoint remote;
} guard;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST(guard) guards;
static unsigned depth;

static void lock_guards(void)
{
    pthread_mutex_lock(&lock);
}

static void unlock_guards(void)
{
    pthread_mutex_unlock(&lock);
}

static bool is_guarded(int descriptor)
{
    endpoint remote = {0};
    socklen_t size = sizeof remote;
    if (getpeername(descriptor, &remote.any, &size) != 0)
        return false;
    if (remote.any.sa_family != AF_INET && remote.any.sa_family != AF_INET6)
        return false;
    EACH (one, &guards)
        if (endpoint_equal(&one->remote, &remote))
            return true;
    return false;
}

/* ZeroMQ does not tell its descriptors, so they are recognised by where they lead. */
static void after_fork_in_child(void)
{
    depth++;
    DIR *open_files = guards.count > 0 ? opendir("/proc/self/fd") : NULL;
    if (open_files != NULL) {
        for (struct dirent *file; (file = readdir(open_files)) != NULL;) {
            int descriptor = (int)strtol(file->d_name, NULL, 10);
            if (file->d_name[0] != '.' && is_guarded(descriptor))
                close(descriptor);
        }
        closedir(open_files);
    }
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

corf_status forking_guard(const void *owner, const endpoint *remote)
{
    pthread_once(&once, install);
    lock_guards();
    bool known = false;
    EACH (one, &guards)
        known |= one->owner == owner && endpoint_equal(&one->remote, remote);
    bool kept = known || list_push(&guards, ((guard){owner, *remote}));
    unlock_guards();
    return kept ? CORF_OK : fail_no_memory();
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
