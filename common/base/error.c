#include "common/base/error.h"

#include <string.h>

static _Thread_local char message[ERROR_TEXT_SIZE];

void error_set(const char *format, ...)
{
    char text[ERROR_TEXT_SIZE]; /* an argument may be the old message */
    FORMAT_ARGUMENTS(text, format);
    memcpy(message, text, strlen(text) + 1);
}

void error_prefix(const char *format, ...)
{
    char context[ERROR_TEXT_SIZE];
    FORMAT_ARGUMENTS(context, format);
    error_set("%s: %s", context, message);
}

const char *error_text(void)
{
    return message;
}

void failure_keep(failure *kept, corf_status status)
{
    if (kept->status != CORF_OK || status == CORF_OK)
        return;
    kept->status = status;
    memcpy(kept->text, message, strlen(message) + 1);
}

corf_status failure_raise(const failure *kept)
{
    if (kept->status != CORF_OK)
        error_set("%s", kept->text);
    return kept->status;
}

const char *status_name(corf_status status)
{
    static const char *const names[] = {
        "OK",        "INVALID",   "NOT_FOUND",   "CONFLICT", "TIMEOUT",     "UNAVAILABLE",
        "RESTARTED", "ABORTED",   "INTERRUPTED", "EVICTED",  "ROLLED_BACK", "MEMBERSHIP_CHANGED",
        "LIMIT",     "NO_MEMORY", "IO",          "CORRUPT",  "DENIED",      "FORKED",
        "DONE",
    };
    return (unsigned)status <= CORF_DONE ? names[status] : "UNKNOWN";
}

corf_status status_from_wire(uint32_t number)
{
    return number <= CORF_DONE ? (corf_status)number : CORF_INVALID;
}
