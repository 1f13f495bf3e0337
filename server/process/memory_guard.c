#include "server/headroom.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "common/base.h"

enum {
    MOST_MARGIN = 64 << 20, /* is kept for messages, and so for refusals */
    MARGIN_SHARE = 16,
    GROWTH = 16, /* more than the bytes of rows that a byte of a write can make */
};

/* The two versions of control groups. */
static const struct hierarchy {
    const char *mark; /* before the group's path in /proc/self/cgroup */
    const char *mount, *limit, *swap_limit;
    bool swap_limit_has_memory;
    const char *anonymous, *shared; /* lines of memory.stat */
    const char *swapped_file, *swapped;
} hierarchies[] = {
    {"::", "/sys/fs/cgroup", "memory.max", "memory.swap.max", false, "anon ", "shmem ",
     "memory.swap.current", ""},
    {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.memsw.limit_in_bytes",
     true, "total_rss ", "total_shmem ", "memory.stat", "total_swap "},
};

static FILE *open_in(const char *folder, const char *name)
{
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s/%s", folder, name);
    return length < PATH_MAX ? fopen(path, "re") : NULL;
}

/* The size on the line that begins with `label`, if there is one. */
static uint64_t read_size(const char *folder, const char *name, const char *label,
                          uint64_t otherwise)
{
    FILE *file = open_in(folder, name);
    if (file == NULL)
        return otherwise;
    uint64_t size = otherwise;
    for (char line[256]; fgets(line, sizeof line, file) != NULL;) {
        if (strncmp(line, label, strlen(label)) != 0)
            continue;
        char *unit;
        uint64_t number = strtoull(line + strlen(label), &unit, 10);
        if (unit != line + strlen(label))
            size = strncmp(unit, " kB", 3) == 0 ? number << 10 : number;
        break;
    }
    fclose(file);
    return size;
}

static void note_cap(headroom *found, const char *set_by, uint64_t most, uint64_t used)
{
    uint64_t left = most - MIN(used, most);
    found->ceiling = MIN(found->ceiling, most);
    if (left < found->left)
        *found = (headroom){found->ceiling, found->held, most, left, set_by};
}

static bool find_group(const char *root, const struct hierarchy *in, char folder[PATH_MAX])
{
    FILE *file = open_in(root, "proc/self/cgroup");
    if (file == NULL)
        return false;
    char line[PATH_MAX];
    char *group = NULL;
    while (group == NULL && fgets(line, sizeof line, file) != NULL)
        group = strstr(line, in->mark);
    fclose(file);
    if (group == NULL)
        return false;
    group += strlen(in->mark);
    group[strcspn(group, "\n")] = '\0';
    return snprintf(folder, PATH_MAX, "%s%s%s", root, in->mount, group) < PATH_MAX;
}

/* The kernel drops cached files first, so those do not count. It cannot drop shared memory. */
static uint64_t read_use(const char *folder, const struct hierarchy *in, uint64_t otherwise)
{
    return read_size(folder, "memory.stat", in->anonymous, otherwise) +
           read_size(folder, "memory.stat", in->shared, 0) +
           read_size(folder, in->swapped_file, in->swapped, 0);
}

/* Any group above this process's may have the cap, and a container sees only the top of the path.
 * A limit on swap holds for the groups below it too, so those above are read first. */
static void note_groups(headroom *found, const char *root, const struct hierarchy *in,
                        uint64_t swap)
{
    char folder[PATH_MAX];
    if (!find_group(root, in, folder))
        return;
    char *end = folder + strlen(root) + strlen(in->mount);
    for (;; end += 1 + strcspn(end + 1, "/")) {
        char cut = *end;
        *end = '\0';
        uint64_t most = read_size(folder, in->limit, "", UINT64_MAX);
        uint64_t swap_limit = read_size(folder, in->swap_limit, "", UINT64_MAX);
        bool is_capped = most < INT64_MAX / 2; /* version 1 writes no limit as a number too */
        if (is_capped || !in->swap_limit_has_memory)
            swap = MIN(swap, swap_limit - (in->swap_limit_has_memory ? MIN(most, swap_limit) : 0));
        if (is_capped)
            note_cap(found, "its control group allows", most + swap,
                     read_use(folder, in, found->held));
        *end = cut;
        if (cut == '\0')
            break;
    }
}

static void note_limit(headroom *found, const char *root, int resource, const char *label,
                       const char *set_by)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
        note_cap(found, set_by, limit.rlim_cur, read_size(root, "proc/self/status", label, 0));
}

static uint64_t read_held(const char *root)
{
    return read_size(root, "proc/self/status", "RssAnon:", 0);
}

headroom headroom_measure(const char *root)
{
    headroom found = {.ceiling = UINT64_MAX, .most = UINT64_MAX, .left = UINT64_MAX, .set_by = ""};
    found.held = read_held(root);
    uint64_t memory = read_size(root, "proc/meminfo", "MemTotal:", 0);
    uint64_t swap = read_size(root, "proc/meminfo", "SwapTotal:", 0);
    uint64_t unused = read_size(root, "proc/meminfo", "MemAvailable:", memory) +
                      (swap > 0 ? read_size(root, "proc/meminfo", "SwapFree:", swap) : 0);
    if (memory > 0)
        note_cap(&found, "its machine has", memory + swap,
                 memory + swap - MIN(unused, memory + swap));
    for (size_t i = 0; i < COUNT_OF(hierarchies); i++)
        note_groups(&found, root, &hierarchies[i], swap);
    note_limit(&found, root, RLIMIT_AS, "VmSize:", "its `ulimit -v` allows");
    note_limit(&found, root, RLIMIT_DATA, "VmData:", "its `ulimit -d` allows");
    return found;
}

static corf_status look(headroom_watch *watch, uint64_t promised, nanoseconds now)
{
    headroom found = headroom_measure(watch->root);
    found.left -= MIN(promised, found.left);
    found.held += promised;
    uint64_t margin = MIN(found.most / MARGIN_SHARE, (uint64_t)MOST_MARGIN);
    /* A server that holds next to nothing is not the cause: others have the memory, or malloc()
     * has reserved addresses that are still to be used. */
    if (found.left >= margin || found.held < margin) {
        watch->allowance = (MAX(found.left, margin) - margin / 2) / GROWTH / watch->workers;
        watch->credit = watch->allowance;
        watch->held = found.held;
        watch->look_at = now + SECOND;
        return CORF_OK;
    }
    watch->look_at = 0;
    return fail(CORF_NO_MEMORY,
                "the server has only %" PRIu64 " MiB of memory left, of the %" PRIu64
                " MiB that %s; add servers, or give it a lower --memory and a --data-dir so that "
                "cold rows can go to disk",
                found.left / MIB, found.most / MIB, found.set_by);
}

/* A look reads a dozen files, and in a small container the credit lasts for a write or two. Writes
 * to stored rows take no memory, which one file can tell. */
static bool renew(headroom_watch *watch, uint64_t promised)
{
    if (read_held(watch->root) + promised >= watch->held + watch->allowance)
        return false;
    watch->credit = watch->allowance;
    return true;
}

corf_status headroom_spend(headroom_watch *watch, size_t bytes, uint64_t promised, nanoseconds now)
{
    promised *= watch->workers; /* the others have like shares of each step */
    if (now >= watch->look_at || (bytes >= watch->credit && !renew(watch, promised)))
        TRY(look(watch, promised, now));
    watch->credit -= MIN(bytes, watch->credit);
    return CORF_OK;
}
