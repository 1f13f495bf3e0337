#include "tests/support/failing_allocator.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

static const bool *_Atomic counting;
static atomic_long remaining, blocks;
static atomic_bool lasts;

void failing_allocator_begin(long nth, bool lasting, const bool *counts)
{
    remaining = nth;
    lasts = lasting;
    counting = counts;
}

bool failing_allocator_end(void)
{
    counting = NULL;
    return remaining <= 0;
}

long failing_allocator_stride(void)
{
    const char *given = getenv("CORF_TEST_STRIDE");
    return given != NULL ? MAX(strtol(given, NULL, 10), 1) : 11;
}

long failing_allocator_blocks(void)
{
    return blocks;
}

static bool fails(void)
{
    const bool *counts = counting;
    long left = counts != NULL && *counts ? --remaining : 1;
    if (left > 0 || (left < 0 && !lasts))
        return false;
    errno = ENOMEM;
    return true;
}

static void *counted(void *block, const void *old)
{
    blocks += block != NULL && old == NULL;
    return block;
}

/* NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses) */
#define WRAP(type, name, ...)                                                                      \
    type __real_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__)

WRAP(void *, malloc, size_t size)
{
    return fails() ? NULL : counted(__real_malloc(size), NULL);
}

WRAP(void *, calloc, size_t count, size_t size)
{
    return fails() ? NULL : counted(__real_calloc(count, size), NULL);
}

WRAP(void *, aligned_alloc, size_t alignment, size_t size)
{
    return fails() ? NULL : counted(__real_aligned_alloc(alignment, size), NULL);
}

WRAP(int, posix_memalign, void **block, size_t alignment, size_t size)
{
    int problem = fails() ? ENOMEM : __real_posix_memalign(block, alignment, size);
    blocks += problem == 0;
    return problem;
}

WRAP(void *, realloc, void *old, size_t size)
{
    return fails() ? NULL : counted(__real_realloc(old, size), old);
}

WRAP(void *, reallocarray, void *old, size_t count, size_t size)
{
    return fails() ? NULL : counted(__real_reallocarray(old, count, size), old);
}

WRAP(char *, strdup, const char *text)
{
    return fails() ? NULL : counted(__real_strdup(text), NULL);
}

WRAP(void, free, void *block)
{
    blocks -= block != NULL;
    __real_free(block);
}

WRAP(void *, mmap, void *at, size_t size, int protection, int flags, int file, off_t offset)
{
    return fails() ? MAP_FAILED : __real_mmap(at, size, protection, flags, file, offset);
}
/* NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses) */
