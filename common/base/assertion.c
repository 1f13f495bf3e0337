#include "common/base/assertion.h"

#include <stdio.h>
#include <stdlib.h>

#ifdef CORF_ASSERTIONS
bool assertions_are_enabled = true;
#else
bool assertions_are_enabled;
#endif

void (*assertion_handler)(const char *file, int line, const char *claim);

void assertion_fail(const char *file, int line, const char *claim)
{
    if (assertion_handler != NULL)
        assertion_handler(file, line, claim);
    fprintf(stderr, "%s:%d: an assertion has failed: %s\n", file, line, claim);
    abort();
}
