#include "communicator/core/elements.h"

#include <math.h>
#include <string.h>
#ifdef __x86_64__
#include <emmintrin.h>
#endif

#include "common/numeric/vector.h"

/* Sets each to[i] to an expression in `a` and `b`. */
#define COMBINE(type, expression)                                                                  \
    do {                                                                                           \
        type *to = task->to;                                                                       \
        const type *first = task->first;                                                           \
        const type *second = task->second;                                                         \
        size_t count = task->count;                                                                \
        EACH_LANE                                                                                  \
        for (size_t i = 0; i < count; i++) {                                                       \
            type a = first[i];                                                                     \
            type b = second[i];                                                                    \
            to[i] = (expression);                                                                  \
        }                                                                                          \
    } while (0)

#define COMBINE_REALS(type)                                                                        \
    do {                                                                                           \
        type divisor = (type)task->divisor;                                                        \
        if (task->op == CORF_OP_MIN)                                                               \
            COMBINE(type, a < b || isnan(a) ? a : b);                                              \
        else if (task->op == CORF_OP_MAX)                                                          \
            COMBINE(type, a > b || isnan(a) ? a : b);                                              \
        else if (task->divisor > 1)                                                                \
            COMBINE(type, (a + b) / divisor);                                                      \
        else                                                                                       \
            COMBINE(type, a + b);                                                                  \
    } while (0)

KERNEL int64_t wrapping_sum(int64_t a, int64_t b)
{
    return (int64_t)((uint64_t)a + (uint64_t)b);
}

KERNEL int64_t divide_down(int64_t value, int64_t divisor)
{
    return value / divisor - (value % divisor < 0);
}

KERNEL void combine_integers(const reduction *task)
{
    int64_t divisor = (int64_t)task->divisor;
    if (task->op == CORF_OP_MIN)
        COMBINE(int64_t, MIN(a, b));
    else if (task->op == CORF_OP_MAX)
        COMBINE(int64_t, MAX(a, b));
    else if (divisor > 1)
        COMBINE(int64_t, divide_down(wrapping_sum(a, b), divisor));
    else
        COMBINE(int64_t, wrapping_sum(a, b));
}

KERNEL void combine(const reduction *task)
{
    if (task->first == NULL)
        memcpy(task->to, task->second, task->count * element_size(task->type));
    else if (task->type == CORF_FLOAT32)
        COMBINE_REALS(float);
    else if (task->type == CORF_FLOAT64)
        COMBINE_REALS(double);
    else
        combine_integers(task);
}

/* Going through all arrays at once, in blocks this small, has the reads from memory overlap the
 * writes to it. */
enum { BLOCK_BYTES = 512, READ_AHEAD = 4096 };

KERNEL void read_ahead(const void *block)
{
    for (size_t line = 0; line < BLOCK_BYTES; line += CACHE_LINE)
        __builtin_prefetch((const char *)block + READ_AHEAD + line, 0, 3);
}

/* The same, for bytes that are not to stay in the cache. */
KERNEL void read_ahead_once(const void *block)
{
    for (size_t line = 0; line < BLOCK_BYTES; line += CACHE_LINE)
        __builtin_prefetch((const char *)block + READ_AHEAD + line, 0, 0);
}

KERNEL void stream_block(void *to, const void *from)
{
#ifdef __x86_64__
    if ((uintptr_t)to % sizeof(__m128i) == 0) {
#pragma GCC unroll 32
        for (size_t i = 0; i < BLOCK_BYTES / sizeof(__m128i); i++)
            _mm_stream_si128((__m128i *)to + i, _mm_loadu_si128((const __m128i_u *)from + i));
        return;
    }
#endif
    memcpy(to, from, BLOCK_BYTES);
}

KERNEL void end_streaming(void)
{
#ifdef __x86_64__
    _mm_sfence();
#endif
}

KERNEL void combine_in_blocks(const reduction *task)
{
    size_t size = element_size(task->type);
    size_t bytes = task->count * size;
    reduction block = *task;
    for (size_t at = 0; at < bytes; at += BLOCK_BYTES) {
        size_t length = MIN(bytes - at, BLOCK_BYTES);
        block.count = length >> __builtin_ctzll(size);
        block.to = (char *)task->to + at;
        block.second = (const char *)task->second + at;
        read_ahead_once(block.second);
        if (task->first != NULL) {
            block.first = (const char *)task->first + at;
            read_ahead(block.first);
        }
        combine(&block);
        if (task->aside != NULL && length == BLOCK_BYTES)
            stream_block((char *)task->aside + at, block.second);
        else if (task->aside != NULL)
            memcpy((char *)task->aside + at, block.second, length);
    }
    end_streaming();
}

COMPILE_FOR_EACH_UNIT(combiners, combine_in_blocks, const reduction *);

void elements_reduce(const reduction *task)
{
    RUN_KERNEL(combiners, task);
}

static const struct named_size {
    const char *name;
    size_t size;
} elements[] = {
    [CORF_FLOAT32] = {"float32", 4}, [CORF_FLOAT64] = {"float64", 8},
    [CORF_INT64] = {"int64", 8},     [CORF_INT32] = {"int32", 4},
    [CORF_FLOAT16] = {"float16", 2}, [CORF_BFLOAT16] = {"bfloat16", 2},
    [CORF_UINT8] = {"uint8", 1},     [CORF_BOOL] = {"bool", 1},
};

size_t element_size(uint32_t type)
{
    return type < COUNT_OF(elements) ? elements[type].size : 0;
}

const char *element_name(uint32_t type)
{
    return type < COUNT_OF(elements) ? elements[type].name : "unknown";
}

const char *reduction_name(uint32_t op)
{
    static const char *const names[] = {[CORF_OP_MEAN] = "mean",
                                        [CORF_OP_SUM] = "sum",
                                        [CORF_OP_MIN] = "min",
                                        [CORF_OP_MAX] = "max"};
    return op < COUNT_OF(names) ? names[op] : "unknown";
}

bool element_is_reducible(uint32_t type)
{
    return type == CORF_FLOAT32 || type == CORF_FLOAT64 || type == CORF_INT64;
}

void copy_past_cache(void *to, const void *from, size_t size)
{
    size_t done = MIN(-(uintptr_t)to % CACHE_LINE, size);
    memcpy(to, from, done);
    for (; done + BLOCK_BYTES <= size; done += BLOCK_BYTES) {
        read_ahead((const char *)from + done);
        stream_block((char *)to + done, (const char *)from + done);
    }
    end_streaming();
    memcpy((char *)to + done, (const char *)from + done, size - done);
}

void swap_bytes(uint8_t *restrict left, uint8_t *restrict right, size_t size)
{
    EACH_LANE
    for (size_t i = 0; i < size; i++) {
        uint8_t byte = left[i];
        left[i] = right[i];
        right[i] = byte;
    }
}

corf_status slice_allocate(slice *room, buffer_pool *pool, size_t size)
{
    if (room->owner != NULL)
        return CORF_OK;
    buffer *memory = buffer_take(pool, size);
    if (memory == NULL)
        return fail_no_memory();
    *room = (slice){memory, memory->data, size};
    return CORF_OK;
}
