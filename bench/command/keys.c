#include "bench/command/keys.h"

#include "bench/command/baseline.h"
#include "common/base/hash.h"

#include <math.h>

#define ZIPF_EXPONENT 1.05

uint64_t key_of_rank(uint64_t rank)
{
    return hash_key(rank + 1);
}

double uniform_draw(uint64_t number)
{
    return (double)(hash_key(~number) >> 11) * 0x1p-53;
}

static size_t count_below(const double *sorted, size_t count, double value)
{
    const double *first = sorted;
    while (count > 1) {
        size_t half = count / 2;
        first += first[half - 1] < value ? half : 0;
        count -= half;
    }
    return (size_t)(first - sorted);
}

corf_status draw_zipf_ranks(uint32_t rows, uint64_t *ranks, size_t count)
{
    double *cumulative = pages_new(rows * sizeof *cumulative);
    if (!cumulative)
        return bench_fail_no_memory();
    double total = 0;
    for (size_t rank = 0; rank < rows; rank++) {
        total += pow((double)rank + 1, -ZIPF_EXPONENT);
        cumulative[rank] = total;
    }
    for (size_t i = 0; i < count; i++)
        ranks[i] = count_below(cumulative, rows, uniform_draw(i) * total);
    pages_free(cumulative, rows * sizeof *cumulative);
    return CORF_OK;
}

size_t steps_in_round(uint32_t steps, uint32_t rows)
{
    return MIN(steps, divide_up((uint64_t)steps * rows, STANDARD_ROWS));
}

uint64_t key_to_fill(uint32_t place, uint32_t rows)
{
    const uint64_t prime = UINT64_C(4294967291);
    return key_of_rank(place * prime % rows);
}

corf_status fill_with_zeros(corf_table *table, uint32_t rows)
{
    static float zeros[STEP_KEYS * WIDE];
    static uint64_t keys[STEP_KEYS];
    for (uint32_t first = 0; first < rows; first += STEP_KEYS) {
        uint32_t count = MIN(STEP_KEYS, rows - first);
        for (uint32_t i = 0; i < count; i++)
            keys[i] = key_to_fill(first + i, rows);
        TRY(corf_assign_sparse(table, keys, count, zeros, false));
    }
    return CORF_OK;
}
