/* A failure is a status and a sentence. The sentence belongs to the calling thread, and each
 * layer may put its own context in front. */
#ifndef CORF_COMMON_ERROR_H
#define CORF_COMMON_ERROR_H

#include "corf.h"

enum { ERROR_TEXT_SIZE = 2048 };

#define PRINTF_LIKE(at) __attribute__((format(printf, at, (at) + 1)))

void error_set(const char *format, ...) PRINTF_LIKE(1);
void error_prefix(const char *format, ...) PRINTF_LIKE(1);
const char *error_text(void);

/* Sets the sentence and gives `status`. The arguments may include error_text(). */
#define fail(status, ...) (error_set(__VA_ARGS__), (status))

/* Puts "context: " before the sentence and gives `status`, which may be the call that sets it. */
#define fail_within(status, ...)                                                                   \
    __extension__({                                                                                \
        corf_status within = (status);                                                             \
        error_prefix(__VA_ARGS__);                                                                 \
        within;                                                                                    \
    })

#define fail_no_memory() fail(CORF_NO_MEMORY, "out of memory")

/* Returns a failure to the caller. For functions that have nothing to clean up. */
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

/* Keeps `status` with this thread's sentence, unless an earlier failure is kept already. */
void failure_keep(failure *kept, corf_status status);

/* Makes the kept failure, if any, this thread's. */
corf_status failure_raise(const failure *kept);

/* "OK", "INVALID" and so on; "UNKNOWN" for any other number. */
const char *status_name(corf_status status);

/* A status from a peer, whose number may be one that this version lacks. */
corf_status status_from_wire(uint32_t number);

#endif
