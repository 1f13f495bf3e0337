/* Preloaded into a daemon, to give the folders "checkpoints" and "rows" faults. These files in its
 * working directory say which:
 *
 *   full    while this exists, writes find no space
 *   slow    while this exists, syncing does not end; the file "waiting" shows that it began
 *   hung    while this exists, pread() does not end
 *   fuse    each fsync() or rename() takes a byte off; the one that finds none kills its process
 *   nfs     while this exists, removing an open file only renames it, and that name cannot be
 *           removed; the file "renamed" shows that this has happened
 */
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

static bool exists(const char *name)
{
    int before = errno;
    bool found = access(name, F_OK) == 0;
    errno = before;
    return found;
}

static bool is_faulty(int file)
{
    char link[32];
    char path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    return readlink(link, path, sizeof path - 1) > 0 &&
           (strstr(path, "/checkpoints") != NULL || strstr(path, "/rows") != NULL);
}

static void stall(int file)
{
    if (is_faulty(file) && exists("slow")) {
        close(open("waiting", O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
        while (exists("slow"))
            poll(NULL, 0, 5);
    }
}

static void burn_fuse(void)
{
    struct stat fuse;
    if (stat("fuse", &fuse) == 0 && truncate("fuse", fuse.st_size - 1) != 0) {
        unlink("fuse");
        raise(SIGKILL);
    }
}

static bool is_open(const char *path)
{
    char wanted[PATH_MAX];
    DIR *files = realpath(path, wanted) != NULL ? opendir("/proc/self/fd") : NULL;
    if (files == NULL)
        return false;
    bool found = false;
    for (struct dirent *entry; !found && (entry = readdir(files)) != NULL;) {
        char target[PATH_MAX] = "";
        found = readlinkat(dirfd(files), entry->d_name, target, sizeof target - 1) > 0 &&
                strcmp(target, wanted) == 0;
    }
    closedir(files);
    return found;
}

static int remove_as_nfs_does(const char *path, int (*remove_name)(const char *))
{
    const char *name = strrchr(path, '/');
    if (!exists("nfs") || name == NULL || strstr(path, "checkpoints/") == NULL || !is_open(path))
        return remove_name(path);
    if (strstr(name, "/.nfs") == name) {
        errno = EBUSY;
        return -1;
    }
    char hidden[PATH_MAX];
    snprintf(hidden, sizeof hidden, "%.*s/.nfs%s", (int)(name - path), path, name + 1);
    close(open("renamed", O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
    return REAL(rename)(path, hidden);
}

#pragma GCC visibility push(default)
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved */

ssize_t write(int file, const void *bytes, size_t size)
{
    if (exists("full") && is_faulty(file)) {
        errno = ENOSPC;
        return -1;
    }
    return REAL(write)(file, bytes, size);
}

ssize_t pread(int file, void *bytes, size_t size, off_t offset)
{
    while (exists("hung") && is_faulty(file))
        poll(NULL, 0, 5);
    return REAL(pread)(file, bytes, size, offset);
}

int fdatasync(int file)
{
    stall(file);
    return REAL(fdatasync)(file);
}

int fsync(int file)
{
    stall(file);
    burn_fuse();
    return REAL(fsync)(file);
}

int rename(const char *from, const char *to)
{
    burn_fuse();
    return REAL(rename)(from, to);
}

int unlink(const char *path)
{
    return remove_as_nfs_does(path, REAL(unlink));
}

int remove(const char *path)
{
    return remove_as_nfs_does(path, REAL(remove));
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
#pragma GCC visibility pop
