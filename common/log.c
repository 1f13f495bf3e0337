#include "common/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <time.h>

#include "common/base.h"
#include "common/text.h"

static const char *const level_names[] = {"error", "warning", "info", "debug"};
static const char *program_name = "corf";
static log_level threshold = LOG_WARNING;

corf_status log_setup(const char *name, const char *level)
{
    program_name = name;
    for (size_t i = 0; i < COUNT_OF(level_names); i++) {
        if (strcasecmp(level, level_names[i]) == 0) {
            threshold = (log_level)i;
            return CORF_OK;
        }
    }
    return fail(CORF_INVALID, "--log-level must be error, warning, info or debug, not '%s'", level);
}

void log_line(log_level level, const char *format, ...)
{
    if (level > threshold)
        return;
    char text[ERROR_TEXT_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    text_make_printable(text);

    char when[32];
    struct tm parts;
    time_t now = time(NULL);
    strftime(when, sizeof when, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&now, &parts));
    fprintf(stderr, "%s %s: %s: %s\n", when, program_name, level_names[level], text);
}

void log_out_of_memory(void)
{
    log_line(LOG_ERROR, "out of memory");
    _Exit(EXIT_FAILURE);
}
