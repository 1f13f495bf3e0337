/* Counts the allocations that corf-server or libcorf makes itself, as against ZeroMQ or the C
 * library. Link it in, or preload it. The count is the first 8 bytes of $CORF_TEST_ALLOCATIONS. */
#include "tests/support/allocations.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define INTERPOSED __attribute__((visibility("default")))

/* NOLINTBEGIN: glibc's own names */
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *old, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
/* NOLINTEND */

static allocations *_Atomic counted;

allocations *allocations_open(const char *path)
{
    int file = open(path, O_RDWR | O_CREAT, 0600);
    if (file < 0 || ftruncate(file, sizeof(allocations)) != 0)
        abort();
    void *mapped = mmap(NULL, sizeof(allocations), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (mapped == MAP_FAILED)
        abort();
    return mapped;
}

void allocations_count_in(allocations *count)
{
    counted = count;
}

__attribute__((constructor)) static void begin(void)
{
    const char *path = getenv("CORF_TEST_ALLOCATIONS");
    if (path != NULL)
        counted = allocations_open(path);
}

#if ALLOCATIONS_ARE_COUNTED
static void note(const void *caller)
{
    allocations *count = counted;
    Dl_info where;
    if (count != NULL && dladdr(caller, &where) != 0 && strstr(basename(where.dli_fname), "corf"))
        ++*count;
}

#define NOTED(call) (note(__builtin_return_address(0)), (call))

INTERPOSED void *malloc(size_t size)
{
    return NOTED(__libc_malloc(size));
}

INTERPOSED void *calloc(size_t nmemb, size_t size)
{
    return NOTED(__libc_calloc(nmemb, size));
}

INTERPOSED void *realloc(void *ptr, size_t size)
{
    return NOTED(__libc_realloc(ptr, size));
}

INTERPOSED void *reallocarray(void *ptr, size_t nmemb, size_t size)
{
    size_t bytes;
    return __builtin_mul_overflow(nmemb, size, &bytes) ? NULL : NOTED(__libc_realloc(ptr, bytes));
}

INTERPOSED void *aligned_alloc(size_t alignment, size_t size)
{
    return NOTED(__libc_memalign(alignment, size));
}

INTERPOSED int posix_memalign(void **memptr, size_t alignment, size_t size)
{
    *memptr = NOTED(__libc_memalign(alignment, size));
    return *memptr != NULL ? 0 : ENOMEM;
}

INTERPOSED char *strdup(const char *s)
{
    size_t size = strlen(s) + 1;
    char *copy = NOTED(__libc_malloc(size));
    return copy != NULL ? memcpy(copy, s, size) : NULL;
}
#endif
