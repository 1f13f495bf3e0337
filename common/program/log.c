#include "common/program/log.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

#include "common/base/base.h"
#include "common/base/text.h"

static const char *const level_names[] = {"error", "warning", "info", "debug"};
static const char *program_name = "corf";
static log_level threshold = LOG_WARNING;
static bool as_json;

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

corf_status log_choose_format(const char *format)
{
    as_json = strcasecmp(format, "json") == 0;
    if (as_json || strcasecmp(format, "text") == 0)
        return CORF_OK;
    return fail(CORF_INVALID, "--log-format must be text or json, not '%s'", format);
}

/* This avoids jansson, because it also has to say that memory is out. `text` is printable. */
static void print_json(const char *when, long milliseconds, log_level level, const char *text)
{
    char escaped[2 * ERROR_TEXT_SIZE];
    char *end = escaped;
    for (; *text != '\0'; *end++ = *text++)
        if (*text == '"' || *text == '\\')
            *end++ = '\\';
    *end = '\0';
    fprintf(stderr,
            "{\"time\":\"%s.%03ldZ\",\"level\":\"%s\",\"program\":\"%s\",\"pid\":%d,"
            "\"message\":\"%s\"}\n",
            when, milliseconds, level_names[level], program_name, (int)getpid(), escaped);
}

void log_line(log_level level, const char *format, ...)
{
    if (level > threshold)
        return;
    char text[ERROR_TEXT_SIZE];
    FORMAT_ARGUMENTS(text, format);
    text_make_printable(text);
    for (char *at = text; *at != '\0'; at++)
        if (text_is_layout_mark(at))
            memset(at, '?', 3);

    char when[32];
    struct tm parts;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(when, sizeof when, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &parts));
    if (as_json)
        print_json(when, now.tv_nsec / 1000000, level, text);
    else
        fprintf(stderr, "%sZ %s: %s: %s\n", when, program_name, level_names[level], text);
}

void log_out_of_memory(void)
{
    log_line(LOG_ERROR, "out of memory");
    _Exit(EXIT_FAILURE);
}
