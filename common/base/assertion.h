/* Assertions of a module's invariants and of the protocol's numbered rules (docs/design.md).
 *
 * They are checked in the simulator, under a sanitizer, and in a build configured with
 * --enable-assertions. Otherwise each costs one predictable branch and its condition is not
 * evaluated, so a condition has no side effects. What comes from a user, a file or a peer is never
 * asserted: it is checked, and refused with an error. */
#pragma once

#include <stdbool.h>

/* A program may set these before it starts a thread. The handler must not return. */
extern bool assertions_are_enabled;
extern void (*assertion_handler)(const char *file, int line, const char *claim);

_Noreturn void assertion_fail(const char *file, int line, const char *claim);

#define ASSERT_CLAIM(condition, claim)                                                             \
    (__builtin_expect(assertions_are_enabled, 0) && !(condition)                                   \
         ? assertion_fail(__FILE__, __LINE__, claim)                                               \
         : (void)0)

#define ASSERT(condition) ASSERT_CLAIM(condition, #condition)
#define ASSERT_RULE(number, condition) ASSERT_CLAIM(condition, "rule " #number ": " #condition)
