/* Sorts items by a 64-bit number, such as a key's hash: an in-place radix sort, from the most
 * significant digit down (American flag sort). It is several times as fast as qsort(). */
#pragma once

#include "common/base/base.h"

typedef struct hashed_item {
    uint64_t hash;
    uint64_t value;
} hashed_item;

void hash_sort(hashed_item *items, size_t count);
