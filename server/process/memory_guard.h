/* Keeps a server from taking so much memory that the kernel refuses it more, or kills it. A server
 * that went on to the last byte would silently lose messages, or die and lose its tables. */
#pragma once

#include "common/base/clock.h"
#include "common/base/error.h"

typedef struct headroom {
    uint64_t ceiling;  /* The lowest of all limits, or UINT64_MAX if none can be read. */
    uint64_t resident; /* What this process holds. */

    /* The limit that is nearest to being reached, what is left of it, and words that name it. */
    uint64_t limit, left;
    const char *set_by;
} headroom;

/* Looks at the machine, the control groups and the resource limits. `root` goes before /proc and
 * /sys, and is empty except in tests. */
headroom headroom_measure(const char *root);

/* One for each of `workers` threads. Measuring is slow, so each measurement grants a credit of
 * bytes that may be written before the next. The caller fills in two fields, and zeroes the rest.
 */
typedef struct memory_guard {
    const char *root;
    uint32_t workers;
    uint64_t allowance, credit; /* The last grant, and what is left of it. */
    uint64_t resident;          /* At the last measurement. */
    nanoseconds measure_at;
} memory_guard;

/* Call it before a write of so many bytes. If too little is left, it returns CORF_NO_MEMORY and
 * names the limit. This thread has `promised` bytes to staged pushes, whose rows are still to be
 * made. */
corf_status memory_guard_spend(memory_guard *self, size_t bytes, uint64_t promised,
                               nanoseconds now);
