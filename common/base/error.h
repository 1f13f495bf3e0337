/* Errors. A function that fails returns a status and sets the calling thread's error message, much
 * as with errno. Each layer may put its own context in front of that message. */
#pragma once

#include <stdarg.h>
#include <stdio.h>

#include "corf.h"

enum { ERROR_TEXT_SIZE = 2048 };

#define PRINTF_LIKE(at) __attribute__((format(printf, at, (at) + 1)))

/* In a PRINTF_LIKE function, formats its arguments into `array` as vsnprintf() does. */
#define FORMAT_ARGUMENTS(array, format)                                                            \
    __extension__({                                                                                \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        int formatted = vsnprintf(array, sizeof(array), format, arguments);                        \
        va_end(arguments);                                                                         \
        formatted;                                                                                 \
    })

void error_set(const char *format, ...) PRINTF_LIKE(1);
void error_prefix(const char *format, ...) PRINTF_LIKE(1);
const char *error_text(void);

/* Sets the error message and evaluates to `status`. The arguments may include error_text(). */
#define fail(status, ...) (error_set(__VA_ARGS__), (status))

/* Evaluates to `status`, which may be a call. If that is not CORF_OK, it puts "context: " in front
 * of the error message. */
#define fail_within(status, ...)                                                                   \
    __extension__({                                                                                \
        corf_status within = (status);                                                             \
        if (within != CORF_OK)                                                                     \
            error_prefix(__VA_ARGS__);                                                             \
        within;                                                                                    \
    })

#define fail_no_memory() fail(CORF_NO_MEMORY, "out of memory")

/* Returns from the calling function if `call` fails. It is for those with nothing to clean up. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        corf_status tried = (call);                                                                \
        if (tried != CORF_OK)                                                                      \
            return tried;                                                                          \
    } while (0)

/* A failure kept for later, or for another thread. */
typedef struct failure {
    corf_status status;
    char text[ERROR_TEXT_SIZE];
} failure;

/* Keeps `status` with this thread's error message, unless an earlier failure is kept already. */
void failure_keep(failure *kept, corf_status status);

/* Returns the kept status. If that is a failure, its text becomes this thread's error message. */
corf_status failure_raise(const failure *kept);

/* "OK", "INVALID" and so on; "UNKNOWN" for any other number. */
const char *status_name(corf_status status);

/* A status from a peer, whose number may be one that this version lacks. */
corf_status status_from_wire(uint32_t number);
