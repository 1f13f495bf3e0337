#include "support.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

void die(int exit_status, const char *format, ...)
{
    char message[8192];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    /* Messages quote files, and a file must not drive the terminal. */
    for (char *c = message; *c; c++)
        if (iscntrl((unsigned char)*c))
            *c = '?';
    fprintf(stderr, "%s: %s\n", program_invocation_short_name, message);
    exit(exit_status);
}

void check(corf_status status)
{
    if (status != CORF_OK)
        die(EXIT_FAILURE, "%s", corf_last_error());
}

void *resize(void *memory, size_t count, size_t size)
{
    memory = reallocarray(memory, count ? count : 1, size);
    if (!memory)
        die(EXIT_FAILURE, "out of memory for %zu items of %zu bytes", count, size);
    return memory;
}

double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

uint64_t random_bits(uint64_t *state)
{
    ++*state;
    return corf_key(state, sizeof *state, 0);
}

double random_unit(uint64_t *state)
{
    return (double)(random_bits(state) >> 11) * 0x1p-53;
}

double random_bell(uint64_t *state)
{
    double sum = 0;
    for (int i = 0; i < 3; i++)
        sum += random_unit(state);
    return 2 * sum - 3;
}
