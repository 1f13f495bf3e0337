/* Size-versioned structs, for a stable ABI. A public struct begins with its own size, so it can
 * grow. Fields that an older program's struct lacks get their defaults, and those that a newer
 * program's struct adds must be 0. */
#pragma once

#include <string.h>

#include "common/base/base.h"
#include "common/base/error.h"

/* Any other size is taken for a struct that was never initialised. */
enum { LEAST_STRUCT_SIZE = sizeof(size_t) + sizeof(uint32_t), MOST_STRUCT_SIZE = 4096 };

/* Fills a caller's struct of `size` bytes from ours, which has `known`. Takes NULL. */
static inline void sized_give(void *theirs, size_t size, const void *ours, size_t known)
{
    if (theirs == NULL || size < sizeof size)
        return;
    memset(theirs, 0, size);
    memcpy(theirs, ours, MIN(size, known));
    memcpy(theirs, &size, sizeof size);
}

/* `macro` names the initializer that the caller should have used. */
static inline corf_status sized_check(size_t size, const char *macro)
{
    if (size < LEAST_STRUCT_SIZE || size > MOST_STRUCT_SIZE)
        return fail(CORF_INVALID, "the options' size is %zu; begin with %s", size, macro);
    return CORF_OK;
}

/* Copies a caller's struct over ours, which holds the defaults. `known` is the size of ours without
 * any `reserved` fields at its end. */
static inline corf_status sized_take(void *ours, size_t known, const void *theirs,
                                     const char *macro)
{
    size_t size = *(const size_t *)theirs;
    const char *bytes = theirs;
    TRY(sized_check(size, macro));
    for (size_t i = known; i < size; i++)
        if (bytes[i] != 0)
            return fail(CORF_INVALID, "the options set a field that this version of Corf lacks");
    memcpy((char *)ours + sizeof size, bytes + sizeof size, MIN(size, known) - sizeof size);
    return CORF_OK;
}
