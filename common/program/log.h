/* The daemons' log: one line an event, on stderr. Any thread, once it has been set up. */
#ifndef CORF_COMMON_LOG_H
#define CORF_COMMON_LOG_H

#include "common/error.h"

typedef enum log_level { LOG_ERROR, LOG_WARNING, LOG_INFO, LOG_DEBUG } log_level;

/* `name` begins every line. `level` is "error", "warning", "info" or "debug". */
corf_status log_setup(const char *name, const char *level);

/* "text", as at first, or "json": an object with the time, level, program, pid and message. */
corf_status log_choose_format(const char *format);

void log_line(log_level level, const char *format, ...) PRINTF_LIKE(2);

/* For the daemons' small bookkeeping, where there is no sensible way to go on without memory. */
_Noreturn void log_out_of_memory(void);

#define must(allocated) ((allocated) ? (void)0 : log_out_of_memory())

#endif
