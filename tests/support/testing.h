/* cmocka with the headers that it needs first, and a few more assertions. In a test, fail() is
 * cmocka's. */
#pragma once

#include "common/base/base.h"
#include "common/base/error.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#undef fail
#include <cmocka.h>

#define assert_contains(text, part) assert_contains_at(text, part, __FILE__, __LINE__)

/* cmocka jumps out of a failed test, but does not tell the compiler. */
_Noreturn static inline void fail_at(const char *file, int line)
{
    _fail(file, line);
    abort();
}

static inline void assert_contains_at(const char *text, const char *part, const char *file,
                                      int line)
{
    if (text && strstr(text, part))
        return;
    print_error("expected \"%s\" in: ", part);
    fprintf(stderr, "%s\n", text ? text : "(null)");
    fail_at(file, line);
}
