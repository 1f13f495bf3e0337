/* Counting Corf's own calls of malloc() and its kin, in a file that processes share. */
#pragma once

#include <stdint.h>

/* A sanitizer has put its own allocator in that place. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define ALLOCATIONS_ARE_COUNTED 0
#else
#define ALLOCATIONS_ARE_COUNTED 1
#endif

typedef _Atomic(uint64_t) allocations;

allocations *allocations_open(const char *path);

/* This process's, from now on. */
void allocations_count_in(allocations *count);
