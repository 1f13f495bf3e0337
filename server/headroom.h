/* How much more memory this process can take before the kernel refuses it or kills it. A server
 * that went on to the last byte would lose messages in silence, or its tables with its life. */
#ifndef CORF_SERVER_HEADROOM_H
#define CORF_SERVER_HEADROOM_H

#include "common/clock.h"
#include "common/error.h"

typedef struct headroom {
    uint64_t ceiling; /* the lowest of all caps; UINT64_MAX if none can be read */
    uint64_t held;    /* by this process */

    /* The cap that is nearest to being reached. */
    uint64_t most, left;
    const char *set_by;
} headroom;

/* Looks at the machine, the control groups and the resource limits. `root` goes before /proc and
 * /sys, and is empty but in tests. */
headroom headroom_measure(const char *root);

/* Spaces the looks out, for one of `workers` threads. Begin with the other fields at 0. */
typedef struct headroom_watch {
    const char *root;
    uint32_t workers;
    uint64_t allowance, credit; /* bytes of writes between checks; until the next */
    uint64_t held;              /* at the last look */
    nanoseconds look_at;
} headroom_watch;

/* Before a write of so many bytes: CORF_NO_MEMORY, naming the cap, if too little is left.
 * This thread has `promised` bytes to staged pushes, whose rows are still to be made. */
corf_status headroom_spend(headroom_watch *watch, size_t bytes, uint64_t promised, nanoseconds now);

#endif
