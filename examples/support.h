/* What any small program needs: errors, memory, time and random numbers.
 *
 * A trainer that cannot go on says why and exits. The job hands its batches to the others. */
#ifndef EXAMPLES_SUPPORT_H
#define EXAMPLES_SUPPORT_H

#include <corf.h>

enum { EXIT_USAGE = 2 };

/* Prints one line on stderr, with '?' for control characters, and exits. */
__attribute__((format(printf, 2, 3))) _Noreturn void die(int exit_status, const char *format, ...);

/* Dies with Corf's own sentence unless `status` is CORF_OK. */
void check(corf_status status);

/* As realloc(), for `count` items of `size` bytes. Never returns NULL. */
void *resize(void *memory, size_t count, size_t size);

/* Seconds on a clock that never goes back. */
double now(void);

/* The next number of the sequence that `*state` seeds: 64 bits, in [0, 1), or bell-shaped with
 * mean 0 and variance 1. Every trainer draws the same numbers from the same seed. */
uint64_t random_bits(uint64_t *state);
double random_unit(uint64_t *state);
double random_bell(uint64_t *state);

static inline size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

#endif
