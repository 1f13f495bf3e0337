#include "bench/command/baseline.h"

#include "bench/command/bench.h"

#include <math.h>
#include <string.h>

/* The step is compiled once for each width and instruction set. */
#define INLINE static inline __attribute__((always_inline))

enum { LINE_KEYS = 5, AHEAD = 32, MARK_BITS = 17, FLOATS_IN_LINE = 16, ABSENT = 0 };

/* The index is a bucketed hash table, and each bucket is one cache line. Key 0 marks a free
 * place. */
typedef struct index_line {
    _Alignas(64) uint64_t keys[LINE_KEYS];
    uint32_t rows[LINE_KEYS + 1]; /* The last stays ABSENT. */
} index_line;

struct baseline_table {
    size_t size; /* One mapping of this size holds everything. */
    uint32_t dim, line_bits, last_row;
    index_line *lines;
    float *rows; /* A row is values, then sums of squares. Row ABSENT stays zero. */

    /* A step's distinct keys are numbered from 1. */
    uint16_t marks[1 << MARK_BITS];
    uint16_t number_at[STEP_KEYS];
    uint64_t key_of[1 + STEP_KEYS + AHEAD];
    uint32_t row_of[1 + STEP_KEYS + AHEAD];
    _Alignas(64) float packed[(1 + STEP_KEYS) * WIDE];
};

baseline_table *baseline_new(uint32_t dim, size_t capacity)
{
    uint32_t line_bits = 1;
    while ((size_t)2 << line_bits < capacity) /* A line gets two keys at most, on average. */
        line_bits++;
    size_t index_size = sizeof(index_line) << line_bits;
    size_t size = sizeof(baseline_table) + index_size + (capacity + 1) * 2 * dim * sizeof(float);
    baseline_table *table = pages_new(size + 128);
    if (!table)
        return NULL;
    table->size = size + 128;
    table->dim = dim;
    table->line_bits = line_bits;
    table->lines = (index_line *)(table + 1);
    /* The hardware fetches lines in aligned pairs, and a narrow row should be one such pair. */
    char *rows = (char *)table->lines + index_size;
    table->rows = (float *)(rows + (uintptr_t)rows % 128);
    return table;
}

void baseline_free(baseline_table *table)
{
    if (table)
        pages_free(table, table->size);
}

INLINE size_t spread(uint64_t key, uint32_t bits)
{
    return key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - bits);
}

INLINE size_t next_place(size_t place, uint32_t bits)
{
    return (place + 1) & (((size_t)1 << bits) - 1);
}

/* Returns LINE_KEYS if the line lacks the key. No branch depends on where in the line it is. */
INLINE int place_in(const index_line *line, uint64_t key)
{
    unsigned matches = 1U << LINE_KEYS;
#pragma GCC unroll 8
    for (int i = 0; i < LINE_KEYS; i++)
        matches |= (unsigned)(line->keys[i] == key) << i;
    return __builtin_ctz(matches);
}

INLINE uint32_t find_row(const index_line *lines, uint32_t bits, uint64_t key)
{
    for (size_t at = spread(key, bits);; at = next_place(at, bits)) {
        int place = place_in(&lines[at], key);
        if (__builtin_expect(place < LINE_KEYS, 1) || !lines[at].keys[LINE_KEYS - 1])
            return lines[at].rows[place];
    }
}

void baseline_add(baseline_table *table, uint64_t key)
{
    size_t at = spread(key, table->line_bits);
    while (table->lines[at].keys[LINE_KEYS - 1])
        at = next_place(at, table->line_bits);
    index_line *line = &table->lines[at];
    int place = place_in(line, 0);
    line->keys[place] = key;
    line->rows[place] = ++table->last_row;
}

const float *baseline_row(const baseline_table *table, uint64_t key)
{
    return table->rows + (size_t)find_row(table->lines, table->line_bits, key) * 2 * table->dim;
}

/* Number 0 stands for "unmarked" and is given the key in hand, so that a probe ends there as it
 * does on a repeat, and the only branch is for a collision. Returns the highest number. */
INLINE size_t number_keys(baseline_table *table, const uint64_t *keys)
{
    memset(table->marks, 0, sizeof table->marks);
    size_t count = 0;
    for (size_t i = 0; i < STEP_KEYS; i++) {
        uint64_t key = keys[i];
        table->key_of[0] = key;
        size_t at = spread(key, MARK_BITS);
        while (table->key_of[table->marks[at]] != key)
            at = next_place(at, MARK_BITS);
        size_t number = table->marks[at];
        size_t is_new = number == 0;
        table->key_of[count + 1] = key;
        count += is_new;
        number |= count & -is_new;
        table->marks[at] = table->number_at[i] = (uint16_t)number;
    }
    return count;
}

INLINE void copy(float *restrict to, const float *restrict from, size_t dim)
{
#pragma omp simd
    for (size_t d = 0; d < dim; d++)
        to[d] = from[d];
}

INLINE void prefetch(const float *floats, size_t count)
{
#pragma GCC unroll 8
    for (size_t i = 0; i < count; i += FLOATS_IN_LINE)
        __builtin_prefetch(floats + i);
}

INLINE void pull(baseline_table *table, size_t count, float *pulled, size_t dim)
{
    const index_line *lines = table->lines;
    const float *rows = table->rows;
    uint32_t bits = table->line_bits;
    for (size_t n = 1; n <= count; n++) {
        __builtin_prefetch(&lines[spread(table->key_of[n + AHEAD], bits)]);
        table->row_of[n] = find_row(lines, bits, table->key_of[n]);
    }
    for (size_t n = 1; n <= count; n++) {
        prefetch(rows + dim * 2 * table->row_of[n + AHEAD], dim);
        copy(table->packed + dim * n, rows + dim * 2 * table->row_of[n], dim);
    }
    for (size_t i = 0; i < STEP_KEYS; i++)
        copy(pulled + dim * i, table->packed + dim * table->number_at[i], dim);
}

INLINE void push(baseline_table *table, size_t count, const float *gradients, size_t dim)
{
    memset(table->packed + dim, 0, count * dim * sizeof(float));
    for (size_t i = 0; i < STEP_KEYS; i++) {
        float *sum = table->packed + dim * table->number_at[i];
#pragma omp simd
        for (size_t d = 0; d < dim; d++)
            sum[d] += gradients[dim * i + d];
    }
    float *rows = table->rows;
    for (size_t n = 1; n <= count; n++) {
        prefetch(rows + dim * 2 * table->row_of[n + AHEAD], dim * 2);
        if (__builtin_expect(table->row_of[n] == ABSENT, 0)) {
            baseline_add(table, table->key_of[n]);
            table->row_of[n] = table->last_row;
        }
        float *row = rows + dim * 2 * table->row_of[n];
        const float *sum = table->packed + dim * n;
#pragma omp simd
        for (size_t d = 0; d < dim; d++) {
            float squares = row[dim + d] + sum[d] * sum[d];
            row[dim + d] = squares;
            row[d] -= LEARNING_RATE * sum[d] / (sqrtf(squares) + 1e-10F);
        }
    }
}

INLINE void step(baseline_table *table, const uint64_t *keys, float *pulled, const float *gradients)
{
    size_t count = number_keys(table, keys);
    if (table->dim == NARROW) {
        pull(table, count, pulled, NARROW);
        push(table, count, gradients, NARROW);
    } else {
        pull(table, count, pulled, WIDE);
        push(table, count, gradients, WIDE);
    }
}

#ifdef __x86_64__
__attribute__((target("avx512f,bmi,bmi2"))) static void
step_avx512(baseline_table *table, const uint64_t *keys, float *pulled, const float *gradients)
{
    step(table, keys, pulled, gradients);
}

__attribute__((target("avx2"))) static void step_avx2(baseline_table *table, const uint64_t *keys,
                                                      float *pulled, const float *gradients)
{
    step(table, keys, pulled, gradients);
}
#endif

void baseline_step(baseline_table *table, const uint64_t *keys, float *pulled,
                   const float *gradients)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f"))
        step_avx512(table, keys, pulled, gradients);
    else if (__builtin_cpu_supports("avx2"))
        step_avx2(table, keys, pulled, gradients);
    else
#endif
        step(table, keys, pulled, gradients);
}
