#include "server/process/memory_guard.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "common/base/base.h"

enum {
    MOST_MARGIN = 64 << 20, /* The margin is kept for messages, and so for refusals. */
    MARGIN_SHARE = 16,
    GROWTH = 16, /* A byte of a write makes fewer bytes of rows than this. */
};

/* The two versions of control groups. */
static const struct hierarchy {
    const char *mark; /* What precedes the group's path in /proc/self/cgroup. */
    const char *mount, *limit, *swap_limit;
    bool swap_limit_has_memory;
    const char *anonymous, *shared; /* Labels in memory.stat. */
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

static void note_cap(headroom *room, const char *set_by, uint64_t limit, uint64_t used)
{
    uint64_t left = limit - MIN(used, limit);
    room->ceiling = MIN(room->ceiling, limit);
    if (left < room->left)
        *room = (headroom){room->ceiling, room->resident, limit, left, set_by};
}

static bool find_group(const char *root, const struct hierarchy *version, char folder[PATH_MAX])
{
    FILE *file = open_in(root, "proc/self/cgroup");
    if (file == NULL)
        return false;
    char line[PATH_MAX];
    char *group = NULL;
    while (group == NULL && fgets(line, sizeof line, file) != NULL)
        group = strstr(line, version->mark);
    fclose(file);
    if (group == NULL)
        return false;
    group += strlen(version->mark);
    group[strcspn(group, "\n")] = '\0';
    return snprintf(folder, PATH_MAX, "%s%s%s", root, version->mount, group) < PATH_MAX;
}

/* The kernel drops cached files first, so those do not count. It cannot drop shared memory. */
static uint64_t read_use(const char *folder, const struct hierarchy *version, uint64_t otherwise)
{
    return read_size(folder, "memory.stat", version->anonymous, otherwise) +
           read_size(folder, "memory.stat", version->shared, 0) +
           read_size(folder, version->swapped_file, version->swapped, 0);
}

/* Any group above this process's may have the cap, and a container sees only the top of the path.
 * A limit on swap holds for the groups below it too, so those above are read first. */
static void note_groups(headroom *room, const char *root, const struct hierarchy *version,
                        uint64_t swap)
{
    char folder[PATH_MAX];
    if (!find_group(root, version, folder))
        return;
    char *end = folder + strlen(root) + strlen(version->mount);
    for (;; end += 1 + strcspn(end + 1, "/")) {
        char cut = *end;
        *end = '\0';
        uint64_t limit = read_size(folder, version->limit, "", UINT64_MAX);
        uint64_t swap_limit = read_size(folder, version->swap_limit, "", UINT64_MAX);
        bool is_capped = limit < INT64_MAX / 2; /* Version 1 writes a huge number for none. */
        if (is_capped || !version->swap_limit_has_memory)
            swap = MIN(swap,
                       swap_limit - (version->swap_limit_has_memory ? MIN(limit, swap_limit) : 0));
        if (is_capped)
            note_cap(room, "its control group allows", limit + swap,
                     read_use(folder, version, room->resident));
        *end = cut;
        if (cut == '\0')
            break;
    }
}

static void note_limit(headroom *room, const char *root, int resource, const char *label,
                       const char *set_by)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
        note_cap(room, set_by, limit.rlim_cur, read_size(root, "proc/self/status", label, 0));
}

static uint64_t read_resident(const char *root)
{
    return read_size(root, "proc/self/status", "RssAnon:", 0);
}

headroom headroom_measure(const char *root)
{
    headroom room = {.ceiling = UINT64_MAX, .limit = UINT64_MAX, .left = UINT64_MAX, .set_by = ""};
    room.resident = read_resident(root);
    uint64_t memory = read_size(root, "proc/meminfo", "MemTotal:", 0);
    uint64_t swap = read_size(root, "proc/meminfo", "SwapTotal:", 0);
    uint64_t unused = read_size(root, "proc/meminfo", "MemAvailable:", memory) +
                      (swap > 0 ? read_size(root, "proc/meminfo", "SwapFree:", swap) : 0);
    if (memory > 0)
        note_cap(&room, "its machine has", memory + swap,
                 memory + swap - MIN(unused, memory + swap));
    for (size_t i = 0; i < COUNT_OF(hierarchies); i++)
        note_groups(&room, root, &hierarchies[i], swap);
    note_limit(&room, root, RLIMIT_AS, "VmSize:", "its `ulimit -v` allows");
    note_limit(&room, root, RLIMIT_DATA, "VmData:", "its `ulimit -d` allows");
    return room;
}

static corf_status measure(memory_guard *self, uint64_t promised, nanoseconds now)
{
    headroom room = headroom_measure(self->root);
    room.left -= MIN(promised, room.left);
    room.resident += promised;
    uint64_t margin = MIN(room.limit / MARGIN_SHARE, (uint64_t)MOST_MARGIN);
    /* A server that holds next to nothing is not the cause: others have the memory, or malloc()
     * has reserved addresses that are still to be used. */
    if (room.left >= margin || room.resident < margin) {
        self->allowance = (MAX(room.left, margin) - margin / 2) / GROWTH / self->workers;
        self->credit = self->allowance;
        self->resident = room.resident;
        self->measure_at = now + SECOND;
        return CORF_OK;
    }
    self->measure_at = 0;
    return fail(CORF_NO_MEMORY,
                "the server has only %" PRIu64 " MiB of memory left, of the %" PRIu64
                " MiB that %s; add servers, or give it a lower --memory and a --data-dir so that "
                "cold rows can go to disk",
                room.left / MIB, room.limit / MIB, room.set_by);
}

/* A measurement reads a dozen files, and in a small container the credit lasts for a write or two.
 * Writes to stored rows take no memory, which one file can tell. */
static bool renew_credit(memory_guard *self, uint64_t promised)
{
    if (read_resident(self->root) + promised >= self->resident + self->allowance)
        return false;
    self->credit = self->allowance;
    return true;
}

corf_status memory_guard_spend(memory_guard *self, size_t bytes, uint64_t promised, nanoseconds now)
{
    promised *= self->workers; /* The other workers have similar shares of each step. */
    if (now >= self->measure_at || (bytes >= self->credit && !renew_credit(self, promised)))
        TRY(measure(self, promised, now));
    self->credit -= MIN(bytes, self->credit);
    return CORF_OK;
}
