#include "kvstore/memory/slab.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "common/numeric/vector.h"

#ifndef MADV_COLLAPSE /* glibc has it from 2.37 */
#define MADV_COLLAPSE 25
#endif

enum {
    HEAP_LIMIT = 128 << 10,
    SMALL_STEP = 64 << 10,
    HUGE_PAGE = 2 << 20,
    HUGE_FROM = 4 * HUGE_PAGE, /* below this, a part-used huge page would waste too much */
    MOST_FORESEEN = 4 * HUGE_PAGE,
    FORESEEN_SHARE = 32,
};

static size_t step_at(size_t size)
{
    if (size > HUGE_FROM)
        return HUGE_PAGE;
    return size > HEAP_LIMIT ? SMALL_STEP : CACHE_LINE;
}

static size_t rounded(size_t size)
{
    return divide_up(size, step_at(size)) * step_at(size);
}

size_t slab_growth(const slab *slab, size_t size)
{
    if (size <= slab->size)
        return 0;
    size_t ample = MIN(slab->size + slab->size / 2, (size_t)HEAP_LIMIT);
    return rounded(MAX(size, ample)) - slab->size;
}

/* Under these limits, addresses that are taken ahead of need would use up the room that a server
 * has counted on when it accepted a write. */
static bool addresses_are_limited(void)
{
    struct rlimit space;
    struct rlimit data;
    return getrlimit(RLIMIT_AS, &space) == 0 && getrlimit(RLIMIT_DATA, &data) == 0 &&
           (space.rlim_cur != RLIM_INFINITY || data.rlim_cur != RLIM_INFINITY);
}

/* Maps addresses that begin on a huge page. They take no memory until written. */
static char *map_aligned(size_t size)
{
    char *start = mmap(NULL, size + HUGE_PAGE, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED)
        return NULL;
    size_t lead = -(uintptr_t)start % HUGE_PAGE;
    if (lead > 0)
        munmap(start, lead);
    munmap(start + lead + size, HUGE_PAGE - lead);
    return start + lead;
}

static void release(slab *slab)
{
    if (slab->mapped)
        munmap(slab->bytes, slab->mapped);
    else
        free(slab->bytes);
}

/* Copies to memory of the kind that suits `size`. */
static bool copy_over(slab *slab, size_t size)
{
    size_t mapped = 0;
    if (size > HEAP_LIMIT)
        mapped = addresses_are_limited() ? size : size > HUGE_FROM ? 2 * size : HUGE_FROM;
    char *bytes = mapped ? map_aligned(mapped) : aligned_alloc(CACHE_LINE, size);
    if (!bytes)
        return false;
    if (mapped)
        madvise(bytes, mapped, size > HUGE_FROM ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    if (slab->bytes)
        memcpy(bytes, slab->bytes, MIN(size, slab->size));
    release(slab);
    slab->bytes = bytes;
    slab->mapped = mapped;
    slab->foreseen = 0;
    return true;
}

/* Moves the pages, not their bytes. */
static bool remap_aligned(slab *slab, size_t size)
{
    size_t mapped = rounded(size + size / 2);
    char *bytes = map_aligned(mapped);
    if (!bytes)
        return false;
    if (mremap(slab->bytes, slab->mapped, mapped, MREMAP_MAYMOVE | MREMAP_FIXED, bytes) ==
        MAP_FAILED) {
        munmap(bytes, mapped);
        return false;
    }
    slab->bytes = bytes;
    slab->mapped = mapped;
    return true;
}

/* An aligned move needs addresses for the old place and the new one at once. */
static bool remap(slab *slab, size_t size)
{
    if (!addresses_are_limited() && remap_aligned(slab, size))
        return true;
    void *bytes = mremap(slab->bytes, slab->mapped, size, MREMAP_MAYMOVE);
    if (bytes == MAP_FAILED)
        return false;
    slab->bytes = bytes;
    slab->mapped = size;
    return true;
}

/* A copy would need addresses for all the rows twice, which is more than a server keeps free. */
static bool turn_huge_in_place(slab *slab, size_t size)
{
    madvise(slab->bytes, slab->mapped, MADV_HUGEPAGE); /* This joins a split mapping, too. */
    return size <= slab->mapped || remap(slab, size);
}

/* A slab below HUGE_FROM has small pages at its end, but those that it has filled can be gathered
 * into huge ones at no waste. That spares a model of many small tables most misses in the TLB. It
 * splits the mapping, which mremap() would then refuse, so the slab must have all its addresses.
 * Kernels before 6.1 do it later, in the background. */
static void collapse_full_pages(const slab *slab, size_t size)
{
    size_t full = size / HUGE_PAGE * HUGE_PAGE;
    if (size > HUGE_FROM || slab->mapped != HUGE_FROM || full <= slab->size / HUGE_PAGE * HUGE_PAGE)
        return;
    madvise(slab->bytes, full, MADV_HUGEPAGE);
    madvise(slab->bytes, full, MADV_COLLAPSE);
}

static bool resize(slab *slab, size_t size, account *account)
{
    bool turns_huge = slab->mapped && slab->size <= HUGE_FROM && size > HUGE_FROM;
    if (turns_huge && addresses_are_limited()) {
        if (!turn_huge_in_place(slab, size))
            return false;
    } else if (!slab->mapped || step_at(size) != step_at(slab->size)) {
        if (!copy_over(slab, size))
            return false;
    } else if (size > slab->mapped) {
        if (!remap(slab, size))
            return false;
    } else if (size < slab->size) {
        if (slab->size <= HUGE_FROM) /* or the kernel might fill the freed pages again */
            madvise(slab->bytes, slab->mapped, MADV_NOHUGEPAGE);
        madvise((char *)slab->bytes + size, slab->mapped - size, MADV_DONTNEED);
        slab->foreseen = 0;
    }
    ASSERT(!slab->mapped || size <= slab->mapped);
    collapse_full_pages(slab, size);
    account_subtract(account, slab->size);
    account_add(account, size);
    slab->size = size;
    return true;
}

bool slab_grow(slab *slab, size_t size, account *account)
{
    ASSERT(size > slab->size);
    return resize(slab, slab->size + slab_growth(slab, size), account);
}

void *slab_foresee(slab *slab, size_t *size)
{
    size_t lead = MIN(slab->size / FORESEEN_SHARE, (size_t)MOST_FORESEEN);
    size_t next = MAX(slab->foreseen, slab->size);
    if (next + HUGE_PAGE > MIN(slab->size + lead, slab->mapped))
        return NULL;
    slab->foreseen = next + HUGE_PAGE;
    *size = HUGE_PAGE;
    return (char *)slab->bytes + next;
}

void slab_trim(slab *slab, size_t size, account *account)
{
    /* The margin keeps a size that wavers from moving pages back and forth. */
    size_t margin = slab->mapped ? step_at(slab->size) / 2 : MAX(size, KIB);
    size_t kept = rounded(size + margin);
    if (kept < slab->size && (slab->mapped || kept < slab->size / 2))
        (void)resize(slab, kept, account); /* failing to shrink does no harm */
}

void slab_free(slab *slab, account *account)
{
    account_subtract(account, slab->size);
    release(slab);
    *slab = (struct slab){0};
}
