/* The daemons' log, with one line on stderr for each event. Any thread may log, once it is set
 * up. */
#pragma once

#include "common/base/error.h"

typedef enum log_level { LOG_ERROR, LOG_WARNING, LOG_INFO, LOG_DEBUG } log_level;

/* `name` begins every line. `level` is "error", "warning", "info" or "debug". */
corf_status log_setup(const char *name, const char *level);

/* The format is "text", as it is at first, or "json": an object with the time, level, program, pid
 * and message. */
corf_status log_choose_format(const char *format);

void log_line(log_level level, const char *format, ...) PRINTF_LIKE(2);

/* Ends the process. It is for the daemons' small bookkeeping, which cannot go on without memory. */
_Noreturn void log_out_of_memory(void);

#define must(allocated) ((allocated) ? (void)0 : log_out_of_memory())
