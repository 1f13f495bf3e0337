/* What each thread of each kernel does, as C that is also CUDA. No thread reads what another of the
 * same launch writes, so they may run in any order. */
#pragma once

#include "communicator/cuda/jobs.h"
#include "communicator/cuda/numbers.h"

/* ---- The grid ---- */

enum { BLOCK_THREADS = 256, MOST_BLOCKS = 4096 };

ANYWHERE uint32_t grid_blocks(size_t items)
{
    size_t blocks = (items + BLOCK_THREADS - 1) / BLOCK_THREADS;
    return (uint32_t)(blocks < (size_t)MOST_BLOCKS ? blocks : (size_t)MOST_BLOCKS);
}

/* ---- Finding distinct keys ---- */

/* An item is a position. There is one even without keys, to clear the summary. */
ANYWHERE void number_keys(const key_index *index, size_t item)
{
    if (item == 0)
        index->summary->distinct = index->summary->bad_offsets = 0;
    if (item < index->count)
        index->firsts[item] = (uint32_t)item;
}

ANYWHERE bool is_padding(const key_index *index, uint64_t key)
{
    return index->padded && key == index->padding_key;
}

/* An item is a sorted key. The sort is stable, so a run begins with the key's first appearance. */
ANYWHERE void mark_firsts(const key_index *index, size_t item)
{
    uint64_t key = index->sorted[item];
    bool begins_run = item == 0 || index->sorted[item - 1] != key;
    index->firsts[index->sources[item]] = begins_run && !is_padding(index, key);
}

/* Most runs are short, so this looks back in doubling strides before it halves them. */
ANYWHERE uint32_t run_begin(const uint64_t *sorted, uint32_t at)
{
    uint64_t key = sorted[at];
    uint32_t stride = 1;
    for (; stride <= at && sorted[at - stride] == key; stride *= 2)
        at -= stride;
    for (stride /= 2; stride > 0; stride /= 2)
        if (stride <= at && sorted[at - stride] == key)
            at -= stride;
    return at;
}

/* An item is a sorted key. */
ANYWHERE void place_keys(const key_index *index, size_t item)
{
    uint32_t at = (uint32_t)item;
    uint64_t key = index->sorted[at];
    if (is_padding(index, key)) {
        index->places[index->sources[at]] = NO_PLACE;
        return;
    }
    uint32_t begin = run_begin(index->sorted, at);
    uint32_t place = index->ranks[index->sources[begin]];
    index->places[index->sources[at]] = place;
    if (at + 1 == index->count || index->sorted[at + 1] != key) {
        index->begins[place] = begin;
        index->ends[place] = at + 1;
    }
}

/* An item is a place that may be in use. Only the device knows yet how many are, so it writes to
 * the host itself: a copy would have to take all. */
ANYWHERE void publish_keys(const key_index *index, size_t item)
{
    uint32_t distinct = index->ranks[index->count - 1] + index->firsts[index->count - 1];
    if (item == 0)
        index->summary->distinct = distinct;
    if (item < distinct)
        index->distinct[item] = index->sorted[index->begins[item]];
}

/* ---- Bags ---- */

ANYWHERE int64_t bag_edge(const key_index *index, size_t bag)
{
    if (index->offsets != NULL)
        return index->offsets[bag];
    return (int64_t)(bag * (index->count / index->bags));
}

/* An item is a bag. Bad offsets are reported, and lead no thread outside an array. */
ANYWHERE void measure_bags(const key_index *index, size_t item)
{
    int64_t begin = bag_edge(index, item);
    int64_t end = bag_edge(index, item + 1);
    bool last = item + 1 == index->bags;
    if (begin < 0 || begin > end || end > index->count || (item == 0 && begin != 0) ||
        (last && end != index->count)) {
        index->summary->bad_offsets = 1;
        begin = end = 0;
    }
    index->edges[item] = (uint32_t)begin;
    if (last)
        index->edges[item + 1] = (uint32_t)end;
    uint32_t keys = (uint32_t)(end - begin);
    for (int64_t at = begin; index->padded && at < end; at++)
        keys -= index->places[at] == NO_PLACE;
    index->factors[item] = keys == 0 ? 0 : (float)(1.0 / keys);
}

/* An item is a sorted key. Its bag is the last that begins at or before it. */
ANYWHERE void find_bags(const key_index *index, size_t item)
{
    uint32_t position = index->sources[item];
    uint32_t low = 0;
    uint32_t high = index->bags;
    while (high - low > 1) {
        uint32_t middle = low + (high - low) / 2;
        if (index->edges[middle] <= position)
            low = middle;
        else
            high = middle;
    }
    index->sources[item] = low;
}

ANYWHERE float weighted(const key_index *index, size_t bag, float value)
{
    bool mean = index->pooling == CORF_CUDA_POOL_MEAN;
    return mean ? rounded_product(value, index->factors[bag]) : value;
}

/* ---- Pulls: an item is one of the caller's values ---- */

ANYWHERE void expand_rows(const row_job *job, size_t item)
{
    uint32_t place = job->index.places[item / job->dim];
    float value = place == NO_PLACE ? 0 : job->rows[(size_t)place * job->dim + item % job->dim];
    store_value(job->values, job->type, item, value);
}

ANYWHERE void pool_rows(const row_job *job, size_t item)
{
    const key_index *index = &job->index;
    size_t bag = item / job->dim;
    const float *column = job->rows + item % job->dim;
    float sum = 0;
    for (uint32_t at = index->edges[bag], end = index->edges[bag + 1]; at < end; at++) {
        uint32_t place = index->places[at];
        if (place != NO_PLACE)
            sum = rounded_sum(sum, weighted(index, bag, column[(size_t)place * job->dim]));
    }
    store_value(job->values, job->type, item, sum);
}

ANYWHERE void narrow_values(const row_job *job, size_t item)
{
    store_value(job->values, job->type, item, job->rows[item]);
}

/* ---- Pushes: an item is one of the values that cross the bus ---- */

ANYWHERE void lower_verdict(uint64_t *verdict, uint64_t found)
{
#ifdef __CUDA_ARCH__
    atomicMin((unsigned long long *)verdict, (unsigned long long)found);
#else
    *verdict = found < *verdict ? found : *verdict;
#endif
}

ANYWHERE uint64_t verdict_on(float value, size_t at)
{
    return 2 * (uint64_t)at + float_is_nan(value);
}

/* Why the sum of this run and column is not finite. */
ANYWHERE uint64_t verdict_on_run(const row_job *job, uint32_t begin, uint32_t end, size_t column)
{
    for (uint32_t at = begin; at < end; at++) {
        size_t from = (size_t)job->index.sources[at] * job->dim + column;
        float value = load_value(job->gradients, job->type, from);
        if (!float_is_finite(value))
            return verdict_on(value, from);
    }
    return VERDICT_OVERFLOW;
}

ANYWHERE float gradient_term(const row_job *job, uint32_t at, size_t column)
{
    size_t source = job->index.sources[at];
    float value = load_value(job->gradients, job->type, source * job->dim + column);
    return weighted(&job->index, source, value);
}

enum { TERMS_AT_ONCE = 8 };

/* The backward pass of expand_rows and of pool_rows. One thread adds up a whole run, from +0 and in
 * the order given, as rows_accumulate() does. Only its loads can overlap. */
ANYWHERE void sum_gradients(const row_job *job, size_t item)
{
    size_t column = item % job->dim;
    uint32_t begin = job->index.begins[item / job->dim];
    uint32_t end = job->index.ends[item / job->dim];
    float sum = 0;
    uint32_t at = begin;
    for (; end - at >= TERMS_AT_ONCE; at += TERMS_AT_ONCE) {
        float terms[TERMS_AT_ONCE];
        for (uint32_t i = 0; i < TERMS_AT_ONCE; i++)
            terms[i] = gradient_term(job, at + i, column);
        for (uint32_t i = 0; i < TERMS_AT_ONCE; i++)
            sum = rounded_sum(sum, terms[i]);
    }
    for (; at < end; at++)
        sum = rounded_sum(sum, gradient_term(job, at, column));
    job->rows[item] = sum;
    if (!float_is_finite(sum))
        lower_verdict(job->verdict, verdict_on_run(job, begin, end, column));
}

ANYWHERE void widen_gradients(const row_job *job, size_t item)
{
    float value = load_value(job->gradients, job->type, item);
    job->rows[item] = value;
    if (!float_is_finite(value))
        lower_verdict(job->verdict, verdict_on(value, item));
}

/* ---- NAME_thread(): all the items of one thread of the grid ---- */

#define DEFINE_THREAD(name, job_type)                                                              \
    ANYWHERE void name##_thread(const job_type *job, size_t items, uint32_t block,                 \
                                uint32_t thread)                                                   \
    {                                                                                              \
        size_t stride = (size_t)grid_blocks(items) * BLOCK_THREADS;                                \
        for (size_t item = (size_t)block * BLOCK_THREADS + thread; item < items; item += stride)   \
            name(job, item);                                                                       \
    }
EACH_KERNEL(DEFINE_THREAD)
